"""Running an installed server as its user would. Only `make check-*` collects this folder."""

import re
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATE = r"\d{4}-\d{2}-\d{2}"
QUESTION = {
    "messages": [{"role": "user", "content": "When did the first person walk on the Moon?"}],
    "regex": DATE,
}


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.2)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def client(port):
    return httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False)


def is_healthy(http):
    try:
        return http.get("/health").status_code == 200
    except httpx2.TransportError:
        return False


def ask(http):
    """Send a constrained request, check the reply, and return its id."""
    reply = http.post("/v1/chat/completions", json=QUESTION).raise_for_status().json()
    [choice] = reply["choices"]
    assert choice["finish_reason"] == "stop"
    assert re.fullmatch(DATE, choice["message"]["content"])
    return reply["id"]


@contextmanager
def serving(command, port, **options):
    """A client of the server that `command` starts, which must exit cleanly on SIGTERM."""
    with subprocess.Popen(command, **options) as server, client(port) as http:
        try:
            wait_for(lambda: server.poll() is not None or is_healthy(http))
            assert server.poll() is None
            yield http
        finally:
            server.terminate()
    assert server.returncode == 0
