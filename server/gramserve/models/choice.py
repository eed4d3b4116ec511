"""Which of a repository's or a folder's GGUF files is the model, going by their names.

Names must do, since the choice comes before the download. `check_gguf` then reads the header, and
refuses a companion whose name gave no sign.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath

from gramserve.errors import ModelError
from gramserve.models.gguf_files import all_parts, unsplit

_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)


# Published beside models, under names that no model has: projectors, importance matrices and
# draft heads.
_COMPANION = re.compile(
    r"mmproj|^imatrix|^(mtp|dflash\d*|dspark|eagle3)[-_.]|^(vocoder|tokenizer)-", re.IGNORECASE
)
# These mark a companion too, but X-MTP-Q4_K_M.gguf may be a whole model with its head built in.
_DOUBTFUL = _word(r"mtp|draft(?:er)?|dflash\d*|dspark|eagle\d*|assistant|lora")
# X-imatrix.gguf is an importance matrix, and X-Q4_K_M-imatrix.gguf a model made with one.
_IMATRIX = _word("imatrix")
_QUANTIZED = _word(r"[it]?q\d\w*|(?:mx|nv)fp\d")
_UNQUANTIZED = _word(r"b?fp?(?:16|32)")
# Other recipes for a quantization of the same name.
_VARIANT = _word("imatrix|ud|nomtp")


def choose_gguf(names: Iterable[str], quant: str | None, source: str) -> str | None:
    """Pick one model's first file, or None if there is no GGUF model among the names."""
    files = sorted({all_parts(name)[0] for name in names if may_be_model(name)})
    if not files:
        return None
    models = _one_of_each(_least(files, _doubt))
    if quant:
        asks_for_doubtful = _DOUBTFUL.search(quant)
        matches = _named(files, quant) or _with_quant(files if asks_for_doubtful else models, quant)
    else:
        defaults = (_with_quant(models, wanted) for wanted in _DEFAULT_QUANTS)
        matches = next(filter(None, defaults), models)
    if len(matches) == 1:
        return matches[0]
    if quant and not matches:
        if doubtful := _with_quant(files, quant):
            raise ModelError(
                f"{source} has {quant} only in what looks like a draft head or an adapter; "
                f"if it is a model, name it in full: {', '.join(doubtful)}"
            )
        raise ModelError(f"{source} has no {quant} file; it has {', '.join(models)}")
    raise ModelError(f"{source} holds several models; name one of {', '.join(matches)}")


def may_be_model(name: str) -> bool:
    path = PurePosixPath(name)
    return (
        path.suffix.lower() == ".gguf"
        and not any(part.startswith(".") for part in path.parts)
        and not _COMPANION.search(path.name)
        and not (_IMATRIX.search(path.name) and not _QUANTIZED.search(name))
    )


def names_quant(name: str) -> bool:
    return bool(_QUANTIZED.search(name) or _UNQUANTIZED.search(name))


def without_quant(name: str) -> str:
    return _UNQUANTIZED.sub("", _QUANTIZED.sub("", name))


def _named(files: list[str], wanted: str) -> list[str]:
    """The files with this path, or else with this name in any folder."""
    first = all_parts(wanted.lower())[0]
    return [name for name in files if name.lower() == first] or [
        name for name in files if name.lower().endswith(f"/{first}")
    ]


def _with_quant(models: list[str], quant: str) -> list[str]:
    """The models with `quant` as a whole word of their path: Q6_K is not Q6_K_L, nor F16 BF16."""
    word = re.compile(rf"(?<![a-z0-9]){re.escape(quant)}(?!\w)", re.IGNORECASE)
    matches = _one_of_each([name for name in models if word.search(name)])
    return _least(matches, lambda name: bool(_VARIANT.search(name)))


def _one_of_each(models: list[str]) -> list[str]:
    """A model that is offered both whole and split, perhaps in a subfolder, is one choice."""

    def is_offered_whole(name: str) -> bool:
        whole = unsplit(name)
        return whole != name and (whole in models or PurePosixPath(whole).name in models)

    return [name for name in models if not is_offered_whole(name)]


def _doubt(name: str) -> int:
    """Of the doubtful words, MTP is the one that whole models most often have."""
    return sum(1 if word.upper() == "MTP" else 2 for word in _DOUBTFUL.findall(name))


def _least(names: list[str], measure: Callable[[str], int]) -> list[str]:
    least = min(map(measure, names), default=0)
    return [name for name in names if measure(name) == least]
