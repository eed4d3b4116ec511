"""Whether a GGUF file is a whole model, before llama.cpp loads it.

`gguf.GGUFReader` would build arrays for every token, which takes seconds. The check only skips
over the header, to learn where the last tensor ends.
"""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Literal

from gguf.constants import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGUFValueType, PoolingType

from gramserve.errors import ModelError

ModelKind = Literal["text", "embedding", "reranking"]

_SPLIT = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")

# The files that are published beside models, by their type or their architecture.
_KIND_KEYS = (b"general.type", b"general.architecture")
_COMPANIONS = {
    b"adapter": "an adapter",
    b"imatrix": "an importance matrix",
    b"clip": "a projector for images or audio",
    b"dflash": "a draft head",
    b"eagle3": "a draft head",
    b"gemma4-assistant": "a draft head",
}

_LFS_POINTER = b"version https://git-lfs"
_VERSIONS = (2, 3)
_MAX_DIMENSIONS = 4
_BLOCKS = {int(kind): sizes for kind, sizes in GGML_QUANT_SIZES.items()}
_SCALARS: dict[int, str] = {
    GGUFValueType.UINT8: "<B",
    GGUFValueType.INT8: "<b",
    GGUFValueType.UINT16: "<H",
    GGUFValueType.INT16: "<h",
    GGUFValueType.UINT32: "<I",
    GGUFValueType.INT32: "<i",
    GGUFValueType.UINT64: "<Q",
    GGUFValueType.INT64: "<q",
    GGUFValueType.FLOAT32: "<f",
    GGUFValueType.FLOAT64: "<d",
    GGUFValueType.BOOL: "<?",
}


def all_parts(name: str) -> list[str]:
    """The names of every file of the model that this file belongs to, in order."""
    split = _SPLIT.fullmatch(name)
    if not split or not int(split["count"]):
        return [name]
    stem, count = split["stem"], int(split["count"])
    return [f"{stem}-{part:05}-of-{count:05}.gguf" for part in range(1, count + 1)]


def part_paths(file: Path) -> list[Path]:
    return [file.with_name(name) for name in all_parts(file.name)]


def unsplit(name: str) -> str:
    """The name that this file's model would have in one piece."""
    split = _SPLIT.fullmatch(name)
    return f"{split['stem']}.gguf" if split else name


def check_gguf(path: Path) -> Path:
    """Check every part of the model that this file belongs to, and return the first."""
    parts = part_paths(path)
    for part in parts:
        if not part.exists():
            raise ModelError(f"{part} is missing: the model is split into {len(parts)} files")
    headers = [_read_header(part) for part in parts]
    split_count = headers[0].integers.get(b"split.count", 1)
    if split_count > len(parts):
        raise ModelError(
            f"{path} is one of {split_count} parts, "
            f"which need names like NAME-00001-of-{split_count:05}.gguf"
        )
    if not any(header.tensor_count for header in headers):
        raise ModelError(f"{path} holds no weights")
    if companion := _companion(headers):
        raise ModelError(f"{path} is {companion}, not a model: name the model's own file")
    return parts[0]


def model_kind(path: Path) -> ModelKind:
    """What a checked file is for. One that is none of these passes as text, and fails to load."""
    headers = [_read_header(path.with_name(name)) for name in all_parts(path.name)]
    settings = {key.partition(b".")[2]: value for key, value in headers[0].integers.items()}
    pooling = settings.get(b"pooling_type")
    if pooling in (PoolingType.MEAN, PoolingType.CLS, PoolingType.LAST):
        return "embedding"
    # Most rerankers name no pooling. They are encoders with a classifier on top.
    is_encoder = settings.get(b"attention.causal") == 0
    classifies = is_encoder and any(header.has_classifier for header in headers)
    return "reranking" if pooling == PoolingType.RANK or classifies else "text"


