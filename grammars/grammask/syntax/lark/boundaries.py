"""Rewrites rules so that no terminal is followed by text that it would have taken itself.

This is the `product` of a grammar and the guards of `lexing`, so greedy terminals lead to no dead
end.
"""

from collections import defaultdict
from collections.abc import Iterator

from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.automata.terms import NOTHING
from grammask.limits import spend
from grammask.syntax.lark.lexing import Automaton, Lexer, firsts, narrowed
from grammask.syntax.product import Guard, Guards, Product
from grammask.syntax.rules import (
    Expression,
    Group,
    Leaf,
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


class Boundaries(Product):
    def __init__(self, rules: Rules, root: str, lexer: Lexer) -> None:
        super().__init__({name: rules[name] for name in reached(uses(rules), root)}, root, NOTHING)
        self._lexer = lexer
        self._neighbours = _Neighbours(self._given)
        self._automata: dict[tuple[Terminal, Guard], Automaton] = {}
        self._narrowed: dict[tuple[Expression, Guard], Guard] = {}
        self._written: set[Terminal] = set()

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

    def _left_by_leaf(self, leaf: Leaf, guard: Guard) -> Guards:
        assert isinstance(leaf, Terminal)
        return self._automaton(leaf, guard).guards

    def _leaf_variant(self, leaf: Leaf, guard: Guard, guards: Guards) -> Expression:
        assert isinstance(leaf, Terminal)
        self._written.add(leaf)
        term = self._automaton(leaf, guard).leaving(guards)
        return Separate(term) if leaf.is_ignored else term

    def _felt(self, item: Expression, guard: Guard) -> Guard:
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
