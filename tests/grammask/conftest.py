import pytest

from grammask import arena


@pytest.fixture
def at_once(monkeypatch):
    """Even a large grammar is released as it is dropped, not by another thread."""
    monkeypatch.setattr(arena, "_QUICK_BYTES", 1 << 40)
