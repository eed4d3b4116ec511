"""A context-free grammar with groups and repeats, which is what GBNF and Lark both come to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from grammask.automata import terms
from grammask.automata.terms import Term
from grammask.limits import spend


@dataclass(frozen=True)
class Reference:
    name: str


@dataclass(eq=False)
class Group:
    options: list[list[Expression]]


@dataclass(eq=False)
class Repeat:
    body: Expression
    least: int
    most: int


@dataclass(eq=False)
class Terminal:
    """One of Lark's, less its empty match. `lexing` turns it into terms."""

    name: str
    index: int
    patterns: tuple[Term, ...]
    is_ignored: bool = False
    """Whether it is all that lies between two other terminals: a run of any of its patterns."""


@dataclass(frozen=True)
class Separate:
    """A term that many others start with, and so is a lexeme of its own, scanned once for all."""

    term: Term


Leaf = Term | frozenset[int] | Terminal | Separate
"""A set is tokens, by id. No leaf but `terms.EMPTY` matches the empty text."""

Expression = Leaf | Reference | Group | Repeat
Rules = dict[str, Expression]


def atoms(item: Expression) -> Iterator[Leaf | Reference]:
    spend(1)
    match item:
        case Group(options):
            for parts in options:
                for part in parts:
                    yield from atoms(part)
        case Repeat(body):
            yield from atoms(body)
        case _:
            yield item


def uses(rules: Rules) -> dict[str, list[str]]:
    """The rules that each rule names."""
    return {
        name: [each.name for each in atoms(rule) if isinstance(each, Reference)]
        for name, rule in rules.items()
    }


def inverted(graph: Mapping[str, list[str]]) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {name: [] for name in graph}
    for name, targets in graph.items():
        for target in targets:
            sources[target].append(name)
    return sources


def reached(graph: Mapping[str, list[str]], start: str) -> dict[str, None]:
    """Everything that `start` leads to, itself first."""
    found, pending = {start: None}, [start]
    for name in pending:
        spend(1 + len(graph[name]) // 4)
        new = dict.fromkeys(each for each in graph[name] if each not in found)
        found |= new
        pending += new
    return found


def rules_where(rules: Rules, leaf: Callable[[Leaf], bool]) -> set[str]:
    """The rules that derive a text made only of such leaves."""
    users = inverted(uses(rules))
    found: set[str] = set()
    pending = dict.fromkeys(rules)
    while pending:
        name, _ = pending.popitem()
        if derives(rules[name], leaf, found):
            found.add(name)
            pending.update(dict.fromkeys(each for each in users[name] if each not in found))
    return found


def derives(item: Expression, leaf: Callable[[Leaf], bool], known: set[str]) -> bool:
    """Whether the item derives a text made only of such leaves, given the rules `known` to."""
    spend(1)
    match item:
        case Reference(name):
            return name in known
        case Group(options):
            return any(all(derives(part, leaf, known) for part in parts) for parts in options)
        case Repeat(body, least):
            return least == 0 or derives(body, leaf, known)
    return leaf(item)


def is_empty_text(leaf: Leaf) -> bool:
    return leaf is terms.EMPTY


def leftmost(item: Expression, nullable: set[str]) -> Iterator[Leaf | Reference]:
    """The atoms that can come first."""
    match item:
        case Repeat(body, _, most):
            yield from leftmost(body, nullable) if most else ()
        case Group(options):
            for parts in options:
                for part in parts:
                    yield from leftmost(part, nullable)
                    if not derives(part, is_empty_text, nullable):
                        break
        case _:
            yield item
