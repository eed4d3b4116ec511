"""A mask: the scan of each thread's lexeme, then those of whatever the rest of a token reaches.

Most masks are only a few tokens away from bits that many share, such as those for the inside of a
string. So a mask is kept as those bits and a short list, and put together in the caller's buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from grammask.automata.parser import Stack, Threads, can_end
from grammask.limits import spend
from grammask.tokens import kernels
from grammask.tokens.kernels import Ints
from grammask.tokens.scans import Scan, ScanCache, Scanner
from grammask.tokens.trie import Frontier

_Exits = Sequence[tuple[Stack, Frontier]]
_INT32 = np.dtype(np.int32)


class Mask:
    __slots__ = ("_bits", "_tokens", "doubtful")

    def __init__(self, bits: Ints, tokens: Sequence[int], doubtful: Sequence[int]) -> None:
        self._bits = bits
        self._tokens = np.array(tokens, np.int32) if tokens else None
        self.doubtful = set(doubtful) if doubtful else ()
        """Tokens whose bits mean nothing: each must be tried."""

    def write(self, out: Ints) -> None:
        if self._tokens is None:
            out[:] = self._bits
        elif getattr(out, "dtype", None) is _INT32 and out.strides == (4,):
            out[:] = self._bits
            kernels.set_bits(out, self._tokens)
        else:  # the kernel checks no index, and would be compiled anew for each kind of array
            out[:] = self._whole()

    def decided(self, is_allowed: Callable[[int], object]) -> Mask:
        """With each doubtful token tried."""
        spend(10 * len(self.doubtful))
        bits = self._whole()
        for token in self.doubtful:
            bits[token >> 5] &= ~(np.int32(1) << (token & 31))
        return Mask(bits, [*filter(is_allowed, self.doubtful)], ())

    def _whole(self) -> Ints:
        bits = self._bits.copy()
        if self._tokens is not None:
            kernels.set_bits(bits, self._tokens)
        return bits


class Masks:
    """The masks of one grammar. `reserved` tokens match by their id alone, never as text."""

    def __init__(self, common: ScanCache, reserved: frozenset[int], most_bytes: int) -> None:
        self._common = common
        self._scan = Scanner(common, reserved, most_bytes // 2).scan
        self._reserved = reserved
        self._horizon = common.trie.height
        self._most_bytes = most_bytes // 2
        self._forget()

    def _forget(self) -> None:
        self._masks: dict[Hashable, Mask] = {}
        self._beyond: dict[_Exits, list[Scan]] = {}
        self._bits: dict[int, Ints] = {}
        self._kept_bytes = 0

    def cached(self, threads: Threads) -> Mask | None:
        return self._masks.get(self._key(threads))

    def _key(self, threads: Threads) -> Hashable:
        if len(threads) == 1:
            state, stack = threads[0]
            return state.mask_key(self._horizon), stack
        return tuple([(state.mask_key(self._horizon), stack) for state, stack in threads])

    def build(self, threads: Threads) -> Mask:
        if self._kept_bytes > self._most_bytes:
            self._forget()
        tokens: list[int] = []
        doubtful: list[int] = []
        by_text, by_id = [], []
        for state, stack in threads:
            first = self._scan(state, self._common.trie.root, stack.is_end)
            scans = [first, *self._scans_beyond(first, stack)] if first.exits else [first]
            spend(3 + len(scans) // 4)
            for scan in scans:
                tokens += scan.tokens
                doubtful += scan.doubtful
                if scan.mask is not None:
                    by_text.append(scan.mask)
                if scan.by_id is not None:
                    by_id.append(scan.by_id)
        if self._reserved:
            tokens = [token for token in tokens if token not in self._reserved]
        if can_end(threads):
            tokens += self._common.eos_ids

        bits = self._common.bits.joined(by_text, self._reserved, by_id)
        if id(bits) not in self._bits:
            self._bits[id(bits)] = bits
            self._kept_bytes += bits.nbytes
        self._kept_bytes += 400 + 4 * len(tokens) + 60 * len(doubtful)
        mask = self._masks[self._key(threads)] = Mask(bits, tokens, doubtful)
        return mask

    def _scans_beyond(self, first: Scan, stack: Stack) -> list[Scan]:
        """Cached, since most states of a lexeme are left by the same tokens."""
        exits = tuple([(stack.push(follow), place) for follow, place in first.exits])
        scans = self._beyond.get(exits)
        if scans is None:
            scans = self._beyond[exits] = [*self.scans([(s.heads, place) for s, place in exits])]
            self._kept_bytes += 300 + 100 * len(exits) + 400 * len(scans)
        return scans

    def scans(self, pending: list[tuple[Threads, Frontier]]) -> Iterator[Scan]:
        """Follows the tokens below each frontier from lexeme to lexeme, as far as any one goes."""
        scan_of = self._scan
        seen = set()
        for heads, place in pending:
            spend(3 * len(heads))
            for state, stack in heads:
                scan = scan_of(state, place, stack.is_end)
                if scan.tokens or scan.mask is not None or scan.doubtful or scan.by_id is not None:
                    yield scan
                for follow, beyond in scan.exits:
                    after = stack.push(follow) if follow else stack
                    if (after, beyond) not in seen:
                        seen.add((after, beyond))
                        pending.append((after.heads, beyond))
