"""Which projector goes with a model, by their names. With the wrong one it would see nonsense."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from gramserve.errors import ModelError
from gramserve.models import cache
from gramserve.models.choice import may_be_model, names_quant, without_quant
from gramserve.models.gguf_files import unsplit

_PRECISIONS = ("f16", "bf16", "q8_0", "f32")  # best first: a projector is small, and sensitive
_NOT_OF_A_NAME = {"mmproj", "model", "gguf", "ud", "i1", "imatrix"}


def is_projector(name: str) -> bool:
    file = PurePosixPath(name).name.lower()
    return "mmproj" in file and file.endswith(".gguf") and not file.startswith(".")


def choose_projector(model: str, names: Iterable[str]) -> str | None:
    """The model's own folder comes first, since each folder of a repository may hold another."""
    names, folder = sorted(names), PurePosixPath(model).parent
    beside = [name for name in names if PurePosixPath(name).parent == folder]
    return _fitting(model, beside) or _fitting(model, names)


def find_projector(model: Path, mmproj: Path | None) -> Path | None:
    """What `--mmproj` comes to."""
    if mmproj is None:
        return projector_beside(model)
    if str(mmproj).lower() == "none":
        return None
    path = Path(os.path.expanduser(mmproj))  # noqa: PTH111 (Path's raises on ~unknown)
    if not path.is_file():
        raise ModelError(f"--mmproj: {mmproj} is not a file")
    return path


def projector_beside(model: Path) -> Path | None:
    """In the model's folder, or in the one above if that is a folder for its quantization.

    A download's may be anywhere in its repository, as when it was chosen.
    """
    top = model.parent
    if snapshot := cache.snapshot_of(model):
        top, names = snapshot, _whole_files(snapshot, "**/*")
    elif found := choose_projector(model.name, _whole_files(top, "*")):
        return top / found
    elif top.name and _is_for_quant(top.name, model.name):
        top = top.parent
        names = [*_whole_files(top, "*"), *filter(may_be_model, _whole_files(top, "*/*"))]
    else:
        return None
    found = choose_projector(model.relative_to(top).as_posix(), names)
    return top / found if found else None


def _fitting(model: str, names: list[str]) -> str | None:
    """One that is named for the model. Or any, if there is only one model and one projector."""
    projectors = list(filter(is_projector, names))
    fitting = [name for name in projectors if _family(name) == _family(model)]
    if not fitting and _is_one_family(filter(may_be_model, names)):
        nameless = [name for name in projectors if not _family(name)]
        fitting = nameless or (projectors if _is_one_family(projectors) else [])
    return min(fitting, key=_rank, default=None)


def _is_for_quant(folder: str, model: str) -> bool:
    """Such as Q8_0/ or NAME-Q8_0/."""
    return not _family(folder) or (names_quant(folder) and _family(folder) == _family(model))


def _whole_files(folder: Path, pattern: str) -> list[str]:
    return [str(file.relative_to(folder)) for file in folder.glob(pattern) if file.is_file()]


def _stem(name: str) -> str:
    return unsplit(PurePosixPath(name).name).lower()


def _family(name: str) -> str:
    """The same for Qwen3-VL-2B-Q4_K_M.gguf and mmproj-Qwen3VL-2B-F16.gguf."""
    words = re.split(r"[-._ ]", without_quant(_stem(name)))
    return "".join(word for word in words if word not in _NOT_OF_A_NAME)


def _is_one_family(names: Iterable[str]) -> bool:
    return len(set(map(_family, names))) == 1


def _rank(name: str) -> int:
    has = (re.search(rf"(?<![a-z0-9]){each}(?![a-z0-9])", _stem(name)) for each in _PRECISIONS)
    return next((rank for rank, found in enumerate(has) if found), len(_PRECISIONS))
