"""Rewrites left recursion as repeats, since the parser expands rules from the top down.

    sum: sum "+" product | product    becomes    sum: product ("+" product)*

A mask depends on which texts derive and not on their trees, so nothing is lost. Rules that start
with one another are solved like linear equations: each in turn is rid of itself as above (Arden's
rule), and is then put into the others. The equations are about texts that are not empty, which
brings out a recursion that hides behind an optional part.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from grammask.limits import UNBOUNDED, spend
from grammask.syntax.rules import (
    Expression,
    Group,
    Reference,
    Repeat,
    Rules,
    derives,
    inverted,
    is_empty_text,
    leftmost,
    reached,
    rules_where,
    uses,
)

_MOST_ROWS = 32  # more get a rule of their own, or each substitution could multiply them

_Rows = list[list[Expression]]
_Equation = dict[str | None, _Rows]
"""For each rule of the cycle, what follows it where it comes first. For None, the other options."""


def without_left_recursion(rules: Rules) -> Rules:
    """The same rules, and some new ones, whose names hold a space."""
    nullable = rules_where(rules, is_empty_text)
    firsts = {
        name: [each.name for each in leftmost(rule, nullable) if isinstance(each, Reference)]
        for name, rule in rules.items()
    }
    return _Rewriting(rules, nullable).solved(list(_cycles(firsts)))


def _cycles(graph: dict[str, list[str]]) -> Iterator[list[str]]:
    """Each set of rules that lead to one another."""
    sorter, settled = TopologicalSorter(graph), set[str]()
    with suppress(CycleError):  # the sorter still gives all that does not lead to a cycle
        sorter.prepare()
    while ready := sorter.get_ready():
        settled.update(ready)
        sorter.done(*ready)
    sources = inverted(graph)
    for name in graph:
        if name not in settled:
            before = reached(sources, name)
            members = [each for each in reached(graph, name) if each in before]
            settled.update(members)
            if len(members) > 1 or name in graph[name]:
                yield members


class _Rewriting:
    def __init__(self, rules: Rules, nullable: set[str]) -> None:
        self._given, self._nullable = rules, nullable
        self._rules = dict(rules)
        self._wanted: list[str] = []  # rules whose `_filled` form is in use
        self._loops: list[str] = []

    def solved(self, cycles: list[list[str]]) -> Rules:
        counts = Counter(chain.from_iterable(uses(self._given).values()) if cycles else ())
        for members in cycles:  # the most used rule comes last, and so gets the others' loops
            self._solve(sorted(members, key=counts.__getitem__))
        self._name_written_loops(set(chain.from_iterable(cycles)))
        for name in self._wanted:
            if f"{name} filled" not in self._rules:
                rows = [row for _, row in self._starts(self._given[name], set())]
                self._rules[f"{name} filled"] = Group(rows)
        for name in self._loops:
            self._flatten(name)
        return self._rules

    def _name_written_loops(self, solved: set[str]) -> None:
        """`sum: product ("+" sum)*` is a loop already, and needs `_flatten` as much as ours do."""
        loops: dict[str, tuple[Expression, Expression]] = {}
        for name, rule in self._given.items():
            match rule:
                case Group([[*firsts, Repeat(body, 0, most)]]) if most == UNBOUNDED:
                    if name not in solved and name not in self._nullable:
                        loops[name] = (Group([firsts]), body)
        if not loops:
            return
        lasts = {
            name: [last for part in loops.get(name, [rule]) for last in _lasts(part)]
            for name, rule in self._given.items()
        }
        for name in filter(loops.__contains__, chain.from_iterable(_cycles(lasts))):
            operand = self._define(f"{name} operand", loops[name][0])
            loop = self._define(f"{name} round", loops[name][1])
            self._rules[name] = Group([[operand, Repeat(loop, 0, UNBOUNDED)]])
            self._loops.append(name)

    def _filled(self, name: str) -> Reference:
        """The rule, less the empty text."""
        if name not in self._nullable:
            return Reference(name)
        self._wanted.append(name)
        return Reference(f"{name} filled")

    def _starts(
        self, item: Expression, cycle: set[str]
    ) -> Iterator[tuple[str | None, list[Expression]]]:
        """The item's texts but the empty one, as the rows of an equation."""
        spend(2)
        match item:
            case Reference(name):
                yield (name, []) if name in cycle else (None, [self._filled(name)])
            case Group(options):
                for parts in options:
                    for after, part in enumerate(parts, start=1):
                        for first, row in self._starts(part, cycle):
                            spend(len(parts))
                            yield first, row + parts[after:]
                        if not derives(part, is_empty_text, self._nullable):
                            break
            case Repeat(body, least, most):
                rounds = Repeat(body, max(least - 1, 0), most - (most != UNBOUNDED))
                for first, row in self._starts(body, cycle) if most else ():
                    yield first, [*row, rounds] if rounds.most else row
            case _ if not is_empty_text(item):
                yield None, [item]

    def _solve(self, members: list[str]) -> None:
        equations: dict[str, _Equation] = {name: {} for name in members}
        cycle = set(members)
        for name in members:
            for first, row in self._starts(self._given[name], cycle):
                equations[name].setdefault(first, []).append(row)

        for name in members:
            equation, filled = equations.pop(name), self._filled(name)
            rounds = [row for row in equation.pop(name, []) if row]
            loop = [self._define(f"{name} round", Group(rounds))] if rounds else []
            after: list[Expression] = [Repeat(each, 0, UNBOUNDED) for each in loop]
            starts = [
                [self._filled(first), *row] if first else row
                for first, rows in equation.items()
                for row in rows
            ]
            operand = self._define(f"{filled.name} operand", Group(starts))
            self._rules[filled.name] = Group([[operand, *after]])
            if name in self._nullable:
                self._rules[name] = Repeat(filled, 0, 1)
            if loop:
                self._loops.append(name)
            for other in equations.values():
                spend(1)
                if tails := other.pop(name, None):
                    self._substitute(equation, [after + tail for tail in tails], other)

    def _substitute(self, equation: _Equation, tails: _Rows, into: _Equation) -> None:
        for first, rows in equation.items():
            joined = into.setdefault(first, [])
            joined += [row + tail for row in rows for tail in tails]
            spend(sum(map(len, joined)))
            if len(joined) > _MOST_ROWS:
                into[first] = [[self._define(f"rows {len(self._rules)}", Group(joined))]]

    def _define(self, name: str, rule: Expression) -> Reference:
        self._rules[name] = rule
        return Reference(name)

    def _flatten(self, name: str) -> None:
        """Where an operand or a round ends with the rule itself, ends it with an operand instead.

        The rounds that follow can do all that the inner rule's would. Otherwise `sum "+" sum`
        would leave one more loop open at each "+", and every token would cost more than the last.
        """
        whole = self._filled(name).name
        operand, loop = f"{whole} operand", f"{name} round"
        lasts = {each: list(_lasts(rule)) for each, rule in self._rules.items()}
        ending_so = reached(inverted(lasts), whole)
        pending = [operand, loop]
        copies = {each: f"{each} in {name}" for each in pending}
        copies[whole] = copies[operand]

        def cut(item: Expression) -> Expression:
            spend(2)
            match item:
                case Reference(last) if last in ending_so:
                    if last not in copies:
                        copies[last] = f"{last} in {name}"
                        pending.append(last)
                    return Reference(copies[last])
                case Group(options):
                    return Group([[*parts[:-1], *map(cut, parts[-1:])] for parts in options])
                case Repeat(body, least, 1):
                    return Repeat(cut(body), least, 1)
            return item

        if operand in ending_so or loop in ending_so:
            for each in pending:
                self._rules[copies[each]] = cut(self._rules[each])
            rounds = Repeat(Reference(copies[loop]), 0, UNBOUNDED)
            self._rules[whole] = Group([[Reference(copies[operand]), rounds]])


def _lasts(item: Expression) -> Iterator[str]:
    spend(1)
    match item:
        case Reference(name):
            yield name
        case Group(options):
            for parts in filter(None, options):
                yield from _lasts(parts[-1])
        case Repeat(body, _, 1):
            yield from _lasts(body)
