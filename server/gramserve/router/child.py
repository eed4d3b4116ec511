"""The router's side of a child: one process, from the first request that wants it to its end.

The child's standard input is a socket, on which it gets its settings and says how loading went. It
exits when that closes. The kernel closes it however the router ends, so no child is orphaned.
"""

import asyncio
import logging
import mmap
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gramserve import limits
from gramserve.errors import JobError, LoadError
from gramserve.router.channel import EXIT_SECONDS, Channel, Ready
from gramserve.router.lineup import Entry

# Without -P, a file in the working directory could stand in for one of Python's own.
COMMAND = (sys.executable, "-P", "-m", "gramserve.router.child_main")

logger = logging.getLogger(__name__)


class Child:
    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.requests = 0
        self.last_used = time.monotonic()
        self.is_loaded = False
        self.is_leaving = False  # it gets no more requests
        self.is_stopped = False  # it has been told to exit
        self.settled = asyncio.Event()  # it has loaded, or never will
        self.ended = asyncio.Event()
        self._control: Channel | None = None

    async def start(self) -> Ready:
        """Raises `LoadError` or `OSError`."""
        # Only this user can enter the folder.
        self._address = Path(tempfile.mkdtemp(prefix="gramserve-"), "socket")
        ours, theirs = socket.socketpair()
        with theirs:
            control = Channel(*await asyncio.open_unix_connection(sock=ours))
            # In a session of its own, since Ctrl-C is for the router, which drains first.
            self._process = await asyncio.create_subprocess_exec(
                *COMMAND, self.entry.name, stdin=theirs.fileno(), start_new_session=True
            )
        self._control = control
        logger.info("Loading %s in process %d", self.entry.name, self._process.pid)
        try:
            await control.send((self.entry.settings, self._address))
            if self.is_stopped:
                control.writer.write_eof()
            ready: Ready = await control.receive()
        except (EOFError, ConnectionError):
            raise LoadError(f"its process ended with status {await self.wait()}") from None
        except LoadError:
            await self.wait()
            raise
        self.is_loaded = True
        self.settled.set()
        return ready

    async def wait(self) -> int:
        """For the process to exit. Returns its status."""
        status = await self._process.wait()
        if self._control:
            self._control.abort()
            self._control = None
        shutil.rmtree(self._address.parent, ignore_errors=True)  # one that was killed has not
        return status

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For as long as one request lasts, its wait for the load included."""
        if not self.settled.is_set() and self.requests >= limits.PREPARING:
            raise JobError("queue_full", "Too many requests are waiting. Try again shortly.")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1
            self.last_used = time.monotonic()
            if self.is_leaving:
                self.leave()

    async def connect(self) -> Channel:
        return Channel(*await asyncio.open_unix_connection(self._address))

    def leave(self) -> None:
        """Exit once the requests that it has are answered."""
        self.is_leaving = True
        if not self.requests:
            self.stop()

    def stop(self) -> None:
        """Fail the requests that it has, and exit."""
        if self._control and not self.is_stopped:
            with suppress(OSError):  # it has just died
                self._control.writer.write_eof()
            asyncio.get_running_loop().call_later(EXIT_SECONDS, self._kill)
        self.is_leaving = self.is_stopped = True

    def idle_seconds(self) -> float:
        return 0 if self.requests or not self.is_loaded else time.monotonic() - self.last_used

    def mapped_bytes(self) -> int:
        """Of weights that are mapped from a file, and which the system therefore counts as free."""
        with suppress(OSError):  # only Linux tells
            pages = Path(f"/proc/{self._process.pid}/statm").read_text().split()[2]
            return min(int(pages) * mmap.PAGESIZE, self.entry.weight_bytes)
        return self.entry.weight_bytes

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
