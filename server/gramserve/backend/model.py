"""A GGUF file loaded by llama.cpp: its weights, its vocabulary, and llama.cpp's log."""

import ctypes
import logging
import os
import re
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

import llama_cpp

from gramserve.backend import architectures
from gramserve.backend.interface import BackendError
from gramserve.backend.tensors import Tensor, read_tensors
from gramserve.backend.tokenizer import Lexicon

GGML_LOG_LEVEL_ERROR = 4
# llama.cpp tells only its log what it allocates, and where.
BUFFER_LINE = re.compile(r"(?P<device>\S+) (?P<use>\w+) buffer size = (?P<mib>[\d.]+) MiB")
FIRST_LAYER = "blk.0."  # how its tensors' names start
HEAD_TENSOR = ".nextn.eh_proj."
NO_KIND = "it is not a decoder-only text model, a reranker, or an embedding model with a pooling"
UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]  # no text holds the others

Buffers = dict[tuple[str, str], float]  # MiB, by name ("CPU", "CUDA0") and use ("KV", "compute")

logger = logging.getLogger(__name__)
_errors: deque[str] = deque(maxlen=8)
_buffers: Buffers = {}

CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def log_callback(level: int, text: bytes, _: ctypes.c_void_p) -> None:
    line = " ".join(text.decode(errors="replace").split())
    logger.debug("%s", line)
    if level == GGML_LOG_LEVEL_ERROR:
        _errors.append(line)
    elif found := BUFFER_LINE.search(line):
        key = found["device"], found["use"]  # a model with a sliding window has two KV buffers
        _buffers[key] = _buffers.get(key, 0) + float(found["mib"])


def failure(what: str) -> BackendError:
    """An error with llama.cpp's first complaint, which is the cause of its later ones."""
    reason = _errors[0].split(": ", 1)[-1] if _errors else "llama.cpp gave no reason"
    _errors.clear()
    return BackendError(f"{what}: {reason}")


def take_buffers() -> Buffers:
    """What llama.cpp has allocated since the last call."""
    taken = dict(_buffers)
    _buffers.clear()
    return taken


class _Owner:
    """llama.cpp's model is freed with the last reference to this."""

    def __init__(self, handle: llama_cpp.llama_model_p) -> None:
        # At exit, a daemon thread may still be inside llama.cpp.
        weakref.finalize(self, llama_cpp.llama_model_free, handle).atexit = False


