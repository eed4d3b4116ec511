"""How often each kind of draft has been right, over all requests so far.

It holds rates and punctuation, never a reply's words, so a reply's timing and its count of
drafted tokens cannot spell out another user's text.
"""

import threading
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache

# How many recent outcomes a hit rate stands for: at first, and at most.
PRIOR_WEIGHT = 3
MAX_WEIGHT = 64
MAX_ENTRIES = 4096


class Guess(NamedTuple):
    token: int
    situation: Hashable  # what predicts whether it is right
    prior: float  # its chance while the situation is new


class DraftStats:
    """Safe on any thread, since a draft can outlast its step."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rates = LRUCache[Hashable, tuple[float, int]](MAX_ENTRIES)
        self._habits = LRUCache[int, Counter[int]](MAX_ENTRIES)

    def chance(self, guess: Guess) -> float:
        """How often guesses in this situation have lately been right."""
        with self._lock:
            return self._estimate(guess)[0]

    def score(self, guess: Guess, token: int) -> None:
        with self._lock:
            rate, weight = self._estimate(guess)
            weight = min(weight + 1, MAX_WEIGHT)
            self._rates[guess.situation] = (rate + ((token == guess.token) - rate) / weight, weight)

    def habit(self, mask: int) -> int | None:
        """The punctuation that the model writes most often under a mask, given by its hash."""
        with self._lock:
            counts = self._habits.get(mask)
            return counts.most_common(1)[0][0] if counts else None

    def observe(self, mask: int, token: int, piece: bytes) -> None:
        if piece and piece.isascii() and not any(chr(byte).isalnum() for byte in piece):
            with self._lock:
                self._habits.setdefault(mask, Counter())[token] += 1

    def _estimate(self, guess: Guess) -> tuple[float, int]:
        return self._rates.get(guess.situation, (guess.prior, PRIOR_WEIGHT))
