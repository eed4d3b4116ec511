"""JSON from a client, read so that nothing after it has to be defensive.

What `parse_json` returns is shallow enough to recurse over, holds only finite numbers and text
that can be written as UTF-8, and remembers each decimal that a float would round.
"""

import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

from gramserve import limits

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"JSON is nested more than {limits.JSON_DEPTH} levels deep"

_counts = ContextVar[list[int]]("counts")


class BadJson(ValueError):
    """`steps` leads to the value at fault, and is empty when the whole text is."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.steps: list[str | int] = []


class WrittenFloat(float):
    """A float whose repr is its source text, which is where grammask reads a schema's decimals."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __getnewargs__(self) -> tuple[Any]:
        return (self._text,)

    def __repr__(self) -> str:
        return self._text


@contextmanager
def one_request() -> Iterator[None]:
    """The texts inside share one limit on values: a body, and the JSON in its strings."""
    token = _counts.set([0])
    try:
        yield
    finally:
        _counts.reset(token)


def count_values(text: str) -> None:
    """Done before parsing, because the parser holds the GIL while it builds the values."""
    most_strings = 2 * limits.JSON_VALUES  # a key and a string for each value
    bare, strings = _STRING.subn("", text, count=most_strings + 1)
    total = _counts.get([0])
    total[0] += sum(map(bare.count, ",[{"))
    if total[0] > limits.JSON_VALUES or strings > most_strings:
        raise BadJson(f"the request's JSON holds more than {limits.JSON_VALUES} values")


def parse_json(text: str) -> Any:
    count_values(text)
    try:
        value = json.loads(text, parse_float=_decimal)
    except RecursionError:
        raise BadJson(_TOO_DEEP) from None
    except ValueError as error:
        raise BadJson(f"not valid JSON: {error}") from None
    _check(value, depth=0)
    return value


def _decimal(text: str) -> float:
    is_exact = len(text) <= sys.float_info.dig and "e" not in text and "E" not in text
    return float(text) if is_exact else WrittenFloat(text)


def _check(value: Any, depth: int) -> None:
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise BadJson("text holds a lone surrogate, which is half of a character")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise BadJson("a number must be finite")
        if isinstance(value, WrittenFloat):
            _check_digits(repr(value))
    elif isinstance(value, (dict, list)):
        if depth >= limits.JSON_DEPTH:
            raise BadJson(_TOO_DEEP)
        if isinstance(value, dict):
            _check("".join(value), depth)
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            try:
                _check(member, depth + 1)
            except BadJson as error:
                error.steps.insert(0, key)
                raise


def _check_digits(number: str) -> None:
    digits, _, exponent = number.lower().partition("e")
    if len(digits) > limits.NUMBER_CHARACTERS or len(exponent.lstrip("+-0")) > 3:
        raise BadJson("the number has too many digits")
