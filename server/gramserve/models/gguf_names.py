"""What GGUF files' names say: their quantization, and their place in a split model."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from gramserve.models.errors import ModelError

_SPLIT = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")
# Published beside models: vision projectors, importance matrices and draft heads.
_COMPANION = re.compile(r"mmproj|^(imatrix|mtp-|dflash-|dspark-|eagle3-)|imatrix\.gguf$")
_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")


def all_parts(name: str) -> list[str]:
    """The names of every file of the model that this file belongs to, in order."""
    split = _SPLIT.fullmatch(name)
    if not split or not int(split["count"]):
        return [name]
    stem, count = split["stem"], int(split["count"])
    return [f"{stem}-{part:05}-of-{count:05}.gguf" for part in range(1, count + 1)]


def choose_gguf(names: Iterable[str], quant: str | None, source: str) -> str | None:
    """Pick one model's first file, or None if there is no GGUF model among the names."""
    models = sorted({all_parts(name)[0] for name in names if _is_model(name)})
    if not models:
        return None
    if quant is None and len(models) == 1:
        return models[0]
    for wanted in (quant,) if quant else _DEFAULT_QUANTS:
        if matches := _with_quant(models, wanted):
            break
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(PurePosixPath(name).name for name in matches or models)
    if quant and not matches:
        raise ModelError(f"{source} has no {quant} file; it has {choices}")
    raise ModelError(f"{source} holds several models; name one of {choices}")


def _is_model(name: str) -> bool:
    file = PurePosixPath(name).name.lower()
    return file.endswith(".gguf") and not file.startswith(".") and not _COMPANION.search(file)


def _with_quant(models: list[str], quant: str) -> list[str]:
    """The models with `quant` as their name or a whole word: Q6_K is not Q6_K_L, nor F16 BF16."""
    if named := [name for name in models if PurePosixPath(name).name.lower() == quant.lower()]:
        return named
    word = re.compile(rf"(?<![a-z0-9]){re.escape(quant)}(?!\w)", re.IGNORECASE)
    matches = [name for name in models if word.search(name)]
    # A model that is offered both whole and split is one choice.
    return [
        name
        for name in matches
        if not ((split := _SPLIT.fullmatch(name)) and f"{split['stem']}.gguf" in matches)
    ]
