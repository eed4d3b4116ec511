"""Which projector goes with a model, by their names. With the wrong one it would see nonsense."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from gramserve.errors import ModelError
from gramserve.models.choice import may_be_model, names_quant
from gramserve.models.gguf_files import unsplit

_PRECISIONS = ("f16", "bf16", "q8_0", "f32")  # best first: a projector is small, and sensitive
_NOT_OF_A_NAME = {"mmproj", "model", "gguf", "ud", "i1", "imatrix"}


def is_projector(name: str) -> bool:
    file = PurePosixPath(name).name.lower()
    return "mmproj" in file and file.endswith(".gguf") and not file.startswith(".")


def choose_projector(model: str, names: Iterable[str]) -> str | None:
    """One that is named for the model. Or any, if there is only one model and one projector."""
    names = sorted(names)
    projectors = list(filter(is_projector, names))
    fitting = [name for name in projectors if _family(name) == _family(model)]
    if not fitting and _is_one_family(filter(may_be_model, names)):
        nameless = [name for name in projectors if not _family(name)]
        fitting = nameless or (projectors if _is_one_family(projectors) else [])
    return min(fitting, key=_rank, default=None)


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
    """In the model's folder, or in the one above if that is a folder for its quantization."""
    folder = model.parent
    if found := choose_projector(model.name, _whole_files(folder, "*")):
        return folder / found
    if folder.name and not _family(folder.name):
        names = [*_whole_files(folder.parent, "*"), *_whole_files(folder.parent, "*/*")]
        found = choose_projector(model.name, (n for n in names if "/" not in n or may_be_model(n)))
    return folder.parent / found if found else None


def _whole_files(folder: Path, pattern: str) -> list[str]:
    return [str(file.relative_to(folder)) for file in folder.glob(pattern) if file.is_file()]


def _words(name: str) -> list[str]:
    return re.split(r"[-. ]", unsplit(PurePosixPath(name).name).lower().replace("mmproj_", ""))


def _family(name: str) -> str:
    """The same for Qwen3-VL-2B-Q4_K_M.gguf and mmproj-Qwen3VL-2B-F16.gguf."""
    words = (word for word in _words(name) if not (word in _NOT_OF_A_NAME or names_quant(word)))
    return "".join(words).replace("_", "")


def _is_one_family(names: Iterable[str]) -> bool:
    return len(set(map(_family, names))) == 1


def _rank(name: str) -> int:
    words = _words(name)
    return next((rank for rank, each in enumerate(_PRECISIONS) if each in words), len(_PRECISIONS))
