"""Where a terminal ends: at its longest match, given all the text that follows.

So a terminal leaves a *guard*: a term for what the following text must not start with, since it
would make a longer match. After `[a-z]+` that is a letter. Most guards are NOTHING, because nothing
that can follow their terminal could break them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from grammask.arena import Owned
from grammask.automata import charset, terms
from grammask.automata.charset import CharSet
from grammask.automata.dfa import spellable
from grammask.automata.encoding import Speller
from grammask.automata.search import derivatives, live_edges
from grammask.automata.terms import EMPTY, NOTHING, Edge, Term
from grammask.automata.widening import Uncounted
from grammask.limits import own, spend
from grammask.syntax.product import Guard, Guards
from grammask.syntax.rules import Terminal

MOST_BLANKS = 32
"""In a row, in ignored text. A model that is refused its next word could write them for ever."""

_BLANKS = charset.of("".join(filter(str.isspace, map(chr, range(0x3001)))))

_FEW_ROUNDS = 16


class _Match(NamedTuple):
    """One terminal in progress."""

    rest: Term
    guard: Guard
    """What is left of the guards of the terminals before it."""


class _State(NamedTuple):
    matches: tuple[_Match, ...]
    blanks: int | None = None
    """In ignored text, how many in a row it ends with."""


_Moves = dict[_State, list[tuple[CharSet, _State]]]


def not_empty(term: Term) -> Term:
    if not term.nullable:
        return term
    if isinstance(term, terms.Repeat) and not term.body.nullable:
        return terms.repeat(term.body, 1, term.most)
    return terms.union([terms.concat(terms.chars(members), rest) for members, rest in term.edges])


def firsts(terminal: Terminal) -> CharSet:
    return charset.union(members for each in terminal.patterns for members, _ in each.edges)


def narrowed(guard: Guard, starts: CharSet) -> Guard:
    """The guard, for a text that starts with one of `starts`."""
    return _starting(edge for edge in guard.edges if charset.intersection(edge[0], starts))


def _starting(edges: Iterable[Edge]) -> Guard:
    """Only a guard's shortest matches matter, so `[a-z]+` and `[a-z]{1,9}` make the same one."""
    ways: dict[Term, list[CharSet]] = {}
    for members, rest in edges:
        ways.setdefault(EMPTY if rest.nullable else rest, []).append(members)
    return terms.union([terms.concat(terms.chars(_joined(sets)), to) for to, sets in ways.items()])


