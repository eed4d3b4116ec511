"""The tensors of a GGUF file. llama.cpp cannot list a loaded model's, so ggml reads the header."""

import os
from ctypes import POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_void_p
from pathlib import Path
from typing import NamedTuple

from gramserve.backend.interface import BackendError
from gramserve.backend.unbound import c_function


class Tensor(NamedTuple):
    name: str
    rows: int
    is_quantized: bool


class _InitParams(Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


def read_tensors(path: Path) -> list[Tensor]:
    open_header = c_function("gguf_init_from_file", c_void_p, c_char_p, _InitParams)
    header = open_header(os.fsencode(path), _InitParams(no_alloc=True))
    if not header:
        raise BackendError(f"cannot read the header of {path}")
    name_of = c_function("gguf_get_tensor_name", c_char_p, c_void_p, c_int64)
    shape_of = c_function("gguf_get_tensor_ne", POINTER(c_int64), c_void_p, c_int64)
    type_of = c_function("gguf_get_tensor_type", c_int, c_void_p, c_int64)
    is_quantized = c_function("ggml_is_quantized", c_bool, c_int)
    try:
        return [
            Tensor(
                name=name_of(header, index).decode(errors="replace"),
                rows=shape_of(header, index)[1],
                is_quantized=is_quantized(type_of(header, index)),
            )
            for index in range(c_function("gguf_get_n_tensors", c_int64, c_void_p)(header))
        ]
    finally:
        c_function("gguf_free", None, c_void_p)(header)
