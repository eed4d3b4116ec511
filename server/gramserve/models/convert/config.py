"""A checkpoint's JSON files as typed records. config.json has the network's shape."""

import json
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, Field, PositiveFloat, ValidationError

from gramserve.errors import ModelError
from gramserve.models.errors import Unconvertible

Size = Annotated[int, Field(gt=0, lt=2**32)]

Record = TypeVar("Record", bound=BaseModel)


class _Kind(BaseModel):
    model_type: str = "unnamed"
    quantization_config: object = None


class Rope(BaseModel):
    rope_type: Literal["default", "linear", "llama3"] = Field(
        "default", validation_alias=AliasChoices("rope_type", "type")
    )
    rope_theta: PositiveFloat | None = None
    factor: PositiveFloat = 1
    low_freq_factor: PositiveFloat = 1
    high_freq_factor: PositiveFloat = 4
    original_max_position_embeddings: Size = 8192


class Config(BaseModel):
    """The fields that decide the network's output, with Transformers' names and defaults."""

    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    max_position_embeddings: Size = 2048
    hidden_act: Literal["silu"] = "silu"
    rms_norm_eps: PositiveFloat = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    rope_theta: PositiveFloat = 10_000
    rope_scaling: Rope | None = None
    rope_parameters: Rope | None = None  # Transformers 5 moved both of the above here.
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope(self) -> Rope:
        return self.rope_parameters or self.rope_scaling or Rope.model_validate({})

    @property
    def rope_base(self) -> float:
        return self.rope.rope_theta or self.rope_theta

    def rope_divisors(self) -> NDArray[np.float32] | None:
        """How much Llama 3 slows each rotary frequency: fast ones not at all, slow ones fully."""
        rope = self.rope
        if rope.rope_type != "llama3":
            return None
        frequencies = self.rope_base ** -(np.arange(0, self.head_size, 2) / self.head_size)
        turns = rope.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = np.interp(turns, [rope.low_freq_factor, rope.high_freq_factor], [0, 1])
        return np.asarray(1 / (kept + (1 - kept) / rope.factor), np.float32)

    def add_to(self, writer: gguf.GGUFWriter) -> None:
        writer.add_vocab_size(self.vocab_size)
        writer.add_context_length(self.max_position_embeddings)
        writer.add_embedding_length(self.hidden_size)
        writer.add_feed_forward_length(self.intermediate_size)
        writer.add_block_count(self.num_hidden_layers)
        writer.add_head_count(self.num_attention_heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_size)
        writer.add_value_length(self.head_size)
        writer.add_layer_norm_rms_eps(self.rms_norm_eps)
        writer.add_rope_dimension_count(self.head_size)
        writer.add_rope_freq_base(self.rope_base)
        if self.rope.rope_type == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self.rope.factor)


def read_config(folder: Path) -> Config:
    path = folder / "config.json"
    kind = read_json(path, _Kind)
    if kind.model_type != "llama":
        raise Unconvertible(
            f"{path} describes a {kind.model_type} model, and only llama models are converted"
        )
    if kind.quantization_config:
        raise Unconvertible(f"{path} describes quantized weights, which are not converted")
    config = read_json(path, Config)
    if config.head_size % 2:
        raise Unconvertible(f"{path} gives an odd head size, {config.head_size}")
    if config.num_attention_heads % config.kv_heads:
        raise Unconvertible(f"in {path}, num_key_value_heads does not divide num_attention_heads")
    return config


def read_json(path: Path, record: type[Record]) -> Record:
    if not path.exists():
        raise Unconvertible(f"{path.parent} has no {path.name}")
    try:
        return record.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the top level"
        raise Unconvertible(f"{path} is not supported: {field}: {first['msg']}") from error
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from error


def read_optional_json(path: Path, record: type[Record]) -> Record:
    return read_json(path, record) if path.exists() else record()
