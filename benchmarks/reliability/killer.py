"""Kills the children of the soak's own server, and remembers when."""

import itertools
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from benchmarks.reliability.server import LOG, Server

NOTICE_SECONDS = 1  # a process takes a moment to end


def children() -> list[tuple[str, int]]:
    """Each that the server has started: its model, and its process id."""
    started = re.findall(r"Loading (\S+) in process (\d+)", LOG.read_text(errors="replace"))
    return [(name, int(pid)) for name, pid in started]


def parent_of(pid: int) -> int | None:
    """None if it is no child of any gramserve, as when it has ended."""
    said = subprocess.run(["ps", "-ww", "-o", "ppid=,args=", "-p", str(pid)], capture_output=True)
    return int(said.stdout.split()[0]) if b"gramserve.router" in said.stdout else None


class Killer:
    def __init__(self, server: Server) -> None:
        self.kills: list[tuple[str, float]] = []
        self._server = server
        self._done = threading.Event()

    @contextmanager
    def every(self, seconds: float) -> Iterator[None]:
        thread = threading.Thread(target=self._run, args=(seconds,))
        thread.start()
        try:
            yield
        finally:
            self._done.set()
            thread.join()

    def has_hit(self, model: str, since: float) -> bool:
        return any(name == model and when > since - NOTICE_SECONDS for name, when in self.kills)

    def _run(self, seconds: float) -> None:
        """Each model in turn, whether it is loading, busy or idle."""
        for name in itertools.cycle(self._server.http.get("/health").json()["models"]):
            pid = dict(children()).get(name)
            is_running = pid is not None and parent_of(pid) == self._server.process.pid
            if pid and is_running:
                self.kills.append((name, time.monotonic()))
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if self._done.wait(seconds if is_running else 0.2):
                return
