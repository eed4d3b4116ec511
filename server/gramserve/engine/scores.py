"""Keeps what the model would have written at each position, which confidence is made from.

A sampled token has its logits at hand. A forced one has none, so it is *owed* a score, and gets it
when its turn in a batch comes. The reply's tokens, and its steps, are the same as without scores.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gramserve.backend.interface import Bitmask, Logits
from gramserve.engine.events import Alternative, Score

MAX_ALTERNATIVES = 24  # among all tokens, and again among the allowed ones
MIN_SHARE = 1e-4
MIN_LOGIT = -69  # below the best, so that no probability rounds to 0 in float32

_QUOTE, _BACKSLASH, _OBJECT = b'"\\{'


class _Owed(NamedTuple):
    position: int
    token: int | None  # None: the text has ended
    mask: Bitmask | None  # None allows every token


class Scorer:
    def __init__(self, pieces: Sequence[bytes], written: bytes) -> None:
        self.owed = deque[_Owed]()  # in order
        self._scores: list[Score] = []
        self._pieces = pieces
        self._json = _JsonPlace()
        self._json.add(written)

    @property
    def scores(self) -> tuple[Score, ...]:
        return tuple(sorted(self._scores, key=lambda score: score.position))

    def is_worth_logits(self, token: int | None) -> bool:
        """Logits cost up to a third of a forced token, and most of those only spell a key."""
        opens_container = token is not None and self._pieces[token].lstrip()[:1] in (b"{", b"[")
        return self._json.at_value and not opens_container

    def follow(self, token: int) -> None:
        """Each constrained token passes here, once it has been scored, owed or passed over."""
        self._json.add(self._pieces[token])

    def owe(self, position: int, token: int | None, mask: Bitmask | None) -> None:
        self.owed.append(_Owed(position, token, mask))

    def add(self, position: int, token: int | None, mask: Bitmask | None, logits: Logits) -> None:
        weights = np.exp(np.maximum(logits - logits.max(), MIN_LOGIT))
        total = float(weights.sum())
        listed = _likeliest(weights, total) | (set() if token is None else {token})
        allowed, allowed_total = None, total
        if mask is not None:
            allowed = np.unpackbits(mask.view(np.uint8), count=len(weights), bitorder="little")
            allowed_weights = weights * allowed
            allowed_total = float(allowed_weights.sum())
            listed |= _likeliest(allowed_weights, allowed_total)
        alternatives = tuple(
            Alternative(
                self._pieces[each],
                float(weights[each]) / total,
                allowed is None or bool(allowed[each]),
            )
            for each in listed
        )
        taken = 1.0 if token is None else float(weights[token]) / total
        self._scores.append(Score(position, taken, allowed_total / total, alternatives))


def _likeliest(weights: NDArray[np.float32], total: float) -> set[int]:
    tokens = np.flatnonzero(weights > MIN_SHARE * total)
    return set(tokens[np.argsort(weights[tokens])[-MAX_ALTERNATIVES:]].tolist())


class _JsonPlace:
    """Tells where the next byte can begin, extend or end a scalar. Outside JSON, any byte can."""

    def __init__(self) -> None:
        self.at_value = True
        self._brackets = bytearray()
        self._in_string = self._escaped = False

    def add(self, piece: bytes) -> None:
        for byte in piece:
            if self._in_string:
                self._in_string = self._escaped or byte != _QUOTE
                self._escaped = byte == _BACKSLASH and not self._escaped
                self.at_value &= self._in_string
            elif byte in b"{[":
                self._brackets.append(byte)
                self.at_value = byte != _OBJECT
            elif not self._brackets:
                self.at_value = True
            elif byte in b"}]":
                self._brackets.pop()
                self.at_value = False
            elif byte in b",:":
                self.at_value = byte in b":" or self._brackets[-1] != _OBJECT
            else:
                self._in_string = byte == _QUOTE
