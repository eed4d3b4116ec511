"""The shape of arrays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from grammask.limits import UNBOUNDED, spend
from grammask.schema.document import Keyword
from grammask.schema.normal.algebra import ANY, NONE, Node, Shape


class Tally(NamedTuple):
    """How many of the items from `start` on are in `node`: `contains`, and negated `items`."""

    node: Node
    start: int
    least: int
    most: int


@dataclass(frozen=True)
class Arrays(Shape):
    prefix: tuple[Node, ...] = ()
    rest: Node = ANY
    least: int = 0
    most: int = UNBOUNDED
    tallies: tuple[Tally, ...] = ()
    unique: Keyword | None = None
    evaluated: int = 0
    evaluated_if_in: tuple[Node, ...] = ()
    """What `unevaluatedItems` leaves alone: the first items, and those that `contains` found."""

    kind = "array"

    def item(self, index: int) -> Node:
        return self.prefix[index] if index < len(self.prefix) else self.rest

    def meet(self, other: Arrays) -> Arrays | None:
        least, most = max(self.least, other.least), min(self.most, other.most)
        if least > most:
            return None
        length = max(len(self.prefix), len(other.prefix))
        spend(5 + length)
        return Arrays(
            tuple(self.item(index) & other.item(index) for index in range(length)),
            self.rest & other.rest,
            least,
            most,
            tuple(dict.fromkeys(self.tallies + other.tallies)),
            self.unique or other.unique,
            max(self.evaluated, other.evaluated),
            tuple(dict.fromkeys(self.evaluated_if_in + other.evaluated_if_in)),
        )

    def complement(self) -> Iterator[Shape]:
        if self.least:
            yield Arrays(most=self.least - 1)
        if self.most != UNBOUNDED:
            yield Arrays(least=self.most + 1)
        for index, node in enumerate(self.prefix):
            for failure in node.ways_to_fail():
                yield Arrays((ANY,) * index + (failure,), least=index + 1)
        start = len(self.prefix)
        if self.rest is NONE:
            yield Arrays(least=start + 1)
        else:
            for failure in self.rest.ways_to_fail():
                yield Arrays(least=start + 1, tallies=(Tally(failure, start, 1, UNBOUNDED),))
        for tally in self.tallies:
            if tally.least:
                yield Arrays(tallies=(tally._replace(least=0, most=tally.least - 1),))
            if tally.most != UNBOUNDED:
                yield Arrays(tallies=(tally._replace(least=tally.most + 1, most=UNBOUNDED),))
        if self.unique:
            yield Arrays(least=2, sure=False)  # a repeat cannot be demanded

    def is_empty(self, depth: int) -> bool:
        nodes = (*self.prefix, self.rest)
        return any(node.is_empty(depth) for node in nodes[: self.least]) or any(
            all(
                (node & tally.node).is_empty(depth)
                for node in nodes[min(tally.start, len(self.prefix)) :]
            )
            for tally in self.tallies
            if tally.least
        )
