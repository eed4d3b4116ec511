"""A thread's mask: its lexeme's scan, then the scans of whatever the rest of a token reaches."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from grammask.automata.parser import Stack, Thread
from grammask.automata.symbols import State
from grammask.limits import spend
from grammask.tokens import kernels
from grammask.tokens.kernels import Ints
from grammask.tokens.scans import Scan, ScanCache, Scanner
from grammask.tokens.trie import Frontier


class Mask(NamedTuple):
    bits: Ints
    doubtful: Sequence[int]
    """Tokens whose bits mean nothing: each must be tried."""


class Masks:
    """The masks of one grammar. `reserved` tokens match by their id alone, never as text."""

    def __init__(self, common: ScanCache, reserved: frozenset[int], most_bytes: int) -> None:
        self._common = common
        self._scanner = Scanner(common, reserved, most_bytes // 2)
        self._unreserved = ~common.mask_of(reserved) if reserved else None
        self._capacity = most_bytes // 2 // common.end_mask.nbytes
        self._horizon = common.trie.height
        self._cache: dict[tuple[Hashable, Stack], Mask] = {}

    def cached(self, state: State, stack: Stack) -> Mask | None:
        return self._cache.get((state.mask_key(self._horizon), stack))

    def build(self, state: State, stack: Stack) -> Mask:
        bits = np.zeros(len(self._common.end_mask), np.int32)
        tokens: list[int] = []
        doubtful: list[int] = []
        by_id = []
        for scan in self.scans([(state, stack)], self._common.trie.root):
            tokens += scan.tokens
            doubtful += scan.doubtful
            if scan.mask is not None:
                bits |= scan.mask
            if scan.by_id is not None:
                by_id.append(scan.by_id)
        if tokens:
            kernels.set_bits(bits, np.array(tokens, np.int32))
        if self._unreserved is not None:
            bits &= self._unreserved
        for mask in by_id:
            bits |= mask
        if state.accepting and stack.push(state.follow()).closure[1]:
            bits |= self._common.end_mask

        if len(self._cache) >= self._capacity:
            self._cache = {}
        built = self._cache[state.mask_key(self._horizon), stack] = Mask(bits, doubtful)
        return built

    def scans(self, threads: Sequence[Thread], frontier: Frontier) -> Iterator[Scan]:
        """Follows the tokens below `frontier` from lexeme to lexeme, as far as any of them goes."""
        scan_of = self._scanner.scan
        pending = [(threads, frontier)]
        seen = set()
        for heads, place in pending:
            spend(3 * len(heads))
            for state, stack in heads:
                scan = scan_of(state, place, stack.is_end)
                yield scan
                for follow, beyond in scan.exits:
                    after = stack.push(follow)
                    if (after, beyond) not in seen:
                        seen.add((after, beyond))
                        pending.append((after.heads, beyond))
