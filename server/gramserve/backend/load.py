"""Open a GGUF file as a backend."""

from pathlib import Path

from gramserve.backend.protocol import Backend, Tokenizer


def load_backend(
    path: Path,
    *,
    threads: int | None = None,
    context: int | None = None,
    parallel: int | None = None,
    gpu_layers: int | None = None,
) -> Backend:
    """Load a model. A setting left as None gets a default that suits the model and machine.

    Raises `BackendError` with llama.cpp's reason.
    """
    raise NotImplementedError


def load_tokenizer(path: Path) -> Tokenizer:
    """Load a model's vocabulary without its weights."""
    raise NotImplementedError
