"""States outside the KV pool: in memory once they leave it, and in files for the next process.

A state is always copied whole, however few of its tokens are new. So each copy is made only if
the tokens that it gains would take longer to evaluate.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from gramserve.backend.interface import BackendError, Context, State
from gramserve.engine.events import Stats
from gramserve.engine.prefix_files import PrefixFile, PrefixFiles
from gramserve.engine.prefixes import Prefix

MAX_STATES = 256  # each request looks at them all
MIN_GAIN = 16  # tokens, for a state to be restored
MIN_OWN = 128  # tokens that no other state has, for one to be kept
ODDS = 8  # against a state's ever being wanted
MIN_FILE_GAIN = 256
FILE_GROWTH = 1 / 8  # of a conversation, before it is written again

AnyPrefix = TypeVar("AnyPrefix", bound=Prefix)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Saved(Prefix):
    state: State
    from_file: bool = False


class SavedPrefixes:
    def __init__(
        self, context: Context, stats: Stats, most_bytes: int, files: PrefixFiles | None
    ) -> None:
        self._context = context
        self._stats = stats
        self._most_bytes = most_bytes
        self._files = files
        self._kept: list[Saved] = []  # least recently used first
        self._read: tuple[PrefixFile, Future[State | None]] | None = None

    @property
    def has_files(self) -> bool:
        return bool(self._files and self._files.listed)

    @property
    def is_reading(self) -> bool:
        return bool(self._read and not self._read[1].done())

    def gauges(self) -> dict[str, int]:
        """Fields of `Stats`. Safe on any thread."""
        kept, listed = tuple(self._kept), self._files.listed if self._files else ()
        return {
            "ram_prefixes": len(kept),
            "ram_bytes": sum(len(each.state) for each in kept),
            "disk_prefixes": len(listed),
            "disk_bytes": sum(each.size for each in listed),
        }

    def offer(self, slot: int, tokens: list[int], staying: list[list[int]]) -> None:
        """Keep a slot's state in memory, unless what stays in the pool or is kept is as good."""
        if not (self._most_bytes and self._stands_out(tokens, map(self._prefix, staying))):
            return
        if _gain(tokens, self._kept) <= self._cost(tokens):
            return
        size = self._context.state_size(slot)
        if not 0 < size <= self._most_bytes:
            return
        new = self._prefix(list(tokens))
        self._kept = [each for each in self._kept if self._stands_out(each.tokens, [new])]
        held = sum(len(each.state) for each in self._kept)
        while held + size > self._most_bytes or len(self._kept) >= MAX_STATES:
            held -= len(self._kept.pop(0).state)
        if (state := self._save(slot)) is not None:
            self._kept.append(Saved(new.tokens, new.rewinds, state))

    def find(self, tokens: list[int], have: int, room: Callable[[], int]) -> Saved | None:
        """The state to restore for `tokens`, of which the pool can give `have`."""
        candidates = list(self._kept)
        if self._read and not self.is_reading:
            file, read = self._read
            if (state := read.result()) is not None:
                candidates.append(Saved(file.tokens, file.rewinds, state, from_file=True))
        found = self._best(candidates, tokens, have, room)
        if found and not found.from_file:
            self._kept.remove(found)
            self._kept.append(found)
        return found

    def restore(self, slot: int, saved: Saved) -> bool:
        with self._timed():
            return self._context.restore(slot, saved.state)

    def count(self, saved: Saved, gain: int) -> None:
        if saved.from_file:
            self._stats.disk_tokens += gain
        else:
            self._stats.ram_tokens += gain

    def find_file(self, tokens: list[int], have: int, room: Callable[[], int]) -> PrefixFile | None:
        """The file to read for `tokens`, if it is much better than the pool and the memory."""
        if not self._files:
            return None
        if kept := self._best(self._kept, tokens, have, room):
            have = kept.gives(tokens)
        return self._best(self._files.listed, tokens, have, room, copies=ODDS)

    def start_reading(self, file: PrefixFile) -> None:
        """From the end of the read until `stop_reading`, `find` knows its state."""
        if self._files:
            self._read = file, self._files.read(file)

    def stop_reading(self) -> None:
        if self._read:
            self._read[1].cancel()
            self._read = None

    def persist(self, slot: int, tokens: list[int], growth: float = FILE_GROWTH) -> None:
        """Write a slot's state to a file, if the files lack much of it."""
        files = self._files
        if not files or _gain(tokens, files.expected()) < max(MIN_FILE_GAIN, growth * len(tokens)):
            return
        if files.accepts(self._context.state_size(slot)):
            new = self._prefix(list(tokens))
            outdated = [old for old in files.listed if not self._stands_out(old.tokens, [new])]
            if (state := self._save(slot)) is not None:
                files.write(new, state, outdated)

    def close(self, slots: Iterable[tuple[int, list[int]]]) -> None:
        """Free the memory, and bring the files up to date with these slots."""
        self._kept = []
        self.stop_reading()
        if self._files:
            self._files.stop_thread()
            for slot, tokens in slots:
                self.persist(slot, tokens, growth=0)

    def _prefix(self, tokens: list[int]) -> Prefix:
        context = self._context
        return Prefix(tokens, context.rewinds and not 0 < context.window < len(tokens))

    def _cost(self, tokens: list[int]) -> float:
        """Of one copy, in tokens evaluated."""
        return len(tokens) * self._context.copy_cost

    def _stands_out(self, tokens: list[int], others: Iterable[Prefix]) -> bool:
        needed = max(MIN_OWN, ODDS * self._cost(tokens))
        return len(tokens) >= needed and _gain(tokens, others) >= needed

    def _best(
        self,
        prefixes: Iterable[AnyPrefix],
        tokens: list[int],
        have: int,
        room: Callable[[], int],
        copies: int = 2,  # it may push another state out of the pool
    ) -> AnyPrefix | None:
        profits = {
            each: each.gives(tokens) - have - copies * self._cost(each.tokens)
            for each in prefixes
            if each.tokens[have : have + MIN_GAIN] == tokens[have : have + MIN_GAIN]
        }
        paying = [each for each, profit in profits.items() if profit >= MIN_GAIN]
        cells = room() if paying else 0
        fitting = (each for each in paying if len(each.tokens) <= cells)
        return max(fitting, key=profits.__getitem__, default=None)

    def _save(self, slot: int) -> State | None:
        try:
            with self._timed():
                return self._context.save(slot)
        except (BackendError, MemoryError) as error:
            logger.warning("A prompt could not be saved: %s", error)
            return None

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._stats.copy_seconds += time.perf_counter() - started


def _gain(tokens: list[int], others: Iterable[Prefix]) -> int:
    """How many of `tokens` none of the others could give."""
    return len(tokens) - max((other.gives(tokens) for other in others), default=0)
