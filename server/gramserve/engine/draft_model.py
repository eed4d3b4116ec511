"""A small model with the same vocabulary, which guesses what the large one will write.

It reads a reply's tokens only when it is first asked about them, and has a prefix cache of its own.
"""

import logging
from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

import numpy as np

from gramserve.backend.interface import Backend, BackendError, Logits, Span
from gramserve.engine.batch_costs import BatchCosts
from gramserve.engine.events import Stats
from gramserve.engine.prefix_cache import Slot, SlotPool
from gramserve.engine.prefixes import common_prefix
from gramserve.engine.saved_prefixes import SavedPrefixes

Asker = TypeVar("Asker", bound=Hashable)

logger = logging.getLogger(__name__)


class DraftModel(Generic[Asker]):
    def __init__(self, backend: Backend, vocab_size: int) -> None:
        self._context = context = backend.context
        self.costs = BatchCosts(context.tile)
        self._own_vocab_size = backend.tokenizer.size
        self._vocab_size = vocab_size  # the large model's, which may be padded otherwise
        self._pool = SlotPool(context, Stats(), SavedPrefixes(context, Stats(), 0, None))
        self._slots: dict[Asker, Slot] = {}
        # A recurrent state or a sliding window may not go back, so it reads guesses in a copy.
        self._copies: dict[Asker, Slot] = {}

    def begin(self, askers: set[Asker]) -> None:
        """Before each step's questions, with all who may yet ask."""
        for copy in self._copies.values():
            self._pool.rewind(copy, 0)
            self._pool.release(copy, keep=False)
        self._copies.clear()
        for gone in self._slots.keys() - askers:
            self._pool.release(self._slots.pop(gone))

    def predict(
        self, questions: Mapping[Asker, list[int]], known: Mapping[Asker, int]
    ) -> dict[Asker, Logits]:
        """The logits after each one's tokens, of which the first `known` are no guesses.

        It evaluates one batch. So a long prompt gets no answer until several steps have read it.
        """
        spans, room = dict[Asker, tuple[Slot, Span]](), self._context.max_batch
        try:
            for asker, tokens in sorted(questions.items(), key=lambda each: len(each[1])):
                if room and len(tokens) <= self._context.size:
                    slot = self._slot(asker, tokens, known[asker])
                    held = len(slot.tokens)
                    part = [t if t < self._own_vocab_size else 0 for t in tokens[held:][:room]]
                    is_whole = held + len(part) == len(tokens)
                    spans[asker] = slot, Span(slot.number, held, part, int(is_whole))
                    room -= len(part)
            if not (spans and self._decode([span for _, span in spans.values()])):
                return {}
        except BackendError as error:  # it costs the replies nothing but their guesses
            logger.error("the draft model failed: %s", error)
            for slot in (*self._slots.values(), *self._copies.values()):
                self._pool.rewind(slot, 0)
            return {}
        answers, end_row = {}, 0
        for asker, (slot, span) in spans.items():
            # As asked, or a token that it lacks would never match, and all after it be read again.
            slot.tokens += questions[asker][span.position :][: len(span.tokens)]
            end_row += len(span.tokens)
            if span.outputs:
                answers[asker] = self._fitted(self._context.logits(end_row - 1))
        return answers

    def _slot(self, asker: Asker, tokens: list[int], known: int) -> Slot:
        """One that holds a proper prefix of `tokens`."""
        if asker not in self._slots:
            self._slots[asker] = self._pool.acquire(tokens[: known - 1])
        slot = self._slots[asker]
        if len(tokens) > known and (self._context.window or not self._context.rewinds):
            if asker not in self._copies:
                self._copies[asker] = self._pool.acquire(slot.tokens)
            slot = self._copies[asker]
        self._pool.rewind(slot, min(common_prefix(slot.tokens, tokens), len(tokens) - 1))
        return slot

    def _decode(self, spans: list[Span]) -> bool:
        while not self._context.decode(spans):
            if not self._pool.evict():
                return False
        self.costs.record(spans, self._context.decode_seconds)
        return True

    def _fitted(self, logits: Logits) -> Logits:
        fitted = np.full(self._vocab_size, -np.inf, np.float32)
        fitted[: len(logits)] = logits[: self._vocab_size]
        return fitted
