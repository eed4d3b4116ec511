"""Reads the notations that quote their strings, so that a text has only one reading."""

import grammask
from gramserve.chat.arguments.literal import Literal
from gramserve.chat.arguments.output import UNREADABLE, Output
from gramserve.chat.cursor import Cursor, Markers, Waiting
from gramserve.chat.notation import PYTHON_SCALARS, escaped

_SPACES = frozenset(" \t\n\r")


def read_json(cursor: Cursor, output: Output) -> Waiting[None]:
    while not output.matcher.can_end() and (character := (yield from cursor.character())):
        output.write(character)


def read_bare_keys(cursor: Cursor, quote: str, output: Output) -> Waiting[None]:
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


def _read_quoted(cursor: Cursor, quote: str, output: Output) -> Waiting[None]:
    output.write('"')
    quotes, held = Markers([quote]), ""
    while character := (yield from cursor.character()):
        text, held = quotes.split(held + character)
        output.write(escaped(text))
        if held == quote:
            output.write('"')
            return


def _read_bare_key(cursor: Cursor, output: Output) -> Waiting[None]:
    character = yield from cursor.character()
    cursor.put_back(character)
    if character in ("", "}"):
        return
    output.write('"')
    if (yield from cursor.until(Markers([":"]), lambda text: output.write(escaped(text)))):
        output.write('":')


def read_python_keywords(cursor: Cursor, output: Output) -> Waiting[None]:
    output.write("{")
    while (character := (yield from cursor.character())) not in ("", ")"):
        if character in _SPACES:
            continue
        cursor.put_back(character)
        output.write('"')
        if (yield from cursor.until(Markers(["="]), lambda text: output.write(escaped(text)))):
            output.write('": ')
            yield from _read_python_value(cursor, output)
        if (yield from cursor.take(Markers([","]))):
            output.write(", ")
    if character:
        output.write("}")
        cursor.put_back(character)


def _read_python_value(cursor: Cursor, output: Output) -> Waiting[None]:
    literal = Literal(python_scalars=True, python_literals=True)
    while character := (yield from cursor.character()):
        if not literal.is_open and character in ",)":
            cursor.put_back(character)
            return
        step = literal.read(character)
        if step is None:
            raise grammask.TooComplex(UNREADABLE)
        text, literal = step
        output.write(text)
