"""Arrays and objects as unique items.

An item is written by its ordinary rules, in a notation that marks where containers open and close.
`Item` follows those rules from lexeme to lexeme, and notes a *fact* for each: which word stands in
which place. Two items are equal just when they have the same facts, whatever the order of their
keys and their white space. A lexeme is offered only if the item can still end unlike all before it.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from grammask.arena import Owned
from grammask.automata import shortest
from grammask.automata.parser import Stack
from grammask.automata.recorded import DOUBT, Doubt, ItemEnd, Recorded, Remainder, Sightings
from grammask.automata.symbols import (
    DONE,
    Alternatives,
    Derivation,
    Finished,
    OneOf,
    State,
    Symbol,
)
from grammask.limits import own, spend
from grammask.schema.writing.notation import UNSPELLABLE, Brackets, Notation, Symbols
from grammask.schema.writing.plenty import Plenty

_ARRAY, _OBJECT, _END = Finished(), Finished(), Finished()
_ARRAY.shared = _OBJECT.shared = _END.shared = True
_OPENERS: dict[State, bytes] = {_ARRAY: b"\xff[", _OBJECT: b"\xff{"}  # no scalar is spelled so
_KEYS, _SIZE = -1, -2
_PYTHON_TWINS = {
    word: twins
    for twins in ([b"null", b"None"], [b"false", b"False"], [b"true", b"True"])
    for word in twins
}
_FRACTION = re.compile(rb"-?\d+\.\d+")

_Place = tuple[int | bytes, ...]
"""The indexes and keys that lead to a value. A last `_KEYS` or `_SIZE` is that of a container."""
_Fact = tuple[_Place, bytes]


@lru_cache(maxsize=64)
def marked(notation: Notation) -> Notation:
    """With a lexeme of no text at each end of a container."""

    def between(before: Symbols, symbols: Symbols, after: Symbols) -> Symbols:
        return symbols if symbols is UNSPELLABLE else (*before, *symbols, *after)

    def mark(brackets: Brackets, opener: State) -> Brackets:
        return replace(
            brackets,
            empty=between((opener,), brackets.empty, (_END,)),
            open=between((opener,), brackets.open, ()),
            close=between((), brackets.close, (_END,)),
        )

    if notation.is_compared:
        return notation
    array, members = mark(notation.array, _ARRAY), mark(notation.object, _OBJECT)
    return replace(notation, array=array, object=members, is_compared=True)


class Sequel(NamedTuple):
    """What follows an item."""

    of: Callable[[int], Symbol]
    """Given its number."""
    guess: Callable[[], Symbol | None]
    """For a mask: the same for any item, if it makes no difference which."""
    closing: Symbol | None
    """For a shortest ending: the same for any item, if that needs no more arrays or objects."""


class _Frame(NamedTuple):
    """A container that is open."""

    outer: _Frame | None
    place: _Place
    is_object: bool
    size: int = 0
    key: bytes | None = None
    """That of the value to come."""
    owes_closing_key: bool = False

    @property
    def wants_key(self) -> bool:
        return self.is_object and self.key is None

    @property
    def next_place(self) -> _Place:
        if self.is_object:
            return (*self.place, _KEYS if self.key is None else self.key)
        return (*self.place, self.size)


class Containers(Owned):
    """Numbers the arrays and objects that any text has written as items of one array shape."""

    def __init__(self, notation: Notation) -> None:
        self.notation = notation
        brackets = (*vars(notation.array).values(), *vars(notation.object).values())
        groups = (*brackets, notation.colon, notation.after_others)
        self.punctuation = {symbol for symbols in groups for symbol in symbols}
        self.seen: dict[_Place, Sightings] = {}
        self.live: dict[Hashable, bool] = {}
        self.memos: dict[tuple[Stack, _Frame | None], dict[Hashable, Any]] = {}
        self._numbers: dict[frozenset[_Fact], int] = {}
        self._plenty: dict[int, Plenty] = {}
        self._lock = threading.Lock()
        self._bottom = Stack()
        own(self)

    def unlike(self, earlier: int, containers: Symbol, sequel: Sequel) -> Item:
        """One of `containers` whose number is not in the bit mask, and all that follows it."""
        return _Draft(self, sequel, earlier).item(self._bottom.push(containers))

    def opening(self, containers: Symbol, needed: int) -> Doubt:
        """For a mask: how they begin, which is sure as long as `needed` different ones do."""
        if self.notation.closing_key:  # it can have many words, but they make no value differ
            return DOUBT
        enough = 16
        while enough < needed:
            enough *= 16
        if enough not in self._plenty:
            self._plenty[enough] = Plenty(enough, self.punctuation)
        return self._plenty[enough].opening(self._bottom.push(containers))

    def count(self, containers: Symbol, enough: int) -> int:
        """How many different ones there are, by writing no more than `enough` of them."""
        if self.opening(containers, enough).is_sure:
            return enough
        found = 0

        def note(number: int) -> Symbol:
            nonlocal found
            found |= 1 << number
            return DONE

        sequel = Sequel(note, lambda: None, None)
        while (item := self.unlike(found, containers, sequel)).is_live():
            shortest.length(item)
            if found.bit_count() >= enough:
                return enough
        return found.bit_count()

    def number(self, facts: frozenset[_Fact]) -> int:
        if facts not in self._numbers:
            spend(3 * len(facts), 300 * len(facts))
            with self._lock:
                self._add(facts, self._numbers.get(facts, len(self._numbers)))
        return self._numbers[facts]

    def _add(self, facts: frozenset[_Fact], number: int) -> None:
        for place, word in facts:
            for twin in self.twins(word):
                self.seen.setdefault(place, Sightings()).add(twin, number)
        self._numbers[facts] = number  # last, since other threads take it as the sign of the rest

    def twins(self, word: bytes) -> list[bytes]:
        """All spellings of a scalar, the same for each of them."""
        return _PYTHON_TWINS.get(word) or self.notation.strings[0].twins(word)


class _Draft(Owned):
    """The part of an item that is written. With no `frame`, that is none of it, or all."""

    def __init__(
        self,
        containers: Containers,
        sequel: Sequel,
        rivals: int,
        frame: _Frame | None = None,
        last: tuple[_Draft, _Fact | None] | None = None,
    ) -> None:
        spend(4, 600 + rivals.bit_length() // 8)
        self.containers, self.sequel, self.rivals, self.frame = containers, sequel, rivals, frame
        self.is_whole = frame is None and last is not None
        self._last = last
        self._next: dict[tuple[_Fact | None, _Frame | None], _Draft] = {}
        self._items: dict[Stack, Item] = {}
        own(self)

    def item(self, stack: Stack) -> Item:
        return self._items.get(stack) or self._items.setdefault(stack, Item(self, stack))

    def facts(self) -> Iterator[_Fact]:
        draft = self
        while draft._last:
            draft, fact = draft._last
            if fact:
                yield fact

    def after_punctuation(self, lexeme: State) -> _Draft | None:
        """None if it is a key or a scalar."""
        frame = self.frame
        if lexeme in _OPENERS:
            place = frame.next_place if frame else ()
            return self._plus((place, _OPENERS[lexeme]), _Frame(frame, place, lexeme is _OBJECT))
        assert frame
        if lexeme is _END or isinstance(lexeme, ItemEnd):
            size = ((*frame.place, _SIZE), b"%d" % frame.size)
            return self._plus(size, frame.outer and self._after_value(frame.outer))
        if lexeme in self.containers.punctuation:
            return self
        if frame.owes_closing_key:
            return self._plus(None, frame._replace(owes_closing_key=False))
        return None

    def after_word(self, word: bytes) -> _Draft:
        frame, word = self.frame, self.containers.twins(word)[0]
        assert frame
        if _FRACTION.fullmatch(word):
            word = word.rstrip(b"0").removesuffix(b".")
        after = frame._replace(key=word) if frame.wants_key else self._after_value(frame)
        return self._plus((frame.next_place, word), after)

    def _after_value(self, frame: _Frame) -> _Frame:
        owes = frame.is_object and self.containers.notation.closing_key is not None
        return frame._replace(size=frame.size + 1, key=None, owes_closing_key=owes)

    def _plus(self, fact: _Fact | None, frame: _Frame | None) -> _Draft:
        if (fact, frame) not in self._next:
            rivals = self.rivals
            if rivals and fact:
                seen = self.containers.seen.get(fact[0])
                rivals = seen.those_with(fact[1], rivals) if seen else 0
            spend(0, len(fact[1]) if fact else 0)
            draft = _Draft(self.containers, self.sequel, rivals, frame, (self, fact))
            self._next.setdefault((fact, frame), draft)
        return self._next[fact, frame]


class Item(Remainder):
    """`stack` is the rest of the item in the ordinary rules."""

    def __init__(self, draft: _Draft, stack: Stack) -> None:
        spend(2, 300)
        self._draft, self.stack = draft, stack
        own(self)

    def is_live(self) -> bool:
        """Depth first, with a stack of its own, since an item may have any number of members."""
        known = self._draft.containers.live
        path: list[tuple[Hashable, Iterator[Remainder | None]]] = [(None, iter([self]))]
        while path:
            for item in path[-1][1]:
                if not isinstance(item, Item) or not item._draft.rivals or known.get(item._key):
                    known.update((key, True) for key, _ in path[1:])
                    return True
                if not item._draft.is_whole and item._key not in known:
                    spend(3, 200)
                    path.append((item._key, item._outcomes()))
                    break
            else:
                known[path.pop()[0]] = False
        return False

    @property
    def _key(self) -> Hashable:
        return (self.stack, self._draft.frame, self._draft.rivals)

    def _outcomes(self) -> Iterator[Remainder | None]:
        """What may be left after one more lexeme. None is an item that is already new."""
        for lexeme, below in self.stack.heads:
            spend(3)
            if after := self._draft.after_punctuation(lexeme):
                yield after.item(_past(lexeme, below))
            elif lexeme.due and (end := lexeme.walk(lexeme.due)) and end.accepting:
                # Every order of the keys leads to the same values, so one will do.
                yield self._draft.after_word(lexeme.due).item(below.push(end.follow()))
            else:
                yield from _Slot(self._draft, lexeme, below).start().outcomes()

    def _ways(self) -> Iterator[tuple[tuple[Symbol, ...], State, Stack]]:
        """Each alternative, with the lexeme and the stack that it has in the ordinary rules."""
        draft = self._draft
        for lexeme, below in self.stack.heads:
            spend(3)
            if after := draft.after_punctuation(lexeme):
                rest = after.item(_past(lexeme, below))
                if not rest.is_live():
                    continue
                if after.is_whole:
                    yield (ItemEnd(rest, draft.sequel.guess),), lexeme, below
                else:  # the end of a unique item inside this one is already in `rest`
                    yield (_END if isinstance(lexeme, ItemEnd) else lexeme, rest), lexeme, below
            elif (word := _Slot(draft, lexeme, below).start()).is_live():
                yield (word,), lexeme, below

    def expand(self) -> Alternatives:
        draft = self._draft
        if draft.is_whole:
            return [(draft.sequel.of(draft.containers.number(frozenset(draft.facts()))),)]
        return [symbols for symbols, _, _ in self._ways()]

    def short_derivations(self) -> Iterable[Derivation]:
        """Just one, or each would begin a search of its own through all the items to come."""
        draft = self._draft
        if draft.sequel.closing and not draft.rivals:
            return [(self.stack, draft.sequel.closing)]
        if draft.is_whole:
            return self.alternatives
        return [min(self._ways(), key=lambda way: sum(map(shortest.length, way[1:])))[0]]


def _past(punctuation: State, below: Stack) -> Stack:
    return below.push(punctuation.follow()) if isinstance(punctuation, ItemEnd) else below


class _Slot:
    def __init__(self, draft: _Draft, lexeme: State, below: Stack) -> None:
        spend(3, 600)
        self._draft, self._lexeme, self._below = draft, lexeme, below
        self._guesses: dict[Symbol | None, Symbol] = {}

    @property
    def memo(self) -> dict[Hashable, Any]:
        return self._draft.containers.memos.setdefault((self._below, self._draft.frame), {})

    def start(self) -> Recorded:
        draft = self._draft
        assert draft.frame
        seen = draft.containers.seen.get(draft.frame.next_place)
        return Recorded(self, self._lexeme, seen, draft.rivals)

    def after(self, word: bytes, follow: Symbol | None) -> Item:
        return self._draft.after_word(word).item(self._below.push(follow))

    def after_new_word(self, follow: Symbol | None) -> Symbol:
        if follow not in self._guesses:
            then = self._draft.sequel.guess() or DOUBT
            self._guesses[follow] = OneOf((self._below.push(follow), then))
        return self._guesses[follow]
