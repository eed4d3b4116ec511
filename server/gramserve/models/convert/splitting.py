"""Recognises how tokenizer.json cuts text into words, as one of the ways built into llama.cpp.

A near match would tokenize some texts wrongly and never say so. Only exact ones are accepted.
"""

from typing import Any

Stage = dict[str, Any]

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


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


def flatten(stage: Stage | None) -> list[Stage]:
    """A normalizer's, pre-tokenizer's or post-processor's steps, with sequences opened."""
    if stage is None:
        return []
    for key in ("normalizers", "pretokenizers", "processors"):
        if key in stage:
            return [step for inner in stage[key] for step in flatten(inner)]
    return [stage]


def byte_level_name(stages: list[Stage], ignore_merges: bool) -> str | None:
    for name, known, known_ignores in _BYTE_LEVEL:
        if ignore_merges == known_ignores and _same(stages, known):
            return name
    return None


def sentencepiece_adds_space(stages: list[Stage]) -> bool | None:
    return next((adds for adds, known in _SENTENCEPIECE if _same(stages, known)), None)


def _same(stages: list[Stage], known: list[Stage]) -> bool:
    # Older files leave out use_regex, which then is on.
    return len(stages) == len(known) and all(
        wanted.items() <= ({"use_regex": True} | stage).items()
        for stage, wanted in zip(stages, known, strict=True)
    )
