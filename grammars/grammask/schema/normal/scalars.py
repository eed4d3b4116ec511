"""Shapes of numbers and of strings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import gcd, lcm

from grammask.automata import terms
from grammask.automata.search import find_match, matches
from grammask.automata.terms import ANYTHING, Term
from grammask.limits import UNBOUNDED, spend
from grammask.schema.normal.algebra import Listed, Shape

_PROBE_STATES = 100

Number = int | Fraction
Bound = tuple[Number, int]
"""A number, and where the bound lies: at it (0), or just above (1) or just below it (-1)."""


@dataclass(frozen=True)
class Numbers(Shape):
    lowest: Bound | None = None
    highest: Bound | None = None
    step: Number | None = None
    off_steps: frozenset[Number] = frozenset()
    """What it must not be a multiple of."""
    integer: bool = False
    """Whether it is written without a fraction. If so, `step` is whole."""

    kind = "number"

    def meet(self, other: Numbers) -> Numbers | None:
        lowest = max(filter(None, (self.lowest, other.lowest)), default=None)
        highest = min(filter(None, (self.highest, other.highest)), default=None)
        step = common_multiple(self.step, other.step)
        off_steps = self.off_steps | other.off_steps
        if lowest and highest and lowest > highest:
            return None
        if step and any(step % off == 0 for off in off_steps):
            return None
        return Numbers(lowest, highest, step, off_steps, self.integer or other.integer)

    def complement(self) -> Iterator[Numbers]:
        if self.lowest:
            yield Numbers(highest=(self.lowest[0], self.lowest[1] - 1))
        if self.highest:
            yield Numbers(lowest=(self.highest[0], self.highest[1] + 1))
        if self.step:
            yield Numbers(off_steps=frozenset([self.step]))
        for off in sorted(self.off_steps):
            yield Numbers(step=off, integer=off.denominator == 1)  # in draft 4, 1.0 is no integer

    def admits(self, value: Number) -> bool:
        return (
            (self.lowest is None or self.lowest <= (value, 0))
            and (self.highest is None or (value, 0) <= self.highest)
            and (self.step is None or value % self.step == 0)
            and all(value % off for off in self.off_steps)
        )

    def without(self, values: frozenset[Number]) -> Iterator[Numbers]:
        holes = sorted(filter(self.admits, values))
        for below, above in zip([None, *holes], [*holes, None], strict=True):
            lowest = self.lowest if below is None else (below, 1)
            highest = self.highest if above is None else (above, -1)
            if not (lowest and highest and lowest > highest):
                yield replace(self, lowest=lowest, highest=highest)


def common_multiple(one: Number | None, other: Number | None) -> Number | None:
    if one is None or other is None:
        return one or other
    spend(one.numerator.bit_length() * other.numerator.bit_length() // 100_000)
    return Fraction(lcm(one.numerator, other.numerator), gcd(one.denominator, other.denominator))


@dataclass(frozen=True)
class Strings(Shape):
    term: Term = ANYTHING
    shortest: int = 0
    longest: int = UNBOUNDED
    excluded: frozenset[str] = frozenset()

    kind = "string"

    def meet(self, other: Strings) -> Strings | None:
        term = terms.both(self.term, other.term)
        shortest, longest = max(self.shortest, other.shortest), min(self.longest, other.longest)
        if term is terms.NOTHING or max(shortest, term.shortest) > min(longest, term.longest):
            return None
        return Strings(term, shortest, longest, self.excluded | other.excluded)

    def complement(self) -> Iterator[Shape]:
        if self.excluded:
            yield Listed("string", self.excluded)
        if self.term is not ANYTHING:
            yield Strings(terms.complement(self.term))
        if self.shortest:
            yield Strings(longest=self.shortest - 1)
        if self.longest != UNBOUNDED:
            yield Strings(shortest=self.longest + 1)

    def admits(self, value: str) -> bool:
        fits = self.shortest <= len(value) <= self.longest and value not in self.excluded
        return fits and (self.term is ANYTHING or matches(self.term, value))

    def without(self, values: frozenset[str]) -> Iterator[Strings]:
        yield replace(self, excluded=self.excluded | values)

    def is_empty(self, depth: int) -> bool:
        return find_match(self.term, _PROBE_STATES) is False

    def content(self) -> Term:
        """All but the lengths."""
        return terms.both(self.term, terms.complement(any_literal(self.excluded)))

    def as_term(self) -> Term:
        return terms.both(self.content(), terms.repeat(terms.ANY_CHAR, self.shortest, self.longest))


def any_literal(texts: frozenset[str]) -> Term:
    return terms.union(map(terms.literal, sorted(texts)))
