"""A lexeme with limits on its length in characters.

The count is kept beside the DFA, not in it, so `maxLength: 524288` adds no state. To avoid dead
ends, the lexeme must know which lengths each state can still reach.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from itertools import islice
from math import inf

import numpy as np
from numpy.typing import NDArray

from grammask.automata import charset, terms
from grammask.automata.dfa import DfaState, lexeme
from grammask.automata.encoding import DELIMITER, PLAIN_UTF8, Speller
from grammask.automata.search import is_live, live_edges, shortest_match, some_length
from grammask.automata.symbols import State
from grammask.automata.terms import Term
from grammask.limits import UNBOUNDED, current_arena, has_work_to_spare, spend

_MOST_STATES = 2000
_FEW_STATES = 200
_MOST_ROUNDS = 256  # a repeat that may be longer is not worth a state for each round
_NEARBY_STATES = 16
_CHAR_OR_QUOTE = charset.union([charset.EVERY_CHAR, charset.span(DELIMITER, DELIMITER)])

PLAINEST_FIRST = bytes(
    dict.fromkeys([*range(97, 123), *range(48, 127), *range(32, 256), *range(32)])
)


class Lengths:
    """Which lengths the matches of a term's states can have."""

    @staticmethod
    def of(term: Term, speller: Speller = PLAIN_UTF8) -> Lengths | None:
        """A table, or None if the term has too many states to list."""
        if term.most_rounds > _MOST_ROUNDS:
            return None
        states, index = [term], {term: 0}
        edges = []
        for source, state in enumerate(states):
            if len(states) > (_MOST_STATES if has_work_to_spare() else _FEW_STATES):
                return None
            for _, target in live_edges(state, speller):
                spend(2)
                if target not in index:
                    index[target] = len(states)
                    states.append(target)
                edges.append((source, index[target]))
        return _Listed(index, np.array(edges, np.intp).reshape(-1, 2))

    def fits(self, term: Term, least: int, most: int) -> bool:
        """Whether a match of `term` has between `least` and `most` characters."""
        raise NotImplementedError

    def ending(self, state: Counted) -> bytes:
        raise NotImplementedError

    def within(self, horizon: int, least: int, most: int) -> tuple[int, int]:
        """Limits that allow the same next `horizon` characters, and that many counts share."""
        return least, most


class SearchedLengths(Lengths):
    """Asks only about the states that a text or a token reaches."""

    def __init__(self, speller: Speller) -> None:
        self._speller = speller

    def fits(self, term: Term, least: int, most: int) -> bool:
        if max(least, term.shortest) > min(most, term.longest):
            return False
        if least <= some_length(term, self._speller) <= most or self._stretches_from(term) <= most:
            return True
        return is_live(_of_length(term, least, most), self._speller)  # new terms for each count

    def _stretches_from(self, term: Term) -> float:
        """A length from which on it has matches of every length, thanks to a loop nearby."""
        known: dict[Term, float] = current_arena().table((SearchedLengths, self._speller))
        if term not in known:
            spend(1, 100)
            known[term] = self._through_loop(term)
        return known[term]

    def _through_loop(self, term: Term) -> float:
        distances, nearby = {term: 0}, [term]
        for state in islice(nearby, _NEARBY_STATES):
            spend(3)
            for _, target in live_edges(state, self._speller):
                if target is state:
                    return distances[state] + some_length(state, self._speller)
                if target not in distances:
                    distances[target] = distances[state] + 1
                    nearby.append(target)
        return inf

    def ending(self, state: Counted) -> bytes:
        if not state.inner.between_characters:
            ways = {to.inner: (byte, to) for byte in state.next_bytes() if (to := state.step(byte))}
            return min((bytes([byte]) + self.ending(to) for byte, to in ways.values()), key=len)
        uncounted = state.inner.ending()
        spend(len(uncounted))
        if (end := state.walk(uncounted)) and end.accepting:
            return uncounted
        term = state.inner.terms[0]
        if self._stretches_from(term) <= state.least:
            return _plainest_ending(state, state.least)
        return shortest_match(_of_length(term, state.least, state.most), self._speller)


def _of_length(term: Term, least: int, most: int) -> Term:
    return terms.both(term, terms.repeat(terms.chars(_CHAR_OR_QUOTE), least, most))


