"""A cursor over the text of a regex or grammar."""

import re

from grammask.errors import ConstraintError
from grammask.limits import UNBOUNDED, check_size, spend

_SURROGATE = re.compile("[\ud800-\udfff]")
_SIMPLE_REPEATS = {"*": (0, UNBOUNDED), "+": (1, UNBOUNDED), "?": (0, 1)}


class Source:
    def __init__(self, text: str) -> None:
        check_size(len(text))
        self.text = text
        self.at = 0
        self._counted = (0, 0)  # an index, and the bytes before it
        if surrogate := _SURROGATE.search(text):
            raise self.error("a lone surrogate is not a character", surrogate.start())

    def peek(self) -> str:
        """The next character, or "" at the end."""
        return self.text[self.at : self.at + 1]

    def next(self) -> str:
        spend(3)
        if self.at == len(self.text):
            raise self.error("unexpected end")
        self.at += 1
        return self.text[self.at - 1]

    def take(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.at)
        if found:
            self.at += len(literal)
        return found

    def take_range_dash(self) -> bool:
        """In a class, a dash makes a range unless it comes last."""
        return self.text[self.at + 1 : self.at + 2] not in ("]", "") and self.take("-")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            spend(1)
            self.at = found.end()
        return found

    def count(self, digits: str) -> int:
        if len(digits) >= len(str(UNBOUNDED)):
            raise self.error("the number is too large")
        return int(digits)

    def repeat(self, found: re.Match[str]) -> tuple[int, int]:
        """The least and most rounds of `*`, `+`, `?`, or braces whose groups are m, comma and n."""
        if found[0] in _SIMPLE_REPEATS:
            return _SIMPLE_REPEATS[found[0]]
        least = self.count(found[1] or "0")
        most = self.count(found[3]) if found[3] else UNBOUNDED if found[2] else least
        if most < least:
            raise self.error("this repeat's maximum is below its minimum", found.start())
        return least, most

    def offset(self, index: int) -> int:
        """In bytes. Counts on from the last call, so asking in order takes linear time."""
        start, before = self._counted if self._counted[0] <= index else (0, 0)
        self._counted = (index, before + len(self.text[start:index].encode()))
        return self._counted[1]

    def error(self, message: str, index: int | None = None) -> ConstraintError:
        return ConstraintError(message, self.offset(self.at if index is None else index))


class GrammarSource(Source):
    """Its errors also give the line and column."""

    def placed(self, message: str, index: int) -> str:
        lines = re.split(r"\r\n?|\n", self.text[:index].removeprefix("\ufeff"))
        return f"line {len(lines)}, column {len(lines[-1]) + 1}: {message}"

    def error(self, message: str, index: int | None = None) -> ConstraintError:
        return super().error(self.placed(message, self.at if index is None else index), index)


def utf8(text: str) -> bytes:
    """The bytes of a choice, marker or other literal."""
    if not isinstance(text, str):
        raise ConstraintError(f"expected a string, not {type(text).__name__}")
    if surrogate := _SURROGATE.search(text):
        raise ConstraintError(f"the lone surrogate {surrogate.group()!r} is not a character")
    return text.encode()
