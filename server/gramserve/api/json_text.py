"""JSON from a client, read so that nothing after it has to be defensive.

What `parse_json` returns is shallow enough to recurse over, holds only finite numbers and text
that can be written as UTF-8, and remembers how each decimal was written.
"""

import json
import math
import re
from typing import Any, Self

from gramserve.api import limits
from gramserve.api.errors import field_path

_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"JSON is nested more than {limits.JSON_DEPTH} levels deep"


class BadJson(ValueError):
    """`path` names the field at fault, or is empty when the whole text is."""

    def __init__(self, cause: str, steps: tuple[str | int, ...] = ()) -> None:
        super().__init__(cause)
        self.path = field_path(steps)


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


def parse_json(text: str | bytes) -> Any:
    try:
        value = json.loads(text, parse_float=WrittenFloat)
    except RecursionError:
        raise BadJson(_TOO_DEEP) from None
    except ValueError as error:
        raise BadJson(f"not valid JSON: {error}") from None
    _check(value)
    return value


def _check(root: Any) -> None:
    values = 0
    pending: list[tuple[tuple[str | int, ...], Any]] = [((), root)]
    while pending:
        steps, value = pending.pop()
        if not isinstance(value, dict | list):
            if fault := _fault(value):
                raise BadJson(fault, steps)
            continue
        if len(steps) >= limits.JSON_DEPTH:
            raise BadJson(_TOO_DEEP, steps[:1])
        values += len(value)
        if values > limits.JSON_VALUES:
            raise BadJson(f"JSON holds more than {limits.JSON_VALUES} values", steps[:1])
        if isinstance(value, dict) and (fault := _fault("".join(value))):
            raise BadJson(f"a key's {fault}", steps)
        members = value.items() if isinstance(value, dict) else enumerate(value)
        # Only what needs a second look gets a path: most values are sound scalars.
        pending.extend(
            ((*steps, key), member)
            for key, member in members
            if (member and isinstance(member, dict | list)) or _fault(member)
        )


def _fault(value: Any) -> str | None:
    if isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
        return "text holds a lone surrogate, which is half of a character"
    if isinstance(value, float):
        if not math.isfinite(value):
            return "a number must be finite"
        digits, _, exponent = repr(value).lower().partition("e")
        if len(digits) > limits.NUMBER_CHARACTERS or len(exponent.lstrip("+-0")) > 3:
            return "the number has too many digits"
    return None
