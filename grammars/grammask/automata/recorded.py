"""A lexeme inside an array or object that must differ from earlier ones: `uniqueItems`.

The earlier items that agree with this one so far are its *rivals*, a bit mask of their numbers.
A word that a rival has in the same place is allowed only if the item can still differ later. Any
other word makes the item new, so a mask need not know which of those it is.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Protocol

from grammask.automata import shortest
from grammask.automata.counted import PLAINEST_FIRST
from grammask.automata.symbols import Derivation, Finished, Rule, State, Symbol
from grammask.automata.trail import BYTES, Trail, text_of
from grammask.limits import spend

_POINT, _ZERO = b".0"
_SORTING = threading.Lock()


class Doubt(State):
    """For a mask, where it cannot tell. The few tokens that get this far are tried one by one."""

    is_sure = False
    """Whether the text so far is allowed after all. Only then does it `step`."""


DOUBT = Doubt()


class ItemEnd(Finished):
    """A mask goes on with `guess`, which saves recording an item that may never be written."""

    def __init__(self, then: Symbol, guess: Callable[[], Symbol | None]) -> None:
        super().__init__(then)
        self.guess = guess


class Sightings:
    """A trie of the words seen in one place, with the items that had them. It only grows.

    A word sinks a level when someone looks there, so it costs a node only where others follow it.
    """

    __slots__ = ("_depth", "_unsorted", "below", "children", "here")

    def __init__(self, depth: int = 0) -> None:
        self._depth = depth
        self._unsorted: list[tuple[bytes, int]] = []
        self.children: dict[int, Sightings] = {}
        self.here = self.below = 0

    def add(self, word: bytes, item: int) -> None:
        with _SORTING:
            self._unsorted.append((word, item))

    def sorted(self) -> Sightings:
        """Itself, with its attributes up to date."""
        if self._unsorted:
            spend(len(self._unsorted), 0 if self.below else 500 + self._unsorted[-1][1] // 4)
            with _SORTING:
                for entry in self._unsorted:
                    self._sink(entry)
                self._unsorted = []
        return self

    def _sink(self, entry: tuple[bytes, int]) -> None:
        (word, item), depth = entry, self._depth
        self.below |= 1 << item
        if len(word) == depth:
            self.here |= 1 << item
            return
        if word[depth] not in self.children:
            self.children[word[depth]] = Sightings(depth + 1)
        self.children[word[depth]]._unsorted.append(entry)

    def those_with(self, word: bytes, items: int) -> int:
        node = self.sorted()
        for byte in word:
            if not (node.below & items and byte in node.children):
                return 0
            node = node.children[byte].sorted()
        return node.here & items


class Remainder(Rule):
    """The rest of an item, and all that follows it."""

    def is_live(self) -> bool:
        """Whether the item can still end unlike all its rivals."""
        raise NotImplementedError


class Slot(Hashable, Protocol):
    """The place of one key or scalar in the item."""

    @property
    def memo(self) -> dict[Hashable, Any]:
        """Shared by the slots of all items that allow the same from here on, rivals apart."""

    def after(self, word: bytes, follow: Symbol | None) -> Remainder:
        """All that follows the word. `follow` is what its own lexeme calls for."""

    def after_new_word(self, follow: Symbol | None) -> Symbol:
        """For a mask: what follows any word that no rival has."""


class Recorded(State):
    """`seen` holds the words that begin with the text so far.

    The rivals in `equal` have the number that it is but for some last zeros, as 2.50 is 2.5.
    """

    def __init__(
        self,
        slot: Slot,
        inner: State,
        seen: Sightings | None,
        rivals: int,
        text: Trail = None,
        equal: int = 0,
        has_point: bool = False,
    ) -> None:
        self.slot, self.inner, self._text, self._has_point = slot, inner, text, has_point
        alike = rivals & seen.sorted().below if seen else 0
        self._seen = seen if alike else None
        self._is_word = inner.accepting
        self._equal = equal | seen.here & rivals if seen and self._is_word else equal
        self.rivals = alike | equal
        self.is_repeat = self._is_word and bool(self._equal)
        self.finished, self.due = inner.finished, inner.due

    @property
    def accepting(self) -> bool:  # type: ignore[override]
        return self.follow().is_live() if self.is_repeat else self._is_word

    @property
    def _padding(self) -> int:
        """The byte that would leave a number's value as it is."""
        return _ZERO if self._has_point else _POINT

    def rival_bytes(self) -> set[int]:
        """Those with which some rival's word goes on."""
        children = list(self._seen.children.items()) if self._seen else []
        spend(1 + len(children) // 4)
        found = {byte for byte, child in children if child.sorted().below & self.rivals}
        return found | {self._padding} if self._equal else found

    def unchecked_step(self, byte: int) -> Recorded | None:
        inner = self.inner.step(byte)
        if inner is None:
            return None
        seen = self._seen and self._seen.children.get(byte)
        equal = self._equal if byte == self._padding else 0
        text, has_point = (self._text, BYTES[byte]), self._has_point or byte == _POINT
        return Recorded(self.slot, inner, seen, self.rivals, text, equal, has_point)

    def is_live(self) -> bool:
        return any(rest is None or rest.is_live() for rest in self.outcomes())

    def outcomes(self) -> Iterator[Remainder | None]:
        """What follows each rival's word that it may become. None is any new word."""
        pending = [iter([self])]
        while pending:
            spend(3)
            state = next(pending[-1], None)
            if state is None:
                pending.pop()
            elif state._can_leave_rivals():
                yield None
            else:
                if state.is_repeat:
                    yield state.follow()
                pending.append(state._successors(state.inner.next_bytes()))

    def _can_leave_rivals(self) -> bool:
        if not self.rivals or (self._is_word and not self.is_repeat):
            return True
        return not self.rival_bytes().issuperset(self.inner.next_bytes())

    def _successors(self, next_bytes: Iterable[int]) -> Iterator[Recorded]:
        return filter(None, map(self.unchecked_step, next_bytes))

    def step(self, byte: int) -> Recorded | None:
        state = self.unchecked_step(byte)
        return state if state and (not state.rivals or state.is_live()) else None

    def next_bytes(self) -> Iterable[int]:
        return (byte for byte in self.inner.next_bytes() if self.step(byte))

    def follow(self) -> Remainder:
        return self.slot.after(self._word(), self.inner.follow())

    def mask_key(self, horizon: int) -> Hashable:
        return (self.slot, self.key_in_slot(horizon))

    def key_in_slot(self, horizon: int) -> Hashable:
        return (self._seen, self.rivals, self._equal, self.inner.mask_key(horizon))

    def ending(self) -> bytes:
        """The inner lexeme's own ending if that will do, else the nearest way off the rivals."""
        pending = [self]
        for state in pending:
            ending = state._inner_ending()
            spend(4 + 3 * len(ending))
            if (end := state.walk(ending)) and end.accepting:
                return state._ending_after(self)
            taken = state.rival_bytes()
            next_bytes = sorted(state.inner.next_bytes(), key=PLAINEST_FIRST.index)
            if new := [byte for byte in next_bytes if byte not in taken]:
                return next(state._successors(new))._ending_after(self)
            pending += state._successors(next_bytes)
        raise AssertionError("a state is offered only if it is live")

    def _ending_after(self, start: Recorded) -> bytes:
        return self._word()[len(start._word()) :] + self._inner_ending()

    def _inner_ending(self) -> bytes:
        """Unlike `ending`, it weighs what each key calls for."""
        shortest.length(self.inner)
        assert self.inner.shortest
        ending = self.inner.shortest[1][0]
        assert isinstance(ending, bytes)
        return ending

    def short_derivations(self) -> Iterable[Derivation]:
        ending = self.ending()
        end = self.inner.walk(ending)
        assert end
        return [(ending, self.slot.after(self._word() + ending, end.follow()))]

    def _word(self) -> bytes:
        return text_of(self._text)
