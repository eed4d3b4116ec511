"""Converts a Llama-architecture safetensors folder to a Q8_0 GGUF file, with NumPy alone.

What llama.cpp would run differently from Transformers is refused. A change that makes earlier
conversions wrong needs a new `cache.VERSION`.
"""

from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
from pydantic import BaseModel, Field
from tqdm import tqdm

from gramserve.models.convert.config import read_config, read_json
from gramserve.models.convert.sampling import add_sampling
from gramserve.models.convert.tensors import Weights, check_names
from gramserve.models.convert.tokenizer import Tokenizer

_UNSHARDED = "model.safetensors"
_INDEX = "model.safetensors.index.json"

# Every file that the converter reads, other than the weights.
DESCRIPTION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
    _INDEX,
)


class _Index(BaseModel):
    weight_map: dict[str, str] = Field(min_length=1)


class Checkpoint:
    """Reads a folder's description, and refuses an unsupported model without its weights."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = read_config(folder)
        self._tokenizer = Tokenizer(folder, self._config)
        self.weight_files = [_UNSHARDED]
        if (folder / _INDEX).exists() and not (folder / _UNSHARDED).exists():
            places = read_json(folder / _INDEX, _Index).weight_map
            check_names(places, self._config, folder)
            self.weight_files = sorted(set(places.values()))

    def write_gguf(self, path: Path, name: str) -> None:
        weights = Weights(self._folder, self.weight_files, self._config)
        with closing(gguf.GGUFWriter(path, "llama")) as writer:
            self._write_header(writer, name, weights)
        # The writer takes only whole tensors. Appending rows keeps memory small for any model.
        total = sum(tensor.size for tensor in weights.tensors)
        with (
            path.open("ab") as file,
            tqdm(
                desc=f"Converting {name}", total=total, unit="B", unit_scale=True, mininterval=1
            ) as progress,
        ):
            writer.write_padding(file, file.tell())
            for tensor in weights.tensors:
                for chunk in weights.encode(tensor):
                    progress.update(file.write(chunk))
                writer.write_padding(file, file.tell())

    def _write_header(self, writer: gguf.GGUFWriter, name: str, weights: Weights) -> None:
        writer.add_name(name)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        add_sampling(writer, self._folder)
        self._config.add_to(writer)
        self._tokenizer.add_to(writer)
        floats = np.dtype(np.float32)
        divisors = self._config.rope_divisors()
        if divisors is not None:
            writer.add_tensor_info("rope_freqs.weight", divisors.shape, floats, divisors.nbytes)
        for tensor in weights.tensors:
            writer.add_tensor_info(tensor.name, tensor.shape, floats, tensor.size, tensor.format)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        if divisors is not None:
            writer.write_tensor_data(divisors)
