"""The publisher's sampling defaults, from generation_config.json."""

import sys
from pathlib import Path
from typing import Any

import gguf
from pydantic import BaseModel, ConfigDict

from gramserve.models.convert.config import read_optional_json


class _GenerationConfig(BaseModel):
    model_config = ConfigDict(extra="allow")


def add_sampling(writer: gguf.GGUFWriter, folder: Path) -> None:
    """As in llama.cpp's converter, `do_sample` is not consulted. The server checks the ranges."""
    path = folder / "generation_config.json"
    given = read_optional_json(path, _GenerationConfig).model_dump()
    adders: dict[str, Any] = {
        "temperature": writer.add_sampling_temp,
        "top_k": lambda count: writer.add_sampling_top_k(int(count)),
        "top_p": writer.add_sampling_top_p,
        "min_p": writer.add_sampling_min_p,
        "repetition_penalty": writer.add_sampling_penalty_repeat,
    }
    for name, add in adders.items():
        value: Any = given.get(name)
        if type(value) in (int, float) and abs(value) < 2**31:
            add(value)
        elif value is not None:
            print(f"Leaving out {name} of {path}: {value!r:.80} is invalid", file=sys.stderr)
