"""A model's own multi-token (MTP) head: one more layer, which guesses the token after the next.

At each position it reads the token there and the model's hidden state of the position before. Past
the model's last position, its own hidden state stands in. It has a KV pool of its own, whose slots
follow the model's. A saved state leaves that out, so a restored slot's guesses see less context.
"""

import ctypes
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Unpack

import llama_cpp
import numpy as np
from numpy.ctypeslib import as_array
from numpy.typing import NDArray

from gramserve.backend.context import NO_ROOM, LlamaContext, PoolOptions, pool_params
from gramserve.backend.interface import Logits, Span
from gramserve.backend.model import Model, failure, take_buffers

Hidden = NDArray[np.float32]


class _Input(NamedTuple):
    slot: int
    position: int
    token: int
    hidden: Hidden  # of the position before


class HeadedContext(LlamaContext):
    def __init__(self, model: Model, cells: int, **options: Unpack[PoolOptions]) -> None:
        super().__init__(model, cells, **options)
        params = pool_params(cells, options)
        params.ctx_type = llama_cpp.LLAMA_CONTEXT_TYPE_MTP
        head = llama_cpp.llama_init_from_model(model.handle, params)
        batch = head and llama_cpp.llama_batch_ext_init(head)
        if not (head and batch):
            super().close()
            raise failure("cannot create a context for the multi-token head")
        for key, mib in take_buffers().items():
            self.buffers[key] = self.buffers.get(key, 0) + mib
        llama_cpp.llama_set_embeddings_nextn(self._handle, True, False)  # for every token
        llama_cpp.llama_set_embeddings_nextn(head, True, True)  # for those with logits
        self.guess_seconds = 0.0
        self._head, self._head_batch = head, batch
        self._head_memory = llama_cpp.llama_get_memory(head)
        self._width = llama_cpp.llama_model_n_embd_out(model.handle)
        self._hidden: dict[int, Hidden] = {}  # the model's, at each slot's last few positions
        self._ahead: dict[int, list[Hidden]] = {}  # the head's, at the positions after those

    def decode(self, spans: Sequence[Span]) -> bool:
        self.drop_guesses()
        if not super().decode(spans):
            return False
        if spans[0].image:  # the head reads no images, so it starts afresh after one
            self._align(spans[0].slot)
            self._hidden.pop(spans[0].slot, None)
            return True
        started, total = time.perf_counter(), sum(len(span.tokens) for span in spans)
        rows = as_array(llama_cpp.llama_get_embeddings_nextn(self._handle), (total, self._width))
        inputs = []
        for slot, position, tokens, *_ in spans:
            own, rows = rows[: len(tokens)], rows[len(tokens) :]
            self._hidden[slot] = hidden = np.vstack([self._last_hidden(slot), own])
            inputs += [_Input(slot, position + i, t, hidden[i]) for i, t in enumerate(tokens)]
        if not self._evaluate(inputs, with_logits=False):
            for span in spans:
                self._align(span.slot)
        self.decode_seconds += time.perf_counter() - started
        return True

    def guess(self, tokens: Mapping[int, int]) -> dict[int, Logits]:
        started, inputs = time.perf_counter(), []
        for slot, token in tokens.items():
            ahead = self._ahead.setdefault(slot, [])
            hidden = ahead[-1] if ahead else self._last_hidden(slot)
            inputs.append(_Input(slot, self._held(slot) + len(ahead), token, hidden))
        if not self._evaluate(inputs, with_logits=True):
            return {}
        logits = {}
        for row, slot in enumerate(tokens):
            found = llama_cpp.llama_get_embeddings_nextn_ith(self._head, row)
            self._ahead[slot].append(as_array(found, (self._width,)).copy())
            found = llama_cpp.llama_get_logits_ith(self._head, row)
            logits[slot] = as_array(found, (self._model.vocab_size,)).copy()
        self.guess_seconds = time.perf_counter() - started
        return logits

    def drop_guesses(self) -> None:
        for slot in self._ahead:
            self._align(slot)
        self._ahead.clear()

    def truncate(self, slot: int, length: int) -> None:
        self._check_slot(slot)
        self.drop_guesses()
        held = self._held(slot)
        super().truncate(slot, length)
        self._follow(slot, slot, held)

    def share(self, source: int, target: int, length: int) -> None:
        self.drop_guesses()
        super().share(source, target, length)
        llama_cpp.llama_memory_seq_cp(self._head_memory, source, target, -1, -1)
        self._follow(source, target, self._held(source))

    def close(self) -> None:
        if self._open:
            llama_cpp.llama_batch_ext_free(self._head_batch)
            llama_cpp.llama_free(self._head)
        super().close()

    def _follow(self, source: int, slot: int, held: int) -> None:
        """The model's `slot` now has a prefix of the `held` tokens that `source` had."""
        length = self._held(slot)
        self._align(slot)
        hidden = self._hidden.get(source)
        if length and hidden is not None and len(hidden) > held - length:
            self._hidden[slot] = hidden[: len(hidden) - (held - length)]
        else:
            self._hidden.pop(slot, None)

    def _align(self, slot: int) -> None:
        """Make the head's slot end where the model's does, or empty it, so it may go on there."""
        length = self._held(slot)
        llama_cpp.llama_memory_seq_rm(self._head_memory, slot, length, -1)
        if llama_cpp.llama_memory_seq_pos_max(self._head_memory, slot) != length - 1:
            llama_cpp.llama_memory_seq_rm(self._head_memory, slot, 0, -1)

    def _last_hidden(self, slot: int) -> Hidden:
        """Zeros at the start, and for the one token after a prefix whose hidden state is gone."""
        hidden = self._hidden.get(slot)
        return np.zeros(self._width, np.float32) if hidden is None else hidden[-1]

    def _evaluate(self, inputs: list[_Input], with_logits: bool) -> bool:
        batch = self._head_batch
        llama_cpp.llama_batch_ext_clear(batch)
        for slot, position, token, hidden in inputs:
            row = llama_cpp.llama_batch_ext_add_token(batch, slot, token)
            state = llama_cpp.llama_embd(np.ctypeslib.as_ctypes(hidden), 1, self._width)
            llama_cpp.llama_batch_ext_set_embd_state(batch, row, state)
            llama_cpp.llama_batch_ext_set_pos(batch, row, ctypes.pointer(ctypes.c_int32(position)))
            llama_cpp.llama_batch_ext_set_output_logits(batch, row, with_logits)
        status = llama_cpp.llama_process(self._head, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, batch)
        if status not in (0, NO_ROOM):
            raise failure(f"the multi-token head returned {status}")
        llama_cpp.llama_synchronize(self._head)
        return not status
