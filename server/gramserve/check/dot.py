"""A DFA in Graphviz's language. Each edge's label is a regex for one character."""

from collections.abc import Iterator

from grammask.automata import charset
from grammask.automata.charset import CharSet
from gramserve.check.dfa import Dfa

_MOST_RANGES = 12


def graph(dfa: Dfa) -> Iterator[str]:
    yield "digraph dfa {"
    yield "  rankdir=LR"
    yield "  node [shape=circle]"
    yield "  start [shape=point]"
    for final in sorted(dfa.machine.finals):
        yield f"  {final} [shape=doublecircle]"
    yield f"  start -> {dfa.machine.initial}"
    for (state, target), chars in sorted(dfa.edges().items()):
        yield f"  {state} -> {target} [label={_quoted(_label(chars))}]"
    yield "}"


def _label(chars: CharSet) -> str:
    if charset.size(chars) == 1:
        return _escaped(chars[0], r"\.^$*+?()[]{}|")
    others = charset.complement(chars)
    if not others:
        return r"[\s\S]"
    is_negated = charset.size(others) < charset.size(chars)
    listed = others if is_negated else chars
    ranges = [_range(first, last) for first, last in charset.ranges(listed)]
    text = "^" * is_negated + "".join(ranges[:_MOST_RANGES])
    if len(ranges) > _MOST_RANGES:
        return f"[{text}...] ({charset.size(chars):,} characters)"
    return f"[{text}]"


def _range(first: int, last: int) -> str:
    ends = (_escaped(code, r"\[]^-") for code in sorted({first, last}))
    return ("-" if last > first + 1 else "").join(ends)


def _escaped(code: int, operators: str) -> str:
    char = chr(code)
    if char in operators:
        return "\\" + char
    if char == " ":
        return r"\x20"
    return char if char.isprintable() else ascii(char)[1:-1]


def _quoted(text: str) -> str:
    """In a label, Graphviz would read `\\N` as a node's name and `&lt;` as an entity."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'
