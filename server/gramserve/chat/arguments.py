"""Reads one call's arguments, in any notation, and emits them as JSON.

All that is emitted has first been accepted by a JSON matcher of the tool's schema, and the
arguments end when that matcher says so. So finished arguments are valid by construction.
"""

from __future__ import annotations

from collections.abc import Callable

import grammask
from gramserve.chat.cursor import Cursor, Markers, Waiting
from gramserve.chat.dialects import PYTHON_SCALARS
from gramserve.chat.shape import ReplyShape
from gramserve.chat.tagged import read_tagged
from gramserve.chat.writing import escaped

Emit = Callable[[str], None]


def read_arguments(cursor: Cursor, shape: ReplyShape, tool: str, emit: Emit) -> Waiting[None]:
    notation = shape.dialect.calls.arguments
    if isinstance(notation, grammask.Tagged):
        return read_tagged(cursor, shape, tool, notation, emit)
    output = _Output(shape.json_matcher(tool), emit)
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
