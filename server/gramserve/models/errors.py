"""The one error of this package."""

from pathlib import Path

_LFS_POINTER = b"version https://git-lfs"


class ModelError(Exception):
    """A model is missing, corrupt or unsupported. `str()` is one line for the user."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))


def refuse_lfs_pointer(path: Path) -> None:
    """A `git clone` without LFS leaves a few lines of text where the weights belong."""
    with path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise ModelError(f"{path} is a Git LFS pointer, not the model: run `git lfs pull`")
