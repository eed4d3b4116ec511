"""What a GGUF file says about its own use."""

import ctypes
from collections.abc import Callable

import llama_cpp

_Getter = Callable[[llama_cpp.llama_model_p, int, ctypes.Array[ctypes.c_char], int], int]


def read_metadata(model: llama_cpp.llama_model_p) -> dict[str, str]:
    """Every setting but the arrays, as llama.cpp prints it: a float has six decimals."""

    def text(get: _Getter, index: int) -> str:
        size = get(model, index, ctypes.create_string_buffer(1), 1) + 1
        out = ctypes.create_string_buffer(size)
        get(model, index, out, size)
        return out.value.decode(errors="replace")

    key, value = (
        llama_cpp.llama_model_meta_key_by_index,
        llama_cpp.llama_model_meta_val_str_by_index,
    )
    return {text(key, i): text(value, i) for i in range(llama_cpp.llama_model_meta_count(model))}


def read_template(model: llama_cpp.llama_model_p, name: str) -> str | None:
    """A chat template that the file has beside its default one."""
    template = llama_cpp.llama_model_chat_template(model, name.encode())
    return template.decode(errors="replace") if template else None
