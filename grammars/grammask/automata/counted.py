"""A lexeme with limits on its length in characters.

The count is kept beside the DFA, not in it, so `maxLength: 524288` adds no state. To avoid dead
ends, the lexeme must know which lengths each state can still reach.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from grammask.automata.dfa import DfaState
from grammask.automata.encoding import PLAIN_UTF8, Speller
from grammask.automata.search import live_edges
from grammask.automata.symbols import State
from grammask.automata.terms import Term
from grammask.limits import UNBOUNDED, spend

_MOST_STATES = 2000

PLAINEST_FIRST = bytes(
    dict.fromkeys([*range(97, 123), *range(48, 127), *range(32, 256), *range(32)])
)


class Lengths:
    """The lengths of the matches of each state of a term.

    The states that have a match of length k follow from those that have one of length k - 1, so
    the sequence repeats: it has `size` members, of which the last `period` come round for ever.
    """

    @staticmethod
    def of(term: Term, speller: Speller = PLAIN_UTF8) -> Lengths | None:
        """None if the term has too many states to list."""
        terms, index = [term], {term: 0}
        edges = []
        for source, state in enumerate(terms):
            if len(terms) > _MOST_STATES:
                return None
            for _, target in live_edges(state, speller):
                spend(2)
                if target not in index:
                    index[target] = len(terms)
                    terms.append(target)
                edges.append((source, index[target]))
        return Lengths(index, np.array(edges, np.intp).reshape(-1, 2))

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

    def shortest(self, state: DfaState, least: int, most: int) -> int | None:
        """The fewest characters, between `least` and `most`, that end the lexeme from `state`."""
        begun = 0 if state.between_characters else 1
        best = None
        for term in state.terms:
            length = self.first(term, least - begun)
            if length is not None and length + begun <= most:
                best = most = length + begun
        return best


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

    def after(self, inner: DfaState, characters: int) -> Counted | None:
        least = max(self.least - characters, 0)
        most = self.most if self.most == UNBOUNDED else self.most - characters
        if self.lengths.shortest(inner, least, most) is None:
            return None
        return Counted(inner, self.lengths, least, most)

    def next_bytes(self) -> Iterable[int]:
        return (byte for byte in self.inner.next_bytes() if self.step(byte))

    def mask_key(self, horizon: int) -> Hashable:
        least, most, lengths = self.least, self.most, self.lengths
        if most > max(least, horizon) + 2 * lengths.size:
            most = UNBOUNDED  # any length that is reachable at all is reachable below it
        far = lengths.whole_periods_in(least - horizon - lengths.size - 1)
        if least == 0 and most == UNBOUNDED:
            return self.inner
        return (self.inner, least - far, most if most == UNBOUNDED else most - far)

    def ending(self) -> bytes:
        length = self.lengths.shortest(self.inner, self.least, self.most)
        assert length is not None
        state, text = Counted(self.inner, self.lengths, length, length), bytearray()
        while not state.accepting:
            spend(4)
            byte, state = next((b, to) for b in PLAINEST_FIRST if (to := state.step(b)))
            text.append(byte)
        return bytes(text)
