"""Lookbehind, of any length, as a term.

A lookbehind is a DFA that reads the text from its start, and holds wherever that DFA accepts. The
term is that DFA's state. So with each character, all the lookbehinds in what is left of a pattern
take a step too, however far ahead in the pattern they stand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from grammask.automata import charset, terms
from grammask.automata.terms import ANYTHING, EMPTY, NOTHING, Copies, Edge, Term
from grammask.limits import current_arena, spend


class _Lookbehind(Term):
    longest = 0
    live = None
    looks_ahead = True  # keeps it from being simplified away while it happens to hold

    def __init__(self, state: Term) -> None:
        self.state, self.nullable = state, state.nullable

    def rebuilt(self, copies: Copies) -> Term:
        return _at(copies[self.state])


class _Remembering(Term):
    """A whole text, which keeps the lookbehinds inside it in step."""

    def __init__(self, inner: Term) -> None:
        self.inner, self.nullable = inner, inner.nullable
        self.shortest, self.longest = inner.shortest, inner.longest
        self._inherit((inner,))

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        edges = []
        for members, target in self.inner.edges:
            moves = [(state, *edge) for state in _states_in(target) for edge in state.edges]
            for block, owners in charset.partition((members, *(move[1] for move in moves))):
                if owners[0] == 0:
                    steps = {moves[owner - 1][0]: moves[owner - 1][2] for owner in owners[1:]}
                    moved = target.rebuilt(_Stepped(steps)) if _states_in(target) else target
                    edges.append((block, terms.concat(_remembering(moved), tail)))
        return edges

    def length_apart(self) -> tuple[Term, int, int]:
        inner, least, most = self.inner.length_apart()
        return _remembering(inner), least, most

    def rebuilt(self, copies: Copies) -> Term:
        return _remembering(copies[self.inner])


class _Stepped(Copies):
    """Copies in which each lookbehind has taken its step. One that has none never holds again."""

    def __init__(self, steps: dict[Term, Term]) -> None:
        super().__init__(bool)
        self._steps = steps

    def __missing__(self, term: Term) -> Term:
        if isinstance(term, _Lookbehind):
            self[term] = _at(self._steps.get(term.state, NOTHING))
            return self[term]
        return super().__missing__(term) if term.looks_ahead else term


class _Visited(Copies):
    """Rebuilds a term as it is, to see its parts."""

    def __init__(self) -> None:
        super().__init__(bool)
        self.states: dict[Term, None] = {}

    def __missing__(self, term: Term) -> Term:
        if isinstance(term, _Lookbehind):
            self.states[term.state] = None
            return term
        return super().__missing__(term) if term.looks_ahead else term


def _states_in(term: Term) -> Sequence[Term]:
    if term.live is not None:  # a whole text with an assertion left in it is never known live
        return ()
    known: dict[Term, Sequence[Term]] = current_arena().table(_states_in)
    if term not in known:
        term.rebuilt(visited := _Visited())
        known[term] = tuple(visited.states)
    return known[term]


def _interned(make: Callable[[Term], Term], part: Term) -> Term:
    known: dict[Term, Term] = current_arena().table(make)
    if part not in known:
        spend(5, 600)
    return known.get(part) or known.setdefault(part, make(part))


def _at(state: Term) -> Term:
    if state is NOTHING:
        return NOTHING
    return EMPTY if state is ANYTHING else _interned(_Lookbehind, state)


def _remembering(term: Term) -> Term:
    return _interned(_Remembering, term) if _states_in(term) else term


def whole(term: Term) -> Term:
    """`terms.whole`, for a term that may hold lookbehinds."""
    return _remembering(terms.whole(term)) if term.looks_ahead else terms.whole(term)


def ending_in(body: Term) -> Term:
    """The texts that end in a match of `body`."""
    return whole(terms.concat(ANYTHING, body))


def preceded_by(body: Term) -> Term:
    """Takes no character, and asserts that a match of `body` ends here."""
    return _at(ending_in(body))


def after(state: Term, char: str) -> Term:
    return next((to for chars, to in state.edges if charset.contains(chars, ord(char))), NOTHING)
