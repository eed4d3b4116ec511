"""Every budget, and the meter that holds work to them.

Work is counted, never timed, so load and hardware do not decide what is refused. One unit
is roughly a microsecond of Python. Code that loops or allocates calls `spend`, which raises once
the meter running on this thread is empty; whatever was cached up to then stays valid.
"""

from __future__ import annotations

import sys
import threading
from dataclasses import dataclass

from grammask.arena import Arena, Owned
from grammask.errors import TooComplex

UNBOUNDED = sys.maxsize
"""Stands for a missing upper bound on any count or length."""


@dataclass(frozen=True)
class Limits:
    size: int = 2_000_000
    """Characters in a regex, grammar or list of choices; in a schema's names, patterns and
    constants. The largest schema of MaskBench is a quarter of this in all."""

    depth: int = 64
    """Nesting of groups, or of `$ref` and combinators at one place in a value. Deeper would
    near Python's recursion limit. The nesting of the text itself has no limit."""

    compile_work: int = 1_500_000
    """Work for one compilation: a second or two."""

    mask_work: int = 750_000
    """Work for one mask or token. Under a second."""

    cache_bytes: int = 256 << 20
    """States that one compilation, or one text, may add to a grammar."""


DEFAULT_LIMITS = Limits()


class _Running(threading.local):
    def __init__(self) -> None:
        self.meter: Meter | None = None
        self.work_left = 0
        self.depth = 0


_running = _Running()


class Meter:
    """Allows `work` units to each `with` block, and adds up the memory that they keep.

    That memory is in `arena`, but is not held against other meters that share it.
    """

    def __init__(self, limits: Limits, work: int, job: str, arena: Arena) -> None:
        self.arena = arena
        self.limits = limits
        self.kept_bytes = 0
        self.work = work
        self._job = job

    def __enter__(self) -> None:
        _running.meter = self
        _running.work_left = self.work

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        _running.meter = None
        if kind is RecursionError:  # several kinds of nesting, each within `depth`, can add up
            raise TooComplex("too deep: its nesting runs past Python's stack") from None

    def charge(self, work: int, kept_bytes: int) -> None:
        self.kept_bytes += kept_bytes
        self.arena.kept_bytes += kept_bytes
        _running.work_left -= work
        if _running.work_left < 0:
            raise TooComplex(f"too complex: {self._job} takes over {self.work:,} units of work")
        if self.kept_bytes > self.limits.cache_bytes:
            raise TooComplex(f"too complex: its states take over {self.limits.cache_bytes:,} bytes")


def spend(work: int, kept_bytes: int = 0) -> None:
    if meter := _running.meter:
        meter.charge(work, kept_bytes)


def own(member: Owned) -> None:
    if meter := _running.meter:
        meter.arena.members.append(member)


def _limits() -> Limits:
    return _running.meter.limits if _running.meter else DEFAULT_LIMITS


def check_size(size: int) -> None:
    if size > (limit := _limits().size):
        raise TooComplex(f"too large: over {limit:,} characters")


class Nested:
    """`with Nested():` marks one level of recursion over a constraint's own structure."""

    def __enter__(self) -> None:
        if _running.depth >= (limit := _limits().depth):
            raise TooComplex(f"too deep: nested over {limit} levels")
        _running.depth += 1

    def __exit__(self, *exception: object) -> None:
        _running.depth -= 1


def has_work_to_spare() -> bool:
    """Whether most of the budget is left, so that a choice may go to the costlier, better way."""
    return _running.meter is None or 4 * _running.work_left > 3 * _running.meter.work


def has_depth_to_spare() -> bool:
    """Whether optional work may recurse, and still leave room for the work that must."""
    return _running.depth < _limits().depth // 4
