"""Random walks through a grammar's masks."""

import random
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import regex

import grammask

OPTIONS = [
    {},
    {"whitespace": "single_line", "key_order": "required", "extra_keys": "omit"},
    {"whitespace": "compact", "key_order": "any"},
]


def allowed_tokens(matcher: grammask.Matcher, vocabulary: grammask.Vocabulary) -> Any:
    mask = np.empty((len(vocabulary) + 31) // 32, np.int32)
    matcher.fill_bitmask(mask)
    return np.unpackbits(mask.view(np.uint8), bitorder="little")[: len(vocabulary)].astype(bool)


@cache
def _token_groups(vocabulary: grammask.Vocabulary) -> Sequence[Any]:
    """Most tokens are words. Drawing often from these instead moves a walk on through a schema."""
    kinds = [rb'[",:\[\]{}]', rb"\A.\Z", rb'\A[",:\[{]\Z', rb"\S", rb""]
    patterns = [regex.compile(kind, regex.DOTALL) for kind in kinds]
    return [np.array([bool(each.search(p)) for p in vocabulary.pieces]) for each in patterns]


def walk(
    compiled: grammask.CompiledGrammar,
    vocabulary: grammask.Vocabulary,
    rng: random.Random,
    steps: int = 60,
) -> bytes:
    """Takes random allowed tokens, then the shortest ending."""
    matcher, groups = compiled.matcher(), _token_groups(vocabulary)
    tokens: list[int] = []

    def text() -> bytes:
        return b"".join(vocabulary.pieces[token] for token in tokens)

    for _ in range(rng.randrange(steps)):
        allowed = allowed_tokens(matcher, vocabulary)
        assert allowed.any(), f"dead end after {text()!r}"
        probe = int(rng.choice(np.flatnonzero(groups[0])))
        assert matcher.copy().advance(probe) == allowed[probe], f"token {probe} after {text()!r}"
        preferred = allowed & rng.choice(groups)
        token = int(rng.choice(np.flatnonzero(preferred if preferred.any() else allowed)))
        if token in vocabulary.eos_ids:
            break
        assert matcher.advance(token), f"token {token} is refused after {text()!r}"
        tokens.append(token)
    for token in matcher.closing_tokens():
        assert matcher.advance(token), f"the closing of {text()!r} is refused"
        tokens.append(token)
    assert matcher.can_end(), f"{text()!r} is not whole"
    return text()
