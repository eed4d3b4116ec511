"""The vocabulary, special tokens and chat template, from Hugging Face's files.

tokenizer.json must cut text into words exactly as one of llama.cpp's built-in ways does. A near
match would tokenize some texts wrongly and never say so.
"""

from pathlib import Path
from typing import Any, Literal

import gguf
from gguf import TokenType
from pydantic import BaseModel, Field, NonNegativeInt

from gramserve.errors import ModelError
from gramserve.models.convert.config import Config, read_json, read_optional_json
from gramserve.models.errors import Unconvertible

_BYTE_TOKENS = frozenset(f"<0x{byte:02X}>" for byte in range(256))

Stage = dict[str, Any]

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class _Bpe(BaseModel):
    type: Literal["BPE"] = "BPE"
    vocab: dict[str, NonNegativeInt]
    merges: list[str | tuple[str, str]] = Field(min_length=1)
    unk_token: str | None = None
    byte_fallback: bool = False
    ignore_merges: bool = False
    continuing_subword_prefix: Literal["", None] = None
    end_of_word_suffix: Literal["", None] = None


class _AddedToken(BaseModel):
    id: NonNegativeInt
    content: str
    special: bool = False
    # GGUF has no place for these.
    lstrip: Literal[False] = False
    rstrip: Literal[False] = False
    single_word: Literal[False] = False


class _TokenizerFile(BaseModel):
    model: _Bpe
    added_tokens: list[_AddedToken] = []
    normalizer: Stage | None = None
    pre_tokenizer: Stage | None = None
    post_processor: Stage | None = None


class _NamedToken(BaseModel):
    content: str


class _NamedTemplate(BaseModel):
    name: str
    template: str


class _TokenizerConfig(BaseModel):
    bos_token: str | _NamedToken | None = None
    eos_token: str | _NamedToken | None = None
    chat_template: str | list[_NamedTemplate] | None = None


class _GenerationConfig(BaseModel):
    eos_token_id: int | list[int] | None = None


class Tokenizer:
    """A byte-level or SentencePiece-style BPE tokenizer that llama.cpp can reproduce."""

    def __init__(self, folder: Path, config: Config) -> None:
        self._path = folder / "tokenizer.json"
        self._file = file = read_json(self._path, _TokenizerFile)
        self._size = config.vocab_size
        self._ids = file.model.vocab | {token.content: token.id for token in file.added_tokens}
        if (last := max(self._ids.values(), default=0)) >= self._size:
            raise Unconvertible(f"{self._path} has token {last}, but vocab_size is {self._size}")

        stages = _flatten(file.normalizer) + _flatten(file.pre_tokenizer)
        self._adds_space = self._pre_tokenizer = None
        if file.model.byte_fallback:
            # llama.cpp aborts the process on a byte that has no token.
            if missing := _BYTE_TOKENS - file.model.vocab.keys():
                raise Unconvertible(f"{self._path} falls back to bytes, but lacks {min(missing)}")
            self._adds_space = _sentencepiece_adds_space(stages)
        else:
            self._pre_tokenizer = _byte_level_name(stages, file.model.ignore_merges)
        if self._adds_space is None and self._pre_tokenizer is None:
            steps = " + ".join(str(stage.get("type")) for stage in stages) or "no steps"
            raise Unconvertible(
                f"{self._path} splits text in a way that the converter does not know ({steps})"
            )

        settings = read_optional_json(folder / "tokenizer_config.json", _TokenizerConfig)
        generation = read_optional_json(folder / "generation_config.json", _GenerationConfig)
        self._templates = _read_templates(folder, settings)
        self._added_bos = self._valid_ids(self._opening_token())
        self._bos = self._valid_ids(self._added_bos, settings.bos_token, config.bos_token_id)
        self._ends = self._valid_ids(
            settings.eos_token, generation.eos_token_id, config.eos_token_id
        )
        if not self._ends:
            raise Unconvertible(f"{folder} names no end-of-text token in its vocabulary")

    def add_to(self, writer: gguf.GGUFWriter) -> None:
        tokens, types = self._tokens_and_types()
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        merges = [m if isinstance(m, str) else " ".join(m) for m in self._file.model.merges]
        if self._pre_tokenizer:
            writer.add_tokenizer_model("gpt2")
            writer.add_tokenizer_pre(self._pre_tokenizer)
            writer.add_token_merges(merges)
        else:
            writer.add_tokenizer_model("llama")
            writer.add_token_scores(_scores(tokens, merges))
            writer.add_add_space_prefix(bool(self._adds_space))
        for unknown in self._valid_ids(self._file.model.unk_token):
            writer.add_unk_token_id(unknown)
        writer.add_add_bos_token(bool(self._added_bos))
        # Left unset, llama.cpp would take a fixed id, which here is some ordinary token.
        writer.add_bos_token_id((self._bos or self._ends)[0])
        end_slots = (writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id)
        for add, token in zip(end_slots, self._ends, strict=False):
            add(token)
        if self._templates:
            writer.add_chat_template(
                [{"name": n, "template": t} for n, t in self._templates.items()]
            )

    def _tokens_and_types(self) -> tuple[list[str], list[TokenType]]:
        model = self._file.model
        # The embedding often has more rows than there are tokens.
        tokens = [f"[PAD{index}]" for index in range(self._size)]
        types = [TokenType.UNUSED] * self._size
        for text, index in model.vocab.items():
            is_byte = model.byte_fallback and text in _BYTE_TOKENS
            tokens[index], types[index] = text, TokenType.BYTE if is_byte else TokenType.NORMAL
        for added in self._file.added_tokens:
            tokens[added.id] = added.content
            types[added.id] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
        return tokens, types

    def _opening_token(self) -> str | None:
        """The token that the post-processor puts before every text."""
        for stage in _flatten(self._file.post_processor):
            match stage:
                case {"single": [{"SpecialToken": {"id": str(token)}}, *_]}:
                    return token
        return None

    def _valid_ids(self, *mentions: str | _NamedToken | int | list[int] | None) -> list[int]:
        """The distinct tokens of the vocabulary that these settings name, in order."""
        ids: list[int] = []
        for mention in mentions:
            match mention:
                case str(text) | _NamedToken(content=text):
                    ids.append(self._ids.get(text, -1))
                case int():
                    ids.append(mention)
                case list():
                    ids.extend(mention)
        return [token for token in dict.fromkeys(ids) if 0 <= token < self._size]


