"""The vocabulary as a trie, and frontiers: the places in it where a lexeme may begin."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from grammask.tokens import kernels
from grammask.tokens.kernels import DEPTH, END, TOKEN, Ints

_FRONTIER_BYTES = 64 << 20


class Trie:
    def __init__(self, pieces: Sequence[bytes]) -> None:
        self._pieces = pieces
        self.nodes = _depth_first_nodes(pieces)
        self.height = int(self.nodes[:, DEPTH].max())
        self._has_children = self.nodes[:, END] > np.arange(1, len(self.nodes) + 1)
        self._forget_frontiers()

    def _forget_frontiers(self) -> None:
        self._frontiers: dict[bytes, Frontier] = {}
        self._differences: dict[tuple[Frontier, ...], Frontier | None] = {}
        self._kept_bytes = 0
        self.root = self._interned(np.zeros(1, np.int32))

    def frontier(self, nodes: Ints) -> Frontier | None:
        """None if no token goes on past any of `nodes`."""
        inner = np.sort(nodes[self._has_children[nodes]])
        if not len(inner):
            return None
        return self._interned(inner[np.append(True, inner[1:] != inner[:-1])])

    def _interned(self, nodes: Ints) -> Frontier:
        key = nodes.tobytes()
        if key not in self._frontiers:
            if self._kept_bytes > _FRONTIER_BYTES:
                self._forget_frontiers()
            self._kept_bytes += 2 * len(key) + 1300
            self._frontiers[key] = frontier = Frontier(self, nodes)
            return frontier
        return self._frontiers[key]

    def child(self, nodes: Ints, byte: int) -> tuple[list[int], Frontier | None]:
        inner, tokens = kernels.children(self.nodes, nodes, byte)
        self._kept_bytes += 200
        return tokens.tolist(), self._interned(inner) if len(inner) else None

    def difference(self, frontier: Frontier, others: Sequence[Frontier]) -> Frontier | None:
        if not others:
            return frontier
        known, key = self._differences, (frontier, *others)
        if key not in known:
            removed = np.concatenate([other.nodes for other in others])
            self._kept_bytes += 200
            known[key] = self.frontier(np.setdiff1d(frontier.nodes, removed))
        return known[key]

    def tokens_from(self, node: int) -> list[int]:
        """The tokens at and below a node."""
        tokens = self.nodes[node : self.nodes[node, END], TOKEN]
        return [token for token in tokens.tolist() if token >= 0]

    def text_between(self, ancestor: int, node: int) -> bytes:
        leaf = self.nodes[node, END] - 1
        piece = self._pieces[int(self.nodes[leaf, TOKEN])]
        return piece[self.nodes[ancestor, DEPTH] : self.nodes[node, DEPTH]]


class Frontier:
    """A set of nodes: all the ways in which a token can have begun before some lexeme does.

    `below[byte]` is the tokens that end with that byte, and the frontier of those that go on.
    """

    def __init__(self, trie: Trie, nodes: Ints) -> None:
        self.nodes = nodes
        self.below = _Below(trie, nodes)
        self.at_token_start = bool(nodes[0] == 0)
        self._rows = trie.nodes
        self._later: bytes | None = None

    def leads_to(self, byte: int) -> bool:
        """Whether the rest of any token has that byte."""
        if self._later is None:
            self._later = kernels.bytes_below(self._rows, self.nodes).tobytes()
        return self._later[byte] != 0


class _Below(dict[int, tuple[list[int], Frontier | None]]):
    def __init__(self, trie: Trie, nodes: Ints) -> None:
        self._trie, self._nodes = trie, nodes

    def __missing__(self, byte: int) -> tuple[list[int], Frontier | None]:
        found = self[byte] = self._trie.child(self._nodes, byte)
        return found


def _depth_first_nodes(pieces: Sequence[bytes]) -> Ints:
    """Tokens with the same text become sibling leaves with the same byte."""
    rows = [0, 0, 0, -1]
    path = [0]  # where each open node starts in `rows`
    previous = b""
    for token in sorted((t for t, piece in enumerate(pieces) if piece), key=pieces.__getitem__):
        piece = pieces[token]
        shared = len(piece) - 1
        while not previous.startswith(piece[:shared]):
            shared -= 1
        while len(path) > shared + 1:
            rows[path.pop() + END] = len(rows) // 4
        for depth in range(shared, len(piece)):
            path.append(len(rows))
            rows += (piece[depth], depth + 1, 0, -1)
        rows[path[-1] + TOKEN] = token
        previous = piece
    for start in path:
        rows[start + END] = len(rows) // 4
    return np.array(rows, np.int32).reshape(-1, 4)
