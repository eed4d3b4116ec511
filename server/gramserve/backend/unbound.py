"""The functions of llama.cpp and ggml that llama-cpp-python does not bind."""

import ctypes
from typing import Any

import llama_cpp


def c_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((name, llama_cpp.llama_cpp._lib))
