"""A rule that goes straight to its first lexemes: the left-corner transform.

    sum: product more_products        becomes        sum: NUMBER after_number
    product: NUMBER more_numbers                     after_number: more_numbers more_products

Taken from the top down, each "(" of a language with twenty levels of precedence would push all
twenty, once for each rule that an expression can start there. This way it pushes one symbol.
"""

from graphlib import CycleError, TopologicalSorter

from grammask.automata.symbols import Alternatives, Deferred, OneOf, Symbol
from grammask.limits import spend

# Up to here a rule stays as it is, since its callers then meet on the same stacks and share masks.
_FEW_RULES = 8

_Row = tuple[Symbol, ...]


class LeftCorners(Deferred):
    def short_derivations(self) -> Alternatives:
        return self.given()

    def expand(self) -> Alternatives:
        # For each thing that the rule can start with: in which rules, and what follows it there.
        callers: dict[_Row, list[tuple[_Row, _Row]]] = {}
        for rule in (rules := [self]):
            for row in rule.given():
                spend(10 + len(row), 300)
                first, rest = tuple(row[:1]), tuple(row[1:])
                if first and isinstance(first[0], LeftCorners) and first not in callers:
                    rules.append(first[0])
                callers.setdefault(first, []).append(((rule,), rest))
        if len(rules) <= _FEW_RULES:
            return self.given()

        graph = {first: [rule for rule, _ in calls] for first, calls in callers.items()}
        try:
            from_the_top = list(TopologicalSorter(graph).static_order())
        except CycleError:  # a loop whose round may be empty, which the parser can take as it is
            return self.given()
        after: dict[_Row, _Row] = {(self,): ()}
        for first in from_the_top:
            if first in callers:
                after[first] = _joined([rest + after[rule] for rule, rest in callers[first]])
        inner = {(rule,) for rule in rules}
        return [first + after[first] for first in callers if first not in inner]


def _joined(rows: list[_Row]) -> _Row:
    """At most one symbol. None if nothing follows, so that right recursion takes no stack."""
    rows = list(dict.fromkeys(rows))
    return rows[0] if len(rows) == 1 and len(rows[0]) <= 1 else (OneOf(*rows),)
