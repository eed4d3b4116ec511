"""Reads members and items that stand between tags at every depth.

The tags have one reading. What is left to the schema is whether a scalar is a string, whether
`item` is a key, and whether an element with nothing in it is an array, an object or a string.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import grammask
from gramserve.chat.arguments.output import (
    MAX_READINGS,
    TOO_MANY_READINGS,
    Draft,
    Emit,
    ties_entries,
)
from gramserve.chat.cursor import Cursor, Markers, Waiting
from gramserve.chat.notation import escaped, to_json

_IN_OTHER_SCALARS = frozenset("0123456789+-.eEtruefalsn")


class _Reading(NamedTuple):
    draft: Draft
    closers: str  # for each open value: "}", "]", '"', or " " for any other scalar
    is_new: bool  # an element has just opened, and is not yet among `closers`

    def then(self, text: str, closers: str, is_new: bool = False) -> Iterator[_Reading]:
        return (_Reading(draft, closers, is_new) for draft in self.draft.plus(text))


def _opened(key: str, item: str, reading: _Reading) -> Iterator[_Reading]:
    closers, member = reading.closers, to_json(key) + ": "
    if not reading.is_new:
        if closers[-1] == "}" or key == item:
            yield from reading.then(", " + (member if closers[-1] == "}" else ""), closers, True)
        return
    if key == item:
        yield from reading.then("[", closers + "]", True)
    yield from reading.then("{" + member, closers + "}", True)


def _with_text(text: str, reading: _Reading) -> Iterator[_Reading]:
    if reading.is_new:
        for opener, closer in (("", " "), ('"', '"')):
            for begun in reading.then(opener, reading.closers + closer):
                yield from _with_text(text, begun)
    elif reading.closers[-1] == '"' or _IN_OTHER_SCALARS.issuperset(text):
        yield from reading.then(escaped(text), reading.closers)


def _closed(reading: _Reading) -> Iterator[_Reading]:
    closers = reading.closers
    if reading.is_new:
        for empty in ("[]", "{}", '""'):
            yield from reading.then(empty, closers)
    elif closers[-1] != " ":
        yield from reading.then(closers[-1], closers[:-1])
    elif reading.draft.ends_a_value():
        yield reading._replace(closers=closers[:-1])


class _Readings:
    def __init__(self, start: Draft, emit: Emit) -> None:
        self.all = [_Reading(start, "", is_new=True)]
        self._emit = emit

    def advance(self, step: Callable[[_Reading], Iterator[_Reading]], settle: bool = False) -> None:
        """With `settle`, only the best is kept of those that agree on the open values."""
        readings = [after for reading in self.all for after in step(reading)]
        if not readings:
            raise grammask.TooComplex(TOO_MANY_READINGS)
        if settle:
            best: dict[str, _Reading] = {}
            readings = [each for each in readings if best.setdefault(each.closers, each) is each]
        self.all = readings[:MAX_READINGS]
        if len(readings) == 1:
            self.all = [readings[0]._replace(draft=readings[0].draft.send(self._emit))]

    def add_text(self, text: str) -> None:
        if text:
            self.advance(partial(_with_text, text))


def read_nested_tags(
    cursor: Cursor, tags: grammask.NestedTags, schema: Any, start: Draft, emit: Emit
) -> Waiting[None]:
    root_is_tied, any_is_tied = ties_entries(schema), _ties_anywhere(schema)
    readings, depth = _Readings(start, emit), 0
    while (is_opening := (yield from _take_opening(cursor, tags))) is not None:
        if is_opening:
            if (key := (yield from _key(cursor, tags))) is None:
                break
            readings.advance(partial(_opened, key, tags.item))
            depth += 1
        elif not depth:
            readings.advance(_closed)
            break
        elif (yield from _text(cursor, tags, readings)):
            depth -= 1
            readings.advance(_closed, settle=not (any_is_tied if depth else root_is_tied))
            yield from _key(cursor, tags)
    readings.all[0].draft.send(emit)


def _take_opening(cursor: Cursor, tags: grammask.NestedTags) -> Waiting[bool | None]:
    """Whether an element opens next. None if the reply ends before that is known."""
    opening, closing, held = tags.before_key, tags.before_closing_key, ""
    while any(tag.startswith(held) and tag != held for tag in (opening, closing)):
        if not (character := (yield from cursor.character())):
            return None
        held += character
    is_opening = held.startswith(opening) and not held.startswith(closing)
    cursor.put_back(held.removeprefix(opening) if is_opening else held)
    return is_opening


def _key(cursor: Cursor, tags: grammask.NestedTags) -> Waiting[str | None]:
    parts: list[str] = []
    is_whole = yield from cursor.until(Markers([tags.after_key]), parts.append)
    return "".join(parts) if is_whole else None


def _text(cursor: Cursor, tags: grammask.NestedTags, readings: _Readings) -> Waiting[bool]:
    """Reads any text up to a closing tag. False if the reply ends first."""
    closing, held = Markers([tags.before_closing_key]), ""
    while character := (yield from cursor.character()):
        text, held = closing.split(held + character)
        readings.add_text(text)
        if held in closing:
            return True
    return False


def _ties_anywhere(schema: Any) -> bool:
    pending = [schema]
    for part in pending:
        if ties_entries(part):
            return True
        pending += part.values() if isinstance(part, Mapping) else ()
        pending += part if isinstance(part, list) else ()
    return False
