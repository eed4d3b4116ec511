"""JSON from a client, read so that nothing after it has to be defensive.

What `parse_json` returns is shallow enough to recurse over, holds only finite numbers and text
that can be written as UTF-8, and remembers how each decimal was written.
"""

import json
import math
import re
from typing import Any, Self

from gramserve.api import limits

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"JSON is nested more than {limits.JSON_DEPTH} levels deep"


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


def parse_json(text: str) -> Any:
    # Values are counted first, because the parser holds the GIL while it builds them.
    if sum(map(_STRING.sub("", text).count, ",[{")) > limits.JSON_VALUES:
        raise BadJson(f"JSON holds more than {limits.JSON_VALUES} values")
    try:
        value = json.loads(text, parse_float=WrittenFloat)
    except RecursionError:
        raise BadJson(_TOO_DEEP) from None
    except ValueError as error:
        raise BadJson(f"not valid JSON: {error}") from None
    _check(value, depth=0)
    return value


def _check(value: Any, depth: int) -> None:
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            raise BadJson("text holds a lone surrogate, which is half of a character")
    elif isinstance(value, float):
        _check_number(value)
    elif isinstance(value, dict | list):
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


def _check_number(number: float) -> None:
    if not math.isfinite(number):
        raise BadJson("a number must be finite")
    digits, _, exponent = repr(number).lower().partition("e")
    if len(digits) > limits.NUMBER_CHARACTERS or len(exponent.lstrip("+-0")) > 3:
        raise BadJson("the number has too many digits")