def _companion(headers: list["_Header"]) -> str | None:
    for kind in headers[0].kinds:
        if kind in _COMPANIONS:
            return _COMPANIONS[kind]
    # A head for multi-token prediction has its model's architecture, but only the last layers.
    predicts = any(n for k, n in headers[0].integers.items() if k.endswith(b"nextn_predict_layers"))
    if predicts and not any(header.has_first_layer for header in headers):
        return "a draft head"
    return None


def refuse_lfs_pointer(path: Path) -> None:
    """A `git clone` without LFS leaves a few lines of text where the weights belong."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ModelError(f"{path} is a Git LFS pointer, not the model: run `git lfs pull`")


def _read_header(path: Path) -> "_Header":
    if not path.is_file():
        raise ModelError(f"{path} is not a regular file")
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        start = file.read(4)
        if start != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file" if start else f"{path} is empty")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                header = _Header(data)
            except ValueError as error:
                raise ModelError(f"{path} {error}") from None
            if len(data) < header.file_size:
                raise ModelError(
                    f"{path} is truncated: it has {len(data):,} of {header.file_size:,} bytes"
                )
    return header


class _Header:
    """One pass over a header. A ValueError's text completes a sentence about the file."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._position = len(b"GGUF")
        version = self._number("<I")
        if version not in _VERSIONS:
            raise ValueError(f"has GGUF version {version}; only 2 and 3 are supported")
        self.tensor_count = self._count()
        self.integers: dict[bytes, int] = {}
        self.kinds: list[bytes] = []
        self.has_first_layer = self.has_classifier = False
        for _ in range(self._count()):
            self._read_setting()
        weights_size = max((self._tensor_end() for _ in range(self.tensor_count)), default=0)
        alignment = self.integers.get(b"general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if alignment <= 0:
            raise ValueError(f"is corrupt: its alignment is {alignment}")
        padding = -self._position % alignment if weights_size else 0
        self.file_size = self._position + padding + weights_size

    def _read_setting(self) -> None:
        key = self._name()
        if not key:
            raise ValueError("is corrupt: its header has a setting with no name")
        kind, count = self._number("<I"), 1
        if kind == GGUFValueType.ARRAY:
            kind, count = self._number("<I"), self._count()
        elif kind in _SCALARS and _SCALARS[kind] not in ("<f", "<d"):
            self.integers[key] = self._number(_SCALARS[kind])
            return
        elif kind == GGUFValueType.STRING and key in _KIND_KEYS:
            self.kinds.append(self._name())
            return
        if kind == GGUFValueType.STRING:
            for _ in range(count):
                self._skip(self._number("<Q"))
        elif kind in _SCALARS:
            self._skip(count * struct.calcsize(_SCALARS[kind]))
        else:
            raise ValueError(f"is corrupt: its header has a value of unknown type {kind}")

    def _tensor_end(self) -> int:
        name, dimensions = self._name(), self._number("<I")
        if not name or dimensions > _MAX_DIMENSIONS:
            raise ValueError("is corrupt: its list of tensors is damaged")
        self.has_first_layer |= name.startswith(b"blk.0.")
        self.has_classifier |= name in (b"cls.weight", b"cls.output.weight")
        elements = math.prod(self._number("<Q") for _ in range(dimensions))
        # llama.cpp may know types that the gguf package does not yet, so those pass.
        block_elements, block_bytes = _BLOCKS.get(self._number("<I"), (1, 0))
        return self._number("<Q") + elements // block_elements * block_bytes

    def _name(self) -> bytes:
        start = self._skip(self._count())
        return self._data[start : self._position]

    def _count(self) -> int:
        """A number of things that follow, each of at least one byte."""
        count = self._number("<Q")
        self._require(count)
        return count

    def _number(self, layout: str) -> int:
        start = self._skip(struct.calcsize(layout))
        return int(struct.unpack_from(layout, self._data, start)[0])

    def _skip(self, size: int) -> int:
        """Returns where the skipped bytes start."""
        self._require(size)
        self._position += size
        return self._position - size

    def _require(self, size: int) -> None:
        if self._position + size > len(self._data):
            raise ValueError("is truncated or corrupt: its header runs past the end of the file")
