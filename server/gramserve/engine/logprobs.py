"""The per-token data behind logprobs and traces."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import grammask
from gramserve.backend.interface import Logits, Tokenizer
from gramserve.engine.events import Candidate, PromptToken, Token, TokenKind
from gramserve.engine.request import Request

# JSON has no infinity, and this is OpenAI's value for a token that is all but impossible.
MIN_LOGPROB = -9999.0


class Reporter:
    def __init__(self, request: Request, tokenizer: Tokenizer) -> None:
        self._pieces = request.vocabulary.pieces
        self._alternatives = request.logprobs or 0
        self._trace = request.trace
        self._tokenizer = tokenizer

    def report(
        self,
        token: int,
        kind: TokenKind,
        logits: Logits | None,
        before: grammask.Matcher | None,
        after: grammask.Matcher | None,
    ) -> Token:
        free = before is None or before.is_free()
        if free and kind == "sampled":
            kind = "free"
        trigger = self._trace and free and after is not None and not after.is_free()
        if logits is None:
            return Token(token, self._pieces[token], kind, trigger=trigger)

        best, candidate = int(logits.argmax()), self._candidates(logits)
        overruled = self._trace and best != token and before and not before.copy().advance(best)
        return Token(
            token,
            self._pieces[token],
            kind,
            logprob=candidate(token).logprob,
            top=tuple(map(candidate, _likeliest(logits, self._alternatives))),
            wanted=candidate(best) if overruled else None,
            trigger=trigger,
        )

    def report_prompt(self, token: int, logits: Logits) -> PromptToken:
        candidate = self._candidates(logits)
        own, top = candidate(token), map(candidate, _likeliest(logits, self._alternatives))
        return PromptToken(own.piece, own.logprob, tuple(top))

    def _candidates(self, logits: Logits) -> Callable[[int], Candidate]:
        highest = logits.max()
        log_total = float(highest + np.log(np.exp(logits - highest).sum()))

        def candidate(token: int) -> Candidate:
            logprob = max(MIN_LOGPROB, float(logits[token]) - log_total)
            return Candidate(token, self._tokenizer.piece(token), logprob)

        return candidate


def _likeliest(logits: Logits, count: int) -> list[int]:
    if not count:
        return []
    tokens = np.argpartition(logits, -count)[-count:]
    return sorted(tokens.tolist(), key=lambda token: (-logits[token], token))
