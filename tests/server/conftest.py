import pytest

from gramserve.engine import grammar_threads
from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.live import LiveServer

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine a step would go on without a late mask, and so change what tests count."""
    monkeypatch.setattr(grammar_threads, "PATIENCE_SECONDS", 60)


@pytest.fixture(scope="session")
def live():
    """One server with real weights, for the whole session."""
    settings = Settings(model=SMALL_MODEL, context=2048, parallel=4)
    server = LiveServer(Runtime.load(settings), settings)
    yield server
    server.close()
