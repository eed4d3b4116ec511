"""The engine thread: its face to every other thread, and its loop of schedule, decode, settle."""

import dataclasses
import logging
import math
import threading
import time
from typing import Literal

from gramserve.backend.interface import Backend, BackendError, Span
from gramserve.engine.events import Failure, Stats, Stream
from gramserve.engine.grammar_threads import GrammarThreads
from gramserve.engine.image_encoder import ImageEncoder
from gramserve.engine.planner import Batch, BatchPlanner
from gramserve.engine.prefix_cache import SlotPool
from gramserve.engine.prefix_files import PrefixFiles
from gramserve.engine.prefixes import salted
from gramserve.engine.request import Request, validate
from gramserve.engine.saved_prefixes import SavedPrefixes
from gramserve.engine.scheduler import Scheduler
from gramserve.engine.sequence import Sequence
from gramserve.errors import JobError

Health = Literal["ok", "draining", "closed", "dead"]

# How often to look again when all that is left waits for its reader or its grammar.
POLL_SECONDS = 0.02

logger = logging.getLogger(__name__)


class Engine:
    """Starts its thread at once, and owns the backend's context from then on.

    `max_queue` bounds the choices that wait for a slot. Prefixes that leave the KV pool are kept
    in `cache_bytes` of memory, and long ones in `files` too.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        max_queue: int = 256,
        cache_bytes: int = 0,
        files: PrefixFiles | None = None,
    ) -> None:
        self.tokenizer = backend.tokenizer
        self.context_size = backend.context.size
        self._context = backend.context
        self._max_queue = max_queue
        self._stats = Stats(parallel=backend.context.parallel)
        self._saved = SavedPrefixes(backend.context, self._stats, cache_bytes, files)
        self._loop = _Loop(backend, self._stats, self._saved)
        self._scheduler = self._loop.scheduler

        self._changed = threading.Condition()  # guards the next four
        self._health: Health = "ok"
        self._arrivals: list[Sequence] = []
        self._deadline = math.inf
        self._closing = False

        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(self, request: Request) -> Stream:
        """Queue a request, from any thread. Raises `JobError`."""
        validate(request, self.context_size)
        capacity = self._max_queue + self._context.parallel
        if request.n > capacity:
            raise JobError("invalid_value", f"n must be at most {capacity}.", "n")
        with self._changed:
            is_draining = self._health == "draining" and time.monotonic() < self._deadline
            if not (
                self._health == "ok" or (request.is_follow_up and is_draining and not self._closing)
            ):
                raise JobError("unavailable", "The server is shutting down.")
            is_full = self._waiting() + len(self._scheduler.running) + request.n > capacity
            if is_full and not request.is_follow_up:
                raise JobError("queue_full", "Too many requests are waiting. Try again shortly.")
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
                **self._saved.gauges(),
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
        with self._changed:
            self._closing = True
            self._changed.notify()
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
                self._loop.images.encode_next(self._wait_for_work, self._loop.step)
            self._fail_all(Failure("unavailable", "The server shut down before the reply ended."))
            self._loop.grammar_threads.close()
            self._scheduler.retire()
            self._scheduler.slots.close()
        except BaseException:
            logger.critical("the engine thread died", exc_info=True)
            with self._changed:
                self._health = "dead"
            self._fail_all(Failure("internal_error", "The engine has stopped."))

    def _wait_for_work(self) -> bool:
        scheduler = self._scheduler
        with self._changed:
            if not (self._arrivals or scheduler.running or scheduler.waiting):
                self._changed.wait_for(lambda: self._arrivals or self._closing)
            elif not self._arrivals and scheduler.held_up:
                self._changed.wait(POLL_SECONDS)
            for sequence in self._arrivals:
                scheduler.enqueue(sequence)
            self._arrivals.clear()
            busy = bool(scheduler.running or scheduler.waiting)
            return busy and time.monotonic() < self._deadline

    def _fail_all(self, failure: Failure) -> None:
        running = (run.sequence for run in self._scheduler.running)
        for sequence in (*self._arrivals, *self._scheduler.waiting, *running):
            sequence.stream.put(failure)


class _Loop:
    """What the engine thread does, step by step. No other thread calls it."""

    def __init__(self, backend: Backend, stats: Stats, saved: SavedPrefixes) -> None:
        self.grammar_threads = GrammarThreads(backend.context.slots)
        self._slots = SlotPool(backend.context, stats, saved)
        self.scheduler = Scheduler(backend, stats, self.grammar_threads, self._slots)
        self.images = ImageEncoder(backend.vision, self.scheduler.running)
        self._planner = BatchPlanner(backend, self.grammar_threads)
        self._context = backend.context
        self._stats = stats

    def step(self) -> bool:
        """Whether there was anything to evaluate."""
        started = time.perf_counter()
        self.grammar_threads.collect()
        self.scheduler.admit()
        ready = [r for r in self.scheduler.running if not (r.sequence.busy or r.sequence.done)]
        for run in ready:
            run.resume(self._slots)
        self.images.supply()
        batch = self._planner.plan(ready)
        if batch and self._decode(batch):
            self._settle(batch)
        self._stats.step_seconds += time.perf_counter() - started
        self.scheduler.retire()
        return bool(batch)

    def _decode(self, batch: Batch) -> bool:
        """Evaluate the batch, or else arrange for a later one to succeed."""
        spans = list(batch.values())
        last = spans[-1]
        if padding := self._planner.padding(spans):
            spans[-1] = _padded(last, padding)
        self._context.use_adapter(self._planner.adapter)
        try:
            while not self._context.decode(spans):
                if not self._slots.evict():
                    if len(self.scheduler.running) == 1:
                        raise BackendError("the KV cache cannot hold the request")
                    self.scheduler.preempt()
                    return False
            if padding:
                self._context.truncate(last.slot, last.position + len(last.tokens))
        except BackendError as error:
            self._contain(batch, error)
            return False
        self._planner.costs.record(spans, self._context.decode_seconds)
        self._stats.decode_seconds += self._context.decode_seconds
        self._stats.steps += 1
        return True

    def _settle(self, batch: Batch) -> None:
        end_row, checkpoints = 0, []
        for run, span in batch.items():
            end_row += len(span.tokens)
            run.slot.tokens += salted(list(span.tokens), 0 if span.position else run.adapter)
            if -len(span.tokens) < run.to_checkpoint <= 0:
                checkpoints.append((run, len(run.slot.tokens) + run.to_checkpoint))
            with run.sequence.isolated():
                run.pay_scores(end_row, min(len(run.slot.tokens), len(run.reply.tokens)))
                if span.outputs and not run.sequence.done:
                    self.grammar_threads.start_clock(len(batch))
                    run.settle(end_row, self._slots, self._stats, self.grammar_threads)
        # Last, since making room for one may cost the batch its logits.
        for run, length in checkpoints:
            with run.sequence.isolated():
                self._slots.checkpoint(run.slot, length)

    def _contain(self, batch: Batch, error: BackendError) -> None:
        """After a failed batch, its sequences start over one at a time, to find the cause."""
        logger.error("a batch of %d sequences failed: %s", len(batch), error)
        for run in batch:
            self._slots.rewind(run.slot, 0)
            run.generating, run.suspect = False, True
            if len(batch) == 1:
                run.sequence.stream.put(Failure("internal_error", f"Generation failed: {error}"))


def _padded(span: Span, count: int) -> Span:
    """With more tokens at its end, which have no logits."""
    end = len(span.tokens)
    outputs = [*span.more_outputs, *range(end - span.outputs, end)]
    return Span(span.slot, span.position, [*span.tokens, *[span.tokens[-1]] * count], 0, outputs)
