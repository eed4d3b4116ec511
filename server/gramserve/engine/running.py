"""A sequence that has a slot: what it adds to a batch, and what it makes of the result.

Invariant: when a step is planned, the slot holds a proper prefix of the reply's tokens, so there
is always a token to evaluate.
"""

import time
from itertools import islice

from gramserve.backend.protocol import Span
from gramserve.engine.drafts import MAX_DRAFT, Drafter
from gramserve.engine.errands import Errands
from gramserve.engine.reply import Reply
from gramserve.engine.sequence import Sequence
from gramserve.engine.slots import Slot, SlotPool
from gramserve.engine.stats import Stats

# A prompt's last tokens, such as an opened think block, are often absent from the next turn's.
CHECKPOINT_MARGIN = 6


class Running:
    def __init__(
        self, sequence: Sequence, reply: Reply, slot: Slot, drafter: Drafter | None
    ) -> None:
        self.sequence = sequence
        self.reply = reply
        self.slot = slot
        self.generating = False  # it has caught up with its tokens
        self.suspect = False  # it was in a batch that failed
        self._drafter = drafter
        self._on_time = True  # its last errand ended in time

    @property
    def pending(self) -> int:
        return len(self.reply.tokens) - len(self.slot.tokens)

    @property
    def to_checkpoint(self) -> int:
        """Tokens until the point where a state that cannot be rewound is cached."""
        return len(self.sequence.request.prompt) - CHECKPOINT_MARGIN - len(self.slot.tokens)

    def span(self, count: int) -> Span:
        """The next `count` pending tokens, with logits if they are the last."""
        position = len(self.slot.tokens)
        tokens = self.reply.tokens[position : position + count]
        return Span(self.slot.number, position, tokens, outputs=int(count == self.pending))

    def lookahead(self, limit: int, sequences: int, errands: Errands) -> list[int]:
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
        errands.allow(sequences)
        self._on_time = errands.run(
            self.sequence,
            lambda: draft.extend(guess(reply.tokens, reply.matcher, limit, sequences)),
        )
        return draft if self._on_time else []

    def resume(self, slots: SlotPool) -> None:
        """An errand that outlasted its step may have appended nothing, and the logits are gone."""
        if not self.pending:
            slots.rewind(self.slot, len(self.slot.tokens) - 1)

    def settle(self, end_row: int, slots: SlotPool, stats: Stats, errands: Errands) -> None:
        """Extend the reply while it agrees with the slot, whose last row is before `end_row`."""
        tokens, held = self.reply.tokens, self.slot.tokens
        self.generating, self.suspect = True, False
        self.sequence.prompt_done_at = self.sequence.prompt_done_at or time.perf_counter()
        agreed = len(tokens)
        while agreed == len(tokens) and not self.reply.reason:
            guess = held[agreed] if agreed < len(held) else None
            append = self.reply.choose(end_row - (len(held) - agreed) - 1, guess)
            self._on_time = errands.run(self.sequence, append)
            if not self._on_time:
                break
            while agreed < min(len(tokens), len(held)) and tokens[agreed] == held[agreed]:
                agreed += 1
        stats.rejected_drafts += len(held) - agreed
        slots.rewind(self.slot, agreed)
