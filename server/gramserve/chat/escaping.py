"""Escapes a request's text, so that none of it becomes a control token in the prompt.

A template returns one flat string, so the request's share of it has to be recognisable. Before
rendering, each character that could open a special token is swapped for a stand-in; afterwards it
is swapped back, as a literal segment. Invariants:

- Stand-ins are lone surrogates. No valid text holds one, so none can be forged.
- Characters are hidden, not whole tokens, so a token is also caught when it only comes together
  as the template joins, trims or cuts its inputs.
- The swap is one character for one, and changes neither lengths nor whitespace.
- A template may supply a token's brackets itself, as in `'<' ~ key ~ '>'`. So a string that is a
  token's bare name gets a fence as it is printed or joined, which makes its first letter literal.
- An image goes through the template as a stand-in too, so no text can pass for one.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import cycle
from typing import Any

from gramserve.backend import Segment
from gramserve.chat.conversation import ChatError

_FIRST_STAND_IN = 0xD800
_FENCE = "\udfff"
_IMAGE = re.compile("([\udf00-\udffe])")
_FIRST_IMAGE = 0xDF00
_SURROGATE = re.compile("[\ud800-\udfff]")
_HIDDEN = re.compile(f"([\ud800-\udffe]+|{_FENCE}.?)")
_NAME = re.compile(r"\W*+(\w++)\W*+")  # a word, and any brackets and whitespace around it
# Quotes and backslashes are left alone, since JSON must still escape them.
_SYMBOL = re.compile(r"""[^\w\s"'\\▁]""")


class Escaper:
    def __init__(self, special_tokens: Collection[str]) -> None:
        openers = {found[0] for token in special_tokens if (found := _SYMBOL.search(token))}
        self._names = {found[1] for token in special_tokens if (found := _NAME.fullmatch(token))}
        # The bar too: some templates put angle brackets of their own around a schema's keys.
        symbols = sorted(openers | {"|"})
        self._swaps = [(symbol, chr(_FIRST_STAND_IN + i)) for i, symbol in enumerate(symbols)]

        escaper = self

        class Hidden(str):
            """Prints as its text would when a template prints the list or dict that holds it."""

            def __repr__(self) -> str:
                return escaper.hide(repr(escaper.reveal(self)))

        class TokenName(Hidden):
            """Equal to its text, so it still works as a key."""

            def __str__(self) -> str:
                return re.sub(r"(?=\w)", _FENCE, self, count=1)

            def __add__(self, other: str) -> str:
                return str(self) + other

            def __radd__(self, other: str) -> str:
                return other + str(self)

        self._hidden, self._token_name = Hidden, TokenName

    def escape(self, value: Any) -> Any:
        """A copy of JSON-like data from a request, with every string and key hidden."""
        if isinstance(value, str):
            if _SURROGATE.search(value):
                raise ChatError("The request holds a lone surrogate, which is not valid text.")
            if (name := _NAME.fullmatch(value)) and name[1] in self._names:
                return self._token_name(self.hide(value))
            return self._hidden(self.hide(value))
        if isinstance(value, Mapping):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.escape(item) for item in value]
        return value

    def escape_parts(self, parts: Iterable[str | int]) -> str:
        """Texts, and the numbers of the images between them."""
        escaped = (self.escape(p) if isinstance(p, str) else chr(_FIRST_IMAGE + p) for p in parts)
        return self._hidden("".join(escaped))

    def hide(self, text: str) -> str:
        for symbol, stand_in in self._swaps:
            text = text.replace(symbol, stand_in)
        return text

    def reveal(self, text: str) -> str:
        for symbol, stand_in in self._swaps:
            text = text.replace(stand_in, symbol)
        return text.replace(_FENCE, "")

    def segments(self, text: str) -> list[Segment]:
        """Rendered text, cut so that no special token can cover a hidden character."""
        parts = zip(_HIDDEN.split(text), cycle([False, True]))
        return [Segment(self.reveal(part), literal) for part, literal in parts if part]


def split_at_images(text: str) -> tuple[list[str], list[int]]:
    """The images' numbers, and the texts before, between and after them."""
    parts = _IMAGE.split(text)
    return parts[::2], [ord(stand_in) - _FIRST_IMAGE for stand_in in parts[1::2]]
