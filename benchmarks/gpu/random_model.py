"""Writes a Q8_0 model with a Llama's shape, Llama 3's vocabulary and template, and random weights.

A step takes as long as a trained model's does. What it writes is noise.
"""

import argparse
import math
import re
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

VOCABULARY = "models/ggml-vocab-llama-bpe.gguf"
TEMPLATE = "models/templates/meta-llama-Llama-3.2-3B-Instruct.jinja"
Q8_0 = gguf.GGMLQuantizationType.Q8_0
BLOCK = np.dtype([("scale", np.float16), ("values", np.int8, 32)])
INT8_DEVIATION = 74  # of values drawn evenly
WORD = re.compile(r"Ġ?[!-~]+")  # printable ASCII; Ġ is a space


class Shape(NamedTuple):
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int


SHAPES = {
    "tiny": Shape(2, 128, 256, 2, 1),  # to try the benchmark on a CPU
    "1B": Shape(16, 2048, 8192, 32, 8),
    "3B": Shape(28, 3072, 8192, 24, 8),
    "8B": Shape(32, 4096, 14336, 32, 8),
}


def write(path: Path, shape: Shape, vocabulary: Path, template: str) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("Random weights")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(8192)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500_000)
    fields = gguf.GGUFReader(vocabulary).fields
    for key, field in fields.items():
        if key.startswith("tokenizer.ggml."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_chat_template(template)

    pieces = fields["tokenizer.ggml.tokens"].contents()
    kinds = fields["tokenizer.ggml.token_type"].contents()
    # The others get a logit of 0, so free text is valid UTF-8 and runs to its token limit.
    spoken = [
        kind == gguf.TokenType.NORMAL and bool(WORD.fullmatch(piece))
        for piece, kind in zip(pieces, kinds, strict=True)
    ]
    random = np.random.default_rng(0)
    for name, size in _tensors(shape, len(pieces)).items():
        if len(size) == 1:
            writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))
            continue
        blocks = _matrix(random, *size)
        if name == "output":
            blocks["scale"][np.logical_not(spoken)] = 0
        writer.add_tensor(f"{name}.weight", blocks.view(np.uint8), raw_dtype=Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(shape: Shape, tokens: int) -> dict[str, tuple[int, ...]]:
    width, wide = shape.width, shape.feed_forward
    kv = width // shape.heads * shape.kv_heads
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (kv, width),
        "attn_v": (kv, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (wide, width),
        "ffn_up": (wide, width),
        "ffn_down": (width, wide),
    }
    ends = {"token_embd": (tokens, width), "output_norm": (width,), "output": (tokens, width)}
    return ends | {
        f"blk.{index}.{name}": size for index in range(shape.layers) for name, size in layer.items()
    }


def _matrix(random: np.random.Generator, rows: int, columns: int) -> NDArray[np.void]:
    """It keeps the size of its input."""
    blocks = np.empty((rows, columns // 32), BLOCK)
    blocks["scale"] = 1 / (INT8_DEVIATION * math.sqrt(columns))
    blocks["values"] = random.integers(-127, 128, blocks["values"].shape, np.int8)
    return blocks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="llama.cpp's")
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    template = (options.source / TEMPLATE).read_text(encoding="utf-8")
    write(options.output, SHAPES[options.shape], options.source / VOCABULARY, template)


if __name__ == "__main__":
    main()
