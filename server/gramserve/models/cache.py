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

from gramserve.models.gguf_files import all_parts

# Raise this when the layout changes, or when a model that was converted earlier would be wrong.
VERSION = 1


def converted_repository(repo_id: str) -> Path:
    return _root() / "hub" / repo_id / f"{repo_id.partition('/')[2]}-Q8_0.gguf"


def converted_folder(folder: Path) -> Path:
    """Where this folder's conversion belongs. The place changes when its model files do."""
    folder = folder.resolve()
    state = "".join(
        f"{file.relative_to(folder)} {file.stat().st_size} {file.stat().st_mtime_ns}\n"
        for file in sorted([*folder.iterdir(), *folder.glob("additional_chat_templates/*")])
        if file.suffix in (".json", ".jinja", ".safetensors")
    )
    return _root() / "folders" / _digest(str(folder)) / _digest(state) / f"{folder.name}-Q8_0.gguf"


def drop_older_conversions(current: Path) -> None:
    """Delete what was converted from earlier states of the same folder."""
    for state in current.parent.parent.iterdir():
        if state != current.parent:
            shutil.rmtree(state, ignore_errors=True)


def recall_download(repo_id: str, quant: str | None) -> Path | None:
    """The GGUF file that this name was last downloaded to, if it is still there."""
    record = _download_record(repo_id, quant)
    if not record.exists():
        return None
    file = Path(constants.HF_HUB_CACHE, os.fsdecode(record.read_bytes()))
    return file if _is_whole(file) else None


def downloaded_ggufs(repo_id: str) -> dict[str, Path]:
    """The GGUF files that any program has fetched in full, by their names in the repository."""
    root = Path(constants.HF_HUB_CACHE, f"models--{repo_id.replace('/', '--')}")
    if not root.exists():  # the hub ignores case, and the cache keeps the name as it was typed
        alike = (each for each in root.parent.glob("*") if each.name.lower() == root.name.lower())
        root = min(alike, default=root)
    main = root / "refs" / "main"
    current = os.fsdecode(main.read_bytes()).strip() if main.exists() else None
    # Of two files with one name, the later is kept: the main branch's, or else the newest.
    commits = sorted(root.glob("snapshots/*"), key=lambda c: (c.name == current, c.stat().st_mtime))
    return {
        file.relative_to(commit).as_posix(): file
        for commit in commits
        for file in commit.rglob("*.gguf")
        if _is_whole(file)
    }


def remember_download(repo_id: str, quant: str | None, file: Path) -> None:
    record = _download_record(repo_id, quant)
    # Relative, so that the cache can be moved or mounted elsewhere.
    relative = file.relative_to(Path(constants.HF_HUB_CACHE).resolve())
    with _lock(record):
        _write_whole(record, lambda path: path.write_bytes(os.fsencode(relative)))


def create_once(target: Path, write: Callable[[Path], object]) -> None:
    """Have `write` make the target, unless another process makes it first."""
    with _lock(target):
        if not target.exists():
            _write_whole(target, write)


def _is_whole(file: Path) -> bool:
    return all(file.with_name(name).is_file() for name in all_parts(file.name))


def _write_whole(target: Path, write: Callable[[Path], object]) -> None:
    partial = target.with_suffix(".partial")
    try:
        write(partial)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _lock(target: Path) -> AbstractContextManager[object]:
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_suffix(".lock"))
    try:
        return lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process to finish {target.name}", file=sys.stderr)
        return lock.acquire()


def _download_record(repo_id: str, quant: str | None) -> Path:
    return _root() / "hub" / repo_id / f"{quant.upper() if quant else 'default'}.path"


def _root() -> Path:
    return Path(constants.HF_HOME, "gramserve", f"v{VERSION}")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
