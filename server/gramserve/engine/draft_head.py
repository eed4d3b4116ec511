"""The model's own multi-token head, in the place of a `DraftModel`."""

import logging
from collections import Counter
from collections.abc import Mapping

from gramserve.backend.interface import BackendError, Head, Logits, Span
from gramserve.engine.batch_costs import BatchCosts
from gramserve.engine.running import Running

# Past the model's last token the head reads one at a time, and its guesses get worse with each.
MAX_AHEAD = 6

logger = logging.getLogger(__name__)


class DraftHead:
    def __init__(self, head: Head) -> None:
        self.costs = BatchCosts(tile=0)
        self._head = head
        self._ahead = Counter[Running]()  # the tokens that it has read past each one's slot

    def begin(self, askers: set[Running]) -> None:
        """Before each step's questions."""
        self._head.drop_guesses()
        self._ahead.clear()

    def predict(
        self, questions: Mapping[Running, list[int]], known: Mapping[Running, int]
    ) -> dict[Running, Logits]:
        """The logits after each one's tokens. Within a step, a question extends the one before."""
        near = {
            run: tokens[len(run.slot.tokens) :]
            for run, tokens in questions.items()
            if len(tokens) - len(run.slot.tokens) <= MAX_AHEAD
        }
        answers, ahead = dict[Running, Logits](), self._ahead
        while spans := {
            run: Span(run.slot.number, len(run.slot.tokens) + ahead[run], [tokens[ahead[run]]], 1)
            for run, tokens in near.items()
            if ahead[run] < len(tokens)
        }:
            if not (logits := self._guess(list(spans.values()))):
                return {}
            ahead.update(spans.keys())
            answers |= {run: logits[span.slot] for run, span in spans.items()}
        return answers

    def _guess(self, spans: list[Span]) -> dict[int, Logits]:
        try:
            logits = self._head.guess({span.slot: span.tokens[0] for span in spans})
        except BackendError as error:  # it costs the replies nothing but their guesses
            logger.error("a guess failed: %s", error)
            return {}
        if logits:
            self.costs.record(spans, self._head.guess_seconds)
        return logits
