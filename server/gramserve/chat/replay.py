"""Reads what a client sends back. None of it is refused: that would end a conversation for good."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from gramserve.chat.conversation import INPUT

_SURROGATE = re.compile("[\ud800-\udfff]")
# Other escapes are matched too, so that an escaped backslash never starts one.
_ESCAPE = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f][0-9a-f]{2})|\\.")


def as_valid_text(text: str) -> str:
    """Clients that cut text by UTF-16 units leave half of a pair behind."""
    return _SURROGATE.sub("\ufffd", text)


def past_arguments(text: str) -> dict[str, Any]:
    """As much of a past call's arguments as there is. What is no object is shown as one text."""
    value = _parsed(text)
    if isinstance(value, str):  # encoded twice
        text, value = value, _parsed(value)
    if isinstance(value, dict):
        return value
    return {INPUT: as_valid_text(text)} if value not in (None, []) else {}


def _parsed(text: str) -> Any:
    text = _ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], as_valid_text(text))
    with suppress(ValueError, RecursionError):
        return json.loads(text.strip() or "null", strict=False)
    with suppress(ValueError):  # the reply was cut off
        if text.lstrip().startswith(("{", '"')):
            return from_json(text, allow_partial="trailing-strings")
    return text
