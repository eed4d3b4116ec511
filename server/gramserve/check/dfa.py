"""Questions about a regex's whole DFA. grammask builds it, and interegular works on it.

interegular's symbols are classes of characters here, so `\\p{L}` is one symbol and not 140,000.
It has no budget of its own, and it finds each new state by a search through all the earlier ones.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import count
from typing import Any, NamedTuple

from interegular import fsm

from grammask import TooComplex
from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.export import whole_dfas

_MOST_STATES = 2_000
_MOST_WORK = 40_000_000  # comparisons of states; a second or two


class Extent(NamedTuple):
    texts: int
    longest: int


@dataclass(frozen=True)
class Dfa:
    """Every state of `machine` can be reached, and can reach a final one."""

    machine: fsm.FSM
    classes: list[CharSet]
    """The characters that each symbol stands for."""

    @classmethod
    def of(cls, *patterns: str) -> list[Dfa]:
        """Their DFAs, over the same symbols. Raises `grammask.ConstraintError`."""
        dfas = whole_dfas(patterns, _MOST_STATES)
        alphabet = fsm.Alphabet(_identity(len(dfas[0].classes)))
        return [
            cls(fsm.FSM(alphabet, set(table), 0, accepting, table), classes)
            for classes, table, accepting in dfas
        ]

    def __len__(self) -> int:
        return len(self.machine.states)

    def edges(self) -> dict[tuple[int, int], CharSet]:
        """The characters that lead from each state to each other."""
        found: defaultdict[tuple[int, int], list[CharSet]] = defaultdict(list)
        for state, targets in self.machine.map.items():
            for symbol, target in targets.items():
                found[state, target].append(self.classes[symbol])
        return {pair: charset.union(classes) for pair, classes in found.items()}

    def minimal(self) -> Dfa | None:
        """None past the budget: interegular reverses the DFA twice, which can be exponential."""
        old = self.machine
        alphabet = _MeteredAlphabet(len(self.classes), len(self))
        try:
            machine = fsm.FSM(alphabet, old.states, old.initial, old.finals, old.map).reduce()
        except TooComplex:
            return None
        return replace(self, machine=machine)

    def extent(self) -> Extent | None:
        """None if it has endlessly many texts. `FSM.cardinality` recurses once a character."""
        table, finals = self.machine.map, self.machine.finals
        after: dict[int, Extent] = {}
        try:
            order = [*TopologicalSorter({s: set(table[s].values()) for s in table}).static_order()]
        except CycleError:
            return None
        sizes = [charset.size(chars) for chars in self.classes]
        for state in order:
            ways = [(sizes[symbol], after[target]) for symbol, target in table[state].items()]
            texts = (state in finals) + sum(size * rest.texts for size, rest in ways)
            after[state] = Extent(texts, max((rest.longest + 1 for _, rest in ways), default=0))
        return after[self.machine.initial]

    def shortest_outside(self, other: Dfa) -> str | None:
        """A shortest of its texts that `other` refuses, if any. Raises `TooComplex`."""
        states = count(1)

        def only_ours(accepts: list[bool]) -> bool:  # called once for each state of the product
            if next(states) ** 2 * len(self.classes) > _MOST_WORK:
                raise TooComplex("too large: the two DFAs have too many pairs of states")
            return accepts == [True, False]

        difference = fsm.parallel((self.machine, other.machine), only_ours)
        if difference.empty():
            return None
        # `FSM.strings` would list every shorter prefix first. States are numbered breadth first.
        texts = {difference.initial: ""}
        for state in range(min(difference.finals)):
            for key, target in difference.map[state].items():
                if target not in texts:
                    chars = self.classes[difference.alphabet.by_transition[key][0]]
                    texts[target] = texts[state] + chr(charset.plainest(chars))
        return texts[min(difference.finals)]


def _identity(size: int) -> dict[Any, Any]:
    return {symbol: symbol for symbol in range(size)}


class _MeteredAlphabet(fsm.Alphabet):
    """interegular asks it for the symbols once for each state that it builds."""

    def __init__(self, symbols: int, states: int) -> None:
        super().__init__(_identity(symbols))
        self._states, self._built = states, 0

    @property
    def by_transition(self) -> Any:
        self._built += 1
        work = self._built * len(self) * (self._states + self._built)
        if work > _MOST_WORK or self._built > 4 * self._states + 1000:
            raise TooComplex("too large to minimise")
        return super().by_transition
