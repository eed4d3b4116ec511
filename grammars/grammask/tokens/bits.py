"""Sets of tokens as bits, none of which changes once made.

The same few are joined again and again. So results are cached by the identity of their parts,
which also leaves most masks with bits that are still in the processor's cache.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np

from grammask.tokens import kernels
from grammask.tokens.kernels import Ints

_MOST_BYTES = 16 << 20


class Bits:
    def __init__(self, size: int) -> None:
        self._words = (size + 31) // 32
        self._none = self.of(())
        self._made: dict[Hashable, tuple[Ints, Sequence[Ints]]] = {}
        """Each with its parts, so that nothing else gets their ids."""
        self._kept_bytes = 0

    def of(self, tokens: Iterable[int] | Ints) -> Ints:
        bits = np.zeros(self._words, np.int32)
        listed = tokens if isinstance(tokens, np.ndarray) else list(tokens)
        kernels.set_bits(bits, np.ascontiguousarray(listed, np.int32))
        return bits

    def joined(
        self, parts: Sequence[Ints], less: Collection[int] = (), plus: Sequence[Ints] = ()
    ) -> Ints:
        """The union of `parts`, without the tokens `less`, but with all of `plus`."""
        if len(parts) <= 1 and not (less or plus):
            return parts[0] if parts else self._none
        key = (frozenset(map(id, parts)), frozenset(less), *map(id, plus))
        if found := self._made.get(key):
            return found[0]
        bits = self._none.copy()
        for part in parts:
            bits |= part
        if less:
            bits &= ~self.of(less)
        for part in plus:
            bits |= part
        if self._kept_bytes > _MOST_BYTES:
            self._made, self._kept_bytes = {}, 0
        self._kept_bytes += bits.nbytes * (1 + len(parts) + len(plus)) + 60 * len(less) + 600
        self._made[key] = bits, [*parts, *plus]
        return bits
