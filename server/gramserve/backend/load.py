"""Open a GGUF file as a backend."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

import llama_cpp

from gramserve.backend import architectures, pooling
from gramserve.backend.context import LlamaContext, PoolOptions
from gramserve.backend.cores import usable_cores
from gramserve.backend.head import HeadedContext
from gramserve.backend.interface import Backend, BackendError, Tokenizer
from gramserve.backend.model import Model, read_lexicon
from gramserve.backend.reproducible import OrderedContext, SolitaryContext
from gramserve.backend.sizing import MIN_CONTEXT, default_context, spare_bytes
from gramserve.backend.tokenizer import SegmentTokenizer

if TYPE_CHECKING:
    from gramserve.backend.projector import Projector

DEFAULT_PARALLEL = 8
# A batch cannot be interrupted, so on a CPU it stays within a few seconds.
CPU_BATCH = 256
GPU_BATCH = 2048
# An encoder compares every token of a batch with every other, even across inputs.
CPU_POOLING_BATCH = 256
POOLING_CONTEXT = 8192  # the largest default
ALL_LAYERS = -1
SLOTS_PER_REPLY = 2  # the others hold cached prefixes
MIN_CACHE_SLOTS = 4
MAX_PARALLEL = 128  # llama.cpp has 256 slots
MAX_CONTEXT = 2**24
MAX_THREADS = 512
MAX_LAYERS = 2**31 - 1
# The longest drafts for a recurrent state, which is copied after each of their tokens.
SMALL_STATE_ROLLBACK, LARGE_STATE_ROLLBACK = 15, 3
SAME_VOCABULARY = 0.98  # models of one family differ in their padding and a few special tokens

Loaded = TypeVar("Loaded", Backend, pooling.PoolingBackend)

logger = logging.getLogger(__name__)


def load_backend(
    path: Path,
    *,
    threads: int | None = None,
    context: int | None = None,
    parallel: int | None = None,
    gpu_layers: int | None = None,
    kv_type: str = "f16",
    reproducible: bool = False,
    draft: Path | Literal["self"] | None = None,
    adapters: Sequence[Path] = (),
    projector: Path | None = None,
    needs_projector: bool = True,
) -> Backend:
    """Load a model. A setting left as None gets a default that suits the model and machine.

    A `draft` of "self" is the model's own head. Unless it `needs_projector`, one that cannot be
    loaded gets only a warning. Raises `BackendError` with llama.cpp's reason.
    """
    _check_range("threads", threads, 1, MAX_THREADS)
    _check_range("context", context, MIN_CONTEXT, MAX_CONTEXT)
    _check_range("parallel", parallel, 1, MAX_PARALLEL)
    _check_range("gpu_layers", gpu_layers, ALL_LAYERS, MAX_LAYERS)
    if draft == "self" and reproducible:
        raise BackendError("--draft-model self cannot be used with --reproducible")

    def load() -> Backend:
        with ExitStack() as cleanup:
            model = _open_model(path, gpu_layers, cleanup, head=draft == "self")
            weights = llama_cpp.llama_model_n_params(model.handle)
            logger.info(
                "File: %s, %s parameters, quantization %s",
                path,
                f"{weights:,}",
                model.quantization(),
            )
            for adapter in adapters:
                model.add_adapter(adapter)
            replies = _choose_parallel(model, parallel)
            options: PoolOptions = {
                "parallel": replies,
                "slots": max(SLOTS_PER_REPLY * replies, replies + MIN_CACHE_SLOTS),
                "max_batch": GPU_BATCH if _choose_gpu(gpu_layers) else CPU_BATCH,
                "threads": _choose_threads(threads),
                "kv_type": kv_type,
                "rollback": 0 if reproducible else _choose_rollback(model, bool(draft)),
            }
            vision = None
            if projector:
                vision = _open_projector(projector, model, options, needs_projector, cleanup)
            if vision:
                options |= {"whole_rows": vision.whole_rows, "has_grids": vision.uses_grid}
            kind = HeadedContext if draft == "self" else LlamaContext
            models, openers = [model], [partial(kind, model, **options)]
            if isinstance(draft, Path):
                models.append(_open_model(draft, gpu_layers, cleanup))
                no_rollback: PoolOptions = {**options, "rollback": 0}
                openers.append(partial(LlamaContext, models[1], **no_rollback))
            cells = _choose_context(models, context, replies, openers)
            if reproducible:
                pool = _reproducible_pool(model, cells, options, cleanup)
            else:
                pool = _tried(openers[0](cells), cleanup)
            _log_memory(model, pool, kv_type)
            tokenizer = SegmentTokenizer(read_lexicon(model))
            if draft and not (pool.rewinds or pool.rollback):
                raise BackendError(
                    "--draft-model cannot be used: this model cannot take a guess back"
                )
            small, pools = None, [pool]
            if isinstance(draft, Path):
                small_tokenizer = _draft_tokenizer(models[1], tokenizer)
                pools.append(_tried(openers[1](pool.cells), cleanup))
                small = Backend(small_tokenizer, pools[1], pools[1].close)
            head = pool if isinstance(pool, HeadedContext) else None
            spare = spare_bytes(models, pools)
            close = cleanup.pop_all().close
            return Backend(tokenizer, pool, close, model.metadata, spare, small, head, vision)

    return _on_own_thread(load)


def _on_own_thread(open_backend: Callable[[], Loaded]) -> Loaded:
    # On its own thread, for two reasons. On the main one, Ctrl-C would be raised in llama.cpp's
    # log callback, and be lost. And a thread that has decoded keeps its OpenMP workers until it
    # ends: beside the engine's they would outnumber the cores, and all would sleep, not spin.
    outcome = Future[Loaded]()

    def load() -> None:
        try:
            outcome.set_result(open_backend())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=load, name="load")
    try:
        thread.start()
        thread.join()
    except KeyboardInterrupt:
        outcome.add_done_callback(lambda done: done.exception() or done.result().close())
        raise
    return outcome.result()


def _open_model(
    path: Path, gpu_layers: int | None, cleanup: ExitStack, head: bool = False
) -> Model:
    model = Model(path, gpu_layers=ALL_LAYERS if gpu_layers is None else gpu_layers, head=head)
    cleanup.callback(model.close)
    model.check_servable()
    if head:
        model.check_head()
    return model


def _open_projector(
    path: Path, model: Model, options: PoolOptions, is_needed: bool, cleanup: ExitStack
) -> "Projector | None":
    from gramserve.backend.projector import Projector  # a text model starts without libmtmd

    try:
        gpu = options["max_batch"] == GPU_BATCH
        projector = Projector(path, model, threads=options["threads"], gpu=gpu)
    except BackendError as error:
        if is_needed:
            raise
        logger.warning("The model will not see images: %s", error)
        return None
    cleanup.callback(projector.close)
    logger.info("Projector for images: %s", path)
    return projector


def _tried(pool: LlamaContext, cleanup: ExitStack) -> LlamaContext:
    cleanup.callback(pool.close)
    pool.try_out()
    return pool


def _reproducible_pool(
    model: Model, cells: int, options: PoolOptions, cleanup: ExitStack
) -> LlamaContext:
    # A tile that must be whole is too large a batch for the kernels that round alike.
    may_be_exact = options["max_batch"] == CPU_BATCH and not options.get("whole_rows")
    if may_be_exact and model.architecture not in architectures.NO_FLASH_ATTENTION:
        pool = _tried(OrderedContext(model, cells, **options), cleanup)
        if pool.max_batch:
            logger.info("Reproducible: the largest batch is %d", pool.max_batch)
            return pool
        pool.close()
    logger.warning(
        "Reproducible: one reply at a time, with no cached prompts and no drafts, since the"
        " results of these kernels depend on what else the KV cache holds."
    )
    alone: PoolOptions = {**options, "parallel": 1, "slots": 1}
    return _tried(SolitaryContext(model, cells, **alone), cleanup)


def _draft_tokenizer(model: Model, served: Tokenizer) -> Tokenizer:
    tokenizer = SegmentTokenizer(read_lexicon(model))
    shared = range(min(tokenizer.size, served.size))
    same = sum(tokenizer.piece(token) == served.piece(token) for token in shared)
    if same < SAME_VOCABULARY * served.size:
        raise BackendError(
            f"--draft-model needs the served model's vocabulary, but has only {same:,} of its"
            f" {served.size:,} tokens"
        )
    logger.info("Draft model: %s parameters", f"{llama_cpp.llama_model_n_params(model.handle):,}")
    return tokenizer


def load_pooling_backend(
    path: Path,
    *,
    ranks: bool,
    threads: int | None = None,
    context: int | None = None,
    gpu_layers: int | None = None,
    reproducible: bool = False,
) -> pooling.PoolingBackend:
    """Load an embedding model or, if it `ranks`, a reranker. Raises `BackendError`."""
    _check_range("threads", threads, 1, MAX_THREADS)
    _check_range("context", context, MIN_CONTEXT, MAX_CONTEXT)
    _check_range("gpu_layers", gpu_layers, ALL_LAYERS, MAX_LAYERS)

    def load() -> pooling.PoolingBackend:
        with ExitStack() as cleanup:
            model = Model(path, gpu_layers=ALL_LAYERS if gpu_layers is None else gpu_layers)
            cleanup.callback(model.close)
            logger.info("File: %s, quantization %s", path, model.quantization())
            tokenizer = pooling.read_tokenizer(model)
            frame = pooling.read_frame(model, tokenizer, ranks)
            trained = llama_cpp.llama_model_n_ctx_train(model.handle)
            pool = pooling.PoolingContext(
                model,
                min(context or POOLING_CONTEXT, trained or MAX_CONTEXT),
                ranks=ranks,
                best_batch=GPU_BATCH if _choose_gpu(gpu_layers) else CPU_POOLING_BATCH,
                threads=_choose_threads(threads),
                alone=reproducible,
            )
            cleanup.callback(pool.close)
            pool.try_out()
            logger.info(
                "%s, for inputs of up to %d tokens (the model takes %d)",
                "Reranking: a score" if ranks else f"Embeddings: {pool.width} dimensions",
                *(pool.size, trained),
            )
            return pooling.PoolingBackend(tokenizer, pool, frame, cleanup.pop_all().close)

    return _on_own_thread(load)


def load_tokenizer(path: Path) -> Tokenizer:
    """Load a model's vocabulary and metadata, without its weights. Raises `BackendError`.

    There is nothing to close: it is freed with the last reference to the tokenizer.
    """
    return SegmentTokenizer(read_lexicon(Model(path, vocab_only=True)))


def _choose_parallel(model: Model, asked: int | None) -> int:
    if model.architecture in architectures.ONE_AT_A_TIME and asked != 1:
        logger.warning(
            "Replies are generated one at a time: in a batch of several, llama.cpp mixes up the"
            " states of a %s model.",
            model.architecture,
        )
        return 1
    return asked or DEFAULT_PARALLEL


def _choose_rollback(model: Model, has_draft_model: bool) -> int:
    if model.architecture in architectures.SMALL_STATE:
        return SMALL_STATE_ROLLBACK
    # Copies of a large one take gigabytes, and slow every step that has forced tokens.
    if model.architecture in architectures.LARGE_STATE and has_draft_model:
        return LARGE_STATE_ROLLBACK
    return 0


def _choose_context(
    models: Sequence[Model],
    asked: int | None,
    parallel: int,
    openers: Sequence[Callable[[int], LlamaContext]],
) -> int:
    trained = llama_cpp.llama_model_n_ctx_train(models[0].handle)
    cells, reason = (asked, "from --context") if asked else default_context(models, openers)
    logger.info("Context: %d tokens (%s), shared by up to %d replies", cells, reason, parallel)
    if asked and 0 < trained < asked:
        logger.warning(
            "--context %d is more than the model was trained for. One prompt and its reply are"
            " capped at %d tokens; the rest of the cache holds other requests.",
            asked,
            trained,
        )
    return cells


def _choose_gpu(layers: int | None) -> bool:
    if layers == 0:
        logger.info("Device: CPU (from --gpu-layers 0)")
        return False
    if not llama_cpp.llama_supports_gpu_offload():
        logger.info("Device: CPU (this build of llama.cpp finds no GPU)")
        if layers:
            logger.warning(
                "--gpu-layers has no effect without a GPU build; see docs/deployment.md."
            )
        return False
    logger.info("Device: GPU, %s layers", "all" if layers in (None, ALL_LAYERS) else layers)
    return True


def _choose_threads(asked: int | None) -> int:
    threads = asked or usable_cores()
    logger.info("Threads: %d (%s)", threads, "from --threads" if asked else "the usable cores")
    return threads


def _log_memory(model: Model, pool: LlamaContext, kv_type: str) -> None:
    buffers = pool.buffers.items()
    cache = sum(mib for (_, use), mib in buffers if use in ("KV", "RS"))  # RS: recurrent state
    working = sum(mib for (_, use), mib in buffers if use in ("compute", "output"))
    weights = llama_cpp.llama_model_size(model.handle) / 2**20
    logger.info(
        "Memory: %.0f MiB of weights, %.0f of KV cache (%s), %.0f for computing",
        *(weights, cache, kv_type, working),
    )


def _check_range(name: str, value: int | None, low: int, high: int) -> None:
    if value is not None and not low <= value <= high:
        raise BackendError(f"{name} must be from {low} to {high}, not {value}")
