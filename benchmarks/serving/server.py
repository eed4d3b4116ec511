"""gramserve in a child process, and what can be known only about our own side."""

import resource
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx2
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.serving.client import Client

CONTEXT = 8192  # stated, since the two servers' defaults differ
F16_BYTES = 2


@contextmanager
def serving(model: Path, threads: int, peer: Path | None = None) -> Iterator[str]:
    """Yields the URL of a server with default settings: gramserve, or the llama-server `peer`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [peer] if peer else [Path(sys.executable).with_name("gramserve"), "serve"]
    flags = ["--model", model, "--threads", str(threads), "--port", str(port)]
    flags += ["--ctx-size" if peer else "--context", str(CONTEXT)]
    with subprocess.Popen([*command, *flags]) as process:
        try:
            _wait_until_ready(url, process)
            yield url
        finally:
            process.terminate()


def _wait_until_ready(url: str, process: subprocess.Popen[bytes]) -> None:
    while process.poll() is None:
        with suppress(httpx2.TransportError):
            if httpx2.get(f"{url}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    raise SystemExit("The server did not start.")


def decode_seconds(client: Client) -> float:
    """The time that the server has spent in `llama_decode`."""
    families = text_string_to_metric_families(client.http.get("/metrics").text)
    (family,) = (family for family in families if family.name == "gramserve_decode_seconds")
    return family.samples[0].value


def memory(model: Path) -> dict[str, int]:
    """In bytes. Call it after the server has exited."""
    fields = gguf.GGUFReader(model).fields
    architecture = fields["general.architecture"].contents()

    def size(name: str) -> int:
        return int(fields[f"{architecture}.{name}"].contents())

    if f"{architecture}.attention.key_length" in fields:
        head = size("attention.key_length")
    else:
        head = size("embedding_length") // size("attention.head_count")
    cell = 2 * F16_BYTES * head * size("attention.head_count_kv") * size("block_count")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return {
        "peak": peak if sys.platform == "darwin" else 1024 * peak,
        "model": model.stat().st_size,
        "kv_cache": cell * min(CONTEXT, size("context_length")),
    }