class _Listed(Lengths):
    """A table for all the states.

    The states that have a match of length k follow from those that have one of length k - 1, so
    the sequence repeats: it has `size` members, of which the last `period` come round for ever.
    """

    def __init__(self, index: dict[Term, int], edges: NDArray[np.intp]) -> None:
        self._index = index
        seen: dict[bytes, int] = {}
        row = np.array([bool(state.nullable) for state in index])
        while (key := row.tobytes()) not in seen:
            spend(8 + len(edges) // 100, 2 * len(index))
            seen[key] = len(seen)
            row = np.bincount(edges[row[edges[:, 1]], 0], minlength=len(index)).astype(bool)
        self.size = len(seen)
        self.period = self.size - seen[key]
        self._table = b"".join(seen)
        self._columns: dict[Term, bytes] = {}

    def first(self, term: Term, least: int) -> int | None:
        """The shortest length of at least `least` that a match of `term` has."""
        column = self._columns.get(term)
        if column is None:
            column = self._table[self._index[term] :: len(self._index)]
            column = self._columns[term] = column + column[-self.period :]
        least = max(least, 0)
        skipped = self.whole_periods_in(least - (self.size - self.period))
        found = column.find(1, least - skipped)
        return None if found < 0 else found + skipped

    def whole_periods_in(self, length: int) -> int:
        return max(length, 0) // self.period * self.period

    def fits(self, term: Term, least: int, most: int) -> bool:
        length = self.first(term, least)
        return length is not None and length <= most

    def ending(self, state: Counted) -> bytes:
        begun = 0 if state.inner.between_characters else 1
        lengths = (self.first(term, state.least - begun) for term in state.inner.terms)
        return _plainest_ending(state, begun + min(n for n in lengths if n is not None))

    def within(self, horizon: int, least: int, most: int) -> tuple[int, int]:
        if most > max(least, horizon) + 2 * self.size:
            most = UNBOUNDED  # any length that is reachable at all is reachable below it
        far = self.whole_periods_in(least - horizon - self.size - 1)
        return least - far, most if most == UNBOUNDED else most - far


class Counted(State):
    """`inner`, with between `least` and `most` characters still to come."""

    def __init__(self, inner: DfaState, lengths: Lengths, least: int, most: int) -> None:
        self.inner, self.lengths, self.least, self.most = inner, lengths, least, most
        self.accepting = inner.accepting and least == 0
        self.finished = inner.finished
        self.shared = inner.shared

    def step(self, byte: int) -> Counted | None:
        inner = self.inner.step(byte)
        return self.after(inner, inner.between_characters) if inner else None

    def inside(self, text: bytes) -> Counted | None:
        inner, characters = self.inner, 0
        for byte in text:
            if inner.accepting or not (target := inner.step(byte)):
                return None
            inner = target
            characters += inner.between_characters
        return self.after(inner, characters)

    def after(self, inner: DfaState, characters: int) -> Counted | None:
        least = max(self.least - characters, 0)
        most = self.most if self.most == UNBOUNDED else self.most - characters
        begun = 0 if inner.between_characters else 1
        for term in inner.terms:
            if self.lengths.fits(term, max(least - begun, 0), most - begun * (most != UNBOUNDED)):
                return Counted(inner, self.lengths, least, most)
        return None

    def next_bytes(self) -> Iterable[int]:
        return (byte for byte in self.inner.next_bytes() if self.step(byte))

    def mask_key(self, horizon: int) -> Hashable:
        least, most = self.lengths.within(horizon, self.least, self.most)
        return self.inner if least == 0 and most == UNBOUNDED else (self.inner, least, most)

    def ending(self) -> bytes:
        return self.lengths.ending(self)


def length_apart(term: Term) -> tuple[Term, int, int]:
    """A term and limits on its length that say the same, without a long repeat if they can."""
    return term.length_apart() if term.most_rounds > _MOST_ROUNDS else (term, 0, UNBOUNDED)


def counted_lexeme(term: Term, speller: Speller) -> State | None:
    """As `lexeme`, but `((?!no).){1,5000}` takes no more states than `((?!no).)*` does."""
    uncounted, least, most = length_apart(term)
    start = lexeme(uncounted, speller)
    if start is None or uncounted is term:
        return start
    lengths = Lengths.of(start.terms[0], speller) or SearchedLengths(speller)
    return Counted(start, lengths, least, most).after(start, 0)


def _plainest_ending(start: Counted, length: int) -> bytes:
    """There must be an ending of that many characters."""
    state, text = Counted(start.inner, start.lengths, length, length), bytearray()
    while not state.accepting:
        spend(4)
        byte, state = next((b, to) for b in PLAINEST_FIRST if (to := state.step(b)))
        text.append(byte)
    return bytes(text)
