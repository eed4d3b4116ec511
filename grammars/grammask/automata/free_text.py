"""A lexeme that takes any bytes while it watches for a trigger.

A DFA of all the triggers says *when* one fires, which is all that most of a mask needs. A tracker
says *what* follows, and is asked only about the text that is written and the few tokens that fire.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from grammask.arena import Owned
from grammask.automata.alphabet import Alphabet
from grammask.automata.counted import PLAINEST_FIRST
from grammask.automata.dfa import DfaState
from grammask.automata.symbols import Derivation, Finished, State, Symbol
from grammask.limits import own, spend


class Tracker(Hashable, Protocol):
    @property
    def kept_bytes(self) -> int: ...

    def read(self, data: bytes) -> Tracker:
        """The tracker after these bytes, which end between characters."""

    def fire(self) -> Symbol | None:
        """What is left of the constraint now that a trigger matched; None if it is broken."""


@dataclass(eq=False)
class Watch:
    can_end: bool
    markers: Sequence[bytes]
    """The words with which an ending may be written, if the text cannot simply stop."""
    token_triggers: Mapping[int, Symbol | None]
    is_textless: Callable[[int], bool]
    """True of the tokens that the grammar does not read by their text. Free text takes them too."""
    pieces: Sequence[bytes]
    alphabet: Alphabet
    _states: dict[Hashable, Free] = field(default_factory=dict)

    def fillers(self, preferred: bytes) -> list[bytes]:
        """Those bytes, with others in place of any that the vocabulary lacks."""
        candidates = dict.fromkeys(preferred + PLAINEST_FIRST)
        usable = (bytes([byte]) for byte in candidates if byte in self.alphabet.loose_bytes)
        return list(islice(usable, len(preferred)))

    def state(self, search: DfaState, tracker: Tracker, partial: bytes = b"") -> State | None:
        if search.accepting:
            rest = tracker.fire()
            return Finished(rest) if rest else None
        key = (search, tracker, partial)
        if key not in self._states:
            spend(4, 1000 + tracker.kept_bytes)
            self._states[key] = Free(self, search, tracker, partial)
        return self._states[key]


class Free(State, Owned):
    def __init__(self, watch: Watch, search: DfaState, tracker: Tracker, partial: bytes) -> None:
        self.watch, self.search = watch, search
        self.accepting = watch.can_end
        self._tracker = tracker
        self._partial = partial  # of the character that is being written
        self._steps: dict[int, State | None] = {}
        own(self)

    def step(self, byte: int) -> State | None:
        if byte not in self._steps:
            spend(3, 100)
            self._steps[byte] = self._take(byte)
        return self._steps[byte]

    def _take(self, byte: int) -> State | None:
        search = self.search.step(byte)
        if search is None:
            return None
        tracker, partial = self._tracker, self._partial
        if partial and not 0x80 <= byte < 0xC0:
            tracker, partial = tracker.read(partial), b""  # cut short
        partial += bytes([byte])
        if search.between_characters:
            tracker, partial = tracker.read(partial), b""
        return self.watch.state(search, tracker, partial)

    def step_token(self, token: int) -> State | None:
        watch = self.watch
        if token in watch.token_triggers:
            rest = watch.token_triggers[token]
            return Finished(rest) if rest else None
        return self.walk(watch.pieces[token]) if watch.is_textless(token) else None

    def next_bytes(self) -> Iterable[int]:
        return (byte for byte in range(256) if self.step(byte))

    def short_derivations(self) -> Iterable[Derivation]:
        if self.accepting:
            return [()]
        if self._partial:
            goes_on = ((byte, self.walk(byte)) for byte in self.watch.fillers(b"\x80\xbf "))
            return [(text, state) for text, state in goes_on if state]
        # The text may end in the start of a marker, which either helps or is in the way.
        endings = [marker[cut:] for marker in self.watch.markers for cut in range(len(marker))]
        fillers = self.watch.fillers(b" _")
        endings += [filler + marker for marker in self.watch.markers for filler in fillers]
        spend(sum(map(len, endings)))
        return [(text, end) for text in endings if isinstance(end := self.walk(text), Finished)]
