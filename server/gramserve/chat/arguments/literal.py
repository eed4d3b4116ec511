"""Turns one value, written as JSON or as a Python literal, into JSON.

It knows only strings, words and brackets. The rest is for the schema's matcher to judge.
"""

from __future__ import annotations

import json
import re
import sys
from typing import NamedTuple

from gramserve.chat.notation import PYTHON_SCALARS, escaped

_SHORT_ESCAPES = dict(zip("\\'\"abfnrtv", "\\'\"\a\b\f\n\r\t\v", strict=True))
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_HEX = re.compile("[0-9a-fA-F]*")


class Literal(NamedTuple):
    """A point in the value. It never changes, so readings can share it."""

    python_scalars: bool  # the whole value may be `True`, `False` or `None`
    python_literals: bool
    depth: int = 0
    quote: str = ""  # that of the string in which it is
    held: str = ""  # the start of an escape or a word

    @property
    def is_open(self) -> bool:
        """Whether it is in a string or between brackets, where nothing can end the value."""
        return bool(self.depth or self.quote)

    def read(self, text: str) -> tuple[str, Literal] | None:
        """The JSON for more of the value, and the point after it. None if it is no value."""
        written, literal = "", self
        for character in text:
            step = literal._in_string(character) if literal.quote else literal._outside(character)
            if step is None:
                return None
            written, literal = written + step[0], step[1]
        return written, literal

    def _outside(self, character: str) -> tuple[str, Literal] | None:
        if self.python_literals or (self.python_scalars and not self.depth):
            word = self.held + character
            if word in PYTHON_SCALARS:
                return PYTHON_SCALARS[word], self._replace(held="")
            if any(each.startswith(word) for each in PYTHON_SCALARS):
                return "", self._replace(held=word)
        if self.held or (character in ",]}" and not self.depth):
            return None
        if character == '"' or (character == "'" and self.python_literals):
            return '"', self._replace(quote=character)
        if character in "[{]}":
            return character, self._replace(depth=self.depth + (1 if character in "[{" else -1))
        return character, self

    def _in_string(self, character: str) -> tuple[str, Literal] | None:
        if self.held:
            return self._in_escape(self.held + character)
        if character == "\\":
            return "", self._replace(held=character)
        if character == self.quote:
            return '"', self._replace(quote="")
        return escaped(character) if self.python_literals else character, self

    def _in_escape(self, escape: str) -> tuple[str, Literal] | None:
        letter, digits, after = escape[1], escape[2:], self._replace(held="")
        if not self.python_literals:
            return escape, after
        if letter == "/" and self.quote == '"':  # JSON's
            return letter, after
        if letter not in _HEX_DIGITS:
            return escaped(_SHORT_ESCAPES.get(letter, escape)), after
        if not _HEX.fullmatch(digits):
            return None
        if len(digits) < _HEX_DIGITS[letter]:
            return "", self._replace(held=escape)
        # It stays an escape: it may be half of a pair, or have bytes that the vocabulary lacks.
        code = int(digits, 16)
        return (json.dumps(chr(code))[1:-1], after) if code <= sys.maxunicode else None
