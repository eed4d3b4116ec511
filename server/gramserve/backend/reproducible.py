"""Contexts whose logits depend on a slot's tokens alone, bit for bit.

Rounding depends on the order of a sum, and two things change that order:
- the size of a batch, by which llama.cpp picks its kernels;
- where a slot's cells lie, since attention adds them up in the pool's order.
"""

import re
from collections.abc import Iterator, Sequence

import llama_cpp

from gramserve.backend.context import LlamaContext
from gramserve.backend.interface import BackendError, Span, State
from gramserve.backend.positions import Positions
from gramserve.backend.tensors import Tensor

# Around each size at which some kernel takes over. Attention's changes at 64.
TRIAL_SIZES = (1, 2, 3, 4, 5, 7, 8, 15, 16, 32)
TRIAL_TOKENS = range(200, 200 + TRIAL_SIZES[-1])
# Weights with several rows that are looked up or applied row by row. The token embedding may also
# be the output matrix, but no kernel comes after that to hide its rounding from the trial.
NOT_MULTIPLIED = re.compile(r"(_embd|norm|conv|conv1d\w*)\.weight$")
# Several slots are compacted only into this share of the pool, or it would happen at every step.
COMPACT_SHARE = 7 / 8


class OrderedContext(LlamaContext):
    """Hands out cells in order, so that every slot's lie in the order of its tokens.

    llama.cpp would fill the gaps that dropped tokens leave. So the last slot keeps those cells,
    until the pool runs out and is compacted.
    """

    _has_waste = False

    def try_out(self) -> None:
        """`max_batch` becomes the largest that rounds as single tokens do, or 0 if none does."""
        self.slots -= 1
        super().try_out()
        # A product of floats has one kernel for a single token, and another for more. The trial
        # could miss that: a quantized kernel after it rounds most of the difference away.
        sizes = (1,) if any(map(_is_float_matrix, self._model.tensors())) else TRIAL_SIZES
        adapters = range(1 + len(self._model.adapters))
        self.max_batch = min(self._largest_exact_batch(adapter, sizes) for adapter in adapters)
        self.tile = 0
        self.use_adapter(0)
        self._clear()

    def decode(self, spans: Sequence[Span]) -> bool:
        if not (super().decode(spans) or (self._compact() and super().decode(spans))):
            return False
        if self.window:  # or llama.cpp would reuse the cells that slide out of it
            for span in spans:
                self._keep(span.slot)
        return True

    def truncate(self, slot: int, length: int) -> None:
        self._check_slot(slot)
        if slot in self._copying and not length:
            self._finish_copies(slot)  # first: it may compact, and so clear `_has_waste`
        if length < self._held(slot):
            self._keep(slot)
            self._has_waste = True
        super().truncate(slot, length)

    def restore(self, slot: int, state: State) -> bool:
        if not super().restore(slot, state):
            if self._awaiting_copy:  # such a slot cannot be saved, and so cannot be moved
                self._finish_copies(slot)
                self.truncate(slot, 0)
            self._compact()
            if not super().restore(slot, state):
                return False
        self._keep(slot)
        return True

    def state_format(self) -> str:
        return f"{super().state_format()} reproducible"

    def _keep(self, slot: int) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, slot, self.slots, -1, -1)

    def _compact(self) -> bool:
        """Move all slots to the start of the pool, where they share no cells. False: no gain."""
        held = {slot: length for slot in range(self.slots) if (length := self._held(slot))}
        fits = len(held) == 1 or sum(held.values()) <= COMPACT_SHARE * self.cells
        if not (self._has_waste and fits):
            return False
        states = {slot: self.save(slot) for slot in held}
        self._clear()
        if not all(self.restore(slot, state) for slot, state in states.items()):
            raise BackendError("the KV cache could not be compacted")
        return True

    def _clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, False)
        self._places = [Positions()] * len(self._places)
        self._has_waste = False

    def _largest_exact_batch(self, adapter: int, sizes: Sequence[int]) -> int:
        self.use_adapter(adapter)
        expected, largest = set(self._trial(1, 1)), 0
        for size in sizes:
            sharers = (1, 2)[: min(size, self.parallel)]  # two would abort some models
            if not all(expected.issuperset(self._trial(size, slots)) for slots in sharers):
                break
            largest = size
        return largest

    def _trial(self, size: int, slots: int) -> Iterator[tuple[int, int]]:
        """Positions in the trial's text, each with a hash of its logits."""
        for slot in range(slots):
            self.truncate(slot, 0)
        self.decode([Span(0, 0, [0], 0)])  # so that no two trials have their cells lined up
        self.truncate(0, 0)
        counts = [size] if slots == 1 else [size // 2, size - size // 2]
        for step in range(len(TRIAL_TOKENS) // size):
            spans = [
                Span(slot, step * count, TRIAL_TOKENS[step * count :][:count], count)
                for slot, count in enumerate(counts)
            ]
            self.decode(spans)
            positions = (span.position + i for span in spans for i in range(span.outputs))
            for row, position in enumerate(positions):
                yield position, hash(self.logits(row).tobytes())


class SolitaryContext(LlamaContext):
    """For kernels that round by where cells lie, as a GPU's do. It must have one slot.

    Each reply starts in an empty pool and gets no drafts, so its batches are always the same.
    """

    def try_out(self) -> None:
        super().try_out()
        self.rewinds = False

    def reusable(self, slot: int, length: int) -> bool:
        return False

    def state_size(self, slot: int) -> int:
        return 0

    def state_format(self) -> str:
        return "none"


def _is_float_matrix(tensor: Tensor) -> bool:
    is_matrix = tensor.rows > 1 and ".weight" in tensor.name  # an adapter's names go on after that
    return is_matrix and not (tensor.is_quantized or NOT_MULTIPLIED.search(tensor.name))
