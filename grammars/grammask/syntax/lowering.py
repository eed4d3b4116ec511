"""A grammar's rules as symbols.

Whatever is regular becomes one lexeme, so that a token is checked in one walk. Only what recurses
or names a token is left to the stack.
"""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import NamedTuple

from grammask.automata import terms
from grammask.automata.dfa import Dfa, spellable
from grammask.automata.encoding import Speller
from grammask.automata.symbols import Alternatives, Deferred, OneOf, OneToken, Repeated, Symbol
from grammask.automata.terms import Term
from grammask.limits import spend
from grammask.syntax.rules import (
    Expression,
    Group,
    Leaf,
    Reference,
    Repeat,
    Rules,
    Separate,
    derives,
    rules_where,
    uses,
)

# A rule is written out wherever it is used only if it is this small. Chains of rules can double
# in size at each step, which the stack shares and a term does not.
_INLINE_SIZE = 500
_INLINE_DEPTH = 40


class _Regular(NamedTuple):
    term: Term
    size: int
    depth: int


def lowered(rules: Rules, root: str, speller: Speller) -> Symbol | None:
    """None if no text derives from `root`. The rules must have no left recursion."""
    return _Lowering(rules, speller).symbol_of(root)


class _Lowering:
    def __init__(self, rules: Rules, speller: Speller) -> None:
        self._given = rules
        self._dfa = Dfa(speller)
        self._leaves: dict[Term, Term] = {}
        self._productive = rules_where(rules, self._is_possible)
        self._inlined: dict[str, _Regular] = {}
        self._regular_forms: dict[Expression, _Regular | None] = {}
        self._rules: dict[str, Symbol] = {}
        self._references = {name: self._later(name) for name in rules}

    def symbol_of(self, root: str) -> Symbol | None:
        if root not in self._productive:
            return None
        for name in self._non_recursive_rules():
            regular = self._regular(self._given[name])
            if regular and regular.size <= _INLINE_SIZE and regular.depth <= _INLINE_DEPTH:
                self._inlined[name] = regular
        for name in self._productive:
            self._rules[name] = self._symbol(self._given[name])
        return self._rules[root]

    def _spellable(self, leaf: Term) -> Term:
        if leaf not in self._leaves:
            self._leaves[leaf] = spellable(leaf, self._dfa.speller)
        return self._leaves[leaf]

    def _is_possible(self, leaf: Leaf) -> bool:
        if isinstance(leaf, Separate):
            leaf = leaf.term
        return self._spellable(leaf) is not terms.NOTHING if isinstance(leaf, Term) else bool(leaf)

    def _later(self, name: str) -> Symbol:
        return Deferred(lambda: [(self._rules[name],)])

    def _non_recursive_rules(self) -> Iterator[str]:
        """Each after the rules that it uses."""
        sorter = TopologicalSorter(uses(self._given))
        with suppress(CycleError):  # the sorter still gives all that does not lead to a cycle
            sorter.prepare()
        while ready := sorter.get_ready():
            yield from ready
            sorter.done(*ready)

    def _regular(self, item: Expression) -> _Regular | None:
        if item not in self._regular_forms:
            spend(3)
            self._regular_forms[item] = self._find_regular(item)
        return self._regular_forms[item]

    def _find_regular(self, item: Expression) -> _Regular | None:
        match item:
            case Term():
                return _Regular(self._spellable(item), 1, 0)
            case Reference(name):
                return self._inlined.get(name)
            case Repeat(body, least, most) if inner := self._regular(body):
                return _Regular(terms.repeat(inner.term, least, most), inner.size, inner.depth + 1)
            case Group(options):
                rows = [
                    [found for part in parts if (found := self._regular(part))] for parts in options
                ]
                if list(map(len, rows)) == list(map(len, options)):
                    term = terms.union(
                        [terms.sequence([each.term for each in row]) for row in rows]
                    )
                    size = sum(each.size for row in rows for each in row)
                    depth = max((each.depth for row in rows for each in row), default=0)
                    return _Regular(term, size, depth + 1)
        return None

    def _symbol(self, item: Expression) -> Symbol:
        """The item must be productive."""
        if regular := self._regular(item):
            return self._dfa.state(regular.term)
        match item:
            case Reference(name):
                return self._references[name]
            case Repeat(body, least, most):
                if not derives(body, self._is_possible, self._productive):
                    return OneOf(())
                return Repeated([self._symbol(body)], least, most)
            case Group([[], [Separate(term)]]):  # one scan for what follows, rather than two
                return self._dfa.state(terms.repeat(self._spellable(term), 0, 1))
            case Group(options):
                return OneOf(*self._alternatives(options))
            case Separate(term):
                return self._dfa.state(self._spellable(term))
        assert isinstance(item, frozenset)
        return OneToken(item)

    def _alternatives(self, options: list[list[Expression]]) -> Alternatives:
        alternatives = []
        for parts in options:
            if not derives(Group([parts]), self._is_possible, self._productive):
                continue
            symbols: list[Symbol] = []
            for is_regular, run in groupby(parts, lambda part: self._regular(part) is not None):
                items = list(run)
                symbols += map(self._symbol, [Group([items])] if is_regular else items)
            alternatives.append(symbols)
        return alternatives
