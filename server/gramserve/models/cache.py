"""The cache on disk. docs/models.md describes its layout.

A file has its final name only once it is whole and flushed, so a reader needs no lock and a
finished cache may be read-only. Writers take a lock that the system frees when they die.
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import constants

from gramserve.models.gguf_files import part_paths

# Raise this when an earlier cache cannot be read, or a model that it converted would be wrong.
VERSION = 1

_CONVERTED = "-Q8_0.gguf"


def root() -> Path:
    return Path(constants.HF_HOME, "gramserve", f"v{VERSION}").absolute()


def hub_root() -> Path:
    """Hugging Face's own cache, by the path that its client uses."""
    return Path(constants.HF_HUB_CACHE).resolve()


def snapshots(repo_id: str) -> Path:
    """Where the hub's client keeps this repository's files, in a folder for each commit."""
    return hub_root() / f"models--{repo_id.replace('/', '--')}" / "snapshots"


def snapshot_of(file: Path) -> Path | None:
    """The folder of a download's commit. None for a file that is no download."""
    pattern = hub_root(), "snapshots"
    return next((f for f in file.parents[:-3] if (f.parents[2], f.parent.name) == pattern), None)


def repository_folder(repo_id: str) -> Path:
    return root() / "hub" / repo_id


def repositories() -> list[str]:
    return [f"{folder.parent.name}/{folder.name}" for folder in root().glob("hub/*/*/")]


def converted_repository(repo_id: str) -> Path:
    return repository_folder(repo_id) / f"{repo_id.partition('/')[2]}{_CONVERTED}"


def converted_folder(folder: Path) -> Path:
    """Where this folder's conversion belongs. The place changes when its model files do."""
    folder = folder.resolve()
    state = "".join(
        f"{file.relative_to(folder)} {file.stat().st_size} {file.stat().st_mtime_ns}\n"
        for file in sorted([*folder.iterdir(), *folder.glob("additional_chat_templates/*")])
        if file.suffix in (".json", ".jinja", ".safetensors")
    )
    return _conversion(folder, _digest(state))


def is_conversion_of(folder: Path, file: Path) -> bool:
    """Whether the file was converted from any state of this folder, which may be gone."""
    return file == _conversion(Path(os.path.realpath(folder)), file.parent.name)


def folder_conversions() -> set[Path]:
    files = {file.with_suffix(".gguf") for file in root().glob("folders/*/*/?*.*")}
    return {file for file in files if file.name.endswith(_CONVERTED) and was_begun(file)}


def remember_source(conversion: Path, folder: Path) -> None:
    conversion.parent.mkdir(parents=True, exist_ok=True)
    conversion.with_suffix(".source").write_bytes(os.fsencode(folder.resolve()))


def recall_source(conversion: Path) -> Path | None:
    note = conversion.with_suffix(".source")
    return Path(os.fsdecode(note.read_bytes())) if note.exists() else None


def drop_older_conversions(current: Path) -> None:
    """Delete what was converted from earlier states of the same folder."""
    for state in current.parent.parent.iterdir():
        if state != current.parent:
            shutil.rmtree(state, ignore_errors=True)


def recall_download(repo_id: str, quant: str | None) -> Path | None:
    """The GGUF file that this name was last downloaded to, if it is still there."""
    record = download_record(repo_id, quant)
    if not record.exists():
        return None
    file = hub_root() / os.fsdecode(record.read_bytes())
    return file if is_whole(file) else None


def recorded_downloads(repo_id: str) -> dict[str | None, Path]:
    """The file that each quantization was last downloaded to, whether or not it is still there."""
    folder = repository_folder(repo_id)
    files: dict[str | None, Path] = {}
    for record in sorted(folder.rglob("*.path")):
        stem = record.relative_to(folder).with_suffix("").as_posix()
        quant = None if stem == "default" else stem
        if record == download_record(repo_id, quant):
            files[quant] = hub_root() / os.fsdecode(record.read_bytes())
    return files


def downloaded_ggufs(repo_id: str) -> dict[str, Path]:
    """The GGUF files that any program has fetched in full, by their names in the repository."""
    repo = snapshots(repo_id).parent
    if not repo.exists():  # the hub ignores case, and the cache keeps the name as it was typed
        alike = (each for each in repo.parent.glob("*") if each.name.lower() == repo.name.lower())
        repo = min(alike, default=repo)
    main = repo / "refs" / "main"
    current = os.fsdecode(main.read_bytes()).strip() if main.exists() else None
    # Of two files with one name, the later is kept: the main branch's, or else the newest.
    commits = sorted(repo.glob("snapshots/*"), key=lambda c: (c.name == current, c.stat().st_mtime))
    return {
        file.relative_to(commit).as_posix(): file
        for commit in commits
        for file in commit.rglob("*.gguf")
        if is_whole(file)
    }


def remember_download(repo_id: str, quant: str | None, file: Path) -> None:
    record = download_record(repo_id, quant)
    # Relative, so that the cache can be moved or mounted elsewhere.
    relative = file.relative_to(hub_root())
    with lock(record):
        _write_whole(record, lambda path: path.write_bytes(os.fsencode(relative)))


def create_once(target: Path, write: Callable[[Path], object]) -> None:
    """Have `write` make the target, unless another process makes it first."""
    with lock(target):
        if not target.exists():
            _write_whole(target, write)


def was_begun(target: Path) -> bool:
    return target.exists() or target.with_suffix(".partial").exists()


def with_working_files(target: Path) -> list[Path]:
    """A conversion or a record, and whatever may have been written beside it."""
    return [target, *(target.with_suffix(suffix) for suffix in (".partial", ".source", ".lock"))]


def is_direct(path: Path, top: Path) -> bool:
    """Whether the way from `top` down to this path has no link. `top` itself may be one."""
    return Path(os.path.realpath(path)) == top.resolve() / path.relative_to(top)


def is_whole(file: Path) -> bool:
    return all(part.is_file() for part in part_paths(file))


def lock(target: Path) -> AbstractContextManager[object]:
    target.parent.mkdir(parents=True, exist_ok=True)
    file_lock = FileLock(target.with_suffix(".lock"))
    try:
        return file_lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process to finish {target.name}", file=sys.stderr)
        return file_lock.acquire()


def download_record(repo_id: str, quant: str | None) -> Path:
    return repository_folder(repo_id) / f"{quant.upper() if quant else 'default'}.path"


def _write_whole(target: Path, write: Callable[[Path], object]) -> None:
    partial = target.with_suffix(".partial")
    try:
        write(partial)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _conversion(folder: Path, state: str) -> Path:
    return root() / "folders" / _digest(str(folder)) / state / f"{folder.name}{_CONVERTED}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
