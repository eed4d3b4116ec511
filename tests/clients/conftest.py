import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gramserve.protocols.fields import GenerationFields


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """The clients send no seed, and sample at temperature 1. This makes their runs repeatable."""
    sampling = GenerationFields.sampling
    monkeypatch.setattr(
        GenerationFields, "sampling", lambda fields: sampling(fields.model_copy(update={"seed": 0}))
    )


@pytest.fixture
def proxy():
    """The address of a proxy that lets nothing out, and fails the test if it was asked to."""
    requests = []

    class Refuser(BaseHTTPRequestHandler):  # with no methods, it answers 501
        def log_message(self, *_):
            requests.append(self.requestline)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
    assert not requests, "the client tried to reach another host"
