import pytest

from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.live import LiveServer

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def live():
    """One server with real weights, for the whole session."""
    settings = Settings(model=SMALL_MODEL, context=2048, parallel=4)
    server = LiveServer(Runtime.load(settings), settings)
    yield server
    server.close()
