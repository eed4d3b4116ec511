"""A constraint over a vocabulary in which each token is one byte."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

import grammask

_TOKEN_NAME = re.compile(r"<[^\s<>\[][^\s<>]*>")
_TOKEN_IDS = re.compile(r"<\[[\d,-]+\]>")
_ONE_TOKEN_ID = re.compile(rb"<\[(0|[1-9]\d{0,6})\]>")
_MOST_TOKEN_IDS = 1 << 19

_SAMPLE_STEPS = 120
_READABLE = b"abcdefghijklmnopqrstuvwxyz0123456789"
_ANYTHING_GOES = 80  # options


@dataclass(frozen=True)
class Refusal:
    offset: int
    expected: str


class Checker:
    """Raises `grammask.ConstraintError` if the constraint cannot be enforced."""

    def __init__(self, constraint: grammask.Constraint) -> None:
        # The tokens that a grammar names get the ids below the bytes', and have no text.
        grammar = constraint.text if isinstance(constraint, grammask.Gbnf) else ""
        first_named = _MOST_TOKEN_IDS if _TOKEN_IDS.search(grammar) else 0
        names = dict(enumerate(dict.fromkeys(_TOKEN_NAME.findall(grammar)), first_named))
        self._names = {token: name.encode() for token, name in names.items()}
        self._zero = first_named + len(names)
        self._end = self._zero + 256
        self._vocabulary = grammask.Vocabulary(
            [*[b""] * self._zero, *(bytes([byte]) for byte in range(256)), b""],
            eos_ids=[self._end],
            special_tokens={name: token for token, name in names.items()},
        )
        self.compiled = grammask.compile(constraint, self._vocabulary)

    def sample(self, rng: random.Random) -> str:
        matcher, tokens = self.compiled.matcher(), []
        for _ in range(_SAMPLE_STEPS):
            token = self._pick(self._allowed(matcher), rng)
            if token == self._end:
                break
            matcher.advance(token)
            tokens.append(token)
        text = b"".join(map(self._spelled, tokens + matcher.closing_tokens()))
        return text.decode(errors="replace")

    def _pick(self, options: list[int], rng: random.Random) -> int:
        """Where anything goes, a uniform choice would give long runs of noise."""
        if len(options) >= _ANYTHING_GOES:
            closers = {*(self._zero + byte for byte in b'"\n'), *self._names, self._end}
            wanted = closers if rng.random() < 0.2 else {self._zero + byte for byte in _READABLE}
            options = [token for token in options if token in wanted] or options
        plain = [token for token in options if token != self._zero + ord("\\")]
        return rng.choice(plain or options)

    def first_refusal(self, text: bytes) -> Refusal | None:
        matcher, offset = self.compiled.matcher(), 0
        while offset < len(text):
            named = (token for token, name in self._names.items() if text.startswith(name, offset))
            numbered = [int(found[1])] if (found := _ONE_TOKEN_ID.match(text, offset)) else []
            by_id = (token for token in numbered if token < self._zero)
            taken = next(filter(matcher.advance, [*named, *by_id, self._zero + text[offset]]), None)
            if taken is None:
                break
            offset += len(self._spelled(taken))
        if offset == len(text) and matcher.can_end():
            return None
        return Refusal(offset, ", ".join(self._described(self._allowed(matcher))))

    def _allowed(self, matcher: grammask.Matcher) -> list[int]:
        mask = np.empty((len(self._vocabulary) + 31) // 32, np.int32)
        matcher.fill_bitmask(mask)
        bits = np.unpackbits(mask.view(np.uint8), bitorder="little")
        return [int(token) for token in np.flatnonzero(bits)]

    def _spelled(self, token: int) -> bytes:
        return self._vocabulary.pieces[token] or self._names.get(token, b"<[%d]>" % token)

    def _described(self, tokens: list[int]) -> Iterator[str]:
        yield from [self._spelled(token).decode() for token in tokens[:8] if token < self._zero]
        codes = [token - self._zero for token in tokens if self._zero <= token < self._end]
        for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0]):
            shown = [repr(bytes([code])).removeprefix("b") for _, code in run]
            yield from [f"{shown[0]} to {shown[-1]}"] if len(shown) > 3 else shown
        if self._end in tokens:
            yield "the end of the text"
