"""The product of a grammar and an automaton, whose states are called guards.

A guard is a term that says what the following text may be. Each part of a rule gets a variant for
the guard before it and those that it may leave. A variant is made only if some text derives from
it, so the result has no dead end, and the parser needs no lookahead. Guards that make no
difference to what follows share a variant, so most parts have just one.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from grammask.automata.terms import EMPTY, Term
from grammask.limits import UNBOUNDED, spend
from grammask.syntax.rules import Expression, Group, Leaf, Reference, Repeat, Rules

Guard = Term
Guards = tuple[Guard, ...]

_Row = tuple[Expression, ...]
_Call = tuple[str, Guard]


class Product:
    """A subclass says what leaves do to guards. No left recursion goes in, and none comes out."""

    def __init__(self, rules: Rules, root: str, first: Guard) -> None:
        self._given, self._root, self._first = rules, root, first
        self._left_by_call: dict[_Call, Guards] = {}
        self._left_by_item: dict[tuple[Expression, Guard], Guards] = {}
        self._callers: defaultdict[_Call, dict[_Call, None]] = defaultdict(dict)
        self._call: _Call = (root, first)
        self._unsettled = {self._call: None}
        self._variants: dict[tuple[object, ...], Expression] = {}
        self._pending: list[tuple[str, Expression, Guard, Guards]] = []
        self._rules: Rules = {}

    def rules(self) -> Rules:
        self._settle()
        root = self._given[self._root]
        self._rules[self._root] = Group([])
        if guards := tuple(filter(self._may_end, self._left(root, self._first))):
            self._rules[self._root] = self._variant(root, self._first, guards)
        for name, item, guard, guards in self._pending:
            self._rules[name] = self._variant(item, guard, guards)
        return self._rules

    def _left_by_leaf(self, leaf: Leaf, guard: Guard) -> Guards:
        raise NotImplementedError

    def _leaf_variant(self, leaf: Leaf, guard: Guard, guards: Guards) -> Expression:
        raise NotImplementedError

    def _may_end(self, guard: Guard) -> bool:
        return True

    def _felt(self, item: Expression, guard: Guard) -> Guard:
        """As much of the guard as the item could break, or pass on."""
        return guard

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
        return (guard,) if item is EMPTY else self._left_by_leaf(item, guard)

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
            case Reference(name):
                return self._later(self._given[name], guard, guards)
            case Group(options):
                rows = [self._row(parts, guard, guards) for parts in options]
                return self._either([row for row in rows if row is not None])
            case Repeat():
                return self._repeat(item, guard, guards)
        return item if item is EMPTY else self._leaf_variant(item, guard, guards)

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
