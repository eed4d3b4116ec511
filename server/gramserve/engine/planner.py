"""Chooses the tokens of each batch: the replies' pending ones, drafts, and padding."""

import time
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from itertools import islice

from gramserve.backend.interface import Backend, Span
from gramserve.engine.batch_costs import GROUP, BatchCosts, Load, Price
from gramserve.engine.draft_head import DraftHead
from gramserve.engine.draft_model import DraftModel
from gramserve.engine.drafts import MAX_DRAFT, Draft
from gramserve.engine.grammar_threads import GrammarThreads
from gramserve.engine.running import Running

# While a stream is flowing, a prompt is cut into chunks that take about this long.
PAUSE_SECONDS = 0.4
# Where attention works in tiles, small chunks waste much, and most of all those under one tile.
TILED_PAUSE_SECONDS, ONE_TILE_SECONDS = 0.75, 0.95
MIN_CHUNK = 8
# Of one sequence in one batch. llama.cpp keeps room for the most rows of logits it has ever given.
MAX_SCORED = 64
MAX_PADDING = 3 / 4  # of a tile; it bounds the harm that a wrong estimate can do
USUAL_DRAFT = 7  # tokens
# A batch has one adapter, and after a change llama.cpp plans its graphs afresh.
ADAPTER_SECONDS = 0.2

Batch = dict[Running, Span]


