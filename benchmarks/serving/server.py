"""gramserve or llama-server in a child process, on a free loopback port."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx2

CONTEXT = 8192  # stated, since the two servers' defaults differ
LOGS = Path("build/logs")


class Server(NamedTuple):
    url: str
    process: subprocess.Popen[bytes]

    def stop(self) -> int:
        """Returns its peak resident size, in bytes."""
        self.process.terminate()
        _, _, usage = os.wait4(self.process.pid, 0)
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def command(
    model: Path, threads: int, peer: Path | None = None, context: int = CONTEXT
) -> list[str]:
    """For a server with default settings: gramserve, or the llama-server `peer`."""
    program = [peer] if peer else [Path(sys.executable).with_name("gramserve"), "serve"]
    flags = ["--model", model, "--threads", threads, "--ctx-size" if peer else "--context", context]
    return list(map(str, [*program, *flags]))


@contextmanager
def started(name: str, arguments: list[str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    arguments = [*arguments, "--host", "127.0.0.1", "--port", str(port)]
    LOGS.mkdir(parents=True, exist_ok=True)
    path = LOGS / f"{name.replace(' ', '-')}.log"
    with path.open("wb") as log, subprocess.Popen(arguments, stdout=log, stderr=log) as process:
        try:
            while not _is_ready(url):
                if process.poll() is not None:
                    said = path.read_text(errors="replace").splitlines()[-5:]
                    raise SystemExit("\n".join([f"{name} did not start. {path} ends:", *said]))
                time.sleep(0.2)
            yield Server(url, process)
        finally:
            process.terminate()


@contextmanager
def serving(model: Path, threads: int, peer: Path | None = None) -> Iterator[str]:
    """Yields the URL of a server with default settings."""
    with started("peer" if peer else "gramserve", command(model, threads, peer)) as server:
        yield server.url


def _is_ready(url: str) -> bool:
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success
    return False