def _joined(sets: list[CharSet]) -> CharSet:
    if len(sets) == 1:
        return sets[0]
    spend(sum(map(len, sets)) // 2)
    return charset.union(sets)


class Lexer:
    def __init__(self, ignored: Terminal, speller: Speller) -> None:
        self._ignorable, self._speller = firsts(ignored), speller
        self._uncounted = Uncounted(_FEW_ROUNDS)
        self._explored: dict[tuple[_State, frozenset[Guard], CharSet], _Explored] = {}

    def automaton(self, terminal: Terminal, guard: Guard, follows: CharSet) -> Automaton:
        """The terminal's matches that keep `guard`, if one of `follows` or nothing comes next."""
        patterns = [spellable(each, self._speller) for each in terminal.patterns]
        begun = tuple(_Match(each, guard) for each in patterns)
        start = _State(begun, 0 if terminal.is_ignored else None)
        moves: _Moves = {start: []}
        ends: dict[_State, list[Guard]] = {}
        pending = [(start, _is_plain(start))]
        for state, is_first_plain in pending:
            if is_first_plain and (only := self._only_guard(state.matches[0].rest, follows)):
                ends[state] = [only]
                continue
            left = [self._guard(match) for match in state.matches if match.rest.nullable]
            ends[state] = [narrowed(each, follows) for each in left]
            more = [_Match(each, guard) for guard in left for each in patterns]
            moves[state] = self._moves(state, more if terminal.is_ignored else [])
            for _, target in moves[state]:
                if target not in moves:
                    moves[target] = []
                    pending.append((target, _is_plain(target) and not _is_plain(state)))
        return Automaton(moves, ends, self._explored, follows)

    def _only_guard(self, term: Term, follows: CharSet) -> Guard | None:
        """The guard that all the term's matches leave, if that is clear without its counts.

        This spares `.{1,5000}` a state and a mask for each count. A match that is as long as it
        can be really leaves no guard, so one is given it only if that just bars ignored text.
        """
        if not term.live:
            return None
        if term.shortest == term.longest or not follows:
            return NOTHING
        only = None
        for state in derivatives(self._uncounted[term]):
            if state.nullable:
                guard = narrowed(state, follows)
                if guard is not (only := only or guard):
                    return None
        needed = charset.difference(follows, self._ignorable)
        is_exact = self._uncounted[term] is term
        return only if only and (is_exact or narrowed(only, needed) is NOTHING) else None

    def _guard(self, match: _Match) -> Guard:
        """What must not come next if the terminal is to end here."""
        return terms.union([match.guard, _starting(live_edges(match.rest, self._speller))])

    def _moves(self, state: _State, more: Sequence[_Match]) -> list[tuple[CharSet, _State]]:
        matches = [
            (live_edges(m.rest, self._speller), m.guard.edges) for m in (*state.matches, *more)
        ]
        classes = [members for match in matches for edges in match for members, _ in edges]
        classes += [] if state.blanks is None else [_BLANKS]
        blocks: dict[_State, list[CharSet]] = {}
        for block, _ in charset.partition(tuple(dict.fromkeys(classes))):
            spend(5 + len(classes))
            code, blanks = block[0], state.blanks
            if blanks is not None:
                blanks = blanks + 1 if charset.contains(_BLANKS, code) else 0
            after = (_Match(_after(rest, code), _after(guard, code)) for rest, guard in matches)
            moved = {m: None for m in after if m.rest is not NOTHING and not m.guard.nullable}
            can_spell = self._speller.is_total or self._speller.example(block)
            if moved and can_spell and (blanks or 0) <= MOST_BLANKS:
                blocks.setdefault(_State(tuple(moved), blanks), []).append(block)
        return [(_joined(sets), target) for target, sets in blocks.items()]


def _after(edges: Sequence[Edge], code: int) -> Term:
    return next((rest for members, rest in edges if charset.contains(members, code)), NOTHING)


def _is_plain(state: _State) -> bool:
    """Whether the state is only what is left of one regex."""
    return state.blanks is None and state.matches[0].guard is NOTHING


class Automaton:
    """All the states of a terminal after one guard. `guards` are those that it can leave."""

    def __init__(
        self,
        moves: _Moves,
        ends: Mapping[_State, list[Guard]],
        explored: dict[tuple[_State, frozenset[Guard], CharSet], _Explored],
        follows: CharSet,
    ) -> None:
        self._moves, self._ends = moves, ends
        self._explored, self._follows = explored, follows
        self.guards: Guards = tuple(dict.fromkeys(g for guards in ends.values() for g in guards))
        self._sources: dict[_State, list[_State]] = {state: [] for state in moves}
        for state in moves:
            for _, target in moves[state]:
                self._sources[target].append(state)

    def leaving(self, guards: Guards) -> Term:
        """The matches that leave one of these guards."""
        spend(6 * len(self._moves), 400 * len(self._moves))
        wanted = frozenset(guards)
        distances = self._distances(wanted)
        in_doubt = self._distances(frozenset(self.guards) - wanted)
        found: dict[_State, Term] = {}
        for state, distance in distances.items():
            if _is_plain(state) and state not in in_doubt:
                found[state] = state.matches[0].rest  # which shares its masks, between counts too
            elif any(target in distances for _, target in self._moves[state]):
                key = (state, wanted, self._follows)
                found[state] = self._explored.setdefault(key, _Explored(distance))
            else:
                found[state] = EMPTY
        for state, term in found.items():
            if isinstance(term, _Explored):
                term.moves = [(chars, found[to]) for chars, to in self._moves[state] if to in found]
        return found[next(iter(self._moves))]

    def _distances(self, guards: frozenset[Guard]) -> dict[_State, int]:
        """The states that can leave one of these guards, and at least how far they are from it."""
        ends = [state for state, left in self._ends.items() if not guards.isdisjoint(left)]
        distances = dict.fromkeys(ends, 0)
        for state in (pending := ends):
            for source in self._sources[state]:
                if source not in distances:
                    distances[source] = distances[state] + 1
                    pending.append(source)
        return distances


class _Explored(Term, Owned):
    """A state of an automaton, as a term. It is live, and all its moves can be spelled."""

    moves: Sequence[Edge] = ()

    def __init__(self, shortest: int) -> None:
        own(self)
        self.shortest = shortest
        self.nullable = 0 if shortest else terms.ALWAYS

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        return [(members, terms.concat(target, tail)) for members, target in self.moves]
