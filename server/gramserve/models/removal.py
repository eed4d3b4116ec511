"""Deletes a cached model, file by file. A folder goes only once it is empty."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path

from huggingface_hub import DeleteCacheStrategy

from gramserve.errors import ModelError
from gramserve.models import cache
from gramserve.models.inventory import CachedModel
from gramserve.models.receipts import blob_of


def refuse_links(model: CachedModel) -> None:
    """gramserve makes no links in its own folder, so what one leads to is someone else's."""
    for path in model.made:
        if not cache.is_direct(path, cache.root()):
            raise ModelError(f"{model.name} stays: {path} is a link, or lies behind one")


def remove(model: CachedModel) -> None:
    with cache.lock(model.file) if model.is_conversion else nullcontext():
        # The receipts go last, so that a second try finishes what an interrupted one began.
        if model.fetched:
            _delete_downloads(model.fetched, cache.snapshots(model.repo_id))
        for path in model.made:
            path.unlink(missing_ok=True)
    _prune(model.made, cache.root())


def _delete_downloads(files: list[Path], snapshots: Path) -> None:
    """Commits that have the same file share its blob, which stays until the last of them goes."""
    in_use = {blob_of(file) for file in snapshots.glob("*/**/*") if file not in files}
    # The hub's client also knows the blobs that repositories share. Its own planner is no use
    # here, since it passes over a repository with so much as a broken link.
    DeleteCacheStrategy(
        files=frozenset(files),
        blobs=frozenset(map(blob_of, files)) - in_use - set(files),
        refs=frozenset(),
        repos=frozenset(),
        snapshots=frozenset(),
        expected_freed_size=0,
        cache_dir=cache.hub_root(),
    ).execute()
    repository = snapshots.parent
    if not (repository / "refs").exists():  # or another program's branch needs its snapshot
        _prune(files, snapshots)
        with suppress(OSError):
            for folder in (repository / "blobs", snapshots, repository):
                folder.rmdir()


def _prune(deleted: Iterable[Path], top: Path) -> None:
    """Delete the folders below `top` that these files have left empty."""
    folders = {folder for path in deleted for folder in path.parents if top in folder.parents}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):
            folder.rmdir()