class Model:
    """The weights and the vocabulary, which last until `close` or until nothing refers to this."""

    def __init__(
        self, path: Path, *, gpu_layers: int = 0, vocab_only: bool = False, head: bool = False
    ) -> None:
        llama_cpp.llama_log_set(log_callback, ctypes.c_void_p())
        llama_cpp.llama_backend_init()
        _errors.clear()
        _buffers.clear()
        params = llama_cpp.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        params.vocab_only = vocab_only
        params.load_mtp = head
        handle = llama_cpp.llama_model_load_from_file(os.fsencode(path), params)
        if not handle:
            raise failure(f"cannot load {path}")
        self._path = path
        self.handle = handle
        self.buffers = take_buffers()
        self._owner: _Owner | None = _Owner(handle)
        vocab = llama_cpp.llama_model_get_vocab(handle)
        if not vocab or llama_cpp.llama_vocab_type(vocab) == llama_cpp.LLAMA_VOCAB_TYPE_NONE:
            raise BackendError(f"cannot load {path}: it has no tokenizer")
        self.vocab = vocab
        self.vocab_size = llama_cpp.llama_vocab_n_tokens(vocab)
        self.metadata = _read_metadata(handle)
        self.architecture = self.metadata.get("general.architecture", "")
        self.adapters: list[llama_cpp.llama_adapter_lora_p] = []  # freed with the weights
        self._adapter_paths: list[Path] = []

    def close(self) -> None:
        """Close its contexts first. A `tokenize` that is under way on another thread is safe."""
        self._owner = None

    def tokenize(self, text: str, parse_special: bool = False) -> list[int]:
        """llama.cpp's tokenizer as it is: long text can crash the process."""
        owner = self._owner  # keeps the vocabulary until this call returns
        if owner is None:
            raise BackendError("the model has been closed")
        data = text.encode()
        capacity = len(data) + 1
        while True:
            out = (llama_cpp.llama_token * capacity)()
            count = llama_cpp.llama_tokenize(
                self.vocab, data, len(data), out, capacity, False, parse_special
            )
            if count >= 0:
                return out[:count]
            capacity = -count

    def add_adapter(self, path: Path) -> None:
        """A LoRA adapter. Call this before making a context, which sizes its graphs by them."""
        adapter = llama_cpp.llama_adapter_lora_init(self.handle, os.fsencode(path))
        if not adapter:
            raise failure(f"cannot load the adapter {path}")
        if llama_cpp.llama_adapter_get_alora_n_invocation_tokens(adapter):
            raise BackendError(f"cannot load the adapter {path}: activated LoRA is not supported")
        self.adapters.append(adapter)
        self._adapter_paths.append(path)

    def tensors(self) -> list[Tensor]:
        """Those of every part of the file, and of the adapters."""
        count = int(self.metadata.get("split.count", 0))
        stem = self._path.name.removesuffix(f"-00001-of-{count:05}.gguf")
        later = (f"{stem}-{part:05}-of-{count:05}.gguf" for part in range(2, count + 1))
        paths = self._path, *map(self._path.with_name, later), *self._adapter_paths
        return [tensor for path in paths for tensor in read_tensors(path)]

    def quantization(self) -> str:
        name = llama_cpp.llama_ftype_name(llama_cpp.llama_model_ftype(self.handle))
        return (name or b"unknown").decode()

    def check_servable(self) -> None:
        """Raises `BackendError` for a model that it is useless or fatal to make a context of."""
        if reason := architectures.REFUSED.get(self.architecture):
            raise self.refusal(reason)
        if (
            llama_cpp.llama_model_has_encoder(self.handle)
            or not llama_cpp.llama_model_has_decoder(self.handle)
            or llama_cpp.llama_model_is_diffusion(self.handle)
            or llama_cpp.llama_vocab_type(self.vocab) == llama_cpp.LLAMA_VOCAB_TYPE_WPM
        ):
            raise self.refusal()
        if self._is_draft_head():
            raise self.refusal("it is a draft head; name the model that it was made for")

    def check_head(self) -> None:
        """Raises `BackendError` unless `HeadedContext` can run. llama.cpp would abort."""
        heads = llama_cpp.llama_model_n_layer_nextn(self.handle)
        if not (heads and self._has_tensor(HEAD_TENSOR)):
            raise BackendError(f"--draft-model self: {self._path} has no multi-token head")
        if heads > 1 or self.architecture not in architectures.WITH_HEAD:
            raise BackendError(
                "--draft-model self needs a model with one head, and one of these architectures:"
                f" {', '.join(sorted(architectures.WITH_HEAD))}"
            )

    def refusal(self, reason: str = NO_KIND) -> BackendError:
        return BackendError(f"cannot serve {self._path}: {reason}")

    def suppressed(self) -> Mapping[int, float]:
        """The tokens that the model file says never to sample, as a logit bias."""
        count = ctypes.c_int32()
        tokens = llama_cpp.llama_vocab_get_suppress_tokens(self.vocab, ctypes.pointer(count))
        listed = (tokens[i] for i in range(count.value)) if tokens else ()
        return {token: float("-inf") for token in listed if 0 <= token < self.vocab_size}

    def lacks_bytes(self) -> bool:
        """SentencePiece spells an unknown character in bytes. llama.cpp aborts on a missing one."""
        if llama_cpp.llama_vocab_type(self.vocab) != llama_cpp.LLAMA_VOCAB_TYPE_SPM:
            return False
        texts = {llama_cpp.llama_vocab_get_text(self.vocab, i) for i in range(self.vocab_size)}
        return any(texts.isdisjoint((b"<0x%02X>" % byte, bytes([byte]))) for byte in UTF8_BYTES)

    def _is_draft_head(self) -> bool:
        """Whether the file has only the layers that guess ahead for another model.

        llama.cpp loads such a file, and then crashes on the layers that are missing.
        """
        has_heads = llama_cpp.llama_model_n_layer_nextn(self.handle) > 0
        return has_heads and not self._has_tensor(FIRST_LAYER)

    def _has_tensor(self, part_of_name: str) -> bool:
        return any(part_of_name in tensor.name for tensor in self.tensors())


