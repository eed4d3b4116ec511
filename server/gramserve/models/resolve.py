"""Decides what a model's name means, and does as little work as gets its file.

`hub` and `convert` are imported on first need, so a start from the cache pays for neither.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gramserve.errors import ModelError
from gramserve.models import cache
from gramserve.models.choice import choose_gguf, may_be_model, names_quant
from gramserve.models.errors import Unconvertible
from gramserve.models.gguf_files import all_parts, check_gguf
from gramserve.models.projectors import choose_projector

REPOSITORY = re.compile(
    r"(?:(?:https://)?(?:huggingface|hf)\.co/)?"
    r"(?P<repo>\w[\w.-]*/\w[\w.-]*)/?(?::(?P<quant>\w[\w.-]*(?:/\w[\w.-]*)*))?",
    re.ASCII,
)
_BUILDS_PAGE = "https://huggingface.co/models?library=gguf&other=base_model:quantized:"


def resolve_model(spec: str) -> Path:
    """Return the GGUF file to load for a file, a folder or `OWNER/REPO[:QUANT]`.

    Downloads and converts what is not cached yet. For a split model, returns the first part.
    A download brings the model's projector too, if its repository has one.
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
    named = REPOSITORY.fullmatch(spec)
    if not named or (path.suffix.lower() == ".gguf" and not named["quant"]):
        raise ModelError(f"{spec} is not an existing file or folder, nor OWNER/REPO[:QUANT]")
    return _from_hub(named["repo"], named["quant"])


def _from_folder(folder: Path) -> Path:
    names = _model_files(folder)
    if chosen := choose_gguf(names, None, str(folder)):
        return folder / chosen
    with _advising(str(folder), folder):
        _require_safetensors(names, str(folder))
        target = cache.converted_folder(folder)
        if not target.exists():
            cache.remember_source(target, folder)
            _convert(folder, target, folder.resolve().name)
            cache.drop_older_conversions(target)
    return target


def _model_files(folder: Path) -> list[str]:
    """A folder's own files, and the GGUF files one level down.

    Beside a model, only subfolders that are named for a quantization count, and not `old/`.
    """
    own = [file.name for file in folder.iterdir()]
    has_model = any(name.endswith(".safetensors") or may_be_model(name) for name in own)
    return own + [
        f"{file.parent.name}/{file.name}"
        for file in folder.glob("*/*.gguf")
        if not has_model or names_quant(file.parent.name)
    ]


def _from_hub(repo_id: str, quant: str | None) -> Path:
    converted = cache.converted_repository(repo_id)
    may_convert = quant is None or quant.upper() == "Q8_0"
    if may_convert and converted.exists():
        return converted
    if downloaded := cache.recall_download(repo_id, quant):
        return downloaded

    from gramserve.models.hub import Repository

    try:
        repository = Repository(repo_id)
    except ModelError as failure:
        return _without_hub(repo_id, quant, failure)
    if chosen := choose_gguf(repository.files, quant, repo_id):
        projector = choose_projector(chosen, repository.files)
        downloaded = repository.download([*all_parts(chosen), *filter(None, [projector])]) / chosen
        cache.remember_download(repo_id, quant, downloaded)
        return downloaded
    with _advising(repo_id):
        _require_safetensors(repository.files, repo_id)

    from gramserve.models.convert import DESCRIPTION_FILES, Checkpoint

    # The small files come first, so that an unsupported model is refused before its weights.
    folder = repository.download([name for name in DESCRIPTION_FILES if name in repository.files])
    with _advising(repo_id, folder):
        weight_files = Checkpoint(folder).weight_files
        if missing := set(weight_files) - set(repository.files):
            raise Unconvertible(f"{repo_id} has no {min(missing)}")
        if not may_convert:
            raise ModelError(
                f"{repo_id} has no GGUF files, and converts only to Q8_0: drop :{quant}"
            )
        repository.download(weight_files)
        _convert(folder, converted, repo_id.partition("/")[2])
    return converted


def _without_hub(repo_id: str, quant: str | None, failure: ModelError) -> Path:
    """Choose among the files on this disk. No record is made: the hub may offer a better one."""
    files = cache.downloaded_ggufs(repo_id)
    try:
        chosen = choose_gguf(files, quant, "Hugging Face's cache")
    except ModelError as error:
        raise ModelError(f"{str(failure).rstrip('.')}. {error}") from failure
    if not chosen:
        raise failure
    print(f"Using {chosen} from Hugging Face's cache: {failure}", file=sys.stderr)
    return files[chosen]


def _require_safetensors(names: list[str], source: str) -> None:
    if not any(name.endswith(".safetensors") for name in names):
        if companions := sorted(name for name in names if name.endswith(".gguf")):
            raise ModelError(f"{source} holds no model, only what goes with one: {companions[0]}")
        error = Unconvertible if "config.json" in names else ModelError
        raise error(f"{source} holds neither GGUF nor safetensors files")
    if "config.json" not in names:
        if "adapter_config.json" in names:
            raise ModelError(
                f"{source} is an adapter, not a model: make a GGUF file of it with llama.cpp's "
                "convert_lora_to_gguf.py, and give that to --lora"
            )
        raise Unconvertible(f"{source} has no config.json")


def _convert(folder: Path, target: Path, name: str) -> None:
    from gramserve.models.convert import Checkpoint

    cache.create_once(target, lambda path: Checkpoint(folder).write_gguf(path, name))


@contextmanager
def _advising(source: str, folder: Path | None = None) -> Iterator[None]:
    """Say what to do about a model that the converter refuses. Its files are in `folder`."""
    try:
        yield
    except Unconvertible as error:
        cause = str(error).replace(str(folder), source) if folder else error
        search = "" if source == str(folder) else f" (see {_BUILDS_PAGE}{source})"
        raise ModelError(
            f"{cause}. Give --model a GGUF build of it{search}, "
            "or make one with llama.cpp's convert_hf_to_gguf.py"
        ) from error
