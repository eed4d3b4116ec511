"""Writes calls as a dialect's model would, for templates that cannot."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from grammask import BareKeys, Tagged
from gramserve.chat.dialects import ID, NAME, Calls


class PastCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]

    def for_template(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return to_json(text)[1:-1]


def _raw(value: Any) -> str:
    """A value as it stands between tags."""
    return value if isinstance(value, str) else to_json(value)


def write_calls(form: Calls, calls: Sequence[PastCall]) -> str:
    written = (
        form.heads[0].replace(ID, call.id).replace(NAME, call.name)
        + _write_arguments(form.arguments, call.arguments)
        + form.tail.replace(ID, call.id)
        for call in calls
    )
    return form.opening + form.before_first + (form.separator or "").join(written) + form.closing


def _write_arguments(notation: Tagged | BareKeys | None, arguments: dict[str, Any]) -> str:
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
