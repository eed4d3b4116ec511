"""Writes a call's arguments in each notation."""

import json
from collections.abc import Callable
from typing import Any

from grammask import BareKeys, NestedTags, PythonKeywords, Tagged

Notation = Tagged | NestedTags | PythonKeywords | BareKeys | None  # None: JSON

PYTHON_SCALARS = {"True": "true", "False": "false", "None": "null"}  # as some templates print them

_SINGLE_QUOTED = {code: repr(chr(code))[1:-1] for code in b"\\" + bytes(range(0x20))}
_WRAPPED_CHARACTERS = "<&\n"


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def escaped(text: str) -> str:
    """Text as it stands inside a JSON string."""
    return to_json(text)[1:-1]


def single_quoted(text: str) -> str:
    """Unlike `repr`, it escapes nothing past ASCII, just as the mask spells keys and constants."""
    return "'" + text.translate(_SINGLE_QUOTED).replace("'", "\\'") + "'"


def label_of(tags: Tagged, value: Any) -> str:
    kinds = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    return dict(tags.labels).get(kinds.get(type(value), "number"), "")


def markers_of(notation: Notation) -> list[str]:
    """All the fixed text that a notation adds to JSON's or Python's punctuation."""
    texts: list[str] = []
    match notation:
        case Tagged(before_key, after_key, after_value, separator):
            texts = [before_key, after_key, after_value, separator, *(notation.verbatim or ())]
            texts += (label for _, label in notation.labels)
        case NestedTags(before_key, after_key, before_closing_key, item):
            texts = [before_key, after_key, before_closing_key, item]
        case BareKeys(quote):
            texts = [quote]
    return [*dict.fromkeys(filter(None, texts))]


def write_arguments(notation: Notation, arguments: dict[str, Any], compact: bool = False) -> str:
    match notation:
        case Tagged():
            members = (_write_tagged(notation, *member) for member in arguments.items())
            return notation.separator.join(members)
        case NestedTags():
            return _write_nested(notation, arguments)
        case PythonKeywords():
            return ", ".join(f"{k}={_write_python(v, to_json)}" for k, v in arguments.items())
        case BareKeys(quote):
            return _write_bare(quote, arguments)
    return json.dumps(arguments, ensure_ascii=False, separators=(",", ":") if compact else None)


def _write_tagged(tags: Tagged, key: str, value: Any) -> str:
    if not isinstance(value, str):
        text = _write_python(value, _as_repr_quotes) if tags.python_literals else to_json(value)
    elif tags.verbatim and (
        value.startswith(tags.verbatim[0])
        or any(each in value for each in (*_WRAPPED_CHARACTERS, tags.after_value))
    ):
        text = value.join(tags.verbatim)
    else:
        text = value
    return tags.before_key + key + tags.after_key + label_of(tags, value) + text + tags.after_value


def _as_repr_quotes(text: str) -> str:
    return to_json(text) if "'" in text and '"' not in text else single_quoted(text)


def _write_python(value: Any, quoted: Callable[[str], str]) -> str:
    if isinstance(value, dict):
        members = (f"{quoted(key)}: {_write_python(item, quoted)}" for key, item in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_write_python(item, quoted) for item in value) + "]"
    return quoted(value) if isinstance(value, str) else repr(value)


def _write_nested(tags: NestedTags, value: Any) -> str:
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else to_json(value)
    entries = value.items() if isinstance(value, dict) else ((tags.item, item) for item in value)
    return "".join(
        f"{tags.before_key}{key}{tags.after_key}{_write_nested(tags, item)}"
        f"{tags.before_closing_key}{key}{tags.after_key}"
        for key, item in entries
    )


def _write_bare(quote: str, value: Any) -> str:
    if isinstance(value, dict):
        members = (f"{key}:{_write_bare(quote, item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_write_bare(quote, item) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else to_json(value)
