"""A small vocabulary with awkward tokens, and ways to ask a matcher about text."""

from functools import cache

import numpy as np
from hypothesis import HealthCheck, settings

import grammask
from gramserve.backend.load import load_tokenizer
from tests.shared import shared_path
from tests.walks import allowed_tokens

# They straddle lexemes, close one key or item and open the next, and hold parts of characters.
AWKWARD = [
    *(text.encode() for text in ['{"', '":', '":"', '","', '"}', '"]', '["', '":1,"a"', '":"","']),
    *(text.encode() for text in ['"a"', '"a":', 'a"', 'a":', 'a","a"', '","a', "1,1", "1,", "12"]),
    *(text.encode() for text in [", ", ' "', '": ', '": "', "},{", "]]", "}}", "  ", "\n ", "0.5"]),
    *(
        text.encode()
        for text in ["ab", "abc", "ba", "aa", "true", "null", "2024", "-0", "\\n", "é"]
    ),
    *(text.encode() for text in ["\\u00", "<t", "<t>", "t>", ">{", ">x", "x<t>{", "</t>", "name"]),
    b"\xf0\x9f",
    b"\xa6\x89",
    b"a\xc3",
    b"\xa9a",
    b"a",  # twice, as in a vocabulary with byte fallback
]
PIECES = [*(bytes([byte]) for byte in range(256)), *AWKWARD, b"<think>", b"", b""]
THINK, CONTROL, EOS = range(len(PIECES) - 3, len(PIECES))


def longest_first(text):
    tokens = []
    while text:
        piece = max((piece for piece in PIECES if piece and text.startswith(piece)), key=len)
        tokens.append(PIECES.index(piece))
        text = text[len(piece) :]
    return tokens


TINY = grammask.Vocabulary(PIECES, [EOS], {"<think>": THINK, "<call>": CONTROL}, longest_first)


@cache
def vocabulary(name):
    return (
        TINY if name == "tiny" else load_tokenizer(shared_path(f"vocab/{name}.gguf")).vocabulary()
    )


def compiled(constraint, vocabulary=TINY):
    if isinstance(constraint, dict | bool):
        constraint = grammask.JsonSchema(constraint)
    return grammask.compile(constraint, vocabulary)


def after(constraint, text, vocabulary=TINY):
    matcher = compiled(constraint, vocabulary).matcher()
    assert matcher.advance_bytes(text.encode() if isinstance(text, str) else text)
    return matcher


def allowed(matcher):
    """The tokens in the mask, which must be exactly those that `advance` takes."""
    tokens = np.flatnonzero(allowed_tokens(matcher, TINY)).tolist()
    assert tokens == [token for token in range(len(TINY)) if matcher.copy().advance(token)]
    return tokens


def allowed_pieces(matcher):
    return {PIECES[token] for token in allowed(matcher) if PIECES[token]}


def accepts(grammar, text):
    """By masks alone. Bytes one at a time and the longest tokens must agree."""
    data = text.encode() if isinstance(text, str) else text
    verdicts = set()
    for tokens in (list(data), longest_first(data)):
        matcher = grammar.matcher()
        verdicts.add(
            all(allowed_tokens(matcher, TINY)[t] and matcher.advance(t) for t in [*tokens, EOS])
        )
    assert len(verdicts) == 1, f"the tokenization of {text!r} matters"
    return verdicts.pop()


def exact_walk(grammar, rng, steps=40):
    """A random walk that checks every token of every mask, then takes the shortest ending."""
    matcher, tokens = grammar.matcher(), []
    for _ in range(rng.randrange(steps)):
        options = allowed(matcher)
        assert options, f"dead end after {spelled(tokens)!r}"
        awkward = [token for token in options if token >= 256 or token in b'ab1",:[]{}']
        token = rng.choice(awkward if awkward and rng.random() < 0.8 else options)
        if token == EOS:
            break
        assert matcher.advance(token)
        tokens.append(token)
    closing = matcher.closing_tokens()
    assert all(map(matcher.advance, closing)) and matcher.can_end()
    return spelled(tokens + closing)


def spelled(tokens, vocabulary=TINY):
    return b"".join(vocabulary.pieces[token] for token in tokens)


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
