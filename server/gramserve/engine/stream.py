"""Carries one request's events from the engine thread to an event loop."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

from gramserve.engine.events import Event, Failure, Finish

# With this many events unread, a request gives up its slots until its reader has caught up.
MAX_BACKLOG = 512


class Stream:
    """Read it once with `async for`, and call `cancel` in a `finally`."""

    def __init__(self, choices: int) -> None:
        self.ended = False  # nothing more will be put
        self.backed_up = False
        self._unfinished = choices
        self._events: deque[Event] = deque()
        self._last_read = time.monotonic()
        self._lock = threading.Lock()
        self._wake_reader: Callable[[], object] | None = None

    async def __aiter__(self) -> AsyncIterator[Event]:
        ready = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, ready.set)
        try:
            while True:
                self._last_read = time.monotonic()
                with self._lock:
                    event = self._events.popleft() if self._events else None
                    if event is None:
                        if self.ended:
                            return
                        self.backed_up = False
                        ready.clear()
                        self._wake_reader = wake
                if event is None:
                    await ready.wait()
                else:
                    yield event
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Give up the request. Safe on any thread, and harmless after the end."""
        with self._lock:
            self.ended = True
            self._wake()

    def put(self, event: Event) -> None:
        with self._lock:
            if self.ended:
                return
            self._events.append(event)
            self.backed_up |= len(self._events) >= MAX_BACKLOG
            self._unfinished -= isinstance(event, Finish)
            self.ended = isinstance(event, Failure) or not self._unfinished
            self._wake()

    @property
    def seconds_unread(self) -> float:
        return time.monotonic() - self._last_read

    def _wake(self) -> None:
        if self._wake_reader:
            with suppress(RuntimeError):  # its loop has closed
                self._wake_reader()
            self._wake_reader = None
