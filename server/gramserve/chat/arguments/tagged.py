"""Reads one call's arguments, in any notation, and emits them as JSON.

All that is emitted has first been accepted by a JSON matcher of the tool's schema, and the
arguments end when that matcher says so. So finished arguments are valid by construction.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from enum import Enum, auto
from typing import NamedTuple

import grammask
from gramserve.chat.cursor import Cursor, Markers, Waiting
from gramserve.chat.grammar import ReplySpec
from gramserve.chat.notation import PYTHON_SCALARS, escaped

Emit = Callable[[str], None]

_MAX_READINGS = 64
# The keywords by which one member's type can decide what another may be.
_TYING_KEYWORDS = frozenset(
    "$ref allOf anyOf oneOf not if enum const dependencies dependentSchemas".split()  # noqa: SIM905
)


def read_arguments(cursor: Cursor, spec: ReplySpec, tool: str, emit: Emit) -> Waiting[None]:
    notation = spec.dialect.calls.arguments
    if isinstance(notation, grammask.Tagged):
        return _read_tagged(cursor, spec, tool, notation, emit)
    output = _Output(spec.json_matcher(tool), emit)
    if isinstance(notation, grammask.BareKeys):
        return _read_bare_keys(cursor, notation.quote, output)
    return _read_json(cursor, output)


class _Output:
    def __init__(self, matcher: grammask.Matcher, emit: Emit) -> None:
        self.matcher = matcher
        self._emit = emit

    def write(self, text: str) -> None:
        if not self.matcher.advance_bytes(text.encode()):
            raise grammask.TooComplex("a tool call's arguments cannot be written as valid JSON")
        self._emit(text)


def _read_json(cursor: Cursor, output: _Output) -> Waiting[None]:
    while not output.matcher.can_end() and (character := (yield from cursor.character())):
        output.write(character)


def _read_bare_keys(cursor: Cursor, quote: str, output: _Output) -> Waiting[None]:
    brackets: list[str] = []
    while not output.matcher.can_end() and (character := (yield from cursor.character())):
        if character == quote[0]:
            yield from _skip(cursor, quote[1:])
            yield from _read_quoted(cursor, quote, output)
            continue
        if word := next((word for word in PYTHON_SCALARS if word[0] == character), None):
            yield from _skip(cursor, word[1:])
            output.write(PYTHON_SCALARS[word])
            continue
        output.write(character)
        if character in "{[":
            brackets.append(character)
        elif character in "}]":
            brackets.pop()
        if character in "{," and brackets[-1] == "{":
            yield from _read_bare_key(cursor, output)


def _skip(cursor: Cursor, certain: str) -> Waiting[None]:
    """Passes text to which the mask leaves no alternative."""
    for _ in certain:
        yield from cursor.character()


def _read_quoted(cursor: Cursor, quote: str, output: _Output) -> Waiting[None]:
    output.write('"')
    quotes, held = Markers([quote]), ""
    while character := (yield from cursor.character()):
        text, held = quotes.split(held + character)
        output.write(escaped(text))
        if held == quote:
            output.write('"')
            return


def _read_bare_key(cursor: Cursor, output: _Output) -> Waiting[None]:
    character = yield from cursor.character()
    cursor.put_back(character)
    if character in ("", "}"):
        return
    output.write('"')
    if (yield from cursor.until(Markers([":"]), lambda text: output.write(escaped(text)))):
        output.write('":')


class _Place(Enum):
    BETWEEN = auto()
    KEY = auto()
    STRING = auto()
    JSON = auto()
    WORD = auto()  # one of Python's scalars
    END = auto()


class _Unsent(NamedTuple):
    """A list linked backward, so that readings share their past."""

    text: str
    earlier: _Unsent | None


class _Reading(NamedTuple):
    place: _Place
    arguments: grammask.Matcher
    unsent: _Unsent | None = None
    held: str = ""  # what may be the start of a tag; at the end, what follows the arguments
    members: int = 0
    word: str = ""  # in a word, that word and the tag after it
    value: grammask.Matcher | None = None  # in a JSON value, follows that value alone

    def then(self, text: str, place: _Place, held: str = "") -> Iterator[_Reading]:
        """This reading with more JSON, if the schema allows it."""
        arguments = self.arguments.copy()
        if arguments.advance_bytes(text.encode()):
            unsent = _Unsent(text, self.unsent)
            yield self._replace(place=place, arguments=arguments, unsent=unsent, held=held)


class _TaggedReader:
    def __init__(self, tags: grammask.Tagged, any_value: grammask.Matcher) -> None:
        self._tags = tags
        self._any_value = any_value
        self._after_key = Markers([tags.after_key])
        self._after_value = Markers([tags.after_value])

    def step(self, reading: _Reading, character: str) -> Iterator[_Reading]:
        text = reading.held + character
        match reading.place:
            case _Place.BETWEEN:
                return self._between(reading, text)
            case _Place.KEY:
                return self._key(reading, *self._after_key.split(text))
            case _Place.STRING:
                return self._string(reading, *self._after_value.split(text))
            case _Place.JSON:
                return self._json(reading, *self._after_value.split(text))
            case _Place.WORD:
                return self._word(reading, text)
            case _Place.END:  # waits for a better reading to fail
                return iter([reading._replace(held=text)])

    def _between(self, reading: _Reading, text: str) -> Iterator[_Reading]:
        if text == self._tags.before_key:
            yield from reading.then(', "' if reading.members else '"', _Place.KEY)
        elif self._tags.before_key.startswith(text):
            yield reading._replace(held=text)
        else:
            yield from reading.then("}", _Place.END, held=text)

    def _key(self, reading: _Reading, text: str, held: str) -> Iterator[_Reading]:
        if held != self._tags.after_key:
            yield from reading.then(escaped(text), _Place.KEY, held)
            return
        reading = reading._replace(members=reading.members + 1, value=self._any_value)
        yield from reading.then(escaped(text) + '": ', _Place.JSON)
        for word, scalar in PYTHON_SCALARS.items() if self._tags.python_scalars else ():
            expecting = reading._replace(word=word + self._tags.after_value)
            yield from expecting.then(f'{escaped(text)}": {scalar}', _Place.WORD)
        yield from reading.then(escaped(text) + '": "', _Place.STRING)

    def _word(self, reading: _Reading, text: str) -> Iterator[_Reading]:
        if text == reading.word:
            yield reading._replace(place=_Place.BETWEEN, held="")
        elif reading.word.startswith(text):
            yield reading._replace(held=text)

    def _string(self, reading: _Reading, text: str, held: str) -> Iterator[_Reading]:
        if held == self._tags.after_value:
            return reading.then(escaped(text) + '"', _Place.BETWEEN)
        return reading.then(escaped(text), _Place.STRING, held)

    def _json(self, reading: _Reading, text: str, held: str) -> Iterator[_Reading]:
        assert reading.value is not None
        value = reading.value.copy()
        if not value.advance_bytes(text.encode()):
            return
        reading = reading._replace(value=value)
        if held != self._tags.after_value:
            yield from reading.then(text, _Place.JSON, held)
        elif value.can_end():
            # A number may be unfinished for the schema, as 1 is under "minimum": 10.
            for whole in reading.then(text, _Place.BETWEEN):
                if any(whole.arguments.copy().advance_bytes(end) for end in (b",", b"}")):
                    yield whole
        elif value.advance_bytes(held.encode()):  # the tag is text, in a nested string
            yield from reading.then(text + held, _Place.JSON)


def _read_tagged(
    cursor: Cursor,
    spec: ReplySpec,
    tool: str,
    tags: grammask.Tagged,
    emit: Emit,
) -> Waiting[None]:
    """Between tags, nothing but the schema says whether `7` is a number or a string.

    So every reading of the text is followed side by side, each with its own JSON matcher, until
    the schema rules it out. Readings stay in order of preference: a value is JSON rather than a
    string when it can be either. Output is emitted whenever one reading is left.
    """
    not_a_string = {"type": ["object", "array", "number", "boolean", "null"]}
    reader = _TaggedReader(tags, spec.matcher(grammask.JsonSchema(not_a_string)))
    root = spec.tools[tool].schema
    members_are_tied = isinstance(root, Mapping) and not _TYING_KEYWORDS.isdisjoint(root)
    readings = list(_Reading(_Place.BETWEEN, spec.json_matcher(tool)).then("{", _Place.BETWEEN))

    while character := (yield from cursor.character()):
        readings = [after for reading in readings for after in reader.step(reading, character)]
        if not readings:
            raise grammask.TooComplex("a tool call's arguments can be read in too many ways")
        if readings[0].place is _Place.END:
            break
        settled = readings[0].place is _Place.BETWEEN and not members_are_tied
        del readings[1 if settled else _MAX_READINGS :]
        if len(readings) == 1:
            emit(_text(readings[0].unsent))
            readings = [readings[0]._replace(unsent=None)]

    ended = next((reading for reading in readings if reading.place is _Place.END), None)
    emit(_text((ended or readings[0]).unsent))
    if ended:
        cursor.put_back(ended.held)


def _text(unsent: _Unsent | None) -> str:
    texts = []
    while unsent:
        texts.append(unsent.text)
        unsent = unsent.earlier
    return "".join(reversed(texts))
