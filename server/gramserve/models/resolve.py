"""Decides what a model's name means, and does as little work as gets its file.

`hub` and `convert` are imported on first need, so a start from the cache pays for neither.
"""

import os
import re
from pathlib import Path

from gramserve.errors import ModelError
from gramserve.models import cache
from gramserve.models.gguf_files import all_parts, check_gguf, choose_gguf

_REPOSITORY = re.compile(
    r"(?:(?:https://)?(?:huggingface|hf)\.co/)?"
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)/?(?::(?P<quant>\w[\w.-]*))?",
    re.ASCII,
)


def resolve_model(spec: str) -> Path:
    """Return the GGUF file to load for a file, a folder or `OWNER/REPO[:QUANT]`.

    Downloads and converts what is not cached yet. For a split model, returns the first part.
    """
    try:
        return check_gguf(_find(spec.strip()))
    except OSError as error:
        raise ModelError(f"cannot prepare {spec}: {error}") from error


def _find(spec: str) -> Path:
    if not spec:
        raise ModelError("the model's name is empty: give a GGUF file, a folder or OWNER/REPO")
    path = Path(os.path.expanduser(spec)).absolute()  # noqa: PTH111 (Path's raises on ~unknown)
    if path.is_dir():
        return _from_folder(path)
    if path.exists():
        if path.suffix == ".safetensors":
            raise ModelError(f"{path} holds only weights: give its folder, {path.parent}")
        return path
    named = _REPOSITORY.fullmatch(spec)
    if not named or (path.suffix.lower() == ".gguf" and not named["quant"]):
        raise ModelError(f"{spec} is not an existing file or folder, nor OWNER/REPO[:QUANT]")
    return _from_hub(named["repo"], named["quant"])


def _from_folder(folder: Path) -> Path:
    names = [file.name for file in folder.iterdir()]
    if chosen := choose_gguf(names, None, str(folder)):
        return folder / chosen
    if not any(name.endswith(".safetensors") for name in names):
        raise ModelError(f"{folder} holds neither GGUF nor safetensors files")
    target = cache.converted_folder(folder)
    if not target.exists():
        _convert(folder, target, folder.resolve().name)
        cache.drop_older_conversions(target)
    return target


def _from_hub(repo_id: str, quant: str | None) -> Path:
    converted = cache.converted_repository(repo_id)
    may_convert = quant is None or quant.upper() == "Q8_0"
    if may_convert and converted.exists():
        return converted
    downloaded = cache.recall_download(repo_id, quant)
    if downloaded and all(downloaded.with_name(n).exists() for n in all_parts(downloaded.name)):
        return downloaded

    from gramserve.models.hub import Repository

    repository = Repository(repo_id)
    if chosen := choose_gguf(repository.files, quant, repo_id):
        downloaded = repository.download(all_parts(chosen)) / chosen
        cache.remember_download(repo_id, quant, downloaded)
        return downloaded
    if not any(name.endswith(".safetensors") for name in repository.files):
        raise ModelError(f"{repo_id} holds neither GGUF nor safetensors files")
    if not may_convert:
        raise ModelError(f"{repo_id} has no GGUF files, and converts only to Q8_0: drop :{quant}")
    if "config.json" not in repository.files:
        raise ModelError(f"{repo_id} has no config.json: use a GGUF build of the model")

    from gramserve.models.convert import DESCRIPTION_FILES, Checkpoint

    # The small files come first, so that an unsupported model is refused before its weights.
    folder = repository.download([name for name in DESCRIPTION_FILES if name in repository.files])
    repository.download(Checkpoint(folder).weight_files)
    _convert(folder, converted, repo_id.partition("/")[2])
    return converted


def _convert(folder: Path, target: Path, name: str) -> None:
    from gramserve.models.convert import Checkpoint

    cache.create_once(target, lambda path: Checkpoint(folder).write_gguf(path, name))
