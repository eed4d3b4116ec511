"""A grammar's rules as symbols.

Whatever is regular becomes one lexeme, so that a token is checked in one walk. Only what recurses
or names a token is left to the stack.

The exception is prose, such as `[^\\n]*`. Its mask takes a walk of the whole vocabulary, once for
each way in which its lexeme goes on. So a lexeme stops at the text that ends its prose, and all the
lines of a patch share the masks of one `[^\\n]*\\n`.
"""

from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from grammask.automata import charset, terms
from grammask.automata.dfa import Dfa, spellable
from grammask.automata.encoding import Encoding, Speller
from grammask.automata.symbols import Alternatives, OneOf, OneToken, Repeated, Symbol
from grammask.automata.terms import Term
from grammask.automata.words import any_word
from grammask.limits import UNBOUNDED, spend
from grammask.syntax.left_corners import LeftCorners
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

_FEW_PREFIXES = 100


class _Regular(NamedTuple):
    term: Term
    size: int
    depth: int
    has_prose: bool = False
    is_open: bool = False
    """Whether it can end in prose, where nearly any token could leave it."""
    runs_on: bool = False
    """Whether something follows the text that ends its prose."""

    @property
    def is_lexeme(self) -> bool:
        return self.is_open or not self.runs_on


def lowered(rules: Rules, root: str, speller: Speller) -> Symbol | None:
    """None if no text derives from `root`. The rules must have no left recursion."""
    return _Lowering(rules, speller).symbol_of(root)


