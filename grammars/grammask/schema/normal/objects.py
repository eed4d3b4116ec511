"""The shape of objects."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

from grammask.automata import terms
from grammask.automata.search import is_live, matches
from grammask.automata.terms import ANYTHING, NOTHING, Term
from grammask.limits import UNBOUNDED, spend
from grammask.schema.normal.algebra import ANY, NONE, Node, Shape

_MOST_SHARED = 6  # witnesses, which can be grouped in 203 ways
_MOST_SHARINGS = 32


class KeyRule(NamedTuple):
    keys: Term
    node: Node

    def covers(self, name: str) -> bool:
        return self.keys is ANYTHING or matches(self.keys, name)


class Witness(NamedTuple):
    """Some member, not named in `other_than`, falls under `rule`. Only a negation asks for this."""

    rule: KeyRule
    other_than: frozenset[str]

    def may_be(self, name: str) -> bool:
        return name not in self.other_than and self.rule.covers(name)

    def and_also(self, other: Witness) -> Witness | None:
        """One member that is both. None if there plainly is none."""
        keys, node = terms.both(self.rule.keys, other.rule.keys), self.rule.node & other.rule.node
        if node.is_empty() or not is_live(keys):
            return None
        return Witness(KeyRule(keys, node), self.other_than | other.other_than)


def _sharings(witnesses: tuple[Witness, ...], members: int) -> Iterator[tuple[Witness, ...]]:
    """The ways for at most so many members to be all the witnesses."""
    if not witnesses:
        yield ()
        return
    for groups in _sharings(witnesses[:-1], members):
        spend(10 + 5 * len(groups))
        for index, group in enumerate(groups):
            if shared := group.and_also(witnesses[-1]):
                yield (*groups[:index], shared, *groups[index + 1 :])
        if len(groups) < members:
            yield (*groups, witnesses[-1])


@dataclass(frozen=True)
class Objects(Shape):
    named: Mapping[str, Node] = field(default_factory=dict)
    """All that is asked of each key that the schema mentions."""
    required: frozenset[str] = frozenset()
    """These are all named."""
    rules: tuple[KeyRule, ...] = ()
    """For keys that are not named: each rule that covers the key holds."""
    least: int = 0
    most: int = UNBOUNDED
    witnesses: tuple[Witness, ...] = ()
    declared: tuple[str, ...] | None = None
    """The keys under `properties`, in order; None if no schema had that keyword."""
    invites_more: bool = False
    """Whether the schema says, rather than just allows, that there may be other keys."""
    evaluated: frozenset[str] = frozenset()
    evaluated_keys: Term = NOTHING
    """What `unevaluatedProperties` leaves alone."""

    kind = "object"

    def __hash__(self) -> int:
        """A union can hold thousands of shapes that differ only in what they ask of one key."""
        return hash((frozenset(self.named.items()), self.required, self.rules, self.witnesses))

    def member(self, name: str) -> Node:
        node = self.named.get(name)
        if node is None:
            node = ANY
            for rule in self.rules:
                if rule.covers(name):
                    node &= rule.node
        return node

    def meet(self, other: Objects) -> Objects | None:
        required = self.required | other.required
        least, most = max(self.least, other.least), min(self.most, other.most)
        if max(least, len(required)) > most:
            return None
        if any(self.member(name) is NONE or other.member(name) is NONE for name in required):
            return None

        named = dict(self.named)
        for name in {**named, **other.named} if other.rules else other.named:
            named[name] = self.member(name) & other.member(name)
        spend(10 + len(other.named) + len(named) // (1 if other.rules else 20))
        declared = other.declared if self.declared is None else self.declared
        if declared is not None and other.declared:
            declared = tuple(dict.fromkeys(declared + other.declared))
        return Objects(
            named,
            required,
            tuple(dict.fromkeys(self.rules + other.rules)),
            least,
            most,
            tuple(dict.fromkeys(self.witnesses + other.witnesses)),
            declared,
            self.invites_more or other.invites_more,
            self.evaluated | other.evaluated,
            terms.union([self.evaluated_keys, other.evaluated_keys]),
        )

    def complement(self) -> Iterator[Shape]:
        for name in sorted(self.required):
            yield Objects({name: NONE})
        for rule in self.rules:
            for failure in rule.node.ways_to_fail():
                witness = Witness(KeyRule(rule.keys, failure), frozenset(self.named))
                yield Objects(dict.fromkeys(self.named, ANY), witnesses=(witness,))
        if self.least:
            yield Objects(most=self.least - 1)
        if self.most != UNBOUNDED:
            yield Objects(least=self.most + 1)
        for name, node in self.named.items():
            for failure in node.ways_to_fail():
                yield Objects({name: failure}, frozenset([name]))
        for (keys, node), other_than in self.witnesses:
            yield Objects(dict.fromkeys(sorted(other_than), ANY), rules=(KeyRule(keys, ~node),))

    def with_shared_witnesses(self) -> list[Objects]:
        """Itself, and subsets in which one member is several witnesses.

        A writer keeps room for a member for each witness, which `maxProperties` may not leave.
        """
        if self.most == UNBOUNDED or not 1 < len(self.witnesses) <= _MOST_SHARED:
            return [self]
        sharings = islice(_sharings(self.witnesses, self.most), _MOST_SHARINGS)
        return [self, *(replace(self, witnesses=s) for s in sharings if s != self.witnesses)]

    def is_empty(self, depth: int) -> bool:
        return any(self.named[name].is_empty(depth) for name in sorted(self.required)) or any(
            self._cannot_have(witness, depth) for witness in self.witnesses
        )

    def _cannot_have(self, witness: Witness, depth: int) -> bool:
        wanted, unnamed = witness.rule.node, witness.rule.node
        for keys, node in self.rules:
            if keys is ANYTHING or keys is witness.rule.keys:
                unnamed &= node
        return unnamed.is_empty(depth) and all(
            (node & wanted).is_empty(depth)
            for name, node in self.named.items()
            if witness.may_be(name)
        )

    def is_disjoint(self, other: Objects, depth: int) -> bool:
        """Most branches of a `oneOf` differ in a required key, which is quick to see."""
        return any(
            (self.member(name) & other.member(name)).is_empty(depth)
            for name in sorted(self.required | other.required)
        ) or super().is_disjoint(other, depth)
