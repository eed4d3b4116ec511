"""Lazy DFA states as a transition table, which the compiled walk can read."""

import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from grammask.automata.dfa import DfaState
from grammask.automata.search import some_length
from grammask.limits import spend
from grammask.tokens import kernels
from grammask.tokens.kernels import CHARACTERS, NODE, ORIGIN, STATE, Ints
from grammask.tokens.trie import Frontier, Trie


@dataclass
class Walk:
    """What a DFA state does with the tokens below a frontier; see `kernels.walk`."""

    taken: Ints
    exits: Ints
    states: list[DfaState]
    """What the numbers in the STATE columns stand for."""

    @cached_property
    def outcomes(self) -> tuple[list[tuple[DfaState, int]], NDArray[np.intp]]:
        """The distinct (last state, characters) of the tokens taken, and which one each has."""
        codes = self.taken[:, STATE].astype(np.int64) << 32 | self.taken[:, CHARACTERS]
        spend(len(codes) // 30)
        distinct, which = np.unique(codes, return_inverse=True)
        return [(self.states[code >> 32], code & 0xFFFFFFFF) for code in distinct.tolist()], which

    def room_needed(self) -> int:
        """Characters enough for any token taken, and for an ending after it."""
        spend(3 * len(self.outcomes[0]))
        lengths = (
            characters + (not state.between_characters) + some_length(term, state.dfa.speller)
            for state, characters in self.outcomes[0]
            for term in state.terms
        )
        return max(lengths, default=0)


class Table:
    def __init__(self, trie: Trie) -> None:
        self._trie = trie
        self._states: list[DfaState] = []
        self._numbers: dict[DfaState | None, int] = {None: -1}
        self._rows = np.empty((0, 256), np.int32)
        self._flags = np.empty(0, np.int32)
        self._lock = threading.Lock()

    def walk(self, state: DfaState, frontier: Frontier, exit_flags: int) -> Walk:
        """Expands only those states that some token reaches and goes past."""
        trie = self._trie
        taken, exits = [], []
        with self._lock:
            walks = np.zeros((len(frontier.nodes), 4), np.int32)
            walks[:, NODE] = walks[:, ORIGIN] = frontier.nodes
            walks[:, STATE] = self._number(state)
            while len(walks):
                for number in set(walks[:, STATE].tolist()):
                    self._expand(number)
                more_taken, more_exits, walks = kernels.walk(
                    trie.nodes, trie.height, self._rows, self._flags, walks, exit_flags
                )
                spend(10 + (len(more_taken) + 5 * len(walks)) // 50)
                taken.append(more_taken)
                exits.append(more_exits)
        return Walk(np.concatenate(taken), np.concatenate(exits), self._states)

    def _number(self, state: DfaState | None) -> int:
        if state and state not in self._numbers:
            spend(2, 2048)
            number = len(self._states)
            if number == len(self._flags):
                more = max(number, 32)
                self._rows = np.concatenate([self._rows, np.empty((more, 256), np.int32)])
                self._flags = np.concatenate([self._flags, np.empty(more, np.int32)])
            self._flags[number] = (
                kernels.ANY_STATE
                | kernels.ACCEPTING * state.accepting
                | kernels.BETWEEN_CHARACTERS * state.between_characters
            )
            self._states.append(state)
            self._numbers[state] = number
        return self._numbers[state]

    def _expand(self, number: int) -> None:
        if self._flags[number] & kernels.EXPANDED:
            return
        state = self._states[number]
        state.expand()
        spend(6)
        known = self._numbers.get
        targets = np.array([known(each) or self._number(each) for each in state.targets], np.int32)
        self._rows[number] = targets.take(np.frombuffer(state.slots, np.uint8))
        self._flags[number] |= kernels.EXPANDED
