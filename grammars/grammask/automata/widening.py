"""A limit that is far off changes no mask, so the states that differ only in it can share one.

`(\\w+ ){1,999}` has a new state after each word, but it allows the same tokens as `(\\w+ )+` for
as long as every one of them leaves room for an ending. Lookaheads and intersections make that
ending longer, so the room is measured, not assumed.
"""

from collections.abc import Callable

from grammask.automata.counted import Counted, SearchedLengths
from grammask.automata.dfa import DfaState
from grammask.automata.terms import Copies, Repeat, Term, repeat
from grammask.limits import UNBOUNDED


def widened(
    state: DfaState | Counted, horizon: int, room_needed: Callable[[DfaState], int]
) -> DfaState | None:
    """A state with fewer limits that takes the same tokens, of up to `horizon` bytes, if any does.

    `room_needed` is characters enough for any token that a state takes, and an ending after it.
    """
    rounds, most, is_searched = horizon, UNBOUNDED, False
    if isinstance(state, Counted):
        if state.least:
            return None
        most, is_searched = state.most, isinstance(state.lengths, SearchedLengths)
    inner = state.inner if isinstance(state, Counted) else state
    if inner.shared or not inner.between_characters:
        return None
    term = inner.terms[0]
    while term.shortest <= rounds < most and (term.most_rounds > rounds or is_searched):
        copies = _Widened(rounds)
        wide = inner.dfa.state(copies[term])
        if wide is state:
            break
        rounds = room_needed(wide)
        if rounds <= min(copies.exact_to, most):
            return wide
    return None


class _Widened(Copies):
    """`copies[term]` is the term with no limit on the repeats that have over `rounds` left.

    It matches all that the term does, and nothing else of up to `exact_to` characters.
    """

    def __init__(self, rounds: int) -> None:
        super().__init__(can_spell=bool)
        self._rounds = rounds
        self.exact_to = UNBOUNDED

    def __missing__(self, term: Term) -> Term:
        if term.most_rounds <= self._rounds:
            return term
        if isinstance(term, Repeat) and term.least <= self._rounds < term.most:
            self.exact_to = min(self.exact_to, term.most)
            return repeat(self[term.body], term.least)
        return super().__missing__(term)


class Uncounted(Copies):
    """Terms with few states, since a range of over `rounds` counts has no maximum in them."""

    def __init__(self, rounds: int) -> None:
        super().__init__(can_spell=bool)
        self._rounds = rounds

    def __missing__(self, term: Term) -> Term:
        if term.live is None:  # it may hold a complement, which this would make smaller
            return term
        if isinstance(term, Repeat) and term.most - term.least > self._rounds:
            return repeat(self[term.body], term.least)
        return super().__missing__(term)
