"""Where a terminal ends: where `re.match` would end it, given all the text that follows.

A backtracking engine has its matches in progress in an order of preference. When one is complete,
those behind it are dropped, and it stands only if all those ahead of it fail. So a terminal leaves
a *guard*: a term for what the following text must not start with. After `[a-z]+` that is a letter.
Most guards are NOTHING, because nothing that can follow their terminal could break them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from grammask.arena import Owned
from grammask.automata import charset, terms
from grammask.automata.charset import CharSet
from grammask.automata.encoding import Speller
from grammask.automata.terms import EMPTY, NOTHING, Edge, Term
from grammask.limits import UNBOUNDED, own, spend
from grammask.syntax import tree
from grammask.syntax.rules import Terminal
from grammask.syntax.tree import Node

MOST_BLANKS = 32
"""In a row, in ignored text. A model that is refused its next word could write them for ever."""

_BLANKS = charset.of("".join(filter(str.isspace, map(chr, range(0x3001)))))

Guard = Term
Guards = tuple[Guard, ...]

_Place = tuple[Node | None, int, "_Place"] | None
"""A node, how far through it the match is, and where to go after it. None is the pattern's end,
and a place with no node is the end of a round that a repeat could have done without."""


class _Match(NamedTuple):
    """One terminal in progress."""

    places: tuple[_Place, ...]
    """Those that wait for a character, the preferred one first."""
    is_complete: bool
    guard: Guard
    """What is left of the guards of the terminals before it."""


class _State(NamedTuple):
    matches: tuple[_Match, ...]
    blanks: int | None = None
    """In ignored text, how many in a row it ends with."""


class _Settled(NamedTuple):
    places: tuple[_Place, ...]
    is_complete: bool
    drops: bool
    """Whether the complete match drops a place of lower preference."""


def takes_nothing(pattern: Node) -> bool:
    return not _first_places(pattern).places


def narrowed(guard: Guard, firsts: CharSet) -> Guard:
    """The guard, for a text that starts with one of `firsts`."""
    edges = [edge for edge in guard.edges if charset.intersection(edge[0], firsts)]
    at_once = terms.chars(charset.union(members for members, rest in edges if rest.nullable))
    later = [terms.concat(terms.chars(each), rest) for each, rest in edges if not rest.nullable]
    return terms.union([at_once, *later])


class Lexer:
    def __init__(self, ignored: Sequence[Node], speller: Speller) -> None:
        self._ignored, self._speller = ignored, speller
        self._terms: dict[Node, Term] = {}
        self._rests: dict[_Place, Term] = {None: EMPTY}
        self._explored: dict[Hashable, _Explored] = {}

    def firsts(self, terminal: Terminal) -> CharSet:
        patterns = [terminal.pattern] if terminal.pattern else self._ignored
        return charset.union(members for each in patterns for members, _ in self._term(each).edges)

    def automaton(self, terminal: Terminal, guard: Guard, follows: CharSet) -> Automaton:
        """The terminal's matches that keep `guard`, if one of `follows` or nothing comes next."""
        pattern = terminal.pattern
        if pattern:
            start = _State(_begun([pattern], guard))
        else:
            start = _State(_begun(self._ignored, guard), blanks=0)
        moves: dict[_State, list[tuple[CharSet, _State]]] = {start: []}
        pending, has_dropped = [start], _first_places(pattern).drops if pattern else False
        for state in pending:
            moves[state], drops = self._moves(state)
            has_dropped |= drops
            for _, target in moves[state]:
                if target not in moves:
                    moves[target] = []
                    pending.append(target)
        ends = {
            state: [narrowed(self._guard(m), follows) for m in state.matches if m.is_complete]
            for state in moves
        }
        is_plain = pattern and guard is NOTHING and not has_dropped
        plain = _not_empty(self._term(pattern)) if pattern and is_plain else None
        return Automaton(moves, ends, plain, self._explored, follows)

    def _moves(self, state: _State) -> tuple[list[tuple[CharSet, _State]], bool]:
        """Also whether a match was dropped for a preferred one."""
        matches = state.matches
        if state.blanks is not None:  # more ignored text may follow any that is complete
            for match in state.matches:
                matches += _begun(self._ignored, self._guard(match)) if match.is_complete else ()
        classes = [_members(place) for match in matches for place in match.places]
        classes += [members for match in matches for members, _ in match.guard.edges]
        classes += [] if state.blanks is None else [_BLANKS]

        blocks: dict[_State, list[CharSet]] = {}
        has_dropped = False
        for block, _ in charset.partition(tuple(dict.fromkeys(classes))):
            spend(5 + len(classes))
            code, blanks = block[0], state.blanks
            if blanks is not None:
                blanks = blanks + 1 if charset.contains(_BLANKS, code) else 0
            moved = []
            for match in matches:
                edges = match.guard.edges
                guard = next((to for chars, to in edges if charset.contains(chars, code)), NOTHING)
                taken = [p[2] for p in match.places if p and charset.contains(_members(p), code)]
                if taken and not guard.nullable:
                    places, is_complete, drops = _settled(taken)
                    moved.append(_Match(places, is_complete, guard))
                    has_dropped |= drops
            can_spell = self._speller.is_total or self._speller.example(block)
            if moved and can_spell and (blanks or 0) <= MOST_BLANKS:
                blocks.setdefault(_State(tuple(dict.fromkeys(moved)), blanks), []).append(block)
        moves = [
            (sets[0] if len(sets) == 1 else charset.union(sets), to) for to, sets in blocks.items()
        ]
        return moves, has_dropped

    def _guard(self, match: _Match) -> Guard:
        """What must not come next if the terminal is to end here."""
        rests = [(_members(place), self._rest(place[2])) for place in match.places if place]
        ways = [terms.concat(terms.chars(c), EMPTY if rest.nullable else rest) for c, rest in rests]
        return terms.union([match.guard, *ways])

    def _rest(self, place: _Place) -> Term:
        if place not in self._rests:
            assert place
            node, progress, after = place
            match node:
                case tree.Concat(parts):
                    spend(len(parts) - progress)
                    head = terms.sequence([self._term(part) for part in parts[progress:]])
                case tree.Repeat(body, least, most):
                    most -= 0 if most == UNBOUNDED else progress
                    head = terms.repeat(self._term(body), max(least - progress, 0), most)
                case _:
                    head = EMPTY
            self._rests[place] = terms.concat(head, self._rest(after))
        return self._rests[place]

    def _term(self, node: Node) -> Term:
        """Cached, since terminals that are made of terminals share their nodes."""
        if node not in self._terms:
            spend(2)
            match node:
                case tree.Chars(members):
                    term = terms.chars(members)
                case tree.Concat(parts):
                    term = terms.sequence([self._term(part) for part in parts])
                case tree.Alternation(options):
                    term = terms.union([self._term(option) for option in options])
                case tree.Repeat(body, least, most):
                    term = terms.repeat(self._term(body), least, most)
                case tree.Capture(body):
                    term = self._term(body)
            self._terms[node] = term
        return self._terms[node]


