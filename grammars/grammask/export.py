"""Regexes' whole DFAs over characters, for tools that look at them. Masks never build one."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from grammask.arena import Arena
from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.automata.encoding import PLAIN_UTF8
from grammask.automata.search import is_live, live_edges
from grammask.automata.terms import Edge, Term
from grammask.errors import TooComplex, Unsatisfiable
from grammask.limits import DEFAULT_LIMITS, Meter, spend
from grammask.syntax import regex


class WholeDfa(NamedTuple):
    """State 0 is the start. Each state can be reached from it, and can reach an accepting one."""

    classes: list[CharSet]
    """The characters that each symbol stands for, the most legible first."""
    table: dict[int, dict[int, int]]
    """Where each symbol leads from each state."""
    accepting: set[int]


def whole_dfas(patterns: Sequence[str], most_states: int) -> list[WholeDfa]:
    """Over the same symbols. Raises `TooComplex` past `most_states`, or a compilation's work."""
    with Meter(DEFAULT_LIMITS, DEFAULT_LIMITS.compile_work, "building the whole DFA", Arena()):
        graphs = [_explored(regex.fullmatch(pattern), most_states) for pattern in patterns]
        sets = tuple({chars for graph in graphs for edges in graph.values() for chars, _ in edges})
        blocks = sorted(charset.partition(sets), key=lambda block: _legibility(block[0]))
        symbols: defaultdict[CharSet, list[int]] = defaultdict(list)
        for symbol, (_, owners) in enumerate(blocks):
            for owner in owners:
                symbols[sets[owner]].append(symbol)
        classes = [chars for chars, _ in blocks]
        return [_numbered(graph, symbols, classes) for graph in graphs]


def _explored(start: Term, most_states: int) -> dict[Term, Sequence[Edge]]:
    if not is_live(start):
        raise Unsatisfiable("no text matches the regex", 0)
    graph: dict[Term, Sequence[Edge]] = {}
    reached = [start]
    for state in reached:
        if state not in graph:
            if len(graph) == most_states:
                raise TooComplex(f"too large: over {most_states:,} states before minimising")
            graph[state] = live_edges(state, PLAIN_UTF8)
            reached += (target for _, target in graph[state])
    return graph


def _numbered(
    graph: dict[Term, Sequence[Edge]], symbols: dict[CharSet, list[int]], classes: list[CharSet]
) -> WholeDfa:
    numbers = {state: number for number, state in enumerate(graph)}
    table = {}
    for state, edges in graph.items():
        row = {symbol: numbers[target] for chars, target in edges for symbol in symbols[chars]}
        spend(len(row))
        table[numbers[state]] = row
    return WholeDfa(classes, table, {numbers[state] for state in graph if state.nullable})


def _legibility(chars: CharSet) -> tuple[bool, bool, bool, str]:
    char = chr(charset.plainest(chars))
    return not char.isprintable(), not char.isascii(), not char.islower(), char
