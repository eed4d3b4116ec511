"""Which files in Hugging Face's cache are gramserve's to delete.

That cache is shared, and does not say who fetched a file. So each download leaves a receipt, which
holds only as long as the file is the same one. Without a receipt, a file is another program's.
"""

import os
from pathlib import Path

from gramserve.models import cache

_SUFFIX = ".receipt"


def write(repo_id: str, file: Path) -> None:
    receipt = path_for(repo_id, file)
    receipt.parent.mkdir(parents=True, exist_ok=True)
    receipt.write_bytes(_stamp(file))


def path_for(repo_id: str, file: Path) -> Path:
    return _folder(repo_id) / f"{file.relative_to(cache.snapshots(repo_id))}{_SUFFIX}"


def files(repo_id: str) -> list[Path]:
    """Every file of this repository that has a receipt, even if it is gone or was replaced."""
    folder = _folder(repo_id)
    return [
        cache.snapshots(repo_id) / receipt.relative_to(folder).with_suffix("")
        for receipt in sorted(folder.glob(f"*/**/*{_SUFFIX}"))
    ]


def holds(repo_id: str, file: Path) -> bool:
    """Whether this is the file that gramserve fetched, still where the hub's client put it."""
    blob, blobs = blob_of(file), cache.snapshots(repo_id).with_name("blobs")
    return (
        file.is_file()
        and (blob == file or blob.parent == blobs)
        and all(cache.is_direct(path.parent, cache.hub_root()) for path in (file, blob))
        and path_for(repo_id, file).read_bytes() == _stamp(file)
    )


def blob_of(file: Path) -> Path:
    """A snapshot's file is a link to its blob, or the blob itself on a disk without links."""
    return Path(os.path.normpath(file.parent / file.readlink())) if file.is_symlink() else file


def _folder(repo_id: str) -> Path:
    return cache.repository_folder(repo_id) / "fetched"


def _stamp(file: Path) -> bytes:
    status = file.stat()
    return f"{status.st_size} {status.st_mtime_ns}".encode()