class BatchPlanner:
    def __init__(self, backend: Backend, grammar_threads: GrammarThreads) -> None:
        self.costs = BatchCosts(backend.context.tile)
        self.adapter = 0  # the last batch's
        self._adapter_until = time.monotonic() + ADAPTER_SECONDS
        self._had_image = False  # the last batch
        self._context = backend.context
        self._grammar_threads = grammar_threads
        self._draft_model: DraftModel[Running] | DraftHead | None = None
        if backend.head:
            self._draft_model = DraftHead(backend.head)
        elif backend.draft:
            self._draft_model = DraftModel(backend.draft, backend.tokenizer.size)

    def plan(self, running: list[Running]) -> Batch:
        """Share the batch evenly, the shortest needs first. What is left goes to drafts."""
        if self._draft_model:
            self._draft_model.begin(set(running))
        running = [run for run in running if not run.awaited_tile]
        # After a failed batch, its sequences go one at a time.
        running = [run for run in running if run.suspect][:1] or running
        budget = self._budget(running)
        # With too few tokens for all, the oldest get them. Short requests would starve a long one.
        running = sorted(self._in_turn(running)[:budget], key=lambda run: run.pending)
        # An image's rows go in a batch of their own, and such batches take turns with the others.
        at_image, running = [r for r in running if r.tile], [r for r in running if not r.tile]
        self._had_image = bool(at_image) and not (self._had_image and running)
        if self._had_image:
            run = at_image[0]
            is_whole = run.tile and run.tile.is_whole
            return {run: run.span(run.alike if is_whole else min(self._wanted(run), budget))}
        batch: Batch = {}
        for served, run in enumerate(running):
            count = min(self._wanted(run), max(1, budget // (len(running) - served)), budget)
            if count:
                batch[run] = run.span(count)
                budget -= count

        for run, ahead in self._lookaheads(batch, budget).items():
            span = batch[run]
            batch[run] = span._replace(tokens=[*span.tokens, *ahead], outputs=1 + len(ahead))
        return {run: span for run, span in batch.items() if not run.sequence.busy}

    def padding(self, spans: list[Span]) -> int:
        """Tokens to add after the last span, where a fuller batch costs less than these alone."""
        if spans[-1].image:
            return 0
        return self._padding(Load.of(spans), spans[-1].position + len(spans[-1].tokens))

    def _in_turn(self, running: list[Running]) -> list[Running]:
        """Those of one adapter. The adapters in use take turns, in the order of their numbers."""
        wanted, now = {run.adapter for run in running}, time.monotonic()
        if wanted and (self.adapter not in wanted or now > self._adapter_until):
            self.adapter = min(wanted, key=lambda number: (number <= self.adapter, number))
            self._adapter_until = now + ADAPTER_SECONDS
        return [run for run in running if run.adapter == self.adapter]

    def _padding(self, load: Load, position: int) -> int:
        context = self._context
        if not (context.tile and context.rewinds):
            return 0
        most = min(MAX_PADDING * context.tile, context.max_batch - load.tokens)
        counts = [
            count
            for count in (-load.tokens % GROUP, context.tile - load.tokens)
            if 0 < count <= min(most, context.size - position)
        ]
        return min([0, *counts], key=lambda count: self.costs.seconds(load.plus(count, position)))

    def _budget(self, running: list[Running]) -> int:
        """The most tokens in this batch, so that a prompt holds up no stream for long."""
        most, tile = self._context.max_batch, self._context.tile
        if len(running) < 2 or not any(run.generating for run in running):
            return most
        position = max(len(run.slot.tokens) for run in running)
        held = Load(outputs=len(running), cells=sum(len(run.slot.tokens) for run in running))

        def largest(sizes: range, seconds: float) -> int:
            count = bisect_right(
                sizes, seconds, key=lambda size: self.costs.seconds(held.plus(size, position))
            )
            return sizes[count - 1] if count else 0

        if tile:
            chunk = (
                largest(range(tile, most + 1, tile), TILED_PAUSE_SECONDS)
                or largest(range(tile, tile + 1), ONE_TILE_SECONDS)
                or largest(range(GROUP, tile, GROUP), TILED_PAUSE_SECONDS)
            )
        else:
            chunk = largest(range(1, most + 1), PAUSE_SECONDS)
        return min(most, max(chunk, MIN_CHUNK + len(running)))

    def _wanted(self, run: Running) -> int:
        wanted, owed = run.alike, run.reply.scorer.owed
        if len(owed) > MAX_SCORED:
            wanted = min(wanted, owed[MAX_SCORED - 1].position - len(run.slot.tokens))
        # A model that cannot rewind pauses at the checkpoint, so that its state can be cached.
        if not self._context.rewinds and run.to_checkpoint > 0:
            return min(run.to_checkpoint, wanted)
        return wanted

    def _lookaheads(self, batch: Batch, budget: int) -> dict[Running, list[int]]:
        """Tokens worth evaluating after the pending ones: forced ones, or else a draft."""
        choosing = [run for run, span in batch.items() if span.outputs]
        load = Load.of(list(batch.values()))
        droppable = self._droppable(batch)
        forced, drafts = {}, {}
        for run in choosing:
            reply = run.reply
            limit = min(budget // len(choosing), reply.room - 1, MAX_DRAFT)
            if reply.forced:
                forced[run] = list(islice(reply.forced, limit))
            # A guess would delay the first token. And a late draft is lost, and with it the step.
            elif run.guesser and reply.counts and run.on_time and droppable > 0:
                limit = min(limit, droppable)
                price = self._price(load, len(reply.tokens), len(choosing), limit)
                if run.sequence.request.tiles and isinstance(self._draft_model, DraftModel):
                    price = price._replace(question=0)  # it could not read the images
                drafts[run] = draft = Draft(reply, run.guesser, limit, price)
                self._grammar_threads.start_clock(len(batch))
                if self._in_time(run, draft.begin):
                    load = load.plus(len(draft.tokens), len(reply.tokens), len(draft.tokens))
        self._ask_draft_model(drafts)
        return forced | {run: draft.tokens for run, draft in drafts.items() if run.on_time}

    def _droppable(self, batch: Batch) -> int:
        """The longest draft that the model could take back after this batch."""
        if self._context.rewinds:
            return MAX_DRAFT
        spans = list(batch.values())
        return 1 + self._context.rollback - len(spans[0].tokens) if len(spans) == 1 else 0

    def _ask_draft_model(self, drafts: dict[Running, Draft]) -> None:
        """In rounds, each of which is one of its batches."""
        while self._draft_model:
            questions = {run: q for run in drafts if run.on_time and (q := drafts[run].question)}
            if not questions:
                return
            known = {run: len(run.reply.tokens) for run in questions}
            answers = self._draft_model.predict(questions, known)
            for run in questions:
                self._grammar_threads.start_clock(len(questions))
                self._in_time(run, partial(drafts[run].answer, answers.get(run)))

    def _in_time(self, run: Running, work: Callable[[], None]) -> bool:
        run.on_time = self._grammar_threads.run(run.sequence, work)
        return run.on_time

    def _price(self, load: Load, position: int, sequences: int, limit: int) -> Price:
        def seconds(count: int) -> float:
            longer, end = load.plus(count, position, count), position + count
            return self.costs.seconds(longer.plus(self._padding(longer, end), end))

        base = seconds(0)
        plain = Load(sequences, sequences, sequences * position, sequences * position)
        return Price(
            step=self.costs.seconds(plain) / sequences,
            token=min((seconds(count) - base) / count for count in (USUAL_DRAFT, max(1, limit))),
            extra=lambda count: seconds(count) - base,
            question=self._draft_model.costs.seconds(plain) / sequences if self._draft_model else 0,
        )
