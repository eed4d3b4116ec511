"""The prefix cache: llama.cpp's sequence slots, which keep their tokens after a reply ends.

Invariants:
- `Slot.tokens` is exactly what the context holds for that slot.
- A slot is either lent to one running sequence or idle. An idle slot keeps its tokens until its
  number or its cells are needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gramserve.backend.interface import Context
from gramserve.engine.events import Stats


@dataclass(eq=False)
class Slot:
    number: int
    tokens: list[int] = field(default_factory=list)
    worth_keeping: bool = True


def common_prefix(a: Sequence[int], b: Sequence[int]) -> int:
    """By bisection, so that the comparing is done in C."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


class SlotPool:
    def __init__(self, context: Context, stats: Stats) -> None:
        self._context = context
        self._stats = stats
        self._slots = [Slot(number) for number in range(context.slots)]
        self._idle = list(self._slots)  # least recently used first

    @property
    def cached(self) -> int:
        return sum(bool(slot.tokens) for slot in tuple(self._idle))

    @property
    def has_spare(self) -> bool:
        return any(not (slot.tokens and slot.worth_keeping) for slot in self._idle)

    def acquire(self, tokens: list[int]) -> Slot:
        """Lend a slot that holds as long a prefix of `tokens` as any slot can give."""
        source, length = max(
            ((slot, self._reusable_prefix(slot, tokens)) for slot in self._slots),
            key=lambda match: (match[1], match[0] in self._idle),
        )
        if length and source in self._idle:
            self._idle.remove(source)
            # Take it over if that loses no more than the last step of its reply. A state that
            # cannot be rewound is worth keeping as it is.
            spent = self._context.rewinds and length >= len(source.tokens) - 1
            if spent or not self._idle:
                self.rewind(source, length)
                return source
            slot = self._vacate()
            self._idle.append(source)
        else:
            slot = self._vacate()
        self._share(source, slot, length)
        return slot

    def release(self, slot: Slot, keep: bool = True) -> None:
        """Without `keep`, its tokens are the first to be evicted."""
        slot.worth_keeping = keep
        self._idle.insert(len(self._idle) if keep else 0, slot)

    def checkpoint(self, source: Slot) -> None:
        """Cache a lent slot's present state, for a model that cannot return to it later."""
        if self._idle:
            slot = self._vacate()
            self._share(source, slot, len(source.tokens))
            self.release(slot)

    def rewind(self, slot: Slot, length: int) -> None:
        """Keep the first `length` tokens, or none if the model cannot go on from there."""
        if length and length == len(slot.tokens):
            return
        if length and not self._context.reusable(slot.number, length):
            length = 0
        self._context.truncate(slot.number, length)
        del slot.tokens[length:]

    def evict(self) -> bool:
        """Drop the least recently used cached prefix, if there is one."""
        for slot in self._idle:
            if slot.tokens:
                self._stats.evictions += 1
                self.rewind(slot, 0)
                return True
        return False

    def _vacate(self) -> Slot:
        if all(slot.tokens for slot in self._idle):
            self.evict()
        slot = next(slot for slot in self._idle if not slot.tokens)
        self._idle.remove(slot)
        return slot

    def _share(self, source: Slot, target: Slot, length: int) -> None:
        if length:
            self._context.share(source.number, target.number, length)
            target.tokens = source.tokens[:length]

    def _reusable_prefix(self, slot: Slot, tokens: list[int]) -> int:
        length = common_prefix(slot.tokens, tokens)
        return length if length and self._context.reusable(slot.number, length) else 0