def _scores(tokens: list[str], merges: list[str]) -> list[float]:
    """llama.cpp joins the pair whose result scores highest, so earlier merges score higher."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(merges):
        ranks.setdefault(merge.replace(" ", ""), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def _read_templates(folder: Path, settings: _TokenizerConfig) -> dict[str, str]:
    """Chat templates by name. As in Transformers, a file wins over tokenizer_config.json."""
    if isinstance(settings.chat_template, str):
        templates = {"default": settings.chat_template}
    else:
        templates = {entry.name: entry.template for entry in settings.chat_template or ()}
    for name, path in (
        ("default", folder / "chat_template.jinja"),
        ("tool_use", folder / "additional_chat_templates" / "tool_use.jinja"),
    ):
        if path.exists():
            try:
                templates[name] = path.read_text(encoding="utf-8-sig")
            except UnicodeDecodeError as error:
                raise ModelError(f"{path} is not UTF-8 text") from error
    return templates


def _split_then_bytes(digits: str) -> list[Stage]:
    pattern = {"Regex": _WORDS.replace("DIGITS", digits)}
    return [
        {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False},
        {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
    ]


_GPT2: Stage = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_SPACE_TO_MARK: Stage = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}

# llama.cpp's name, the stages, and whether a word in the vocabulary skips the merges.
_BYTE_LEVEL = [
    ("gpt-2", [_GPT2], False),
    ("smollm", [{"type": "Digits", "individual_digits": True}, _GPT2], False),
    ("llama-bpe", _split_then_bytes(r"\p{N}{1,3}"), True),
    ("dbrx", _split_then_bytes(r"\p{N}{1,3}"), False),
    ("qwen2", _split_then_bytes(r"\p{N}"), False),
]

# Whether text gets a leading space, and the stages.
_SENTENCEPIECE = [
    (True, [{"type": "Prepend", "prepend": "▁"}, _SPACE_TO_MARK]),
    (False, [_SPACE_TO_MARK]),
    (False, [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}]),
]


def _flatten(stage: Stage | None) -> list[Stage]:
    """A normalizer's, pre-tokenizer's or post-processor's steps, with sequences opened."""
    if stage is None:
        return []
    for key in ("normalizers", "pretokenizers", "processors"):
        if key in stage:
            return [step for inner in stage[key] for step in _flatten(inner)]
    return [stage]


def _byte_level_name(stages: list[Stage], ignore_merges: bool) -> str | None:
    for name, known, known_ignores in _BYTE_LEVEL:
        if ignore_merges == known_ignores and _same(stages, known):
            return name
    return None


def _sentencepiece_adds_space(stages: list[Stage]) -> bool | None:
    return next((adds for adds, known in _SENTENCEPIECE if _same(stages, known)), None)


def _same(stages: list[Stage], known: list[Stage]) -> bool:
    # Older files leave out use_regex, which then is on.
    return len(stages) == len(known) and all(
        wanted.items() <= ({"use_regex": True} | stage).items()
        for stage, wanted in zip(stages, known, strict=True)
    )
