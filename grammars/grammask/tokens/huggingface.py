"""Each token's bytes, from a Hugging Face tokenizer.

They are read from the tokenizer's JSON. Decoding a token alone would lose its leading space, and
any part of a character.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

# Byte-level BPE writes a visible byte as itself, and the others as the characters from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_INVISIBLE = [byte for byte in range(256) if byte not in _VISIBLE]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(code): byte for code, byte in enumerate(_INVISIBLE, 0x100)
}
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")

Step = dict[str, Any]


class HuggingFaceTokenizer:
    def __init__(
        self, tokenizer: Any, eos_ids: int | Iterable[int] | None, size: int | None
    ) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not hasattr(backend, "to_str"):
            raise TypeError(
                "expected a tokenizers.Tokenizer, or a transformers tokenizer that is backed by"
                f" one, not {type(tokenizer).__name__}"
            )
        spec = json.loads(backend.to_str())
        self.pieces = _pieces(spec, size)
        self.eos_ids = _ids(
            getattr(tokenizer, "eos_token_id", None) if eos_ids is None else eos_ids
        )
        if not self.eos_ids:
            raise ValueError("no token ends a reply; give eos_ids")
        self.added_tokens: dict[str, int] = {
            token["content"]: token["id"]
            for token in spec["added_tokens"]
            if token["id"] < len(self.pieces)
        }
        encoder = type(backend).from_str(json.dumps(_for_mid_text(spec)))
        self._encoder = encoder.compile() if hasattr(encoder, "compile") else encoder  # from 1.0 on

    def encode(self, text: bytes) -> Sequence[int]:
        encoding = self._encoder.encode(text.decode(errors="replace"), add_special_tokens=False)
        return [int(token) for token in encoding.ids if token < len(self.pieces)]


def _ids(tokens: int | Iterable[int] | None) -> list[int]:
    """A model's configuration holds one id, a list of them, or None."""
    if tokens is None:
        return []
    return [*map(int, tokens)] if isinstance(tokens, Iterable) else [int(tokens)]


def _pieces(spec: Step, size: int | None) -> list[bytes]:
    model, decode = spec["model"], _decoder(spec)
    if isinstance(model["vocab"], dict):
        texts = {token: text for text, token in model["vocab"].items()}
        unknown = model["vocab"].get(model.get("unk_token"))
    else:  # Unigram lists each text with its score
        texts = {token: text for token, (text, _) in enumerate(model["vocab"])}
        unknown = model.get("unk_id")
    pieces = {token: decode(text) for token, text in texts.items() if token != unknown}

    added = {token["id"]: token for token in spec["added_tokens"]}
    for token, entry in added.items():
        piece = decode(entry["content"])
        # `tokenizers` 1.0 decodes an added "café" as it is written, and 0.x as byte-level text.
        is_ambiguous = decode is _byte_level and piece != entry["content"].encode()
        pieces[token] = b"" if entry["special"] or is_ambiguous else piece

    if size is None:
        size = max([*texts, *added], default=-1) + 1
    elif size <= (last := max(texts.keys() - added.keys(), default=-1)):
        raise ValueError(f"size is {size:,}, but the tokenizer has ordinary tokens up to {last:,}")
    return [pieces.get(token, b"") for token in range(size)]


def _decoder(spec: Step) -> Callable[[str], bytes]:
    steps = [*_steps(spec["decoder"])]
    kinds = [step["type"] for step in steps]
    if kinds == ["ByteLevel"]:
        return _byte_level

    def refusal() -> ValueError:
        return ValueError(
            f"the tokenizer's decoder is {' + '.join(kinds) or 'missing'}; only those of"
            " byte-level BPE and SentencePiece give each token bytes of its own"
        )

    replacements = []
    for index, step in enumerate(steps):
        match step:
            case {"type": "Metaspace", "replacement": mark}:
                replacements.append((mark, " "))
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                replacements.append((old, new))
            case {"type": "ByteFallback" | "Fuse"}:
                pass
            case {"type": "Strip"} if "Fuse" in kinds[:index]:
                pass  # of the whole text, not of each token
            case _:
                raise refusal()
    if not replacements:
        raise refusal()

    def sentencepiece(text: str) -> bytes:
        if "ByteFallback" in kinds and (byte := _BYTE_TOKEN.fullmatch(text)):
            return bytes.fromhex(byte[1])
        for old, new in replacements:
            text = text.replace(old, new)
        return text.encode()

    return sentencepiece


def _byte_level(text: str) -> bytes:
    try:
        return bytes(_BYTE_OF[char] for char in text)
    except KeyError:
        return text.encode()


def _steps(stage: Step | None) -> Iterator[Step]:
    """A stage of the tokenizer, with its sequences flattened."""
    if stage and stage["type"] == "Sequence":
        [inner] = (value for value in stage.values() if isinstance(value, list))
        for step in inner:
            yield from _steps(step)
    elif stage:
        yield stage


def _for_mid_text(spec: Step) -> Step:
    """A tokenizer that adds no space to a text and drops none, and neither pads nor cuts it."""
    stages = spec.keys() & {"normalizer", "piece_normalizer", "pre_tokenizer"}
    changed = {stage: _keeping_spaces(spec[stage]) for stage in stages if spec[stage]}
    return spec | changed | {"padding": None, "truncation": None}


def _keeping_spaces(step: Step) -> Step | None:
    match step:
        case {"type": "Sequence"}:
            [key] = (key for key in step if isinstance(step[key], list))
            return step | {key: [*filter(None, map(_keeping_spaces, step[key]))]}
        case {"type": "Prepend" | "PrefixSpace" | "WhitespaceSplit"}:
            return None
        case {"type": "ByteLevel", "add_prefix_space": True}:
            return step | {"add_prefix_space": False}
        case {"type": "Metaspace", "prepend": _}:  # as `tokenizers` 1.0 writes it
            return step | {"prepend": "never", "whitespace_match": "only_space"}
        case {"type": "Metaspace"}:
            return step | {"prepend_scheme": "never"}
    return step
