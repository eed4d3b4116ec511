"""Where in a constraint's text an error's `location` is."""

import json
import re
from collections.abc import Iterator

# Numbers stay text, which any length of digits can.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_FILLER = re.compile(r"[\s\ufeff,:]*")  # the text is known to be JSON
_ENVELOPES = ("json_schema", "schema")


def index_of(location: str | int, text: str) -> int:
    """The first character of what is at fault. For a member of an object, that is its key's."""
    if isinstance(location, int):
        return len(text.encode(errors="replace")[:location].decode())
    start = value = _skip(text, 0)
    for name in _ENVELOPES:
        inner = dict(_members(text, value)).get(name)
        if inner and text[inner[1]] == "{":
            start, value = inner
    for step in location.split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        members = dict(_members(text, value))
        if name not in members:  # as in a schema that its envelope holds as a string
            break
        start, value = members[name]
    return start


def _members(text: str, at: int) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each key or index of the value at `at`, with where its member and its value start."""
    opener = text[at]
    at, count = _skip(text, at + 1), 0
    while opener in "{[" and text[at] not in "}]":
        start, name = at, str(count)
        if opener == "{":
            name, at = _DECODER.raw_decode(text, at)
            at = _skip(text, at)
        yield name, (start, at)
        at, count = _skip(text, _DECODER.raw_decode(text, at)[1]), count + 1


def _skip(text: str, at: int) -> int:
    filler = _FILLER.match(text, at)
    assert filler
    return filler.end()
