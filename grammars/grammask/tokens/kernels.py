"""The loops over the vocabulary's trie, compiled by Numba.

The trie is an array of nodes in depth-first order, so a subtree is a run of rows, and a refused
byte skips it in one step.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]

# A node's columns. END is the row after its subtree; TOKEN is -1 if no token ends there.
BYTE, DEPTH, END, TOKEN = range(4)

# A walk's columns: where it is, in which state, after how many characters, and from which node.
NODE, STATE, CHARACTERS, ORIGIN = range(4)

# A state's flags. The last is the highest, so dividing by it gives 1 where a character ends.
EXPANDED, ACCEPTING, ANY_STATE, BETWEEN_CHARACTERS = 1, 2, 4, 8

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _compiled(function: _Function) -> _Function:
    try:
        return cast(_Function, numba.njit(cache=True)(function))
    except RuntimeError:  # there is no writable folder for the cache
        return cast(_Function, numba.njit(function))


@_compiled
def walk(
    trie: Ints, height: int, table: Ints, flags: Ints, walks: Ints, exit_flags: int
) -> tuple[Ints, Ints, Ints]:
    """Runs a DFA over all that lies below each of `walks`.

    Returns the tokens that it takes (with a token in place of the node); the nodes at which its
    state has one of `exit_flags`; and the walks that wait for a state to be expanded.
    """
    room = 0
    for start in walks[:, NODE]:
        room += trie[start, END] - start
    taken = np.empty((room, 3), np.int32)
    exits = np.empty((room, 4), np.int32)
    waiting = np.empty((room, 4), np.int32)
    n_taken = n_exits = n_waiting = 0
    states = np.empty(height + 1, np.int32)
    counts = np.empty(height + 1, np.int32)

    for row in range(len(walks)):
        start, origin = walks[row, NODE], walks[row, ORIGIN]
        states[trie[start, DEPTH]] = walks[row, STATE]
        counts[trie[start, DEPTH]] = walks[row, CHARACTERS]
        node, end = start + 1, trie[start, END]
        while node < end:
            depth = trie[node, DEPTH]
            state = table[states[depth - 1], trie[node, BYTE]]
            if state < 0:
                node = trie[node, END]
                continue
            flag = flags[state]
            count = counts[depth - 1] + flag // BETWEEN_CHARACTERS
            states[depth], counts[depth] = state, count
            taken[n_taken, NODE] = trie[node, TOKEN]
            taken[n_taken, STATE], taken[n_taken, CHARACTERS] = state, count
            n_taken += trie[node, TOKEN] >= 0
            if flag & exit_flags:
                exits[n_exits, NODE], exits[n_exits, STATE] = node, state
                exits[n_exits, CHARACTERS], exits[n_exits, ORIGIN] = count, origin
                n_exits += 1
            if flag & EXPANDED or trie[node, END] == node + 1:
                node += 1
                continue
            waiting[n_waiting, NODE], waiting[n_waiting, STATE] = node, state
            waiting[n_waiting, CHARACTERS], waiting[n_waiting, ORIGIN] = count, origin
            n_waiting += 1
            node = trie[node, END]
    return taken[:n_taken], exits[:n_exits], waiting[:n_waiting]


@_compiled
def children(trie: Ints, nodes: Ints, byte: int) -> tuple[Ints, Ints]:
    """Of the children that `byte` leads to: those with children of their own, and the tokens."""
    inner, tokens = [], []
    for parent in nodes:
        node = parent + 1
        while node < trie[parent, END] and trie[node, BYTE] <= byte:
            if trie[node, BYTE] == byte:
                if trie[node, END] > node + 1:
                    inner.append(node)
                if trie[node, TOKEN] >= 0:
                    tokens.append(trie[node, TOKEN])
            node = trie[node, END]
    return np.array(inner, np.int32), np.array(tokens, np.int32)


@_compiled
def bytes_below(trie: Ints, nodes: Ints) -> NDArray[np.bool_]:
    found = np.zeros(256, np.bool_)
    for parent in nodes:
        for node in range(parent + 1, trie[parent, END]):
            found[trie[node, BYTE]] = True
    return found


@_compiled
def set_bits(mask: Ints, tokens: Ints) -> None:
    for token in tokens:
        mask[token >> 5] |= 1 << (token & 31)
