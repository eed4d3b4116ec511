"""A multimodal projector ("mmproj"), through libmtmd: it turns an image into rows for the model.

libmtmd is never given a prompt, only images. So no text can pass for its marker.
"""

from __future__ import annotations

import ctypes
import hashlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import count, groupby
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
from cachetools import LRUCache
from llama_cpp import mtmd_cpp as mtmd
from numpy.ctypeslib import as_array

from gramserve.backend import architectures
from gramserve.backend.cores import lower_priority
from gramserve.backend.interface import FIRST_IMAGE_ID, BackendError, Embedding, Grid, Tile
from gramserve.backend.model import Model, failure, log_callback
from gramserve.images import BadImage, Image

NODES_BETWEEN_PAUSES = 8  # a fixed number, since a pause can change how results are rounded
WAIT_SECONDS = 0.01
PREPARED_IMAGES = 3  # the tiles of concurrent requests take turns
LARGE_SIZE = 4096, 4096
TILE_MARGIN = 1.25  # for shapes that fill the model's budget of pixels better than a square

_Size = tuple[int, int]
_Chunk = Any


class Projector:
    """Raises `BackendError` for a file that does not go with the model."""

    def __init__(self, path: Path, model: Model, *, threads: int, gpu: bool) -> None:
        if reason := architectures.NO_IMAGES.get(model.architecture):
            raise BackendError(f"a {model.architecture} model cannot be shown images: {reason}")
        self._pauses = _Pauses()
        mtmd.mtmd_log_set(log_callback, ctypes.c_void_p())
        params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.n_threads, params.print_timings = gpu, threads, False
        params.cb_eval = self._pauses.callback
        handle = mtmd.mtmd_init_from_file(os.fsencode(path), model.handle, params)
        if not handle:
            raise failure(f"cannot load the projector {path}")
        self._handle = handle
        self._model = model
        self._width = llama_cpp.llama_model_n_embd_inp(model.handle)
        self._lock = threading.Lock()  # against `close`
        self._open = True
        self._helper = ThreadPoolExecutor(1, "pixels", lower_priority)
        self._prepared = LRUCache[bytes, Future[_Chunks]](PREPARED_IMAGES)  # by digest
        self._is_whole = mtmd.mtmd_decode_use_non_causal(handle, None)
        self.uses_grid = mtmd.mtmd_decode_use_mrope(handle)
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            largest = self._try_out(path)
            on_failure.pop_all()
        # The most rows that must go in one batch, since each attends to all the others.
        self.whole_rows = int(TILE_MARGIN * largest) if self._is_whole else 0

    def lay_out(self, images: Sequence[Image]) -> list[list[int | Tile]]:
        with self._lock:
            if not self._open:
                raise BackendError("the model has been closed")
            chunks = self._cut([(image.size, None) for image in images])
            return [
                list(self._parts(image, own))
                for image, own in zip(images, self._by_image(chunks), strict=True)
            ]

    def encode(self, tile: Tile, meanwhile: Callable[[], bool]) -> Embedding | None:
        digest = tile.image.digest
        if digest not in self._prepared:
            self._prepared[digest] = self._helper.submit(self._prepare, tile.image)
        prepared = self._prepared[digest]
        while not prepared.done():
            if not meanwhile():
                return None
            wait([prepared], WAIT_SECONDS)
        if error := prepared.exception():
            del self._prepared[digest]
            raise BackendError(f"cannot prepare an image: {error}") from error
        tiles = prepared.result().tiles()
        if tile.number == len(tiles) - 1:
            del self._prepared[digest]  # its pixels take tens of megabytes
        return self._encode(tiles[tile.number], len(tile.ids), meanwhile)

    def close(self) -> None:
        self._helper.shutdown(cancel_futures=True)
        with self._lock:
            if self._open:
                self._open = False
                self._prepared.clear()
                mtmd.mtmd_free(self._handle)

    def _try_out(self, path: Path) -> int:
        """The most rows in a tile of a large image."""
        if not mtmd.mtmd_support_vision(self._handle):
            raise BackendError(f"the projector {path} is not for images")
        chunks = self._cut([(LARGE_SIZE, None)] * 2)
        layouts = self._by_image(chunks)
        tokens = (part for layout in layouts for part in layout if isinstance(part, int))
        if len(layouts) != 2 or not all(0 <= token < self._model.vocab_size for token in tokens):
            raise BackendError(f"the projector {path} needs tokens that this model does not have")
        return int(max(map(mtmd.mtmd_input_chunk_get_n_tokens, chunks.tiles())))

    def _prepare(self, image: Image) -> _Chunks:
        try:
            return self._cut([(image.size, image.pixels().tobytes())])
        except BadImage as error:
            raise BackendError(str(error)) from None

    def _cut(self, images: Sequence[tuple[_Size, bytes | None]]) -> _Chunks:
        """With no pixels, only the layout is made. An end-of-text token follows each image.

        They go in one call, because some models number them.
        """
        vocab = self._model.vocab
        end = llama_cpp.llama_vocab_get_text(vocab, max(0, llama_cpp.llama_vocab_eos(vocab)))
        text = (mtmd.mtmd_get_marker(self._handle) + end) * len(images)
        chunks = _Chunks()
        with ExitStack() as cleanup:
            bitmaps = (mtmd.mtmd_bitmap_p_ctypes * len(images))()
            for index, (size, pixels) in enumerate(images):
                data: Any = ctypes.cast(pixels or 0, ctypes.POINTER(ctypes.c_uint8))  # type: ignore[arg-type]
                bitmaps[index] = mtmd.mtmd_bitmap_init(*size, data)
                cleanup.callback(mtmd.mtmd_bitmap_free, bitmaps[index])
            given = ctypes.pointer(mtmd.mtmd_input_text(text, len(text), False, True))
            if mtmd.mtmd_tokenize(self._handle, chunks.handle, given, bitmaps, len(images)):
                raise failure("the projector cannot take an image")
        return chunks

    def _by_image(self, chunks: _Chunks) -> list[list[int | _Chunk]]:
        end = llama_cpp.llama_vocab_eos(self._model.vocab)
        runs = groupby(chunks, lambda part: isinstance(part, int) and part == end)
        return [list(run) for is_end, run in runs if not is_end]

    def _parts(self, image: Image, own: list[int | _Chunk]) -> Iterator[int | Tile]:
        numbers = count()
        for part in own:
            if isinstance(part, int):
                yield part
                continue
            number, rows = next(numbers), mtmd.mtmd_input_chunk_get_n_tokens(part)
            grid = _grid(part, rows) if self.uses_grid else None
            yield Tile(image, number, _ids(image, number, rows), self._is_whole, grid)

    def _encode(self, chunk: _Chunk, rows: int, meanwhile: Callable[[], bool]) -> Embedding | None:
        if mtmd.mtmd_input_chunk_get_n_tokens(chunk) != rows:
            raise BackendError("the projector cut an image otherwise than it had laid it out")
        self._pauses.begin(meanwhile)
        status = mtmd.mtmd_encode_chunk(self._handle, chunk)
        if not self._pauses.end():
            return None
        if status:
            raise failure("cannot encode an image")
        return as_array(mtmd.mtmd_get_output_embd(self._handle), (rows, self._width)).copy()


