"""The size of the KV pool, when nobody has named one."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

import llama_cpp

from gramserve.backend.context import LlamaContext
from gramserve.backend.memory import HOST, MIB, device_of, free_bytes
from gramserve.backend.model import Buffers, Model

MIN_CONTEXT = 256  # llama.cpp asserts that a batch, and so the pool, has a token for each slot
SMALLEST_DEFAULT = 4096
LARGEST_DEFAULT = 65_536  # models are trained for up to a million tokens
TRIAL = 1024  # cells; a default is a multiple of this, unless it is the model's own

logger = logging.getLogger(__name__)


def default_context(
    models: Sequence[Model], openers: Sequence[Callable[[int], LlamaContext]]
) -> tuple[int, str]:
    """The number of cells in each model's pool, and the reason for it. The first is served."""
    trained = llama_cpp.llama_model_n_ctx_train(models[0].handle)
    if 0 < trained <= LARGEST_DEFAULT:
        wanted, reason = max(MIN_CONTEXT, trained), "the model's own"
    else:
        wanted, reason = LARGEST_DEFAULT, "the largest default"
    if wanted > SMALLEST_DEFAULT:
        # What a cell costs depends on the architecture in many ways, so llama.cpp is asked.
        buffers = _total(_trial_buffers(open_pool) for open_pool in openers)
        for device, cell_bytes in _cell_bytes(buffers).items():
            free = _room(models, buffers, device)
            fitting = int(free / 2 / cell_bytes) // TRIAL * TRIAL
            if fitting < wanted:
                where = f"the {free / MIB:,.0f} MiB that are free"
                where += "" if device == HOST else f" on {device}"
                wanted, reason = fitting, f"what fits in half of {where}"
                if fitting < SMALLEST_DEFAULT:
                    logger.warning(
                        "The KV cache may take more than half of %s. A lower --context, or"
                        " --kv-type q8_0, makes it smaller.",
                        where,
                    )
                    return SMALLEST_DEFAULT, "the smallest default, since memory is short"
    if wanted < trained:
        reason += f"; --context raises it, up to the model's {trained}"
    return wanted, reason


def spare_bytes(models: Sequence[Model], pools: Sequence[LlamaContext]) -> int:
    """The host's memory that will be free when these pools are full."""
    buffers = _total(pool.buffers for pool in pools)
    return max(0, _room(models, buffers, HOST) - _bytes(buffers, HOST, "KV"))


def _trial_buffers(open_pool: Callable[[int], LlamaContext]) -> Buffers:
    with closing(open_pool(TRIAL)) as trial:
        return trial.buffers


def _total(parts: Iterable[Buffers]) -> Buffers:
    total: Buffers = {}
    for part in parts:
        total |= {key: total.get(key, 0) + mib for key, mib in part.items()}
    return total


def _cell_bytes(buffers: Buffers) -> dict[str, float]:
    devices = {device_of(name) for (name, use), mib in buffers.items() if use == "KV" and mib}
    return {device: _bytes(buffers, device, "KV") / TRIAL for device in sorted(devices)}


def _room(models: Sequence[Model], buffers: Buffers, device: str) -> int:
    """What a device has for KV cells, beside the weights and a pool's other buffers."""
    room = free_bytes(device) - _bytes(buffers, device, "RS", "compute", "output")
    for model in models if device == HOST else ():
        copied = sum(mib for (name, _), mib in model.buffers.items() if name != "CPU_Mapped")
        room -= max(0, llama_cpp.llama_model_size(model.handle) - int(copied * MIB))
    return max(0, room)


def _bytes(buffers: Buffers, device: str, *uses: str) -> int:
    mibs = (
        mib for (name, use), mib in buffers.items() if use in uses and device_of(name) == device
    )
    return int(sum(mibs) * MIB)
