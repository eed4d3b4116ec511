"""Decides the tokens of one reply, and when it ends. It knows nothing of slots or batches.

Invariants:
- Every token goes through the matcher before it joins the reply, whoever chose it.
- Between calls, a reply has either ended or needs the logits that follow `tokens`. If it will
  sample from them, its mask is ready. Either way, earlier positions may be owed a score.
- With `on_limit="close"`, a valid ending always fits in the room that is left.
"""

from __future__ import annotations

import random
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Literal

import numpy as np

import grammask
from gramserve.backend.interface import Backend, BackendError, Bitmask, Logits
from gramserve.engine.events import PromptToken, Stats, TokenKind
from gramserve.engine.logprobs import Reporter
from gramserve.engine.request import Request
from gramserve.engine.scores import Scorer
from gramserve.engine.text import ReplyText, ThinkingTracker

# Forced tokens to append in one step. A grammar can force millions, and others are waiting.
MAX_FORCED_RUN = 256
MAX_FORCED_SECONDS = 1.0  # then the engine can see whether the request is still wanted


class Reply:
    def __init__(self, request: Request, choice: int, backend: Backend, stats: Stats) -> None:
        self.tokens = list(request.prompt)  # and then the reply's
        self.room = request.token_limit(backend.context.size)
        self.matcher: grammask.Matcher | None = None  # from `start` on
        # Decided but not yet appended. They wait for their logprobs, or for the next step.
        self.forced: deque[int] = deque()
        self.reason: Literal["stop", "length"] | None = None
        self.counts: Counter[TokenKind] = Counter()
        self.echo: list[PromptToken] = []  # so far, and until it is sent
        self._thinking = ThinkingTracker(request.thinking)
        self.text = ReplyText(request.stop, self._thinking)

        self._request = request
        self._context = backend.context
        self._stats = stats
        self._pieces = request.vocabulary.pieces
        self._end_ids = request.vocabulary.eos_ids
        self._mask = np.empty((len(self._pieces) + 31) // 32, np.int32)
        self._closing = False
        self._owes_space = request.owes_space
        self._passed_over: int | None = None  # sampled, then mended: it is scored as refused
        reports = request.trace or request.logprobs is not None
        self._reporter = Reporter(request, backend.tokenizer) if reports else None
        self.scorer = Scorer(self._pieces, request.written)
        if request.echo:
            self.echo.append(PromptToken(backend.tokenizer.piece(self.tokens[0])))
            for position in range(1, len(self.tokens)):
                self.scorer.owe(position, self.tokens[position], None)
        if request.scored_prompt is not None:
            for position in range(len(self.tokens) - request.scored_prompt, len(self.tokens)):
                self.scorer.owe(position, self.tokens[position], None)
            self.scorer.owe(len(self.tokens), None, None)
        seed = _seed(request.sampling.seed, choice)
        self._mends = True
        self._random = np.random.default_rng(seed)
        self._sampler = backend.context.sampler(request.sampling, seed)

    @property
    def finished(self) -> bool:
        return self.reason is not None and not self.scorer.owed

    @property
    def needed(self) -> int:
        """How many of `tokens` the model must evaluate. After the end, only scores need any."""
        return self.scorer.owed[-1].position if self.reason else len(self.tokens)

    @property
    def reusable(self) -> int:
        """How many of `tokens` may come from the cache: those whose logits nobody needs."""
        return (self.scorer.owed[0].position if self.scorer.owed else len(self.tokens)) - 1

    def start(self) -> None:
        self.matcher = self._request.matcher()
        self._append_forced()

    def pay(self, logits: Logits) -> None:
        """The logits for the first position that is owed a score."""
        position, token, mask = self.scorer.owed.popleft()
        if self._request.echo and self._reporter and position < len(self._request.prompt):
            self.echo.append(self._reporter.report_prompt(self.tokens[position], logits))
        else:
            self.scorer.add(position, token, mask, logits)

    def choose(self, row: int, guess: int | None) -> Callable[[], None]:
        """Choose a token by the logits in `row`. `guess` is what was evaluated after them.

        Returns the work of appending it, which needs the grammar and no longer the context.
        """
        logits = self._context.logits(row).copy() if self._reporter or self.matcher else None
        if self.forced:
            return partial(self._take, self.forced.popleft(), "forced", logits)
        token = self._sampler.sample(row, self._mask if self.matcher or self._owes_space else None)
        return partial(self._take_sampled, token, guess, logits)

    def close(self) -> None:
        self._sampler.close()

    def _take_sampled(self, sampled: int, guess: int | None, logits: Logits | None) -> None:
        token = (
            sampled if self._owes_space or self._stops(sampled) else self._mended(sampled, logits)
        )
        if not self._pieces[token].startswith(self._pieces[sampled]):
            self._passed_over = sampled
        self._take(token, "drafted" if token == guess else "sampled", logits)

    def _mended(self, token: int, logits: Logits | None) -> int:
        """A token that `logit_bias` asks for stays, and one that it discourages is never put in."""
        sampling = self._request.sampling
        if (
            not (self._mends and self.matcher)
            or logits is None
            or sampling.logit_bias.get(token, 0) > 0
        ):
            return token
        if unwanted := [each for each, bias in sampling.logit_bias.items() if bias < 0]:
            logits = logits.copy()
            logits[unwanted] = -np.inf

        def pick(tokens: list[int]) -> int:
            noise = sampling.temperature * self._random.gumbel(size=len(tokens))
            return tokens[int(np.argmax(logits[tokens] + noise))]

        try:
            return self.matcher.mend(token, logits, pick)
        except grammask.TooComplex:  # the mask is enough for a valid reply
            self._mends = False
            return token

    def _take(self, token: int, kind: TokenKind, logits: Logits | None) -> None:
        if token in self._end_ids or self._stops(token):
            if token in self._end_ids:
                self._advanced(token)
            if self._request.echo and self._reporter:  # harnesses count on one for each step
                self.text.add(b"", None, self._reporter.report(token, kind, logits, None, None))
            self._score(None, logits)
            self._end("stop")
        else:
            self._append(token, kind, logits)
        self._append_forced()

    def _stops(self, token: int) -> bool:
        """A stop token counts outside thinking, and where the text before it is valid."""
        return (
            token in self._request.stop_tokens
            and not self._owes_space
            and self._thinking.is_answer(self._pieces[token])
            and (self.matcher is None or self.matcher.can_end())
        )

    def _append_forced(self) -> None:
        allowance = MAX_FORCED_RUN if self._request.logprobs is None else 0
        deadline = time.perf_counter() + MAX_FORCED_SECONDS
        while not self.reason:
            self._look_ahead()
            if self.reason or not self.forced or not allowance or time.perf_counter() > deadline:
                break
            self._append(self.forced.popleft(), "forced", None)
            allowance -= 1
        if not (self.reason or self.forced):
            self._fill_mask()

    def _fill_mask(self) -> None:
        if self.matcher:
            started = time.perf_counter()
            self.matcher.fill_bitmask(self._mask)
            if self._request.stop_tokens and self.matcher.can_end():
                for token in filter(self._stops, self._request.stop_tokens):
                    self._mask[token >> 5] |= np.int32(1) << (token & 31)
            self._stats.mask_seconds += time.perf_counter() - started
        if self._owes_space:
            spaced = _starting_with_space(self._request.vocabulary)
            self._mask = self._mask & spaced if self.matcher else spaced

    def _look_ahead(self) -> None:
        """End the reply, or queue what must come next, where that needs no model."""
        if self.forced and self.room:
            return
        if self._closing:
            self._end("length")
        elif self.matcher and self.matcher.must_end():
            self._score(None, None)
            self._end("stop")
        elif not self.room:
            self._end("length")
        else:
            self.forced.extend(self._end_of_thinking() or self._forced_by_grammar())

    def _forced_by_grammar(self) -> list[int]:
        tokens = self.matcher.forced_tokens() if self.matcher else []
        biases = self._request.sampling.logit_bias
        for count, token in enumerate(tokens):
            if biases.get(token, 0) < 0:  # the sampler may find another spelling
                return tokens[:count]
        return tokens

    def _end_of_thinking(self) -> list[int]:
        thinking, encode = self._request.thinking, self._request.vocabulary.encode
        if not (thinking and encode and self._thinking.over_budget) or self.text.mid_character:
            return []
        # After a marker in mid-line, which it never saw, a model may begin a new turn.
        lead = "\n" if thinking.closes_on_new_line and self._thinking.is_mid_line else ""
        tokens = list(encode((lead + thinking.closing).encode()))
        if self.matcher and not all(map(self.matcher.copy().advance, tokens)):
            return []  # not here, so after the next token
        return tokens

    def _append(self, token: int, kind: TokenKind, logits: Logits | None) -> None:
        before, after = self.matcher, self._advanced(token)
        if before and after and self._leaves_no_ending(after):
            self._closing = True
            self.forced = deque(before.closing_tokens())
            return
        self._score(token, logits)
        self.matcher = after
        self.tokens.append(token)
        self.room -= 1
        self.counts[kind] += 1
        self._stats.count(kind)
        if kind == "forced":
            self._sampler.accept(token)
        reporter = self._reporter
        report = reporter.report(token, kind, logits, before, after) if reporter else None
        piece = self._pieces[token]
        if self._owes_space:
            self._owes_space, piece, before = False, piece[1:], before and before.copy()
            if before:
                before.advance_bytes(b" ")
        self.text.add(piece, before, report)
        if self.text.stop_string is not None:
            self._end("stop")

    def _score(self, token: int | None, logits: Logits | None) -> None:
        """Before the token is appended. None is the end of the text."""
        refused, self._passed_over = self._passed_over, None
        if not (self._request.scores and self.matcher) or self.matcher.is_free():
            return
        if logits is not None or self.scorer.is_worth_logits(token):
            mask = np.empty_like(self._mask)
            self.matcher.fill_bitmask(mask)
            if refused is not None:
                mask[refused >> 5] &= ~(np.int32(1) << (refused & 31))
            if logits is None:
                self.scorer.owe(len(self.tokens), token, mask)
            else:
                self.scorer.add(len(self.tokens), token, mask, logits)
        if token is not None:
            self.scorer.follow(token)

    def _advanced(self, token: int) -> grammask.Matcher | None:
        if self.matcher is None:
            return None
        after = self.matcher.copy()
        if not after.advance(token):
            raise BackendError(f"token {token} was chosen, but the constraint does not allow it")
        return after

    def _leaves_no_ending(self, after: grammask.Matcher) -> bool:
        steering = self._request.on_limit == "close" and not self._closing
        return steering and not after.can_close_within(self.room - 1)

    def _end(self, reason: Literal["stop", "length"]) -> None:
        self.text.end()
        self.reason = reason if self.text.stop_string is None else "stop"


@lru_cache(maxsize=1)
def _starting_with_space(vocabulary: grammask.Vocabulary) -> Bitmask:
    bits = [piece.startswith(b" ") for piece in vocabulary.pieces]
    return np.packbits(bits + [False] * (-len(bits) % 32), bitorder="little").view(np.int32)


def _seed(seed: int | None, choice: int) -> int:
    """Distinct for each choice, and never llama.cpp's 0xFFFFFFFF, which means "pick one"."""
    return random.Random(None if seed is None else f"{seed % 2**64}:{choice}").getrandbits(31)
