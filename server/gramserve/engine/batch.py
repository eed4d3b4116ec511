"""Chooses the tokens for one call to the model."""

from gramserve.backend.protocol import Context, Span
from gramserve.engine.errands import Errands
from gramserve.engine.running import Running

Batch = dict[Running, Span]

# While a stream is flowing, a prompt is cut into chunks that take about this long.
MAX_PAUSE_SECONDS = 0.4
MIN_CHUNK = 8  # smaller batches are slow for each token, and say little about large ones


class BatchPlanner:
    def __init__(self, context: Context, errands: Errands) -> None:
        self._context = context
        self._errands = errands
        self._chunk = 2 * MIN_CHUNK

    def plan(self, running: list[Running]) -> Batch:
        """Share the budget evenly, the modest first; spend what is left on looking ahead."""
        running = [run for run in running if run.suspect][:1] or running
        budget = self._context.max_batch
        if len(running) > 1 and any(run.generating for run in running):
            budget = min(budget, self._chunk + len(running))

        batch: Batch = {}
        for served, run in enumerate(sorted(running, key=lambda run: run.pending)):
            count = min(self._wanted(run), max(1, budget // (len(running) - served)), budget)
            if count:
                batch[run] = run.span(count)
                budget -= count

        for run, span in batch.items():
            if span.outputs:
                with run.sequence.isolated():
                    ahead = run.lookahead(budget, len(batch), self._errands)
                    tokens = [*span.tokens, *ahead]
                    batch[run] = span._replace(tokens=tokens, outputs=1 + len(ahead))
                    budget -= len(ahead)
        return {run: span for run, span in batch.items() if not run.sequence.busy}

    def record(self, batch: Batch, seconds: float) -> None:
        """Learn how many tokens fit in a tolerable pause."""
        tokens = sum(len(span.tokens) for span in batch.values())
        if tokens >= MIN_CHUNK and seconds:
            self._chunk = max(MIN_CHUNK, int(tokens * MAX_PAUSE_SECONDS / seconds))

    def _wanted(self, run: Running) -> int:
        # A model that cannot rewind pauses at the checkpoint, so that its state can be cached.
        if not self._context.rewinds and run.to_checkpoint > 0:
            return run.to_checkpoint
        return run.pending
