"""The syntax tree of a regex, which keeps what terms forget: groups, greed and order."""

from __future__ import annotations

from dataclasses import dataclass

from grammask.automata.charset import CharSet
from grammask.automata.terms import Term


@dataclass(eq=False)
class Chars:
    members: CharSet


@dataclass(eq=False)
class Concat:
    parts: list[Node]


@dataclass(eq=False)
class Alternation:
    options: list[Node]


@dataclass(eq=False)
class Repeat:
    body: Node
    least: int
    most: int
    greedy: bool = True


@dataclass(eq=False)
class Capture:
    body: Node
    offset: int


@dataclass(eq=False)
class Lookahead:
    body: Node
    negated: bool
    offset: int


@dataclass(eq=False)
class Lookbehind:
    body: Node
    negated: bool
    offset: int


@dataclass(eq=False)
class Anchor:
    term: Term
    offset: int


Node = Chars | Concat | Alternation | Repeat | Capture | Lookahead | Lookbehind | Anchor
