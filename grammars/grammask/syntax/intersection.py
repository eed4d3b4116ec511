"""The texts of a grammar that also match a term with few states, such as "no closing tag".

The tag may be spread over several terminals, so no one of them can rule it out. In this `product`,
a guard is what is left of the term.
"""

from collections.abc import Sequence
from typing import NamedTuple

from grammask.automata import charset, terms
from grammask.automata.encoding import Speller
from grammask.automata.search import derivatives, live_edges
from grammask.automata.terms import Edge, Term
from grammask.automata.widening import Uncounted
from grammask.limits import current_arena, spend
from grammask.syntax.product import Guard, Guards, Product
from grammask.syntax.rules import Expression, Leaf, Rules, Separate


def intersected(rules: Rules, root: str, term: Term, speller: Speller) -> Rules:
    """The leaves must be terms, and there must be no left recursion."""
    return _Intersection(rules, root, term, speller).rules()


class _Outcome(NamedTuple):
    """What the matches of a term do to one guard."""

    left: Guards
    may_break: bool


class _Intersection(Product):
    def __init__(self, rules: Rules, root: str, term: Term, speller: Speller) -> None:
        super().__init__(rules, root, term)
        self._speller = speller
        # With more optional rounds than there are guards, a repeat reaches no new one.
        self._uncounted = Uncounted(len([*derivatives(term)]))
        self._outcomes: dict[tuple[Term, Guard], _Outcome] = {}

    def _may_end(self, guard: Guard) -> bool:
        return bool(guard.nullable)

    def _left_by_leaf(self, leaf: Leaf, guard: Guard) -> Guards:
        return self._outcome(_term_of(leaf), guard).left

    def _leaf_variant(self, leaf: Leaf, guard: Guard, guards: Guards) -> Expression:
        term = _term_of(leaf)
        left, may_break = self._outcome(term, guard)
        if not may_break and len(guards) == len(left):
            return leaf  # as most are, and they keep their masks
        term = terms.both(term, _leading(guard, frozenset(guards)))
        return Separate(term) if isinstance(leaf, Separate) else term

    def _outcome(self, term: Term, guard: Guard) -> _Outcome:
        if (term, guard) not in self._outcomes:
            self._outcomes[term, guard] = self._explore(self._uncounted[term], guard)
        return self._outcomes[term, guard]

    def _explore(self, term: Term, first: Guard) -> _Outcome:
        speller, may_break = self._speller, False
        pairs, seen = [(term, first)], {(term, first)}
        for rest, guard in pairs:
            ours = live_edges(rest, speller)
            edges = [*ours, *guard.edges]
            for block, owners in charset.partition(tuple(members for members, _ in edges)):
                spend(2)
                if owners[0] >= len(ours) or not (speller.is_total or speller.example(block)):
                    continue
                if len(owners) == 1:
                    may_break = True
                elif (pair := (edges[owners[0]][1], edges[owners[1]][1])) not in seen:
                    seen.add(pair)
                    pairs.append(pair)
        left = dict.fromkeys(guard for rest, guard in pairs if rest.nullable)
        return _Outcome(tuple(left), may_break)


def _term_of(leaf: Leaf) -> Term:
    term = leaf.term if isinstance(leaf, Separate) else leaf
    assert isinstance(term, Term)
    return term


class _Leading(Term):
    """The texts that lead from one guard to one of some others."""

    live = None

    def __init__(self, guard: Guard, ends: frozenset[Guard]) -> None:
        spend(5, 600)
        self._guard, self._ends = guard, ends
        self.nullable = terms.ALWAYS if guard in ends else 0

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        edges = self._guard.edges
        return [(members, terms.concat(_leading(to, self._ends), tail)) for members, to in edges]


def _leading(guard: Guard, ends: frozenset[Guard]) -> Term:
    made: dict[tuple[Guard, frozenset[Guard]], Term] = current_arena().table(_Leading)
    return made.get((guard, ends)) or made.setdefault((guard, ends), _Leading(guard, ends))
