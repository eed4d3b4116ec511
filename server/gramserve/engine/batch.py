"""One call to the model: what each running sequence adds to it, and makes of its result.

Invariant: when a batch is planned, a sequence's slot holds a proper prefix of its reply's tokens,
so there is always a token to evaluate.
"""

import time
from itertools import islice, takewhile

from gramserve.backend.interface import Context, Span
from gramserve.engine.drafts import MAX_DRAFT, Drafter
from gramserve.engine.events import Stats
from gramserve.engine.grammar_threads import GrammarThreads
from gramserve.engine.prefix_cache import Slot, SlotPool
from gramserve.engine.reply import Reply
from gramserve.engine.sequence import Sequence

# A prompt's last tokens, such as an opened think block, are often absent from the next turn's.
CHECKPOINT_MARGIN = 6


# While a stream is flowing, a prompt is cut into chunks that take about this long.
MAX_PAUSE_SECONDS = 0.4
MIN_CHUNK = 8  # smaller batches are slow for each token, and say little about large ones
# Of one sequence in one batch. llama.cpp keeps room for the most rows of logits it has ever given.
MAX_SCORED = 64


class Running:
    """A sequence that has a slot."""

    def __init__(
        self,
        sequence: Sequence,
        reply: Reply,
        slot: Slot,
        drafter: Drafter | None,
        context: Context,
    ) -> None:
        self.sequence = sequence
        self.reply = reply
        self.slot = slot
        self.generating = False  # its prompt has been evaluated
        self.suspect = False  # it was in a batch that failed
        self._drafter = drafter
        self._context = context
        self._on_time = True  # its grammar's last task ended in time

    @property
    def pending(self) -> int:
        return self.reply.needed - len(self.slot.tokens)

    @property
    def to_checkpoint(self) -> int:
        """Tokens until the point where a state that cannot be rewound is cached."""
        return len(self.sequence.request.prompt) - CHECKPOINT_MARGIN - len(self.slot.tokens)

    def span(self, count: int) -> Span:
        """The next `count` pending tokens, with logits where a score or a choice needs them."""
        start, reply = len(self.slot.tokens), self.reply
        owed = (each.position - 1 - start for each in reply.scorer.owed)
        scored = list(takewhile(lambda index: index < count, owed))
        chooses = count == self.pending and not reply.reason
        return Span(
            self.slot.number, start, reply.tokens[start : start + count], int(chooses), scored
        )

    def lookahead(self, limit: int, sequences: int, grammar_threads: GrammarThreads) -> list[int]:
        """Tokens worth evaluating after the pending ones: forced ones, or else a draft."""
        reply = self.reply
        limit = min(limit, reply.room - 1)
        if reply.forced:
            return list(islice(reply.forced, min(limit, MAX_DRAFT)))
        if not self._drafter or not reply.counts:  # a guess would delay the first token
            return []
        if not self._on_time:  # a late draft is lost, and with it the step
            return []
        guess, draft = self._drafter.draft, list[int]()
        grammar_threads.start_clock(sequences)
        self._on_time = grammar_threads.run(
            self.sequence,
            lambda: draft.extend(guess(reply.tokens, reply.matcher, limit, sequences)),
        )
        return draft if self._on_time else []

    def resume(self, slots: SlotPool) -> None:
        """A late grammar task may need logits that are gone. Their tokens are evaluated again."""
        if len(self.slot.tokens) > self.reply.reusable:
            slots.rewind(self.slot, self.reply.reusable)

    def pay_scores(self, end_row: int, agreed: int) -> None:
        """Score the positions that follow the slot's first `agreed` tokens."""
        owed = self.reply.scorer.owed
        while owed and (position := owed[0].position) <= agreed:
            self.reply.pay(self._context.logits(end_row - (len(self.slot.tokens) - position) - 1))

    def settle(
        self, end_row: int, slots: SlotPool, stats: Stats, grammar_threads: GrammarThreads
    ) -> None:
        """Extend the reply while it agrees with the slot, whose last row is before `end_row`."""
        tokens, held = self.reply.tokens, self.slot.tokens
        self.generating, self.suspect = True, False
        self.sequence.prompt_done_at = self.sequence.prompt_done_at or time.perf_counter()
        agreed = len(tokens)
        while agreed == len(tokens) and not self.reply.reason:
            guess = held[agreed] if agreed < len(held) else None
            append = self.reply.choose(end_row - (len(held) - agreed) - 1, guess)
            self._on_time = grammar_threads.run(self.sequence, append)
            if not self._on_time:
                break
            while agreed < min(len(tokens), len(held)) and tokens[agreed] == held[agreed]:
                agreed += 1
            self.pay_scores(end_row, agreed)
        stats.rejected_drafts += len(held) - agreed
        slots.rewind(self.slot, agreed)


Batch = dict[Running, Span]


class BatchPlanner:
    """Chooses the tokens of each batch."""

    def __init__(self, context: Context, grammar_threads: GrammarThreads) -> None:
        self._context = context
        self._grammar_threads = grammar_threads
        self._chunk = 2 * MIN_CHUNK

    def plan(self, running: list[Running]) -> Batch:
        """Share the batch evenly, the shortest needs first. What is left goes to drafts."""
        # After a failed batch, its sequences go one at a time.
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
                    ahead = run.lookahead(budget, len(batch), self._grammar_threads)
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
        wanted, owed = run.pending, run.reply.scorer.owed
        if len(owed) > MAX_SCORED:
            wanted = owed[MAX_SCORED - 1].position - len(run.slot.tokens)
        # A model that cannot rewind pauses at the checkpoint, so that its state can be cached.
        if not self._context.rewinds and run.to_checkpoint > 0:
            return min(run.to_checkpoint, wanted)
        return wanted
