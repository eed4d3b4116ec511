"""One step of the engine thread: schedule, decode, sample and settle."""

import logging
import time

from gramserve.backend import Backend, BackendError
from gramserve.engine.batch import Batch, BatchPlanner
from gramserve.engine.errands import Errands
from gramserve.engine.events import Failure
from gramserve.engine.scheduler import Scheduler
from gramserve.engine.stats import Stats

logger = logging.getLogger(__name__)


class Loop:
    def __init__(self, backend: Backend, stats: Stats) -> None:
        self.errands = Errands(backend.context.parallel)
        self.scheduler = Scheduler(backend, stats, self.errands)
        self._slots = self.scheduler.slots
        self._planner = BatchPlanner(backend.context, self.errands)
        self._context = backend.context
        self._stats = stats

    def step(self) -> None:
        started = time.perf_counter()
        self.errands.collect()
        self.scheduler.admit()
        ready = [r for r in self.scheduler.running if not (r.sequence.busy or r.sequence.done)]
        for run in ready:
            run.resume(self._slots)
        batch = self._planner.plan(ready)
        if batch and self._decode(batch):
            self._settle(batch)
        self._stats.step_seconds += time.perf_counter() - started
        self.scheduler.retire()

    def _decode(self, batch: Batch) -> bool:
        """Evaluate the batch, or else arrange for a later one to succeed."""
        spans = list(batch.values())
        try:
            while True:
                started = time.perf_counter()
                if self._context.decode(spans):
                    break
                if not self._slots.evict():
                    if len(self.scheduler.running) == 1:
                        raise BackendError("the KV cache cannot hold the request")
                    self.scheduler.preempt()
                    return False
        except BackendError as error:
            self._contain(batch, error)
            return False
        seconds = time.perf_counter() - started
        self._planner.record(batch, seconds)
        self._stats.decode_seconds += seconds
        self._stats.steps += 1
        return True

    def _settle(self, batch: Batch) -> None:
        end_row = 0
        for run, span in batch.items():
            end_row += len(span.tokens)
            run.slot.tokens += span.tokens
            with run.sequence.isolated():
                if span.outputs and not run.sequence.done:
                    self.errands.allow(len(batch))
                    run.settle(end_row, self._slots, self._stats, self.errands)
                elif not self._context.rewinds and run.to_checkpoint == 0:
                    self._slots.checkpoint(run.slot)

    def _contain(self, batch: Batch, error: BackendError) -> None:
        """After a failed batch, its sequences start over one at a time, to find the cause."""
        logger.error("a batch of %d sequences failed: %s", len(batch), error)
        for run in batch:
            self._slots.rewind(run.slot, 0)
            run.generating, run.suspect = False, True
            if len(batch) == 1:
                run.sequence.stream.put(Failure("internal_error", f"Generation failed: {error}"))
