import pytest

from gramserve.backend.load import load_backend
from tests.server.backend.tiny import write_model


@pytest.fixture
def tiny_path(tmp_path):
    return write_model(tmp_path / "tiny.gguf", "llama")


@pytest.fixture
def backend(tiny_path):
    backend = load_backend(tiny_path, threads=1, context=256, parallel=2)
    yield backend
    backend.context.close()
