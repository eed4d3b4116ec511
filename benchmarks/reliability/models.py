"""What the soak serves beside its real model. All have random weights, so none is downloaded."""

from pathlib import Path

import gguf
import numpy as np

from tests.server.backend.tiny import save
from tests.server.backend.tiny_encoders import write_bert
from tests.server.backend.tiny_vision import write_pair

ADAPTER, EMBEDDER, RERANKER, VISION = "tuned", "embedder.gguf", "reranker.gguf", "qwen2vl-F32.gguf"
WIDTH, RANK = 576, 4  # the first is SmolLM2-135M's


def adapter_flag(folder: Path) -> str:
    writer, random = gguf.GGUFWriter(folder / "adapter.gguf", "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", RANK)
    for part, shape in (("a", (RANK, WIDTH)), ("b", (WIDTH, RANK))):
        weights = random.normal(0, 0.05, shape).astype(np.float32)
        writer.add_tensor(f"blk.0.attn_output.weight.lora_{part}", weights)
    return f"--lora={ADAPTER}={save(writer)}"


def other_model_flags(folder: Path) -> list[str]:
    paths = [write_bert(folder / EMBEDDER, "MEAN"), write_bert(folder / RERANKER, labels=1)]
    seer, _ = write_pair(folder, "qwen2vl")
    return [f"--model={path}" for path in (*paths, seer)]
