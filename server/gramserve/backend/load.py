"""Open a GGUF file as a backend."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llama_cpp

from gramserve.backend.context import LlamaContext
from gramserve.backend.cores import usable_cores
from gramserve.backend.lexicon import read_lexicon
from gramserve.backend.model import Model
from gramserve.backend.protocol import Backend, BackendError, Span, Tokenizer
from gramserve.backend.tokenizer import SegmentTokenizer

# The whole pool is allocated at the start, and models are trained for up to a million tokens.
DEFAULT_CONTEXT = 8192
DEFAULT_PARALLEL = 8
# A batch cannot be interrupted, so on a CPU it stays within a few seconds.
CPU_BATCH = 256
GPU_BATCH = 2048
ALL_LAYERS = -1
SLOTS_PER_REPLY = 2  # the others hold cached prefixes
MIN_CACHE_SLOTS = 4
MAX_PARALLEL = 128  # llama.cpp has 256 slots
MIN_CONTEXT = 256  # llama.cpp asserts that a batch, and so the pool, has a token for each slot
MAX_CONTEXT = 2**24
MAX_THREADS = 512
MAX_LAYERS = 2**31 - 1


def load_backend(
    path: Path,
    *,
    threads: int | None = None,
    context: int | None = None,
    parallel: int | None = None,
    gpu_layers: int | None = None,
) -> Backend:
    """Load a model. A setting left as None gets a default that suits the model and machine.

    Raises `BackendError` with llama.cpp's reason.
    """
    _check_range("threads", threads, 1, MAX_THREADS)
    _check_range("context", context, MIN_CONTEXT, MAX_CONTEXT)
    _check_range("parallel", parallel, 1, MAX_PARALLEL)
    _check_range("gpu_layers", gpu_layers, ALL_LAYERS, MAX_LAYERS)
    model = Model(path, gpu_layers=ALL_LAYERS if gpu_layers is None else gpu_layers)
    if not model.generates_text():
        raise BackendError(f"cannot serve {path}: it is not a decoder-only text model")
    trained = llama_cpp.llama_model_n_ctx_train(model.handle) or DEFAULT_CONTEXT
    on_gpu = gpu_layers != 0 and llama_cpp.llama_supports_gpu_offload()
    parallel = parallel or DEFAULT_PARALLEL
    pool = LlamaContext(
        model,
        cells=context or max(MIN_CONTEXT, min(trained, DEFAULT_CONTEXT)),
        parallel=parallel,
        slots=max(SLOTS_PER_REPLY * parallel, parallel + MIN_CACHE_SLOTS),
        max_batch=GPU_BATCH if on_gpu else CPU_BATCH,
        threads=threads or usable_cores(),
    )
    _warm_up(pool)
    return Backend(SegmentTokenizer(read_lexicon(model)), pool)


def load_tokenizer(path: Path) -> Tokenizer:
    """Load a model's vocabulary without its weights."""
    return SegmentTokenizer(read_lexicon(Model(path, vocab_only=True)))


def _warm_up(pool: LlamaContext) -> None:
    """Page the weights in now, so that the first request does not wait for the disk.

    A thread that has decoded keeps its OpenMP workers until it ends. Beside the engine's they
    would outnumber the cores, and libgomp would then sleep at each barrier rather than spin.
    """
    with ThreadPoolExecutor(1) as thread:
        thread.submit(pool.decode, [Span(slot=0, position=0, tokens=[0], outputs=1)]).result()
    pool.truncate(0, 0)


def _check_range(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise BackendError(f"{name} must be from {low} to {high}, not {value}")
