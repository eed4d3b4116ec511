"""Other people's corpora, vocabularies and templates, which live outside the repository."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("GRAMSERVE_SHARED", Path(__file__).parents[2] / "shared"))


def shared_path(name):
    """The path of a shared file. Skips the calling test when it is absent."""
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{path} is absent; set GRAMSERVE_SHARED", allow_module_level=True)
    return path
