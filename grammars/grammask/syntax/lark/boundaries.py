"""Rewrites rules so that no terminal is followed by text that it would have taken itself.

This is the product of a grammar and the guards of `lexing`. Each part of a rule gets a variant
for the guard before it and those that it may leave. A variant is made only if some text derives
from it, so greedy terminals lead to no dead end, and the parser needs no lookahead. Guards that
make no difference to what follows share a variant, so most parts have just one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.automata.terms import EMPTY, NOTHING
from grammask.limits import UNBOUNDED, spend
from grammask.syntax.lark.lexing import Automaton, Guard, Guards, Lexer, firsts, narrowed
from grammask.syntax.rules import (
    Expression,
    Group,
    Reference,
    Repeat,
    Rules,
    Separate,
    Terminal,
    derives,
    is_empty_text,
    leftmost,
    reached,
    rules_where,
    uses,
)

_Row = tuple[Expression, ...]
_Call = tuple[str, Guard]
_Atom = Terminal | Reference


class _Neighbours:
    """The characters that each terminal and rule can start with, and be followed by."""

    def __init__(self, rules: Rules) -> None:
        self.nullable = rules_where(rules, is_empty_text)
        self._firsts: dict[Expression, CharSet] = {}
        self._follows: dict[Terminal, CharSet] = {}
        self._starts = {name: self._leftmost(rule) for name, rule in rules.items()}
        self._next: defaultdict[_Atom, set[_Atom]] = defaultdict(set)
        self._ends_of: defaultdict[_Atom, set[_Atom]] = defaultdict(set)
        for name, rule in rules.items():
            self._link(rule, set(), Reference(name))

    def firsts(self, item: Expression) -> CharSet:
        if item not in self._firsts:
            if isinstance(item, Terminal):
                self._firsts[item] = firsts(item)
            else:
                self._firsts[item] = self._firsts_of(self._leftmost(item))
        return self._firsts[item]

    def follows(self, terminal: Terminal) -> CharSet:
        if terminal not in self._follows:
            ended: list[_Atom] = [terminal]
            seen: set[_Atom] = set()
            for atom in ended:
                spend(1)
                ended += self._ends_of[atom] - seen
                seen |= self._ends_of[atom]
            after = {each for atom in ended for each in self._next[atom]}
            self._follows[terminal] = self._firsts_of(after)
        return self._follows[terminal]

    def _firsts_of(self, atoms: set[_Atom]) -> CharSet:
        for atom in (pending := list(atoms)):
            spend(1)
            if isinstance(atom, Reference):
                pending += self._starts[atom.name] - atoms
                atoms |= self._starts[atom.name]
        return charset.union({self.firsts(each) for each in atoms if isinstance(each, Terminal)})

    def _leftmost(self, item: Expression) -> set[_Atom]:
        return {each for each in leftmost(item, self.nullable) if isinstance(each, _Atom)}

    def _link(self, item: Expression, after: set[_Atom], ended: Reference | None) -> None:
        """`after` can come next within the item's rule, and `ended` is that rule if it can end."""
        spend(2 + len(after) // 8)
        match item:
            case Terminal() | Reference():
                self._next[item] |= after
                self._ends_of[item].update([ended] if ended else [])
            case Repeat(body, _, most):
                self._link(body, after | self._leftmost(body) if most > 1 else after, ended)
            case Group(options):
                for parts in options:
                    rest, last_of = after, ended
                    for part in reversed(parts):
                        self._link(part, rest, last_of)
                        if derives(part, is_empty_text, self.nullable):
                            rest = rest | self._leftmost(part)
                        else:
                            rest, last_of = self._leftmost(part), None


class Boundaries:
    """The rules must have no left recursion. Then neither has the result."""

    def __init__(self, rules: Rules, root: str, lexer: Lexer) -> None:
        self._given = {name: rules[name] for name in reached(uses(rules), root)}
        self._root, self._lexer = root, lexer
        self._neighbours = _Neighbours(self._given)
        self._automata: dict[tuple[Terminal, Guard], Automaton] = {}
        self._narrowed: dict[tuple[Expression, Guard], Guard] = {}

        self._left_by_call: dict[_Call, Guards] = {}
        self._left_by_item: dict[tuple[Expression, Guard], Guards] = {}
        self._callers: defaultdict[_Call, dict[_Call, None]] = defaultdict(dict)
        self._call: _Call = (root, NOTHING)
        self._unsettled = {self._call: None}
        self._settle()

        self._variants: dict[tuple[object, ...], Expression] = {}
        self._pending: list[tuple[str, Expression, Guard, Guards]] = []
        self._written: set[Terminal] = set()
        self._rules: Rules = {}

    def rules(self) -> Rules:
        root = self._given[self._root]
        self._rules[self._root] = Group([])
        if guards := self._left(root, NOTHING):
            self._rules[self._root] = self._variant(root, NOTHING, guards)
        for name, item, guard, guards in self._pending:
            self._rules[name] = self._variant(item, guard, guards)
        return self._rules

    def shut_out(self) -> Iterator[tuple[Terminal, Terminal]]:
        """Each terminal that a guard blocks, and the one that leaves it, if either is lost so.

        Ask after `rules`. That a name cannot follow a name is no loss, if a space may part them.
        """
        automata = self._automata
        matched = {terminal for (terminal, _), each in automata.items() if each.guards}
        leavers = {(before, left) for (before, _), each in automata.items() for left in each.guards}
        in_order = sorted(leavers, key=lambda each: each[0].index)
        unwritten = [
            each for each in in_order if not (each[0] in self._written or each[0].is_ignored)
        ]
        told: set[Terminal] = set()
        for (terminal, guard), automaton in automata.items():
            if automaton.guards or guard is NOTHING or terminal.is_ignored or terminal in told:
                continue
            for before, left in unwritten if terminal in matched else in_order:
                spend(1)
                if self._felt(terminal, left) is guard:
                    told.add(terminal)
                    yield terminal, before
                    break

    def _settle(self) -> None:
        """Finds the guards that each rule can leave. They grow from none, while calls add any."""
        self._left_by_call[self._call] = ()
        while self._unsettled:
            # In rounds, so that a rule with many callees is not gone over again after each.
            for call in list(self._unsettled):
                del self._unsettled[call]
                self._call = name, guard = call
                self._left_by_item.clear()
                guards = self._left(self._given[name], guard)
                if len(guards) > len(self._left_by_call[call]):
                    self._left_by_call[call] = guards
                    self._unsettled |= self._callers[call]
        self._left_by_item.clear()

    def _felt(self, item: Expression, guard: Guard) -> Guard:
        """As much of the guard as the item could break, or pass on."""
        if guard is NOTHING:
            return guard
        if (item, guard) not in self._narrowed:
            passes_it_on = derives(item, is_empty_text, self._neighbours.nullable)
            felt = guard if passes_it_on else narrowed(guard, self._neighbours.firsts(item))
            self._narrowed[item, guard] = felt
        return self._narrowed[item, guard]

    def _automaton(self, terminal: Terminal, guard: Guard) -> Automaton:
        key = (terminal, self._felt(terminal, guard))
        if key not in self._automata:
            self._automata[key] = self._lexer.automaton(*key, self._neighbours.follows(terminal))
        return self._automata[key]

    def _left(self, item: Expression, guard: Guard) -> Guards:
        """The guards that the item can leave, when it comes after `guard`."""
        if (guards := self._left_by_item.get((item, guard))) is None:
            spend(4)
            guards = self._left_by_item[item, guard] = self._find_left(item, guard)
        return guards

    def _left_after(self, item: Expression, guards: Guards) -> Guards:
        spend(len(guards))
        return _distinct(each for guard in guards for each in self._left(item, guard))

    def _find_left(self, item: Expression, guard: Guard) -> Guards:
        match item:
            case Terminal():
                return self._automaton(item, guard).guards
            case Reference(name):
                call = (name, self._felt(item, guard))
                self._callers[call][self._call] = None
                if call not in self._left_by_call:
                    self._left_by_call[call], self._unsettled[call] = (), None
                return self._left_by_call[call]
            case Group(options):
                return _distinct(each for row in options for each in self._along(row, guard)[-1])
            case Repeat(body, least, most):
                guards = self._rounds(body, (guard,), least, optional=False)
                return self._rounds(body, guards, most - least, optional=True)
        return (guard,)

    def _rounds(self, body: Expression, guards: Guards, count: int, optional: bool) -> Guards:
        for _ in range(count):
            before, guards = guards, self._left_after(body, guards)
            guards = _distinct(before + guards) if optional else guards
            if set(guards) == set(before):
                break
        return guards

    def _along(self, parts: Sequence[Expression], guard: Guard) -> list[Guards]:
        """The guards that there can be before each part, and after the last."""
        guards: list[Guards] = [(guard,)]
        for part in parts:
            guards.append(self._left_after(part, guards[-1]))
        return guards

    def _variant(self, item: Expression, guard: Guard, guards: Guards) -> Expression:
        """The item's texts that keep `guard` and leave one of `guards`, all of which it can."""
        guard = self._felt(item, guard)
        key = (item, guard, frozenset(guards))
        if key not in self._variants:
            spend(8, 300)
            self._variants[key] = self._find_variant(item, guard, guards)
        return self._variants[key]

    def _find_variant(self, item: Expression, guard: Guard, guards: Guards) -> Expression:
        match item:
            case Terminal():
                self._written.add(item)
                term = self._automaton(item, guard).leaving(guards)
                return Separate(term) if item.is_ignored else term
            case Reference(name):
                return self._later(self._given[name], guard, guards)
            case Group(options):
                rows = [self._row(parts, guard, guards) for parts in options]
                return self._either([row for row in rows if row is not None])
            case Repeat():
                return self._repeat(item, guard, guards)
        return item

    def _later(self, item: Expression, guard: Guard, guards: Guards) -> Expression:
        """As a rule, so that it may hold itself."""
        guard = self._felt(item, guard)
        reference = Reference(f"variant {len(self._pending)}")
        if (named := self._shared(reference, item, guard, frozenset(guards))) is reference:
            self._pending.append((reference.name, item, guard, guards))
        return named

    def _repeat(self, item: Repeat, guard: Guard, guards: Guards) -> Expression:
        """Stays a repeat if its rounds are all alike. Otherwise it is taken a round at a time."""
        body, least, most = item.body, item.least, item.most
        if most == 0 or not (left := self._left(body, guard)):
            return EMPTY
        if most > 1 and set(left) | {guard} == set(guards):
            first = self._variant(body, guard, left)
            if all(
                set(self._left(body, each)) == set(left)
                and self._variant(body, each, left) == first
                for each in left
            ):
                return self._shared(Repeat(first, least, most), first, least, most)
        some = body
        if most > 1:
            counts = (max(least - 1, 0), most - (most != UNBOUNDED))
            rest = self._shared(Repeat(body, *counts), body, *counts)
            some = self._either([(body, rest)])
        rows: list[_Row] = [()] if least == 0 and guard in guards else []
        if wanted := tuple(each for each in self._left(some, guard) if each in guards):
            rows.append(((self._variant if most == 1 else self._later)(some, guard, wanted),))
        return self._either(rows)

    def _row(self, parts: Sequence[Expression], guard: Guard, guards: Guards) -> _Row | None:
        """Built from the end, so that guards with the same rest are known to be alike."""
        rests: dict[Guard, _Row] = dict.fromkeys(guards, ())
        for part, befores in reversed(list(zip(parts, self._along(parts, guard), strict=False))):
            afters, rests = rests, {}
            for before in befores:
                alike: dict[_Row, Guards] = {}
                for after in self._left(part, before):
                    if (rest := afters.get(after)) is not None:
                        spend(2 + len(rest) // 8)
                        alike[rest] = (*alike.get(rest, ()), after)
                rows = [(self._variant(part, before, each), *rest) for rest, each in alike.items()]
                if rows:
                    rests[before] = rows[0] if len(rows) == 1 else (self._named(rows),)
        return rests.get(guard)

    def _either(self, rows: list[_Row]) -> Expression:
        if len(rows) == 1 and len(rows[0]) == 1:
            return rows[0][0]
        return self._shared(Group([list(row) for row in rows]), *rows)

    def _named(self, rows: list[_Row]) -> Expression:
        """As a rule, since groups within groups would be written out once for each path."""
        reference = Reference(f"rows {len(self._rules)}")
        if (named := self._shared(reference, *rows)) is reference:
            self._rules[reference.name] = self._either(rows)
        return named

    def _shared(self, item: Expression, *parts: object) -> Expression:
        """The first item of its type that was made of these parts."""
        return self._variants.setdefault((type(item), *parts), item)


def _distinct(guards: Iterable[Guard]) -> Guards:
    return tuple(dict.fromkeys(guards))
