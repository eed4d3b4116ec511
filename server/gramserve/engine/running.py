"""What a running sequence adds to a batch, and makes of its result.

Invariant: when a batch is planned, a sequence's slot holds a proper prefix of its reply's tokens,
so there is always a token to evaluate.
"""

import time
from bisect import bisect_right
from itertools import takewhile

from gramserve.backend.interface import Context, Embedding, Rows, Span, Tile
from gramserve.engine.events import Stats
from gramserve.engine.grammar_threads import GrammarThreads
from gramserve.engine.guesses import Guesser
from gramserve.engine.prefix_cache import Slot, SlotPool
from gramserve.engine.reply import Reply
from gramserve.engine.sequence import Sequence

# A prompt's last tokens, such as an opened think block, are often absent from the next turn's.
CHECKPOINT_MARGIN = 6


class Running:
    """A sequence that has a slot."""

    def __init__(
        self,
        sequence: Sequence,
        reply: Reply,
        slot: Slot,
        guesser: Guesser | None,
        context: Context,
    ) -> None:
        self.sequence = sequence
        self.reply = reply
        self.slot = slot
        self.generating = False  # its prompt has been evaluated
        self.suspect = False  # it was in a batch that failed
        self.on_time = True  # its grammar's last task ended in time
        self.guesser = guesser  # None: the model could not take a wrong guess back
        self.embedding: tuple[tuple[bytes, int], Embedding] | None = None  # after its tile's key
        self._context = context
        self._tiles = sequence.request.tiles
        self._tile_starts = list(self._tiles)

    @property
    def adapter(self) -> int:
        return self.sequence.request.adapter

    @property
    def pending(self) -> int:
        return self.reply.needed - len(self.slot.tokens)

    @property
    def tile(self) -> Tile | None:
        """The one that the next pending token is of."""
        held = len(self.slot.tokens)
        if not (begun := bisect_right(self._tile_starts, held)):
            return None
        start = self._tile_starts[begun - 1]
        return self._tiles[start] if held < start + len(self._tiles[start].ids) else None

    @property
    def awaited_tile(self) -> Tile | None:
        """That tile, as long as it has no embedding."""
        tile = self.tile
        has_it = tile and self.embedding and self.embedding[0] == tile.key
        return None if has_it or self.sequence.done else tile

    @property
    def alike(self) -> int:
        """How many of the pending tokens can go in one batch: text, or else rows of one tile."""
        held = len(self.slot.tokens)
        begun = bisect_right(self._tile_starts, held)
        if tile := self.tile:
            return self._tile_starts[begun - 1] + len(tile.ids) - held
        return min([self.pending, *(start - held for start in self._tile_starts[begun:][:1])])

    @property
    def to_checkpoint(self) -> int:
        """Tokens until the point where a state that cannot be rewound is cached."""
        return len(self.sequence.request.prompt) - CHECKPOINT_MARGIN - len(self.slot.tokens)

    def span(self, count: int) -> Span:
        """The next `count` pending tokens, with logits where a score or a choice needs them."""
        start, reply = len(self.slot.tokens), self.reply
        if (tile := self.tile) and self.embedding:
            rows = Rows(tile, self.embedding[1], len(tile.ids) - self.alike)
            return Span(self.slot.number, start, reply.tokens[start : start + count], 0, (), rows)
        self.embedding = None
        owed = (each.position - 1 - start for each in reply.scorer.owed)
        scored = list(takewhile(lambda index: index < count, owed))
        chooses = count == self.pending and not reply.reason
        return Span(
            self.slot.number, start, reply.tokens[start : start + count], int(chooses), scored
        )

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
            self.on_time = grammar_threads.run(self.sequence, append)
            if not self.on_time:
                break
            while agreed < min(len(tokens), len(held)) and tokens[agreed] == held[agreed]:
                agreed += 1
            self.pay_scores(end_row, agreed)
        stats.rejected_drafts += len(held) - agreed
        slots.rewind(self.slot, agreed)
