"""Finds `\\w`, `\\d` and `\\b` in patterns, since a Python user expects them to be Unicode."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import grammask
from grammask.syntax.regex_parser import ascii_by_default

_DATA = {"const", "default", "enum", "example", "examples"}
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}


def ascii_note(constraint: grammask.Constraint) -> str | None:
    """One line for all the patterns that leave an escape ASCII with no flag to say so."""
    match constraint:
        case grammask.Regex(pattern):
            patterns = {pattern: ""}
        case grammask.JsonSchema(schema):
            patterns = dict(_patterns(schema))
        case _:
            return None
    escapes: dict[str, None] = {}
    places = []
    for pattern, pointer in patterns.items():
        with suppress(grammask.ConstraintError):  # without `strict`, it has a warning of its own
            if found := ascii_by_default(pattern):
                escapes |= dict.fromkeys(found)
                places.append(pointer)
    if not places:
        return None
    others = f" and {len(places) - 1} more" if places[1:] else ""
    return (
        f"{', '.join(escapes)} {'are' if len(escapes) > 1 else 'is'} ASCII, as in JavaScript. "
        "For Unicode, as in Python, begin the pattern with (?u)"
        + (f" (at {places[0]}{others})" if places[0] else ".")
    )


def _patterns(schema: object) -> Iterator[tuple[str, str]]:
    """Each with its JSON Pointer."""
    pending = [(schema, "", False)]
    for value, pointer, has_names in pending:
        if isinstance(value, list):
            pending += [(item, f"{pointer}/{index}", False) for index, item in enumerate(value)]
        for key, member in value.items() if isinstance(value, Mapping) else ():
            place = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if has_names:
                pending.append((member, place, False))
            elif key == "pattern" and isinstance(member, str):
                yield member, place
            elif key not in _DATA:
                pending.append((member, place, key in _NAMED_SCHEMAS))
                if key == "patternProperties" and isinstance(member, Mapping):
                    yield from ((pattern, place) for pattern in member)
