"""Guesses the next tokens by finding the reply's last bytes earlier in the prompt or reply.

A guess never changes what is sampled: it is evaluated in the same batch, and kept only while
the sampler draws the same token. So the only question is whether it is worth its place. Bytes
are matched, not tokens, because a value copied into quotes loses its leading space, and with it
its tokenization.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import grammask

MAX_DRAFT = 8
MAX_MATCH = 32  # bytes; a longer match says no more
SEARCH_WINDOW = 32_768  # bytes; bounds the work for each token
# On a CPU, one more token in a batch costs this share of a step with one token.
TOKEN_COST = 0.43
# How many recent outcomes a hit rate stands for: at first, and at most.
PRIOR_WEIGHT = 4
MAX_WEIGHT = 32


def break_even(sequences: int) -> float:
    """The chance at which a guess pays: its cost, over the cost of a token in a plain step."""
    return TOKEN_COST * sequences / (1 + TOKEN_COST * (sequences - 1))


class Situation(NamedTuple):
    """What predicts whether a guess is right."""

    constrained: bool
    match_bits: int  # the match's length, on a log scale
    continues_word: bool
    starts_word: bool


class HitRates:
    """How often guesses have lately been right in each situation, over all requests."""

    def __init__(self) -> None:
        self._rates: dict[Situation, tuple[float, int]] = {}

    def chance(self, situation: Situation) -> float:
        return self._estimate(situation)[0]

    def record(self, situation: Situation, hit: bool) -> None:
        rate, weight = self._estimate(situation)
        weight = min(weight + 1, MAX_WEIGHT)
        self._rates[situation] = (rate + (hit - rate) / weight, weight)

    def _estimate(self, situation: Situation) -> tuple[float, int]:
        evidence = situation.match_bits + 2 * situation.constrained + situation.continues_word
        return self._rates.get(situation, (0.1 * evidence, PRIOR_WEIGHT))


class Drafter:
    def __init__(self, pieces: Sequence[bytes], rates: HitRates) -> None:
        self._pieces = pieces
        self._rates = rates
        self._text = bytearray()
        self._ends: list[int] = []  # of each token in `_text`
        # The last draft and one guess more, which is scored for free. That is how drafting
        # resumes after it has backed off.
        self._guesses: list[tuple[int, Situation]] = []

    def draft(
        self, tokens: list[int], matcher: grammask.Matcher | None, limit: int, min_chance: float
    ) -> list[int]:
        self._read(tokens[len(self._ends) :])
        source, matched = self._find()
        constrained = matcher is not None and not matcher.is_free()
        trial = matcher.copy() if matcher else None
        draft: list[int] = []
        chance = 1.0
        for token in tokens[source : source + MAX_DRAFT]:
            piece = self._pieces[token]
            if not piece or (trial and not trial.advance(token)):
                break
            bits = min(matched, MAX_MATCH).bit_length()
            situation = Situation(constrained, bits, piece[:1].isalnum(), piece[:1].isspace())
            self._guesses.append((token, situation))
            chance *= self._rates.chance(situation)
            if chance < min_chance or len(draft) >= limit:
                break
            draft.append(token)
            matched += len(piece)
        return draft

    def _read(self, tokens: list[int]) -> None:
        for token, (guess, situation) in zip(tokens, self._guesses, strict=False):
            self._rates.record(situation, token == guess)
            if token != guess:
                break
        self._guesses.clear()
        for token in tokens:
            self._text += self._pieces[token]
            self._ends.append(len(self._text))

    def _find(self) -> tuple[int, int]:
        """The token after the latest of the longest matches, and that match's length."""
        text, ends = self._text, self._ends
        floor = max(0, len(text) - SEARCH_WINDOW)
        end = len(text) - 1
        found = len(ends), 0
        for length in range(1, MAX_MATCH + 1):
            # A longer match cannot end later than a shorter one, so the text is scanned once.
            start = text.rfind(text[-length:], floor, end)
            if start < 0:
                break
            end = start + length
            found = end, length
        end, length = found
        last = bisect_left(ends, end)
        if not length or ends[last] != end:  # the match ends inside a token
            return len(ends), 0
        return last + 1, length
