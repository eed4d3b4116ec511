"""What one grammar has worked out, and its release with no help from the garbage collector.

An automaton is full of cycles, and the collector stops every thread while it looks for them. So
each object that can close a cycle is listed in its grammar's arena, and is released from there.

Invariants:
- Matchers and the compiled grammar keep the arena alive, and no state of theirs does.
- An object is listed as it is made, and only if no other grammar can get hold of it.
"""

import os
import sys
import threading
from collections.abc import Hashable
from functools import partial
from typing import Any

RELEASING_THREAD = "grammask-release"
_QUICK_BYTES = 2 << 20  # a few milliseconds' work to release


class Owned:
    """An object that may be in a cycle. It joins its grammar's arena by calling `limits.own`."""

    def release(self) -> None:
        vars(self).clear()


class Table(dict[Any, Any], Owned):
    def release(self) -> None:
        while self:  # one by one, since freeing them all in one call would hold the GIL
            self.popitem()


class Arena:
    """Results are cached here, not on objects that grammars share, so each pays for its own."""

    def __init__(self) -> None:
        self.terms, self.edges = Table(), Table()
        self._tables: dict[Hashable, Table] = {}
        self.members: list[Owned] = [self.terms, self.edges]
        self.kept_bytes = 0

    def table(self, topic: Hashable) -> Table:
        """Its cache for any other kind of result."""
        table = self._tables.get(topic)
        if table is None:
            table = self._tables.setdefault(topic, Table())
            self.members.append(table)
        return table

    def __del__(self) -> None:
        if self.kept_bytes <= _QUICK_BYTES:
            _release(self.members)
        elif not sys.is_finalizing():  # the last user may be a thread that must not wait
            release = partial(_release_behind_others, self.members)
            threading.Thread(target=release, name=RELEASING_THREAD, daemon=True).start()


def _release_behind_others(members: list[Owned]) -> None:
    if sys.platform == "linux":  # elsewhere it would hold back the whole process
        os.nice(10)
    _release(members)


def _release(members: list[Owned]) -> None:
    while members:
        members.pop().release()
