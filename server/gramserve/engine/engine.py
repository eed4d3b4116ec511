"""The engine thread, and its face to every other thread."""

import dataclasses
import logging
import math
import threading
import time
from typing import Literal

from gramserve.backend import Backend
from gramserve.engine.events import Failure
from gramserve.engine.loop import Loop
from gramserve.engine.request import Refused, Request
from gramserve.engine.sequence import Sequence
from gramserve.engine.stats import Stats
from gramserve.engine.stream import Stream
from gramserve.engine.validation import validate

Health = Literal["ok", "draining", "closed", "dead"]

# How often to look again when all that is left waits for its reader or its grammar.
POLL_SECONDS = 0.02

logger = logging.getLogger(__name__)


class Engine:
    """Starts its thread at once, and owns the backend's context from then on.

    `max_queue` bounds the choices that wait for a slot.
    """

    def __init__(self, backend: Backend, *, max_queue: int = 256) -> None:
        self.tokenizer = backend.tokenizer
        self.context_size = backend.context.size
        self._context = backend.context
        self._max_queue = max_queue
        self._stats = Stats(parallel=backend.context.parallel)
        self._loop = Loop(backend, self._stats)
        self._scheduler = self._loop.scheduler

        self._changed = threading.Condition()  # guards the next three
        self._health: Health = "ok"
        self._arrivals: list[Sequence] = []
        self._deadline = math.inf

        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> Stream:
        """Queue a request, from any thread. Raises `Refused`."""
        validate(request, self.context_size)
        capacity = self._max_queue + self._context.parallel
        if request.n > capacity:
            raise Refused("invalid_value", f"n must be at most {capacity}.", "n")
        with self._changed:
            if self._health != "ok":
                raise Refused("unavailable", "The server is shutting down.")
            if self._waiting() + len(self._scheduler.running) + request.n > capacity:
                raise Refused("queue_full", "Too many requests are waiting. Try again shortly.")
            stream = Stream(request.n)
            self._arrivals += (Sequence(request, choice, stream) for choice in range(request.n))
            self._changed.notify()
        return stream

    def health(self) -> Health:
        return self._health

    def stats(self) -> Stats:
        """A snapshot."""
        with self._changed:
            return dataclasses.replace(
                self._stats,
                waiting=self._waiting(),
                running=len(self._scheduler.running),
                cached_prefixes=self._scheduler.slots.cached,
            )

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and fail those still open after `seconds`. Does not block."""
        with self._changed:
            if self._health == "ok":
                self._health = "draining"
            self._deadline = min(self._deadline, time.monotonic() + seconds)
            self._changed.notify()

    def close(self) -> None:
        """Wait for a drain to end, or fail what is open if none began; then free the context."""
        if self._health == "ok":
            self.drain(0)
        self._thread.join()
        with self._changed:
            if self._health == "draining":
                self._health = "closed"
            self._context.close()

    def _waiting(self) -> int:
        return len(self._arrivals) + len(self._scheduler.waiting)

    def _run(self) -> None:
        try:
            while self._wait_for_work():
                self._loop.step()
            self._fail_all(Failure("unavailable", "The server shut down before the reply ended."))
            self._loop.errands.close()
            self._scheduler.retire()
        except BaseException:
            logger.critical("the engine thread died", exc_info=True)
            with self._changed:
                self._health = "dead"
            self._fail_all(Failure("internal_error", "The engine has stopped."))

    def _wait_for_work(self) -> bool:
        scheduler = self._scheduler
        with self._changed:
            if not (self._arrivals or scheduler.running or scheduler.waiting):
                self._changed.wait_for(lambda: self._arrivals or self._health != "ok")
            elif not self._arrivals and scheduler.held_up:
                self._changed.wait(POLL_SECONDS)
            scheduler.waiting += self._arrivals
            self._arrivals.clear()
            busy = bool(scheduler.running or scheduler.waiting)
            return busy and time.monotonic() < self._deadline

    def _fail_all(self, failure: Failure) -> None:
        running = (run.sequence for run in self._scheduler.running)
        for sequence in (*self._arrivals, *self._scheduler.waiting, *running):
            sequence.stream.put(failure)
