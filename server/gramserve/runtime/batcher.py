"""The thread that runs an encoder, on batches of inputs from all open requests.

Requests take turns, an input each, so a query does not wait for someone else's corpus.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gramserve.backend import BackendError
from gramserve.backend.pooling import PoolingContext, Rows, Tokens
from gramserve.engine import Health, Stats
from gramserve.errors import JobError, JobErrorCode

logger = logging.getLogger(__name__)


class Encoded(NamedTuple):
    rows: Rows  # one for each input
    tokens: int
    queue_seconds: float


@dataclass(eq=False)
class _Request:
    inputs: Sequence[Tokens]
    rows: Rows
    outcome: Future[Encoded] = field(default_factory=Future)
    arrival: float = field(default_factory=time.monotonic)
    queue_seconds: float = 0.0
    taken: int = 0  # inputs that have been put in a batch

    def finish(self) -> None:
        if not np.isfinite(self.rows).all():
            self.fail("internal_error", "The model's output is not finite.")
        with suppress(InvalidStateError):  # it has failed, or its caller has left
            tokens = sum(map(len, self.inputs))
            self.outcome.set_result(Encoded(self.rows, tokens, self.queue_seconds))

    def fail(self, code: JobErrorCode, message: str) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_exception(JobError(code, message))


class Batcher:
    """Starts its thread at once. It is watched, drained and closed as an `Engine` is."""

    def __init__(self, context: PoolingContext) -> None:
        self.context_size = context.size
        self._context = context
        self._stats = Stats(parallel=context.max_inputs)

        self._changed = threading.Condition()  # guards the next five
        self._health: Health = "ok"
        self._turns = deque[_Request]()  # those with inputs left to take
        self._batch: list[tuple[_Request, int]] = []
        self._deadline = math.inf
        self._closing = False

        self._thread = threading.Thread(target=self._run, name="batcher", daemon=True)
        self._thread.start()

    def submit(self, inputs: Sequence[Tokens]) -> Future[Encoded]:
        """From any thread. Cancelling the future drops the inputs that are left."""
        request = _Request(inputs, np.empty((len(inputs), self._context.width), np.float32))
        with self._changed:
            if self._health != "ok":
                request.fail("unavailable", "The server is shutting down.")
            elif inputs:
                self._turns.append(request)
                self._changed.notify()
            else:
                request.finish()
        return request.outcome

    def health(self) -> Health:
        return self._health

    def stats(self) -> Stats:
        """A snapshot, whose gauges count inputs."""
        with self._changed:
            waiting = sum(len(request.inputs) - request.taken for request in self._turns)
            return replace(self._stats, waiting=waiting, running=len(self._batch))

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and fail those still open after `seconds`. Does not block."""
        with self._changed:
            if self._health == "ok":
                self._health = "draining"
            self._deadline = min(self._deadline, time.monotonic() + seconds)

    def close(self) -> None:
        """Fail what is open, and wait for the batch that is under way."""
        self.drain(0)
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
        if self._health == "draining":
            self._health = "closed"

    def _run(self) -> None:
        try:
            while self._take_batch():
                self._step()
            self._fail_all("unavailable", "The server shut down before the request ended.")
        except BaseException:
            logger.critical("the batcher's thread died", exc_info=True)
            self._health = "dead"
            self._fail_all("internal_error", "The engine has stopped.")

    def _take_batch(self) -> bool:
        """Waits for work. False when it is time to stop."""
        turns, context = self._turns, self._context
        with self._changed:
            batch = self._batch
            batch.clear()
            self._changed.wait_for(lambda: turns or self._closing)
            now, tokens = time.monotonic(), 0
            while turns and len(batch) < context.max_inputs:
                request = turns[0]
                if request.outcome.done():
                    turns.popleft()
                    continue
                tokens += len(request.inputs[request.taken])
                if batch and tokens > context.best_batch:
                    break
                if not request.taken:
                    request.queue_seconds = now - request.arrival
                batch.append((request, request.taken))
                request.taken += 1
                if request.taken < len(request.inputs):
                    turns.rotate(-1)
                else:
                    turns.popleft()
            return now < self._deadline

    def _step(self) -> None:
        if not self._batch:
            return
        inputs = [request.inputs[index] for request, index in self._batch]
        started = time.perf_counter()
        try:
            rows = self._context.pool(inputs)
        except BackendError as error:
            logger.error("a batch of %d inputs failed: %s", len(inputs), error)
            for request, _ in self._batch:
                request.fail("internal_error", f"Encoding failed: {error}")
            return
        self._stats.decode_seconds += time.perf_counter() - started
        self._stats.prompt_tokens += sum(map(len, inputs))
        self._stats.steps += 1
        for (request, index), row in zip(self._batch, rows, strict=True):
            request.rows[index] = row
            if index == len(request.inputs) - 1:
                request.finish()
        self._stats.step_seconds += time.perf_counter() - started

    def _fail_all(self, code: JobErrorCode, message: str) -> None:
        with self._changed:
            for request in {*self._turns, *(request for request, _ in self._batch)}:
                request.fail(code, message)
            self._turns.clear()
            self._batch.clear()
