import pytest

from gramserve.settings import Settings
from gramserve.startup import load_model
from tests.server.live import LiveServer

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def live():
    """One server with real weights, for the whole session."""
    settings = Settings(model=SMALL_MODEL, context=2048, parallel=4)
    server = LiveServer(load_model(settings), settings)
    yield server
    server.close()