class _Chunks:
    """What libmtmd makes of images: tokens, and chunks of pixels, which last as long as this."""

    def __init__(self) -> None:
        self.handle: Any = mtmd.mtmd_input_chunks_init()
        weakref.finalize(self, mtmd.mtmd_input_chunks_free, self.handle).atexit = False

    def __iter__(self) -> Iterator[int | _Chunk]:
        for index in range(mtmd.mtmd_input_chunks_size(self.handle)):
            chunk: Any = ctypes.c_void_p(mtmd.mtmd_input_chunks_get(self.handle, index))
            if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                length = ctypes.c_size_t()
                tokens: Any = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.pointer(length))
                yield from tokens[: length.value]
            else:
                yield chunk

    def tiles(self) -> list[_Chunk]:
        return [part for part in self if not isinstance(part, int)]


class _Pauses:
    """Calls a function between the nodes of the encoder's graph, which can take a minute in all.

    ctypes swallows a callback's exceptions, so they are carried out by hand.
    """

    def __init__(self) -> None:
        self.callback = llama_cpp.ggml_backend_sched_eval_callback(self._at_node)
        self.begin(lambda: True)

    def begin(self, meanwhile: Callable[[], bool]) -> None:
        self._meanwhile, self._nodes, self._goes_on = meanwhile, 0, True
        self._error: BaseException | None = None

    def end(self) -> bool:
        """Whether the graph ran to its end."""
        error, goes_on = self._error, self._goes_on
        self.begin(lambda: True)
        if error:
            raise error
        return goes_on

    def _at_node(self, _tensor: object, is_asking: bool, _data: object) -> bool:
        """ggml asks whether to pause after a node, and at the pause, whether to go on."""
        if is_asking:
            self._nodes += 1
            return self._nodes % NODES_BETWEEN_PAUSES == 0
        try:
            self._goes_on = self._goes_on and self._meanwhile()
        except BaseException as error:
            self._error, self._goes_on = error, False
        return self._goes_on


def _ids(image: Image, number: int, rows: int) -> tuple[int, ...]:
    noise = hashlib.shake_128(image.digest + b"%d" % number).digest(4 * rows)
    return tuple((FIRST_IMAGE_ID + (np.frombuffer(noise, "<u4") >> 2)).tolist())


def _grid(chunk: _Chunk, rows: int) -> Grid:
    def starting_at(position: int) -> Any:
        found: Any = (mtmd.mtmd_decoder_pos * rows)()
        tokens: Any = mtmd.mtmd_input_chunk_get_tokens_image(chunk)
        mtmd.mtmd_helper_image_get_decoder_pos(tokens, position, found)
        return np.frombuffer(found, np.int32).reshape(rows, 4)[:, [0, 2, 1, 3]]  # a batch: y, x

    at_one, at_two = starting_at(1), starting_at(2)
    moves = at_two - at_one
    return Grid(at_one - moves, moves, mtmd.mtmd_input_chunk_get_n_pos(chunk))
