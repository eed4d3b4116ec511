"""A llama.cpp context with one KV pool for all slots.

llama.cpp aborts the process on an oversized batch, a slot out of range, or a row with no logits.
Each of those is a `BackendError` here, raised before llama.cpp is called.

Its kinds of memory differ in what they can do, and some abort when asked for more. So little is
asked of them: to copy, save or restore a whole slot, which all can, and to drop a slot's last
tokens, which they are free to refuse.
"""

from __future__ import annotations

import ctypes
import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict, Unpack

import llama_cpp
import numpy as np
from numpy.ctypeslib import as_array

from gramserve.backend import architectures
from gramserve.backend.interface import BackendError, Logits, Rows, Sampling, Span, State
from gramserve.backend.memory import HOST, device_of, release_unused
from gramserve.backend.model import Model, failure, take_buffers
from gramserve.backend.positions import Positions
from gramserve.backend.sampler import ChainSampler

NO_ROOM, INVALID_BATCH = 1, -1  # from llama_decode
# Copying a token's state, as a share of evaluating the token. A GPU's is an estimate.
CPU_COPY_COST, GPU_COPY_COST = 1 / 256, 1 / 16
CPU_TILE = 64  # ggml's GGML_FA_TILE_Q; its tiled kernel reads no quantized cells

_Bytes: Any = ctypes.POINTER(ctypes.c_uint8)
_Position: Any = ctypes.c_int32 * 4


class PoolOptions(TypedDict):
    parallel: int
    slots: int
    max_batch: int
    threads: int
    kv_type: str
    rollback: int  # where llama.cpp has it; each slot then takes so many more recurrent states
    whole_rows: NotRequired[int]  # the most in a tile that no batch may split
    has_grids: NotRequired[bool]


def pool_params(cells: int, options: PoolOptions) -> llama_cpp.llama_context_params:
    params: llama_cpp.llama_context_params = llama_cpp.llama_context_default_params()
    params.n_ctx = cells
    params.n_seq_max = options["slots"]
    params.n_batch = max(options["max_batch"], options["slots"], options.get("whole_rows", 0))
    params.n_ubatch = max(params.n_ubatch, options.get("whole_rows", 0))
    params.n_threads = params.n_threads_batch = options["threads"]
    params.kv_unified = True
    params.type_k = params.type_v = getattr(llama_cpp, f"GGML_TYPE_{options['kv_type'].upper()}")
    return params


