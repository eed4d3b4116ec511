"""JSON on its way to the client, held to the tool's schema.

Between tags, nothing but the schema may say whether `7` is a number or a string. So every reading
of such text is followed side by side, each with a `Draft` of its own, until the schema rules it
out. Readings stay in order of preference, in which a string comes last. A draft is emitted whenever
it is the only one left.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import grammask

Emit = Callable[[str], None]

MAX_READINGS = 64
UNREADABLE = "a tool call's arguments cannot be written as valid JSON"
TOO_MANY_READINGS = "a tool call's arguments can be read in too many ways"

_TYING_KEYWORDS = frozenset(
    "$ref allOf anyOf oneOf not if enum const dependencies dependentSchemas "  # noqa: SIM905
    "contains uniqueItems $dynamicRef $recursiveRef".split()
)


class Output:
    """For text that has only one reading."""

    def __init__(self, matcher: grammask.Matcher, emit: Emit) -> None:
        self.matcher = matcher
        self._emit = emit

    def write(self, text: str) -> None:
        if not self.matcher.advance_bytes(text.encode()):
            raise grammask.TooComplex(UNREADABLE)
        self._emit(text)


class _Unsent(NamedTuple):
    """A list linked backward, so that drafts share their past."""

    text: str
    earlier: _Unsent | None


class Draft(NamedTuple):
    matcher: grammask.Matcher
    unsent: _Unsent | None = None

    def plus(self, text: str) -> Iterator[Draft]:
        """This draft with more JSON, if the schema allows it."""
        if not text:
            yield self
        elif (matcher := self.matcher.copy()).advance_bytes(text.encode()):
            yield Draft(matcher, _Unsent(text, self.unsent))

    def ends_a_value(self) -> bool:
        """A number may be unfinished for the schema, as 1 is under "minimum": 10."""
        return any(self.matcher.copy().advance_bytes(end) for end in (b",", b"}", b"]"))

    def send(self, emit: Emit) -> Draft:
        texts, unsent = [], self.unsent
        while unsent:
            texts.append(unsent.text)
            unsent = unsent.earlier
        emit("".join(reversed(texts)))
        return Draft(self.matcher)


def ties_entries(schema: Any) -> bool:
    """Whether the type of one member or item can decide what another may be."""
    return isinstance(schema, Mapping) and not _TYING_KEYWORDS.isdisjoint(schema)
