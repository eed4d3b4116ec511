"""Writes a call's arguments in each notation."""

import json
from typing import Any

from grammask import BareKeys, Tagged

Notation = Tagged | BareKeys | None  # None: JSON

PYTHON_SCALARS = {"True": "true", "False": "false", "None": "null"}  # as some templates print them


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return to_json(text)[1:-1]


def _raw(value: Any) -> str:
    """A value as it stands between tags."""
    return value if isinstance(value, str) else to_json(value)


def write_arguments(notation: Notation, arguments: dict[str, Any]) -> str:
    if isinstance(notation, Tagged):
        return "".join(
            notation.before_key + key + notation.after_key + _raw(value) + notation.after_value
            for key, value in arguments.items()
        )
    return _write_bare(notation.quote, arguments) if notation else to_json(arguments)


def _write_bare(quote: str, value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{key}:{_write_bare(quote, item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_write_bare(quote, item) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else to_json(value)
