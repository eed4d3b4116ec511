"""Where an array or object can still become so many values that the earlier items do not matter.

A token such as `"},{"` ends one unique item and begins the next. Without this, a mask would have
to record the item that it ends, for each token of a long string.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from grammask.arena import Owned
from grammask.automata import parser
from grammask.automata.dfa import DfaState
from grammask.automata.parser import Stack, Threads
from grammask.automata.recorded import DOUBT, Doubt
from grammask.automata.symbols import Finished, State, Symbol
from grammask.automata.unused import has_plenty
from grammask.automata.words import Words
from grammask.limits import own, spend
from grammask.schema.writing.numbers import MOST_DIGITS

_MOST_STACKS, _MOST_KEYS = 200, 8  # to look at; giving up early costs only speed
_SPELLINGS = MOST_DIGITS + 1  # of one number, with zeros at its end


class Plenty(Owned):
    """Looks for a key or scalar that has at least `enough` values."""

    def __init__(self, enough: int, punctuation: Iterable[Symbol]) -> None:
        self._words = enough * _SPELLINGS
        self._punctuation = {each.dfa for each in punctuation if isinstance(each, DfaState)}
        self._openings: dict[Stack, Doubt] = {}
        own(self)

    def opening(self, stack: Stack) -> Doubt:
        """For a mask: the texts that `stack` begins with, which are sure while plenty is left."""
        if stack not in self._openings:
            self._openings[stack] = self.at(stack.closure[0])
        return self._openings[stack]

    def at(self, threads: Threads) -> Doubt:
        is_sure = self._is_ahead([stack.push(state) for state, stack in threads])
        return _Opening(self, threads) if is_sure else DOUBT

    def _is_ahead(self, stacks: list[Stack]) -> bool:
        for stack in islice(stacks, _MOST_STACKS):
            for lexeme, below in stack.heads:
                spend(5)
                if self._has_enough(lexeme):
                    return True
                stacks += [each for each in map(below.push, _follows(lexeme)) if each not in stacks]
        return False

    def _has_enough(self, lexeme: State) -> bool:
        if isinstance(lexeme, DfaState) and lexeme.dfa in self._punctuation:
            return False
        return not isinstance(lexeme, Words | Finished) and has_plenty(lexeme, self._words)


def _follows(lexeme: State) -> Iterable[Symbol | None]:
    """What some of its words call for."""
    if isinstance(lexeme, Words) and lexeme.then:
        keys = lexeme.node.numbers & lexeme.allowed
        numbers = (number for number in range(keys.bit_length()) if keys >> number & 1)
        return map(lexeme.then, islice(numbers, _MOST_KEYS))
    end = lexeme.walk(lexeme.ending())
    assert end
    return [end.follow()]


class _Opening(Doubt):
    is_sure = True

    def __init__(self, plenty: Plenty, threads: Threads) -> None:
        self._plenty, self._threads = plenty, threads

    def step(self, byte: int) -> Doubt | None:
        threads = parser.step(self._threads, [byte])
        return self._plenty.at(threads) if threads else None

    def next_bytes(self) -> Iterable[int]:
        return {byte for state, _ in parser.expanded(self._threads) for byte in state.next_bytes()}
