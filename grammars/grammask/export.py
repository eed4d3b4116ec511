"""A regex's whole DFA over characters, for tools that look at one. Masks never build it."""

from collections.abc import Sequence
from typing import NamedTuple

from grammask.arena import Arena
from grammask.automata.charset import CharSet
from grammask.automata.encoding import PLAIN_UTF8
from grammask.automata.search import is_live, live_edges
from grammask.errors import TooComplex, Unsatisfiable
from grammask.limits import DEFAULT_LIMITS, Meter
from grammask.syntax import regex


class WholeDfa(NamedTuple):
    """State 0 is the start. Each state can be reached from it, and can reach an accepting one."""

    edges: Sequence[dict[CharSet, int]]
    """For each state, disjoint classes of characters and where they lead."""
    accepting: frozenset[int]


def whole_dfa(pattern: str, most_states: int) -> WholeDfa:
    """Raises `ConstraintError`: `TooComplex` past `most_states`, or past a compilation's work."""
    with Meter(DEFAULT_LIMITS, DEFAULT_LIMITS.compile_work, "building the whole DFA", Arena()):
        start = regex.fullmatch(pattern)
        if not is_live(start):
            raise Unsatisfiable("no text matches the regex", 0)
        states, numbers = [start], {start: 0}
        edges = []
        for state in states:
            leaving = live_edges(state, PLAIN_UTF8)
            for _, target in leaving:
                if numbers.setdefault(target, len(states)) == len(states):
                    states.append(target)
            if len(states) > most_states:
                raise TooComplex(f"too large: over {most_states:,} states before minimising")
            edges.append({chars: numbers[target] for chars, target in leaving})
        return WholeDfa(edges, frozenset(numbers[state] for state in states if state.nullable))
