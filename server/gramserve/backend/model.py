"""A loaded GGUF file, and llama.cpp's log."""

import ctypes
import logging
import os
import weakref
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import llama_cpp

from gramserve.backend.protocol import BackendError

GGML_LOG_LEVEL_ERROR = 4

logger = logging.getLogger(__name__)
_errors: deque[str] = deque(maxlen=8)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: ctypes.c_void_p) -> None:
    line = " ".join(text.decode(errors="replace").split())
    logger.debug("%s", line)
    if level == GGML_LOG_LEVEL_ERROR:
        _errors.append(line)


def failure(what: str) -> BackendError:
    """An error with llama.cpp's first complaint, which is the cause of its later ones."""
    reason = _errors[0].split(": ", 1)[-1] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return BackendError(f"{what}: {reason}")


class Model:
    """Owns the weights and vocabulary, which are freed once nothing refers to this."""

    def __init__(self, path: Path, *, gpu_layers: int = 0, vocab_only: bool = False) -> None:
        llama_cpp.llama_log_set(_log, ctypes.c_void_p())
        llama_cpp.llama_backend_init()
        _errors.clear()
        params = llama_cpp.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        params.vocab_only = vocab_only
        handle = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
        if not handle:
            raise failure(f"cannot load {path}")
        self.handle = handle
        # At exit, a daemon thread may still be inside llama.cpp.
        weakref.finalize(self, llama_cpp.llama_model_free, handle).atexit = False
        vocab = llama_cpp.llama_model_get_vocab(handle)
        if not vocab or llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise BackendError(f"cannot load {path}: it has no tokenizer")
        self.vocab = vocab
        self.vocab_size = llama_cpp.llama_vocab_n_tokens(vocab)

    def generates_text(self) -> bool:
        """False for embedding, encoder-decoder and diffusion models."""
        return (
            llama_cpp.llama_model_has_decoder(self.handle)
            and not llama_cpp.llama_model_has_encoder(self.handle)
            and not llama_cpp.llama_model_is_diffusion(self.handle)
            and llama_cpp.llama_vocab_type(self.vocab) != llama_cpp.LLAMA_VOCAB_TYPE_WPM
        )

    def suppressed(self) -> Mapping[int, float]:
        """The tokens that the model file says never to sample, as a logit bias."""
        count = ctypes.c_int32()
        tokens = llama_cpp.llama_vocab_get_suppress_tokens(self.vocab, ctypes.pointer(count))
        listed = (tokens[i] for i in range(count.value)) if tokens else ()
        return {token: float("-inf") for token in listed if 0 <= token < self.vocab_size}