class Automaton:
    """All the states of a terminal after one guard. `guards` are those that it can leave."""

    def __init__(
        self,
        moves: dict[_State, list[tuple[CharSet, _State]]],
        ends: dict[_State, list[Guard]],
        plain: Term | None,
        explored: dict[Hashable, _Explored],
        follows: CharSet,
    ) -> None:
        self._moves, self._ends, self._plain = moves, ends, plain
        self._explored, self._follows = explored, follows
        self.guards: Guards = tuple(dict.fromkeys(g for guards in ends.values() for g in guards))

    def leaving(self, guards: Guards) -> Term:
        """The matches that leave one of these guards."""
        if self._plain and len(guards) == len(self.guards):
            return self._plain  # which keeps its counters, and so shares masks between counts
        sources: dict[_State, list[_State]] = {state: [] for state in self._moves}
        for state, moves in self._moves.items():
            spend(3 + len(moves), 400)
            for _, target in moves:
                sources[target].append(state)
        accepting = [state for state, ends in self._ends.items() if set(ends) & set(guards)]
        distances = dict.fromkeys(accepting, 0)
        for state in (pending := accepting):
            for source in sources[state]:
                if source not in distances:
                    distances[source] = distances[state] + 1
                    pending.append(source)

        found: dict[_State, Term] = {}
        for state, distance in distances.items():
            goes_on = any(target in distances for _, target in self._moves[state])
            key = (state, frozenset(guards), self._follows)
            found[state] = self._explored.setdefault(key, _Explored(distance)) if goes_on else EMPTY
        for state, term in found.items():
            if isinstance(term, _Explored):
                term.moves = [(chars, found[to]) for chars, to in self._moves[state] if to in found]
        return found[next(iter(self._moves))]


