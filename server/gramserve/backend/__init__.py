"""llama.cpp behind a narrow interface. `gramserve.backend.load.load_backend` opens a model."""

from gramserve.backend.interface import (
    Backend,
    BackendError,
    Sampling,
    Segment,
    Tile,
    Tokenizer,
    Vision,
)

__all__ = ["Backend", "BackendError", "Sampling", "Segment", "Tile", "Tokenizer", "Vision"]
