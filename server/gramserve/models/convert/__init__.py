"""Converts a Llama-architecture safetensors folder to a Q8_0 GGUF file, with NumPy alone.

What llama.cpp would run differently from Transformers is refused. A change to the bytes that
come out needs a new `cache.VERSION`.
"""

from gramserve.models.convert.checkpoint import DESCRIPTION_FILES, Checkpoint

__all__ = ["DESCRIPTION_FILES", "Checkpoint"]
