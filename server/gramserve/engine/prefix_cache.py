"""The prefix cache: llama.cpp's sequence slots, which keep their tokens after a reply ends.

Invariants:
- `Slot.tokens` is exactly what the context holds for that slot, `salted` by its adapter.
- A slot is either lent to one running sequence or idle. An idle slot keeps its tokens until its
  number or its cells are needed, and they are then offered to `SavedPrefixes`.
"""

from dataclasses import dataclass, field

from gramserve.backend.interface import Context
from gramserve.engine.events import Stats
from gramserve.engine.prefix_files import PrefixFile
from gramserve.engine.prefixes import cells_for, common_prefix
from gramserve.engine.saved_prefixes import Saved, SavedPrefixes


@dataclass(eq=False)
class Slot:
    number: int
    tokens: list[int] = field(default_factory=list)
    worth_keeping: bool = True


class SlotPool:
    def __init__(self, context: Context, stats: Stats, saved: SavedPrefixes) -> None:
        self.saved = saved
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
        """Lend a slot that holds as long a prefix of `tokens` as is worth having."""
        source, length = self._best_slot(tokens)
        if saved := self.saved.find(tokens, length, self._room):
            if restored := self._restore(saved, tokens):
                self.saved.count(saved, len(restored.tokens) - length)
                return restored
            source, length = self._best_slot(tokens)
        if length and source in self._idle:
            self._idle.remove(source)
            # Take it over if that loses no more than the last step of its reply. A state that
            # cannot be rewound is worth keeping as it is.
            spent = self._context.rewinds and length >= len(source.tokens) - 1
            if spent or not self._idle:
                if not spent:
                    self._offer(source, [source.tokens[:length]])
                self.rewind(source, length)
                return source
            slot = self._vacate()
            self._idle.append(source)
        else:
            slot = self._vacate()
        self._share(source, slot, length)
        return slot

    def file_for(self, tokens: list[int]) -> PrefixFile | None:
        """A file that is worth reading before `acquire`."""
        if not self.saved.has_files:
            return None
        return self.saved.find_file(tokens, self._best_slot(tokens)[1], self._room)

    def release(self, slot: Slot, keep: bool = True) -> None:
        """Without `keep`, its tokens are the first to be evicted."""
        slot.worth_keeping = keep
        self._idle.insert(len(self._idle) if keep else 0, slot)

    def checkpoint(self, source: Slot, length: int) -> None:
        """Keep the first `length` tokens of a lent slot, whose prompt is all but evaluated."""
        context = self._context
        if context.rewinds and not 0 < context.window < len(source.tokens):
            self.saved.persist(source.number, source.tokens)
        elif self._idle and context.reusable(source.number, length):
            # The model may be unable to return here, so these tokens get a slot of their own.
            slot = self._vacate()
            self._share(source, slot, length)
            self.release(slot)
            # A copy of a state that cannot be rewound may not be made before the next batch.
            self.saved.persist((slot if context.rewinds else source).number, slot.tokens)

    def rewind(self, slot: Slot, length: int) -> None:
        """Keep the first `length` tokens, or none if the model cannot go on from there."""
        if length and length == len(slot.tokens):
            return
        if length and not self._context.reusable(slot.number, length):
            length = 0
        self._context.truncate(slot.number, length)
        del slot.tokens[length:]

    def empty(self, slot: Slot) -> None:
        """Free a slot's cells. Its state is saved first, if that pays."""
        self._offer(slot, [])
        self.rewind(slot, 0)

    def evict(self) -> bool:
        """Take out the least recently used cached prefix, if there is one."""
        for slot in self._idle:
            if slot.tokens:
                self._stats.evictions += 1
                self.empty(slot)
                return True
        return False

    def close(self) -> None:
        self.saved.close((slot.number, slot.tokens) for slot in reversed(self._idle))

    def _best_slot(self, tokens: list[int]) -> tuple[Slot, int]:
        return max(
            ((slot, self._reusable_prefix(slot, tokens)) for slot in self._slots),
            key=lambda match: (match[1], match[0] in self._idle),
        )

    def _room(self) -> int:
        """The cells that evictions could leave free."""
        lent = [slot.tokens for slot in self._slots if slot not in self._idle]
        return self._context.cells - cells_for(lent)

    def _offer(self, slot: Slot, staying: list[list[int]]) -> None:
        others = (other.tokens for other in self._slots if other is not slot)
        self.saved.offer(slot.number, slot.tokens, [*staying, *others])

    def _restore(self, saved: Saved, tokens: list[int]) -> Slot | None:
        slot = self._vacate()
        while not self.saved.restore(slot.number, saved):
            if not self.evict():
                self.release(slot, keep=False)
                return None
        slot.tokens = list(saved.tokens)
        self.rewind(slot, saved.gives(tokens))
        return slot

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
        if length < len(slot.tokens) and not self._context.rewinds:
            return 0  # a rollback serves only the slot itself
        return length if length and self._context.reusable(slot.number, length) else 0