def read_lexicon(model: Model) -> Lexicon:
    """Raises `BackendError` for a vocabulary that some text would crash."""
    if model.lacks_bytes():
        raise model.refusal("its vocabulary lacks byte tokens, so it cannot spell every text")
    vocab = model.vocab
    tokens = range(model.vocab_size)
    pieces = [_piece(model, token) for token in tokens]
    attributes = [llama_cpp.llama_vocab_get_attr(vocab, token) for token in tokens]

    def having(flags: int) -> frozenset[int]:
        return frozenset(token for token in tokens if attributes[token] & flags)

    def by_text(flags: int) -> dict[str, int]:
        return {pieces[token].decode(errors="replace"): token for token in sorted(having(flags))}

    def gains_space(text: str) -> bool:
        return b"".join(pieces[token] for token in model.tokenize(text, True)).endswith(b" a")

    control = by_text(CONTROL)
    bos, eos = llama_cpp.llama_vocab_bos(vocab), llama_cpp.llama_vocab_eos(vocab)
    return Lexicon(
        pieces=pieces,
        tokenize=model.tokenize,
        control=control,
        # Some vocabularies declare single characters and runs of whitespace, which mark nothing.
        user_defined={
            text: token
            for text, token in by_text(llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED).items()
            if len(text.replace("▁", " ").strip()) > 1
        },
        end_ids=frozenset(token for token in tokens if llama_cpp.llama_vocab_is_eog(vocab, token)),
        bos=bos if bos in tokens else None,
        eos=eos if eos in tokens else None,
        adds_bos=llama_cpp.llama_vocab_get_add_bos(vocab),
        prefixes_start=gains_space("a"),
        prefixes_after_special=gains_space(next(iter(control), "") + "a"),
        strips_left=having(llama_cpp.LLAMA_TOKEN_ATTR_LSTRIP),
        strips_right=having(llama_cpp.LLAMA_TOKEN_ATTR_RSTRIP),
        chat_template=_chat_template(model, None),
        tool_use_template=_chat_template(model, b"tool_use"),
    )


def _chat_template(model: Model, name: bytes | None) -> str | None:
    template = llama_cpp.llama_model_chat_template(model.handle, name)
    return template.decode(errors="replace") if template else None


def _read_metadata(handle: llama_cpp.llama_model_p) -> dict[str, str]:
    """All of the file's header but its arrays, as llama.cpp prints it: floats have six decimals."""

    def text(get: Callable[..., int], index: int) -> str:
        size = get(handle, index, ctypes.create_string_buffer(1), 1) + 1
        out = ctypes.create_string_buffer(size)
        get(handle, index, out, size)
        return out.value.decode(errors="replace")

    key = llama_cpp.llama_model_meta_key_by_index
    value = llama_cpp.llama_model_meta_val_str_by_index
    return {text(key, i): text(value, i) for i in range(llama_cpp.llama_model_meta_count(handle))}


def _piece(model: Model, token: int) -> bytes:
    capacity = 64
    while True:
        out = ctypes.create_string_buffer(capacity)
        count = llama_cpp.llama_token_to_piece(model.vocab, token, out, capacity, 0, True)
        if count >= 0:
            return out.raw[:count]
        capacity = -count
