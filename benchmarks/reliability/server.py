"""A server in a child process, on a free loopback port."""

import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from prometheus_client.parser import text_string_to_metric_families

CHAT = "/v1/chat/completions"
LOG = Path("build/server.log")
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HANG_SECONDS = 120  # of silence

Body = dict[str, Any]


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    url: str
    http: httpx2.Client

    def metrics(self) -> dict[str, float]:
        """Each metric, summed over its labels."""
        families = text_string_to_metric_families(self._scrape())
        return {
            family.name.removeprefix("gramserve_"): sum(each.value for each in family.samples)
            for family in families
        }

    def resident_bytes(self) -> float:
        """Of the server's own process, without any children."""
        return float(re.findall(r"(?m)^process_resident_memory_bytes (.*)", self._scrape())[0])

    def _scrape(self) -> str:
        return self.http.get("/metrics").text

    def becomes_idle(self, seconds: float = 30) -> bool:
        deadline = time.monotonic() + seconds
        while (now := self.metrics()).get("running") or now.get("waiting"):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True


@contextmanager
def serving(model: str = SMALL_MODEL, *flags: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [str(Path(sys.executable).with_name("gramserve")), "serve", f"--model={model}"]
    command += ["--host=127.0.0.1", f"--port={port}", "--drain-seconds=1", *flags]
    no_reuse = httpx2.Limits(max_keepalive_connections=0)
    LOG.parent.mkdir(exist_ok=True)
    with (
        LOG.open("wb") as log,
        subprocess.Popen(command, stderr=log) as process,
        httpx2.Client(base_url=url, timeout=HANG_SECONDS, limits=no_reuse, trust_env=False) as http,
    ):
        try:
            while not _is_ready(http):
                if process.poll() is not None:
                    raise SystemExit(f"The server did not start. See {LOG}.")
                time.sleep(0.2)
            yield Server(process, url, http)
        finally:
            process.terminate()


def _is_ready(http: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return http.get("/health").is_success
    return False


def events(response: httpx2.Response) -> Iterator[Body]:
    """Split as bytes: to `iter_lines`, a U+2028 in a reply would end a line."""
    rest = b""
    for data in response.iter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        yield from (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
