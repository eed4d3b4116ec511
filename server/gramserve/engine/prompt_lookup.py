"""Finds the passage that a text is copying."""

from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple

import grammask
from gramserve.backend.interface import FIRST_IMAGE_ID
from gramserve.engine.prefixes import common_prefix

MAX_MATCH = 256  # bytes; a longer match says no more
MIN_MATCH_INSIDE = 4  # a shorter one that ends inside a token is not worth a tokenizer call
SEARCH_WINDOW = 2**17  # bytes; bounds the work for each token
# So that `"Senior` matches ` senior` in running text.
_FOLDED = bytes.maketrans(b'"', b" ").lower()


class Copy(NamedTuple):
    token: int
    matched: int  # bytes


class PromptLookup:
    """Finds a text's last bytes earlier in it, and says which token would go on from there.

    Bytes are matched, not tokens, because a value copied into quotes loses its leading space, and
    with it its tokenization.
    """

    def __init__(self, vocabulary: grammask.Vocabulary) -> None:
        self.tokens: list[int] = []
        self._pieces = vocabulary.pieces
        self._encode = vocabulary.encode
        self._text = bytearray()
        self._starts = [0]  # of each token in `_text`, and of the one to come

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self.tokens.append(token)
            if token < FIRST_IMAGE_ID:
                self._text += self._pieces[token].translate(_FOLDED)
            self._starts.append(len(self._text))

    def truncate(self, length: int) -> None:
        del self.tokens[length:], self._text[self._starts[length] :], self._starts[length + 1 :]

    def find(self) -> Copy | None:
        end, matched = self._latest_longest_match()
        if not matched:
            return None
        index = bisect_right(self._starts, end) - 1
        token, offset = self.tokens[index], end - self._starts[index]
        if not offset:
            return Copy(token, matched)
        if not self._encode or matched < MIN_MATCH_INSIDE:
            return None
        rest = self._encode(self._pieces[token][offset:])
        return Copy(rest[0], matched) if rest else None

    def _latest_longest_match(self) -> tuple[int, int]:
        """Its end and its length."""
        text = self._text
        floor = max(0, len(text) - SEARCH_WINDOW)
        backwards = text[-MAX_MATCH:][::-1]
        end, matched = len(text) - 1, 0
        while matched < len(backwards):
            # A longer match cannot end later than a shorter one, so the text is scanned once.
            start = text.rfind(text[-matched - 1 :], floor, end)
            if start < 0:
                break
            end = start + matched + 1
            matched = common_prefix(backwards, text[max(0, end - MAX_MATCH) : end][::-1])
        return end, matched
