"""Questions about a term that take a search through its states.

With a `speller`, only texts that it can spell count. The term must then be one of its `Copies`.
"""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import count

from grammask.automata import charset
from grammask.automata.encoding import PLAIN_UTF8, Speller
from grammask.automata.terms import NOTHING, Edge, Term
from grammask.limits import UNBOUNDED, current_arena, spend


def is_live(term: Term, speller: Speller = PLAIN_UTF8) -> bool:
    """Whether any text matches. Only intersections, complements and assertions need a search."""
    return bool(find_match(term, UNBOUNDED, speller)) if term.live is None else term.live


def find_match(term: Term, most_states: int, speller: Speller = PLAIN_UTF8) -> bool | None:
    """Like `is_live`, but None if it takes more states to tell."""
    known: dict[Term, bool] = current_arena().table(PLAIN_UTF8 if speller.is_total else speller)
    if (live := known.get(term, term.live)) is not None:
        return live
    order = count()
    came_from: dict[Term, Term | None] = {term: None}
    queue = [(0, 0, term)]
    while queue:
        spend(3)
        if len(came_from) > most_states:
            return None
        state = heappop(queue)[2]
        if state.nullable or known.get(state, state.live):
            found: Term | None = state
            while found:
                known[found], found = True, came_from[found]
            return True
        for _, target in _edges(state, speller):
            if known.get(target, target.live) is not False and target not in came_from:
                came_from[target] = state
                heappush(queue, (target.shortest + target.slack, next(order), target))
    known.update(dict.fromkeys(came_from, False))
    return False


def some_length(term: Term, speller: Speller) -> int:
    """The characters in some match, and most often in the shortest. The term must be live."""
    known: dict[Term, int] = current_arena().table((some_length, speller))
    order = count()
    came_from: dict[Term, Term | None] = {term: None}
    queue: list[tuple[int, int, Term]] = []
    state = term
    while not (state.nullable or state in known):
        spend(4, 100)
        for _, target in live_edges(state, speller):
            if target not in came_from:
                came_from[target] = state
                heappush(queue, (target.shortest + target.slack, next(order), target))
        state = heappop(queue)[2]
    length = known.get(state, 0)
    while before := came_from[state]:
        state, length = before, length + 1
        known[state] = length
    return length


def _edges(term: Term, speller: Speller) -> Sequence[Edge]:
    return term.edges if speller.is_total else [e for e in term.edges if speller.example(e[0])]


def live_edges(term: Term, speller: Speller) -> Sequence[Edge]:
    return [edge for edge in _edges(term, speller) if is_live(edge[1], speller)]


def derivatives(term: Term) -> Iterator[Term]:
    seen = {term}
    for state in (pending := [term]):
        spend(3)
        yield state
        pending += [rest for _, rest in state.edges if rest not in seen]
        seen.update(rest for _, rest in state.edges)


def matches(term: Term, text: str) -> bool:
    spend(1 + len(text) // 2)
    for code in map(ord, text):
        edges = term.edges
        term = next((to for members, to in edges if charset.contains(members, code)), NOTHING)
        if term is NOTHING:
            return False
    return bool(term.nullable)


def shortest_match(term: Term, speller: Speller = PLAIN_UTF8) -> bytes:
    """A match with the fewest bytes, by A*. A control character counts as two. It must be live."""
    order = count()
    reached: dict[Term, tuple[Term, bytes] | None] = {}
    queue: list[tuple[int, int, int, Term, tuple[Term, bytes] | None]] = [(0, 0, 0, term, None)]
    while True:
        spend(4)
        _, minus_size, _, state, step = heappop(queue)  # the longer of two equals is nearer its end
        if state in reached:
            continue
        reached[state] = step
        if state.nullable:
            break
        for members, target in live_edges(state, speller):
            char = speller.example(members)
            size = -minus_size + len(char) + (char[0] < 0x20)
            heappush(queue, (size + target.shortest, -size, next(order), target, (state, char)))

    backwards = []
    while step := reached[state]:
        state, char = step
        backwards.append(char)
    return b"".join(reversed(backwards))