class LlamaContext:
    def __init__(self, model: Model, cells: int, **options: Unpack[PoolOptions]) -> None:
        slots, kv_type = options["slots"], options["kv_type"]
        params = pool_params(cells, options)
        self.window = llama_cpp.llama_model_n_swa(model.handle)
        # With a window, `_apply_rollback` would need free cells.
        params.n_rs_seq = 0 if self.window else options["rollback"]
        take_buffers()
        handle = llama_cpp.llama_init_from_model(model.handle, params)
        if not handle:
            size = f"of {cells} tokens" if kv_type == "f16" else f"with --kv-type {kv_type}"
            raise failure(f"cannot create a context {size}")
        self.buffers = take_buffers()
        self._kv_type = kv_type
        self._model = model
        self._handle = handle
        memory = llama_cpp.llama_get_memory(handle)
        # Without causal attention, each token changes those before it, and nothing can be kept.
        if not (memory and llama_cpp.llama_get_causal_attn(handle)):
            llama_cpp.llama_free(handle)
            raise model.refusal()
        self._memory = memory

        self.cells = llama_cpp.llama_n_ctx_seq(handle)
        self.size = min(cells, llama_cpp.llama_model_n_ctx_train(model.handle) or cells)
        self.parallel = options["parallel"]
        self.slots = slots
        self.max_batch = min(llama_cpp.llama_n_batch(handle), max(options["max_batch"], slots))
        self.rewinds = not (
            llama_cpp.llama_model_is_recurrent(model.handle)
            or llama_cpp.llama_model_is_hybrid(model.handle)
        )
        self.rollback = llama_cpp.llama_n_rs_seq(handle)
        on_host = all(device_of(name) == HOST for name, _ in self.buffers)
        self.copy_cost = CPU_COPY_COST if on_host else GPU_COPY_COST
        self.tile = CPU_TILE if on_host and kv_type in ("f16", "f32") else 0
        self.decode_seconds = 0.0
        self._suppressed = model.suppressed()
        self._copying: set[int] = set()  # both slots of each `share` since the last batch
        self._awaiting_copy: set[int] = set()  # their targets
        self._snapshots: dict[int, range] = {}  # the lengths that a slot can roll back to
        self._rolled_back: set[int] = set()  # slots that have not been in a batch since
        self._places = [Positions()] * slots
        self._has_grids = options.get("has_grids", False)

        self._batch = batch = llama_cpp.llama_batch_init(self.max_batch, 0, 1)
        self._tokens = as_array(batch.token, (self.max_batch,))
        self._positions = as_array(batch.pos, (self.max_batch,))
        self._outputs = as_array(batch.logits, (self.max_batch,))
        self._outputs[:] = False
        as_array(batch.n_seq_id, (self.max_batch,))[:] = 1
        self._open = True

    def try_out(self) -> None:
        """Learn what the model can do from two steps, or raise `BackendError`.

        They also page the weights in, so that the first request does not wait for the disk.
        """
        self.decode([Span(slot=0, position=0, tokens=[0], outputs=1)])
        release_unused(self._memory)
        self.logits(0).fill(np.inf)  # an embedding model leaves this as it is
        self.decode([Span(slot=0, position=1, tokens=[0], outputs=1)])
        if np.isposinf(self.logits(0)).all():
            raise self._model.refusal("it gives no probabilities for the next token")
        self.rewinds &= llama_cpp.llama_memory_seq_rm(self._memory, 0, 1, -1)
        self.truncate(0, 0)

    def use_adapter(self, number: int) -> None:
        chosen: list[Any] = [self._model.adapters[number - 1]] if number else []
        adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(*chosen)
        scales = (ctypes.c_float * 1)(1)
        llama_cpp.llama_set_adapters_lora(self._handle, adapters, len(chosen), scales)

    def decode(self, spans: Sequence[Span]) -> bool:
        self._outputs[:] = False
        self._snapshots.clear()
        started = time.perf_counter()
        if len(spans) == 1 and spans[0].image:
            status = self._decode_image(spans[0], spans[0].image)
        else:
            self._fill(spans)
            started = time.perf_counter()
            status = llama_cpp.llama_decode(self._handle, self._batch)
        if status != INVALID_BATCH:
            self._copying.clear()
            self._awaiting_copy.clear()
        if status == 0:
            llama_cpp.llama_synchronize(self._handle)
            self.decode_seconds = time.perf_counter() - started
            self._note_snapshots(spans)
            return True
        self._outputs[:] = False
        if status == NO_ROOM:
            return False
        raise failure(f"llama_decode returned {status}")

    def logits(self, row: int) -> Logits:
        self._check_row(row)
        logits = llama_cpp.llama_get_logits_ith(self._handle, row)
        return as_array(logits, (self._model.vocab_size,))

    def reusable(self, slot: int, length: int) -> bool:
        self._check_slot(slot)
        held, places = self._held(slot), self._places[slot]
        if places.splits_tile(length):
            return False
        if length == held or not self.rewinds:
            return length == held or length in self._snapshots.get(slot, ())
        # Cells that have slid out of the window may have been overwritten.
        first_needed = max(0, places.of(length) - self.window + 1) if self.window else 0
        oldest: int = llama_cpp.llama_memory_seq_pos_min(self._memory, slot)
        return length <= held and oldest <= first_needed

    def truncate(self, slot: int, length: int) -> None:
        self._check_slot(slot)
        if slot in self._copying and not length:
            self._finish_copies(slot)
        # llama.cpp would also roll back to a snapshot that is another slot's.
        rolls_back = self.rollback and 0 < length < self._held(slot)
        places = self._places[slot]
        if (
            places.splits_tile(length)
            or (rolls_back and not self.reusable(slot, length))
            or not llama_cpp.llama_memory_seq_rm(self._memory, slot, places.of(length), -1)
        ):
            raise BackendError(f"slot {slot} cannot be rewound to {length} tokens")
        self._places[slot] = places.truncated(length)
        if rolls_back:
            self._rolled_back.add(slot)
        if rolls_back or not length:
            self._snapshots.pop(slot, None)

    def share(self, source: int, target: int, length: int) -> None:
        self._check_slot(source)
        self._check_slot(target)
        if not (self.reusable(source, length) and (self.rewinds or length == self._held(source))):
            raise BackendError(f"slot {source} cannot give its first {length} tokens")
        self._snapshots.pop(source, None)
        if length and source in self._rolled_back:
            self._apply_rollback(source)
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)
        self._places[target] = self._places[source]
        if length < self._held(target):
            self.truncate(target, length)
        if not self.rewinds:
            self._copying |= {source, target}
            self._awaiting_copy.add(target)

    def state_size(self, slot: int) -> int:
        self._check_slot(slot)
        if slot in self._awaiting_copy:  # see `_finish_copies`
            return 0
        return int(llama_cpp.llama_state_seq_get_size(self._handle, slot)) + len(
            self._trailer(slot)
        )

    def save(self, slot: int) -> State:
        state = np.empty(self.state_size(slot), np.uint8)
        data, size = state.ctypes.data_as(_Bytes), len(state) - len(self._trailer(slot))
        if size <= 0 or llama_cpp.llama_state_seq_get_data(self._handle, data, size, slot) != size:
            raise failure(f"cannot save slot {slot}")
        state[size:] = self._trailer(slot)
        return state

    def restore(self, slot: int, state: State) -> bool:
        self._check_slot(slot)
        if self._has_grids:
            self._places[slot] = Positions.from_trailer(state)
        data, size = state.ctypes.data_as(_Bytes), len(state) - len(self._trailer(slot))
        if llama_cpp.llama_state_seq_set_data(self._handle, data, size, slot) == size:
            return True
        failure("no room")  # takes llama.cpp's complaints, which would pass for a later error's
        self.truncate(slot, 0)  # one of two caches may have had room
        return False

    def state_format(self) -> str:
        library = Path(llama_cpp.llama_cpp._lib._name).read_bytes()
        build = hashlib.sha256(library + llama_cpp.llama_print_system_info()).hexdigest()
        # LongRoPE rotates every key in another way once the pool is larger than this.
        key = f"{self._model.architecture}.rope.scaling.original_context_length"
        is_long = self.cells > int(self._model.metadata.get(key, self.cells))
        return f"{build} {self._kv_type} {is_long}"

    def sampler(self, sampling: Sampling, seed: int) -> ChainSampler:
        return ChainSampler(
            self._draw,
            sampling,
            seed=seed,
            suppressed=self._suppressed,
            vocab_size=self._model.vocab_size,
            max_reply=self.size,
        )

    def close(self) -> None:
        if self._open:
            self._open = False
            llama_cpp.llama_batch_free(self._batch)
            llama_cpp.llama_free(self._handle)

    def _held(self, slot: int) -> int:
        return self._places[slot].length(llama_cpp.llama_memory_seq_pos_max(self._memory, slot))

    def _finish_copies(self, doomed: int) -> None:
        """DeepSeek V4's memory makes its copies at the next batch, but wipes a slot at once.

        So a token is evaluated, in a slot that is about to be emptied anyway.
        """
        self.decode([Span(doomed, self._held(doomed), tokens=[0], outputs=0)])

    def _trailer(self, slot: int) -> State:
        """What a saved state needs besides llama.cpp's part."""
        return self._places[slot].trailer() if self._has_grids else np.empty(0, np.uint8)

    def _decode_image(self, span: Span, rows: Rows) -> int:
        """Returns llama.cpp's status."""
        self._check_slot(span.slot)
        tile, count, places = rows.tile, len(span.tokens), self._places[span.slot]
        most = llama_cpp.llama_n_ubatch(self._handle) if tile.is_whole else self.max_batch
        if not 0 < count <= most:
            raise BackendError(f"a batch holds 1 to {most} of an image's rows, not {count}")
        start, chosen = span.position - rows.first, slice(rows.first, rows.first + count)
        if grid := tile.grid:
            positions = (grid.offsets + places.of(start) * grid.moves)[chosen]
        else:
            positions = np.arange(span.position, span.position + count).repeat(4).reshape(-1, 4)
        batch: Any = llama_cpp.llama_batch_ext_init(self._handle)
        try:
            for row, position in zip(rows.embedding[chosen], positions.tolist(), strict=True):
                embedding = llama_cpp.llama_embd(np.ctypeslib.as_ctypes(row), 1, len(row))
                index = llama_cpp.llama_batch_ext_add_embd(batch, span.slot, embedding)
                if not llama_cpp.llama_batch_ext_set_pos(batch, index, _Position(*position)):
                    raise failure("cannot put an image in a batch")
            llama_cpp.llama_set_causal_attn(self._handle, not tile.is_whole)
            status = llama_cpp.llama_process(
                self._handle, llama_cpp.LLAMA_PROCESS_TYPE_DECODE, batch
            )
        finally:
            llama_cpp.llama_set_causal_attn(self._handle, True)
            llama_cpp.llama_batch_ext_free(batch)
        if grid and status == 0:
            self._places[span.slot] = places.with_tile(start, span.position + count, grid.advance)
        return int(status)

    def _note_snapshots(self, spans: Sequence[Span]) -> None:
        """Of a lone span only: several may take several passes, which move states without them."""
        self._rolled_back -= {span.slot for span in spans}
        slot, position, tokens, *_ = spans[0]
        if len(spans) == 1 and len(tokens) <= 1 + self.rollback:
            self._snapshots[slot] = range(position + 1, position + len(tokens))

    def _apply_rollback(self, slot: int) -> None:
        """llama.cpp leaves it to the slot's next batch, so a copy would not be rolled back.

        A saved state is, and loading one takes no cells if it has only the recurrent part.
        """
        part = slot, llama_cpp.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        size = llama_cpp.llama_state_seq_get_size_ext(self._handle, *part)
        state = (ctypes.c_uint8 * size)()
        for copy in llama_cpp.llama_state_seq_get_data_ext, llama_cpp.llama_state_seq_set_data_ext:
            if copy(self._handle, state, size, *part) != size:
                raise failure(f"cannot roll slot {slot} back")
        self._rolled_back.remove(slot)

    def _fill(self, spans: Sequence[Span]) -> None:
        total = sum(len(span.tokens) for span in spans)
        if not 0 < total <= self.max_batch:
            raise BackendError(f"a batch holds 1 to {self.max_batch} tokens, not {total}")
        for span in spans:
            self._check_slot(span.slot)
            if not all(0 <= token < self._model.vocab_size for token in span.tokens):
                raise BackendError("a token is outside the vocabulary")
        start = 0
        for slot, position, tokens, outputs, more_outputs, _ in spans:
            end = start + len(tokens)
            self._tokens[start:end] = tokens
            self._positions[start:end] = self._places[slot].of(position) + np.arange(len(tokens))
            self._outputs[end - outputs : end] = True
            for index in more_outputs:
                self._outputs[start + index] = True
            for row in range(start, end):
                self._batch.seq_id[row][0] = slot
            start = end
        if self._model.architecture in architectures.NEEDS_ALL_LOGITS:
            self._outputs[:total] = True
        self._batch.n_tokens = total

    def _draw(self, chain: llama_cpp.llama_sampler_p, row: int) -> int:
        self._check_row(row)
        return int(llama_cpp.llama_sampler_sample(chain, self._handle, row))

    def _check_row(self, row: int) -> None:
        if not (0 <= row < self.max_batch and self._outputs[row]):
            raise BackendError(f"row {row} of the last batch has no logits")

    def _check_slot(self, slot: int) -> None:
        if not 0 <= slot < self.slots:
            raise BackendError(f"slot {slot} is outside 0 to {self.slots - 1}")
