"""GBNF as symbols.

Whatever is regular becomes one lexeme, so that a token is checked in one walk. Only what recurses
or names a token is left to the stack.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from typing import NamedTuple

from grammask.automata import terms
from grammask.automata.dfa import Dfa, spellable
from grammask.automata.encoding import Encoding, Speller
from grammask.automata.symbols import Alternatives, Deferred, OneOf, OneToken, Repeated, Symbol
from grammask.automata.terms import Term
from grammask.errors import Unsatisfiable
from grammask.limits import spend
from grammask.syntax.context import Context
from grammask.syntax.gbnf_parser import Expression, Group, Parser, Reference, Repeat

# A rule is written out wherever it is used only if it is this small. Chains of rules can double
# in size at each step, which the stack shares and a term does not.
_INLINE_SIZE = 500
_INLINE_DEPTH = 40


class _Regular(NamedTuple):
    term: Term
    size: int
    depth: int


def gbnf(text: str, context: Context) -> Symbol:
    parsed = Parser(text, context)
    parsed.parse()
    _refuse_left_recursion(parsed)
    return _Lowering(parsed, Speller(Encoding.UTF8, context.alphabet)).root()


def _rules_where(parsed: Parser, leaf: Callable[[Term | frozenset[int]], bool]) -> set[str]:
    """The rules that derive a text made only of such leaves."""
    users: dict[str, set[str]] = {name: set() for name in parsed.rules}
    for name, references in parsed.uses.items():
        for reference in references:
            users[reference.name].add(name)
    found: set[str] = set()
    pending = dict.fromkeys(parsed.rules)
    while pending:
        name, _ = pending.popitem()
        if _derives(parsed.rules[name], leaf, found):
            found.add(name)
            pending.update(dict.fromkeys(users[name] - found))
    return found


def _derives(
    item: Expression, leaf: Callable[[Term | frozenset[int]], bool], rules: set[str]
) -> bool:
    spend(1)
    match item:
        case Reference(name):
            return name in rules
        case Group(options):
            return any(all(_derives(part, leaf, rules) for part in parts) for parts in options)
        case Repeat(body, least):
            return least == 0 or _derives(body, leaf, rules)
    return leaf(item)


def _is_empty_text(leaf: Term | frozenset[int]) -> bool:
    return leaf is terms.EMPTY


def _leftmost(item: Expression, nullable: set[str]) -> Iterator[Reference]:
    match item:
        case Reference():
            yield item
        case Repeat(body, _, most) if most:
            yield from _leftmost(body, nullable)
        case Group(options):
            for parts in options:
                for part in parts:
                    yield from _leftmost(part, nullable)
                    if not _derives(part, _is_empty_text, nullable):
                        break


def _refuse_left_recursion(parsed: Parser) -> None:
    nullable = _rules_where(parsed, _is_empty_text)
    firsts = {
        name: {each.name: each for each in _leftmost(rule, nullable)}
        for name, rule in parsed.rules.items()
    }
    try:
        TopologicalSorter(firsts).prepare()
    except CycleError as error:
        used, user = error.args[1][:2]
        message = f"the rule {used} is left-recursive"
        raise parsed.source.error(message, firsts[user][used].index) from None


class _Lowering:
    def __init__(self, parsed: Parser, speller: Speller) -> None:
        self._parsed = parsed
        self._dfa = Dfa(speller)
        self._leaves: dict[Term, Term] = {}
        self._productive = _rules_where(parsed, self._is_possible)
        self._inlined: dict[str, _Regular] = {}
        self._regular_forms: dict[Expression, _Regular | None] = {}
        self._rules: dict[str, Symbol] = {}
        self._references = {name: self._later(name) for name in parsed.rules}

    def root(self) -> Symbol:
        parsed = self._parsed
        if "root" not in self._productive:
            raise Unsatisfiable("no text derives from the rule root", 0)
        for name in self._non_recursive_rules():
            regular = self._regular(parsed.rules[name])
            if regular and regular.size <= _INLINE_SIZE and regular.depth <= _INLINE_DEPTH:
                self._inlined[name] = regular
        for name in self._productive:
            self._rules[name] = self._symbol(parsed.rules[name])
        return self._rules["root"]

    def _spellable(self, leaf: Term) -> Term:
        if leaf not in self._leaves:
            self._leaves[leaf] = spellable(leaf, self._dfa.speller)
        return self._leaves[leaf]

    def _is_possible(self, leaf: Term | frozenset[int]) -> bool:
        return self._spellable(leaf) is not terms.NOTHING if isinstance(leaf, Term) else bool(leaf)

    def _later(self, name: str) -> Symbol:
        return Deferred(lambda: [(self._rules[name],)])

    def _non_recursive_rules(self) -> Iterator[str]:
        """Each after the rules that it uses."""
        uses = self._parsed.uses
        sorter = TopologicalSorter({name: [each.name for each in uses[name]] for name in uses})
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
                if not _derives(body, self._is_possible, self._productive):
                    return OneOf(())
                return Repeated([self._symbol(body)], least, most)
            case Group(options):
                return OneOf(*self._alternatives(options))
        assert isinstance(item, frozenset)
        return OneToken(item)

    def _alternatives(self, options: list[list[Expression]]) -> Alternatives:
        alternatives = []
        for parts in options:
            if not _derives(Group([parts]), self._is_possible, self._productive):
                continue
            symbols: list[Symbol] = []
            for is_regular, run in groupby(parts, lambda part: self._regular(part) is not None):
                items = list(run)
                symbols += map(self._symbol, [Group([items])] if is_regular else items)
            alternatives.append(symbols)
        return alternatives
