"""Every budget, and the meter that holds work to them.

Work is counted, never timed, so hardware does not decide what is refused. One unit is roughly a
microsecond of Python. Code that loops or allocates calls `spend`, which raises once the meter
running on this thread is empty; whatever was cached up to then stays valid.

Nor do other grammars decide. What a grammar works out is cached in its own arena, and what all
grammars share has a fixed price, whether it was cached or not (`memo`, `Apart`, `tokens.scans`).
So a compilation's work depends on the constraint and the vocabulary alone.

A step's work depends on the text too, and on the other texts of the same compiled grammar, which
share its states: what they paid for is free. Others can add to a step's work only by filling a
cache of scans, and then it pays again for the scans that it needs.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from grammask.arena import Arena, Owned
from grammask.errors import TooComplex

UNBOUNDED = sys.maxsize
"""Stands for a missing upper bound on any count or length."""

_Result = TypeVar("_Result")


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
_OUTSIDE_GRAMMARS = Arena()  # for the constants that modules make as they are imported


class Meter:
    """Allows `work` units to each `with` block, and adds up the memory that they keep.

    That memory is in `arena`, but is not held against other meters that share it.
    """

    _work_hint = _memory_hint = ""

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
            cause = f"{self._job} takes over {self.work:,} units of work"
            raise TooComplex(f"too complex: {cause}{self._work_hint}")
        if self.kept_bytes > self.limits.cache_bytes:
            cause = f"its states take over {self.limits.cache_bytes:,} bytes"
            raise TooComplex(f"too complex: {cause}{self._memory_hint}")


class TextMeter(Meter):
    """For the steps of one text. No one keyword is to blame by then, so it names the usual ones."""

    _work_hint = (
        "; use fewer alternatives that begin alike, or fewer lookaheads and counted repeats"
        " in one pattern"
    )
    _memory_hint = (
        "; ask for fewer map keys and fewer items under uniqueItems or maxItems,"
        " or replace a pattern's large repeat count with * or +"
    )

    def __init__(self, limits: Limits, arena: Arena) -> None:
        super().__init__(limits, limits.mask_work, "one step", arena)


class Apart(Meter):
    """A `with` block whose work has a budget of its own, and leaves the running meter as it was.

    It is for the lexemes that all grammars share. They are few and small, and are built as they
    are needed, so whoever happens to need a state first should not pay for it.
    """

    def __init__(self, arena: Arena) -> None:
        super().__init__(DEFAULT_LIMITS, DEFAULT_LIMITS.compile_work, "a shared lexeme", arena)

    def __enter__(self) -> None:
        self._outer = (_running.meter, _running.work_left, _running.depth)
        _running.meter, _running.work_left, _running.depth = self, self.work, 0

    def __exit__(self, *exception: object) -> None:
        _running.meter, _running.work_left, _running.depth = self._outer


def prepaid(work: Callable[..., _Result], *arguments: object) -> _Result:
    """Runs `work` with no meter, for a caller that charges a fixed price for it instead."""
    meter, _running.meter = _running.meter, None
    try:
        return work(*arguments)
    finally:
        _running.meter = meter


def running_meter() -> Meter | None:
    return _running.meter


def current_arena() -> Arena:
    meter = _running.meter
    return meter.arena if meter else _OUTSIDE_GRAMMARS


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
    """Whether three quarters of the budget are left. After that, a schema is narrowed sooner."""
    return _running.meter is None or 4 * _running.work_left > 3 * _running.meter.work


def has_depth_to_spare() -> bool:
    """Whether optional work may recurse, and still leave room for the work that must."""
    return _running.depth < _limits().depth // 4
