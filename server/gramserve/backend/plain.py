"""Tokenizes plain text of any length.

Some of llama.cpp's pre-tokenizers recurse once for each character of a run, and overflow the
stack. So it only ever sees short stretches, cut where the cut changes nothing if there is such
a place.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

MAX_STRETCH = 4096  # characters; about 1.3 MB of stack in std::regex
# Pre-tokenizers always split where a word meets a space or one of these marks.
LAST_WORD_END = re.compile(r'.*[^\W_](?=[\s,."，。])', re.DOTALL)
CONTROL_CHARACTERS = [*range(1, 9), *range(14, 28)]


class PlainTokenizer:
    def __init__(
        self, tokenize: Callable[[str], list[int]], pieces: Sequence[bytes], adds_space: bool
    ) -> None:
        self._tokenize = tokenize
        # A character that is always a token by itself. It keeps texts apart within one call,
        # and it soaks up the space that SentencePiece puts first.
        merged = set(b"".join(piece for piece in pieces if len(piece) > 1))
        alone = {piece[0] for piece in pieces if len(piece) == 1}
        self._spacer = chr(min(CONTROL_CHARACTERS, key=lambda c: (c not in alone, c in merged)))
        self._lead = tokenize(self._spacer)
        self._adds_space = adds_space

    def encode_apart(self, texts: Sequence[str], prefixed: bool) -> Iterator[list[int]]:
        """The tokens of each text. The first gets the model's space prefix if `prefixed`."""
        tokens = self._encode(self._spacer.join(texts), prefixed)
        start = 0
        for text in texts[:-1]:
            end = start - 1
            for _ in range(text.count(self._spacer) + 1):
                end = tokens.index(self._lead[-1], end + 1)
            yield tokens[start:end]
            start = end + 1
        yield tokens[start:]

    def _encode(self, text: str, prefixed: bool) -> list[int]:
        tokens: list[int] = []
        # A run of one character is the slowest text there is, and its stretches are all alike.
        tokenize = cache(self._tokenize) if len(text) > MAX_STRETCH else self._tokenize
        for stretch in _stretches(text):
            if self._adds_space and not prefixed:
                tokens += tokenize(self._spacer + stretch)[len(self._lead) :]
            else:
                tokens += tokenize(stretch)
            prefixed = False
        return tokens


def _stretches(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > MAX_STRETCH:
        word = LAST_WORD_END.match(text, start, start + MAX_STRETCH)
        end = word.end() if word else start + MAX_STRETCH
        yield text[start:end]
        start = end
    if text:
        yield text[start:]
