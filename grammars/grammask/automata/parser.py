"""Runs lexemes under a stack.

The parser's whole state is a tuple of threads, each a lexeme state and the stack of symbols that
must follow it. Stacks are immutable and interned, so a copy is free and what a stack expands to
is worked out once. Threads that reach the same state become one, with a fork in its stack: the
alternatives of an ambiguous grammar share their common parts, at any depth of nesting.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from grammask.automata.symbols import DONE, Alternatives, Rule, State, Symbol
from grammask.limits import own, spend

Thread = tuple[State, "Stack"]
Threads = Sequence[Thread]


class Stack(Rule):
    """`top` then `below`; or any one of `forks`; or, with neither, the end of the text."""

    _heads: Threads | None = None
    _reaches_end = False
    _closure: tuple[Threads, bool] | None = None

    def __init__(
        self, top: Symbol | None = None, below: Stack | None = None, forks: Sequence[Stack] = ()
    ) -> None:
        spend(3, 900)
        own(self)
        self.top, self.below, self.forks = top, below, forks
        self.is_end = below is None and not forks
        self._above: dict[Hashable, Stack] = {}
        self._moves: dict[int, Threads] = {}

    def push(self, symbol: Symbol | None) -> Stack:
        if symbol is None:
            return self
        stack = self._above.get(symbol)
        if stack is None:
            adds_nothing = isinstance(symbol, Stack) and symbol.is_end
            stack = self._above[symbol] = self if adds_nothing else Stack(symbol, self)
        return stack

    @staticmethod
    def any_of(stacks: Sequence[Stack]) -> Stack:
        if len(stacks) == 1:
            return stacks[0]
        forks = dict.fromkeys(fork for stack in stacks for fork in stack.forks or (stack,))
        spend(len(forks), 40 * len(forks))
        owner, key = min(forks, key=id), frozenset(forks)
        if len(forks) == 1:
            return owner
        return owner._above.get(key) or owner._above.setdefault(key, Stack(forks=tuple(forks)))

    def expand(self) -> Alternatives:
        """A stack is a rule too, so that a parse begun elsewhere can be carried on."""
        if self.top and self.below:
            return [(self.top, self.below)]
        return [(fork,) for fork in self.forks] or [()]

    @property
    def heads(self) -> Threads:
        """The lexemes that can come first, each with what follows it."""
        if self._heads is None:
            if isinstance(self.top, State) and self.below:
                self._heads = ((self.top, self.below),)
            else:
                self._heads = self._find_heads()
        return self._heads

    def _find_heads(self) -> Threads:
        heads: list[Thread] = []
        seen: set[Stack] = set()
        stacks = [self]
        while stacks:
            # Round by round, so that a rule which several stacks call for is expanded once.
            calls: dict[Rule, list[Stack]] = {}
            for stack in stacks:
                if stack in seen:
                    continue
                seen.add(stack)
                if stack.below is None:
                    stacks += stack.forks
                    self._reaches_end |= stack.is_end
                elif isinstance(stack.top, Rule):
                    calls.setdefault(stack.top, []).append(stack.below)
                elif isinstance(stack.top, State):
                    heads.append((stack.top, stack.below))
            spend(2 * len(stacks) + len(heads))
            stacks = []
            for rule, callers in calls.items():
                below = Stack.any_of(callers)
                for symbols in rule.alternatives:
                    stack = below
                    for symbol in symbols[:0:-1]:
                        stack = stack.push(symbol)
                    if symbols and isinstance(first := symbols[0], State):
                        heads.append((first, stack))
                    else:
                        stacks.append(stack.push(symbols[0]) if symbols else stack)
        return _merged(heads)

    @property
    def closure(self) -> tuple[Threads, bool]:
        """The heads, also those behind lexemes that may be empty; and whether the text may end."""
        if self._closure is None:
            threads: list[Thread] = []
            stacks, seen = [self], {self}
            for stack in stacks:
                for state, below in stack.heads:
                    threads.append((state, below))
                    if state.accepting and (after := below.push(state.follow())) not in seen:
                        seen.add(after)
                        stacks.append(after)
            spend(1 + len(threads), 80 * len(threads))
            self._closure = (_merged(threads), any(stack._reaches_end for stack in stacks))
        return self._closure

    def step(self, byte: int) -> Threads:
        moves = self._moves.get(byte)
        if moves is None:
            threads = self.closure[0]
            spend(1 + len(threads), 200)
            moves = self._moves[byte] = [
                settled(target, below) for state, below in threads if (target := state.step(byte))
            ]
        return moves


ENDED: Threads = ((DONE, Stack()),)


def start(symbol: Symbol) -> Threads:
    return ((DONE, Stack().push(symbol)),)


def settled(state: State, stack: Stack) -> Thread:
    """The thread, out of its lexeme if that is over."""
    return (DONE, stack.push(state.follow())) if state.finished else (state, stack)


def _merged(threads: Threads) -> Threads:
    if len(threads) <= 1:
        return threads
    stacks: dict[State, list[Stack]] = {}
    for state, stack in threads:
        stacks.setdefault(state, []).append(stack)
    if len(stacks) == len(threads):
        return threads
    return [(state, Stack.any_of(below)) for state, below in stacks.items()]


def step(threads: Threads, text: Iterable[int]) -> Threads:
    """The threads after `text`; none if it is refused."""
    for byte in text:
        moved: list[Thread] = []
        for state, stack in threads:
            if target := state.step(byte):
                moved.append(settled(target, stack) if target.finished else (target, stack))
            if state.accepting:
                moved += stack.push(state.follow()).step(byte)
        if len(moved) > 1:
            if len(moved) > 4:
                spend(len(moved))
            threads = _merged(moved)
        elif moved:
            threads = moved
        else:
            return ()
    return threads


def stay(threads: Threads, text: bytes) -> Threads:
    """A quicker `step`, for a text that every thread takes inside its lexeme; otherwise none."""
    moved = []
    for state, stack in threads:
        target = state.inside(text)
        if target is None:
            return ()
        moved.append(settled(target, stack) if target.finished else (target, stack))
    return moved if len(moved) == 1 else _merged(moved)


def expanded(threads: Threads) -> Threads:
    """Every thread that could take what comes next."""
    found = list(threads)
    for state, stack in threads:
        if state.accepting:
            found += stack.push(state.follow()).closure[0]
    return found


def step_token(threads: Threads, token: int) -> Threads:
    """The threads that take `token` by its id."""
    return [
        settled(target, stack)
        for state, stack in expanded(threads)
        if (target := state.step_token(token))
    ]


def join(left: Threads, right: Threads) -> Threads:
    return _merged([*left, *right])


def can_end(threads: Threads) -> bool:
    return any(
        state.accepting and stack.push(state.follow()).closure[1] for state, stack in threads
    )
