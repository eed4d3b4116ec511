"""Reads members that stand between tags, with raw strings and with JSON for other values."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import grammask
from gramserve.chat.arguments.literal import Literal
from gramserve.chat.arguments.output import (
    MAX_READINGS,
    TOO_MANY_READINGS,
    Draft,
    Emit,
    ties_entries,
)
from gramserve.chat.cursor import Cursor, Markers, Waiting
from gramserve.chat.notation import escaped


class _Place(Enum):
    FIRST = auto()
    BETWEEN = auto()
    KEY = auto()
    STRING = auto()
    VERBATIM = auto()
    LITERAL = auto()
    END = auto()


class _Reading(NamedTuple):
    place: _Place
    draft: Draft
    held: str = ""  # what may be the start of a tag; at the end, what follows the arguments
    due: str = ""  # the rest of a label, which must come before the value
    barred: str = ""  # in a string, the rest of a text with which it must not begin
    literal: Literal | None = None

    def then(self, text: str, place: _Place, held: str = "") -> Iterator[_Reading]:
        """This reading with more JSON, if the schema allows it."""
        for draft in self.draft.plus(text):
            yield self._replace(place=place, draft=draft, held=held)


class _Reader:
    def __init__(self, tags: grammask.Tagged) -> None:
        self._tags = tags
        self._literal = Literal(tags.python_scalars, tags.python_literals)
        self._opener, closer = tags.verbatim or ("", "")
        self._after_key = Markers([tags.after_key])
        self._after_value = Markers([tags.after_value])
        self._after_verbatim = Markers([closer + tags.after_value])
        labels = dict(tags.labels)
        self._string_label = labels.pop("string", "")
        self._other_labels = sorted(set(labels.values())) or [""]

    def step(self, reading: _Reading, character: str) -> Iterator[_Reading]:
        if reading.due:
            fits = character == reading.due[0]
            return iter([reading._replace(due=reading.due[1:])] if fits else [])
        text = reading.held + character
        match reading.place:
            case _Place.FIRST:
                return self._between(reading, text, self._tags.before_key, '"')
            case _Place.BETWEEN:
                tag = self._tags.separator + self._tags.before_key
                return self._between(reading, text, tag, ', "')
            case _Place.KEY:
                return self._key(reading, *self._after_key.split(text))
            case _Place.STRING:
                return self._unwrapped(reading, character)
            case _Place.VERBATIM:
                return self._string(reading, text, self._after_verbatim)
            case _Place.LITERAL:
                return self._other(reading, text)
            case _Place.END:  # waits for a better reading to fail
                return iter([reading._replace(held=text)])

    def _between(self, reading: _Reading, text: str, tag: str, json: str) -> Iterator[_Reading]:
        if text == tag:
            yield from reading.then(json, _Place.KEY)
        elif tag.startswith(text):
            yield reading._replace(held=text)
        else:
            yield from reading.then("}", _Place.END, held=text)

    def _key(self, reading: _Reading, text: str, held: str) -> Iterator[_Reading]:
        if held not in self._after_key:
            yield from reading.then(escaped(text), _Place.KEY, held)
            return
        for other in reading.then(escaped(text) + '": ', _Place.LITERAL):
            for label in self._other_labels:
                yield other._replace(due=label, literal=self._literal)
            for string in other.then('"', _Place.STRING):
                if self._opener:
                    due = self._string_label + self._opener
                    yield string._replace(place=_Place.VERBATIM, due=due)
                yield string._replace(due=self._string_label, barred=self._opener)

    def _unwrapped(self, reading: _Reading, character: str) -> Iterator[_Reading]:
        if reading.barred == character:
            return
        if barred := reading.barred:
            reading = reading._replace(barred=barred[1:] if barred[0] == character else "")
        yield from self._string(reading, reading.held + character, self._after_value)

    def _string(self, reading: _Reading, text: str, closer: Markers) -> Iterator[_Reading]:
        text, held = closer.split(text)
        if held in closer:
            return reading.then(escaped(text) + '"', _Place.BETWEEN)
        return reading.then(escaped(text), reading.place, held)

    def _other(self, reading: _Reading, text: str) -> Iterator[_Reading]:
        assert reading.literal
        text, held = (text, "") if reading.literal.is_open else self._after_value.split(text)
        step = reading.literal.read(text)
        if step is None:
            return
        json, literal = step
        if literal.quote and not literal.depth:  # a string is never quoted here
            return
        reading = reading._replace(literal=literal)
        if held not in self._after_value:
            yield from reading.then(json, _Place.LITERAL, held)
        elif not literal.is_open and not literal.held:
            whole = reading.then(json, _Place.BETWEEN)
            yield from (each for each in whole if each.draft.ends_a_value())


def read_tagged(
    cursor: Cursor, tags: grammask.Tagged, schema: Any, start: Draft, emit: Emit
) -> Waiting[None]:
    reader, members_are_tied = _Reader(tags), ties_entries(schema)
    readings = [_Reading(_Place.FIRST, draft) for draft in start.plus("{")]

    while character := (yield from cursor.character()):
        readings = [after for reading in readings for after in reader.step(reading, character)]
        if not readings:
            raise grammask.TooComplex(TOO_MANY_READINGS)
        if readings[0].place is _Place.END:
            break
        settled = readings[0].place is _Place.BETWEEN and not members_are_tied
        del readings[1 if settled else MAX_READINGS :]
        if len(readings) == 1:
            readings = [readings[0]._replace(draft=readings[0].draft.send(emit))]

    ended = next((reading for reading in readings if reading.place is _Place.END), None)
    (ended or readings[0]).draft.send(emit)
    if ended:
        cursor.put_back(ended.held)