class _Explored(Term, Owned):
    """A state of an automaton, as a term. It is live, and all its moves can be spelled."""

    moves: Sequence[Edge] = ()

    def __init__(self, shortest: int) -> None:
        own(self)
        self.shortest = shortest
        self.nullable = 0 if shortest else terms.ALWAYS

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        return [(members, terms.concat(target, tail)) for members, target in self.moves]


def _not_empty(term: Term) -> Term:
    if not term.nullable:
        return term
    return terms.union([terms.concat(terms.chars(members), rest) for members, rest in term.edges])


def _members(place: _Place) -> CharSet:
    assert place and isinstance(place[0], tree.Chars)
    return place[0].members


def _begun(patterns: Iterable[Node], guard: Guard) -> tuple[_Match, ...]:
    return tuple(_Match(_first_places(each).places, False, guard) for each in patterns)


def _first_places(pattern: Node) -> _Settled:
    return _settled([(pattern, 0, None)])


def _settled(starts: Sequence[_Place]) -> _Settled:
    """Moves each place on to where it needs a character, in a backtracking engine's order."""
    waiting: dict[_Place, None] = {}
    is_complete = False
    seen = set()
    pending = [(place, 0) for place in reversed(starts)]  # with the rounds that are still empty
    while pending:
        spend(3)
        place, empty = step = pending.pop()
        if step in seen:
            continue
        seen.add(step)
        if place is None:
            is_complete = True
        elif not isinstance(place[0], tree.Chars):
            pending += reversed(_onward(place, empty))
        elif not is_complete:
            waiting[place] = None
        elif place not in waiting:
            return _Settled(tuple(waiting), is_complete, drops=True)
    return _Settled(tuple(waiting), is_complete, drops=False)


def _onward(place: _Place, empty: int) -> list[tuple[_Place, int]]:
    assert place
    node, progress, after = place
    match node:
        case None if after and empty:  # as in `re`, an empty round is the last
            return [(after[2], empty - 1)]
        case tree.Concat(parts) if progress < len(parts):
            rest = (node, progress + 1, after) if progress + 1 < len(parts) else after
            return [((parts[progress], 0, rest), empty)]
        case tree.Alternation(options):
            return [((option, 0, after), empty) for option in options]
        case tree.Capture(body):
            return [((body, 0, after), empty)]
        case tree.Repeat(body, least, _) if progress < least:
            return [((body, 0, (node, progress + 1, after)), empty)]
        case tree.Repeat(body, least, most, greedy) if progress < most:
            rounds = least if most == UNBOUNDED else progress + 1
            again: _Place = (body, 0, (None, 0, (node, rounds, after)))
            ways = [(again, empty + 1), (after, empty)]
            return ways if greedy else ways[::-1]
    return [(after, empty)]