class _Lowering:
    def __init__(self, rules: Rules, speller: Speller) -> None:
        self._given = rules
        self._dfa = Dfa(speller)
        self._leaves: dict[Term, Term] = {}
        self._symbols: dict[Expression, Symbol] = {}
        self._lexemes: dict[Term, Symbol] = {}
        self._productive = rules_where(rules, self._is_possible)
        self._inlined: dict[str, _Regular] = {}
        self._regular_forms: dict[Expression, _Regular | None] = {}
        self._rules: dict[str, Alternatives] = {}
        self._references = {name: self._later(name) for name in rules}

    def symbol_of(self, root: str) -> Symbol | None:
        if root not in self._productive:
            return None
        for name in self._non_recursive_rules():
            regular = self._regular(self._given[name])
            if regular and regular.size <= _INLINE_SIZE and regular.depth <= _INLINE_DEPTH:
                self._inlined[name] = regular
        for name in self._productive:
            if not (name in self._inlined and self._inlined[name].is_lexeme):
                self._rules[name] = self._alternatives(self._given[name])
        return self._symbol(self._given[root])

    def _spellable(self, leaf: Term) -> Term:
        if leaf not in self._leaves:
            self._leaves[leaf] = spellable(leaf, self._dfa.speller)
        return self._leaves[leaf]

    def _is_possible(self, leaf: Leaf) -> bool:
        if isinstance(leaf, Separate):
            leaf = leaf.term
        return self._spellable(leaf) is not terms.NOTHING if isinstance(leaf, Term) else bool(leaf)

    def _later(self, name: str) -> Symbol:
        return LeftCorners(lambda: self._rules[name])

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
                term = self._spellable(item)
                is_prose = _is_prose(term)
                return _Regular(term, 1, 0, is_prose, is_prose)
            case Reference(name):
                return self._inlined.get(name)
            case Repeat(body, least, most) if inner := self._regular(body):
                term = terms.repeat(inner.term, least, most)
                outer = inner._replace(term=term, depth=inner.depth + 1)
                if not inner.has_prose and _is_prose(term):
                    return outer._replace(has_prose=True, is_open=True)
                if most == UNBOUNDED:
                    return outer._replace(runs_on=inner.has_prose)
                return outer if most == 1 else outer._replace(runs_on=False)  # keeps its counter
            case Group(options):
                rows = [
                    [found for part in parts if (found := self._regular(part))] for parts in options
                ]
                if list(map(len, rows)) == list(map(len, options)):
                    parts = [each for row in rows for each in row]
                    return _Regular(
                        terms.union([terms.sequence([each.term for each in row]) for row in rows]),
                        size=sum(each.size for each in parts),
                        depth=1 + max((each.depth for each in parts), default=0),
                        has_prose=any(each.has_prose for each in parts),
                        is_open=any(row[-1].is_open for row in rows if row),
                        runs_on=any(each.runs_on for each in parts)
                        or any(len(_cut(row)) > 1 for row in rows),
                    )
        return None

    def _symbol(self, item: Expression) -> Symbol:
        """The item must be productive."""
        if item not in self._symbols:  # so that the parser can tell when two stacks want the same
            self._symbols[item] = self._find_symbol(item)
        return self._symbols[item]

    def _find_symbol(self, item: Expression) -> Symbol:
        if (regular := self._regular(item)) and regular.is_lexeme:
            return self._lexeme(regular.term)
        match item:
            case Reference(name):
                return self._references[name]
            case Repeat(body, least, most):
                if not derives(body, self._is_possible, self._productive):
                    return OneOf(())
                return Repeated([self._symbol(body)], least, most)
            case Group([[], [Separate(term)]]):  # one scan for what follows, rather than two
                return self._dfa.state(terms.repeat(self._spellable(term), 0, 1))
            case Group():
                alternatives = self._alternatives(item)
                return LeftCorners(lambda: alternatives)
            case Separate(term):
                return self._dfa.state(self._spellable(term))
        assert isinstance(item, frozenset)
        return OneToken(item)

    def _lexeme(self, term: Term) -> Symbol:
        """Keywords and punctuation need no DFA, nor a walk of the vocabulary."""
        if term not in self._lexemes:
            speller = self._dfa.speller
            is_plain = speller.is_total and speller.encoding is Encoding.UTF8
            words = _few_words(term) if is_plain else None
            self._lexemes[term] = any_word(words) if words else self._dfa.state(term)
        return self._lexemes[term]

    def _rows(self, item: Expression) -> Iterator[list[Expression]]:
        """Less the groups that say nothing, each of which would be a step for the parser."""
        if not self._is_plain_group(item):
            yield [item]
            return
        assert isinstance(item, Group)
        for parts in item.options:
            yield from self._rows(parts[0]) if len(parts) == 1 else [list(self._parts(parts))]

    def _parts(self, parts: list[Expression]) -> Iterator[Expression]:
        for part in parts:
            spend(1)
            match part:
                case Group([row]) if self._is_plain_group(part):
                    yield from self._parts(row)
                case _:
                    yield part

    def _is_plain_group(self, item: Expression) -> bool:
        match item:
            case Group([[], [Separate()]]):
                return False
        regular = self._regular(item)
        return isinstance(item, Group) and not (regular and regular.is_lexeme)

    def _alternatives(self, item: Expression) -> Alternatives:
        alternatives = []
        for parts in self._rows(item):
            if not derives(Group([parts]), self._is_possible, self._productive):
                continue
            symbols: list[Symbol] = []
            run: list[_Regular] = []
            for part in [*parts, None]:
                if part is not None and (regular := self._regular(part)) and regular.is_lexeme:
                    run.append(regular)
                    continue
                symbols += [self._lexeme(term) for term in _cut(run) if term is not terms.EMPTY]
                symbols += [self._symbol(part)] if part is not None else []
                run = []
            alternatives.append(symbols)
        return alternatives


def _is_prose(term: Term) -> bool:
    """Whether it is long, and can start with a letter or with a space."""
    return term.longest > _FEW_PREFIXES and all(
        any(charset.contains(members, code) for members, _ in term.edges) for code in b"e "
    )


def _cut(row: list[_Regular]) -> list[Term]:
    """The row's lexemes."""
    runs: list[list[Term]] = [[]]
    has_prose = False
    for part in row:
        runs[-1].append(part.term)
        has_prose |= part.has_prose
        if has_prose and not (part.is_open or part.term.nullable):
            runs.append([])
            has_prose = False
    return [terms.sequence(run) for run in runs if run]


def _few_words(term: Term) -> list[bytes] | None:
    """All that the term matches, unless that is more than a few words."""
    prefixes = [("", term)]
    for text, rest in prefixes if term.longest < _FEW_PREFIXES else ():
        for members, after in rest.edges:
            for first, last in charset.ranges(members):
                if len(prefixes) + last - first > _FEW_PREFIXES:
                    return None
                spend(1 + (last - first) // 2)
                prefixes += [(text + chr(code), after) for code in range(first, last + 1)]
    return (
        [text.encode() for text, rest in prefixes if rest.nullable] if len(prefixes) > 1 else None
    )
