"""llama.cpp behind a narrow interface. `gramserve.backend.load.load_backend` opens a model."""

from gramserve.backend.interface import Backend, BackendError, Sampling, Segment, Tokenizer

__all__ = ["Backend", "BackendError", "Sampling", "Segment", "Tokenizer"]
