"""llama.cpp behind narrow protocols. `gramserve.backend.load.load_backend` opens a model."""

from gramserve.backend.protocol import Backend, BackendError, Sampling, Segment, Tokenizer

__all__ = ["Backend", "BackendError", "Sampling", "Segment", "Tokenizer"]
