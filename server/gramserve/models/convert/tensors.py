"""The weights: which ones a Llama has, and their rows in llama.cpp's order and format."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from gramserve.errors import ModelError
from gramserve.models.convert.config import Config
from gramserve.models.errors import Unconvertible
from gramserve.models.gguf_files import refuse_lfs_pointer

_CHUNK_ELEMENTS = 1 << 18  # 1 MB of floats, so that quantizing stays in the processor's cache
_Q8_BLOCK = 32
_FLOAT_TYPES = ("BF16", "F16", "F32")


@dataclass(frozen=True)
class Tensor:
    source: str
    name: str
    shape: tuple[int, ...]
    rotary_head: int = 0  # rows per head, where the rotary embedding acts on them

    @property
    def format(self) -> GGMLQuantizationType:
        if len(self.shape) == 1:
            return GGMLQuantizationType.F32
        return GGMLQuantizationType.F16 if self.shape[1] % _Q8_BLOCK else GGMLQuantizationType.Q8_0

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.format))


@dataclass(frozen=True)
class _Stored:
    file: Path
    shape: tuple[int, ...]
    dtype: str


class Weights:
    """A folder's tensors, checked against what its configuration calls for."""

    def __init__(self, folder: Path, files: list[str], config: Config) -> None:
        self._stored: dict[str, _Stored] = {}
        for name in files:
            with _open(folder / name) as file:
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    view = file.get_slice(key)
                    shape = tuple(view.get_shape())
                    self._stored[key] = _Stored(folder / name, shape, view.get_dtype())
        check_names(self._stored, config, folder)
        self.tensors = [self._check(tensor) for tensor in _llama_tensors(config)]

    def _check(self, tensor: Tensor) -> Tensor:
        stored = self._stored[tensor.source]
        if stored.dtype not in _FLOAT_TYPES:
            raise Unconvertible(
                f"{stored.file} stores {tensor.source} as {stored.dtype}; "
                f"only {', '.join(_FLOAT_TYPES)} are converted"
            )
        if stored.shape != tensor.shape:
            raise Unconvertible(
                f"{stored.file} has {tensor.source} with shape {stored.shape}, "
                f"but config.json calls for {tensor.shape}"
            )
        return tensor

    def encode(self, tensor: Tensor) -> Iterator[bytes]:
        """The tensor's bytes for the GGUF file, a few rows at a time."""
        path = self._stored[tensor.source].file
        row_count, group = tensor.shape[0], tensor.rotary_head or 1
        step = group * max(1, _CHUNK_ELEMENTS // (group * math.prod(tensor.shape[1:])))
        # Opened for each tensor, because the pages that were read stay resident until it closes.
        with _open(path) as file:
            view = file.get_slice(tensor.source)
            for start in range(0, row_count, step):
                rows = view[start : min(start + step, row_count)].astype(np.float32)
                if not np.isfinite(rows).all():
                    raise ModelError(f"{path} is corrupt: {tensor.source} holds NaN or infinity")
                if tensor.rotary_head:
                    rows = _interleave_halves(rows, tensor.rotary_head)
                yield gguf.quantize(rows, tensor.format).tobytes()


def check_names(names: Collection[str], config: Config, folder: Path) -> None:
    """Refuse a checkpoint whose tensors are not those that its configuration calls for."""
    unread = set(names)
    for tensor in _llama_tensors(config):
        if tensor.source not in names:
            raise Unconvertible(f"{folder} lacks the tensor {tensor.source}")
        unread.remove(tensor.source)
    # A tied output layer and the rotary frequencies are sometimes saved, but never read.
    for name in sorted(unread):
        if name != "lm_head.weight" and not name.endswith("rotary_emb.inv_freq"):
            raise Unconvertible(f"{folder} has the tensor {name}, which its config.json does not")


def _interleave_halves(rows: NDArray[np.float32], head_size: int) -> NDArray[np.float32]:
    """Transformers rotates a head's row i with row i + half; llama.cpp rotates neighbours."""
    halves = rows.reshape(-1, 2, head_size // 2, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)


def _llama_tensors(config: Config) -> Iterator[Tensor]:
    width, inner, head = config.hidden_size, config.intermediate_size, config.head_size
    queries, keys = config.num_attention_heads * head, config.kv_heads * head
    projections = [
        ("self_attn.q_proj", "attn_q", (queries, width), head, config.attention_bias),
        ("self_attn.k_proj", "attn_k", (keys, width), head, config.attention_bias),
        ("self_attn.v_proj", "attn_v", (keys, width), 0, config.attention_bias),
        ("self_attn.o_proj", "attn_output", (width, queries), 0, config.attention_bias),
        ("mlp.gate_proj", "ffn_gate", (inner, width), 0, config.mlp_bias),
        ("mlp.up_proj", "ffn_up", (inner, width), 0, config.mlp_bias),
        ("mlp.down_proj", "ffn_down", (width, inner), 0, config.mlp_bias),
    ]
    yield Tensor("model.embed_tokens.weight", "token_embd.weight", (config.vocab_size, width))
    for index in range(config.num_hidden_layers):
        layer, block = f"model.layers.{index}", f"blk.{index}"
        yield Tensor(f"{layer}.input_layernorm.weight", f"{block}.attn_norm.weight", (width,))
        yield Tensor(
            f"{layer}.post_attention_layernorm.weight", f"{block}.ffn_norm.weight", (width,)
        )
        for source, name, shape, rotary, has_bias in projections:
            yield Tensor(f"{layer}.{source}.weight", f"{block}.{name}.weight", shape, rotary)
            if has_bias:
                yield Tensor(f"{layer}.{source}.bias", f"{block}.{name}.bias", shape[:1], rotary)
    yield Tensor("model.norm.weight", "output_norm.weight", (width,))
    if not config.tie_word_embeddings:
        yield Tensor("lm_head.weight", "output.weight", (config.vocab_size, width))


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    if not path.exists():
        raise Unconvertible(f"{path.parent} has no {path.name}")
    refuse_lfs_pointer(path)
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError as error:
        raise ModelError(f"{path} is truncated or corrupt: {error}") from error
