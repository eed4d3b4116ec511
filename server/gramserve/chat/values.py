"""The scalar values of a finished reply: where each stands in its text, and what else it could be.

Offsets count the bytes of the text as the model wrote it, thinking and markers included.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import grammask
from grammask import BareKeys, NestedTags, PythonKeywords, Tagged
from gramserve.chat.grammar import Arguments
from gramserve.chat.notation import PYTHON_SCALARS, Notation, label_of, single_quoted, to_json

MAX_OPTIONS = 64
_MAX_TRIGGER_BYTES = 1024  # how far before its constraint a trigger's own text is looked for
_JSON_TOKEN = re.compile(rb'\s*+("(?:[^"\\]|\\.)*+"|[{}\[\],:]|[^\s{}\[\],:"]++)')
_PYTHON_STRING = re.compile(rb"""(["'])((?:\\.|(?!\1)[^\\])*+)\1""", re.DOTALL)
_PYTHON_WORDS = {word.encode(): python.encode() for python, word in PYTHON_SCALARS.items()}

Path = tuple[str | int, ...]


class Spelling(NamedTuple):
    """A value as it is written. With no `closing`, only what follows it can end it."""

    opening: bytes
    text: bytes
    closing: bytes = b""

    def __bytes__(self) -> bytes:
        return b"".join(self)


class Option(NamedTuple):
    key: str  # a string's text, or any other scalar's JSON
    spelling: Spelling


class Listed:
    """The values that a constraint names anywhere, any of which may be an option at some place."""

    def __init__(self, options: Iterable[Option]) -> None:
        self._options = {bytes(option.spelling): option for option in options}
        self._sorted = sorted(self._options)

    def key_of(self, spelling: Spelling) -> str | None:
        option = self._options.get(bytes(spelling))
        return option.key if option else None

    def options_at(self, matcher: grammask.Matcher) -> list[Option]:
        """Those that the grammar allows next, if it allows no other value and they are few."""
        found: list[Option] = []
        pending = [(b"", matcher)]
        while pending:
            text, here = pending.pop()
            option, following = self._options.get(text), here.next_bytes()
            if option and option.spelling.closing:
                found.append(option)
                continue
            if following is None:
                return []
            ends = here.can_end()
            for byte in (bytes([code]) for code in following):
                if self._begins(text + byte):
                    pending.append((text + byte, after := here.copy()))
                    after.advance_bytes(byte)
                elif option and not (byte.isalnum() or byte == b"."):
                    ends = True
                elif text or not (byte.isspace() or byte == b"]"):  # layout, or an empty array
                    return []
            if option and ends:
                found.append(option)
        return found if len({option.key for option in found}) <= MAX_OPTIONS else []

    def _begins(self, text: bytes) -> bool:
        index = bisect_left(self._sorted, text)
        return index < len(self._sorted) and self._sorted[index].startswith(text)


@dataclass(frozen=True)
class Value:
    path: str  # a JSON Pointer
    call: int | None
    start: int
    spelling: Spelling
    kind: Literal["number", "scalar", "text"]  # JSON's numbers, its other scalars, or a whole text
    listed: Listed

    @property
    def end(self) -> int:
        return self.start + len(bytes(self.spelling))


def answer_values(
    constraint: grammask.Constraint,
    reply: bytes,
    start: int,
    constrained_from: int,
    is_whole: bool,
    turn_end: bytes = b"",
) -> list[Value]:
    """For an answer that runs from `start` to the end of the reply, which `turn_end` follows."""
    if isinstance(constraint, grammask.Lazy):
        assert not isinstance(constraint.constraint, str)
        constraint = constraint.constraint
        found = _trigger_start(constraint, reply, start, max(start, constrained_from))
        if found is None:
            return []
        start = found
    text = reply[start:]
    if isinstance(constraint, grammask.JsonSchema):
        return list(_json_values(text, is_whole, constraint, reply, start, None))
    choices = constraint.options if isinstance(constraint, grammask.Choice) else ()
    listed = Listed(Option(choice, Spelling(b"", choice.encode(), turn_end)) for choice in choices)
    return (
        [Value("", None, start, Spelling(b"", text, turn_end), "text", listed)] if is_whole else []
    )


def call_values(
    constraint: Arguments, arguments: str, reply: bytes, start: int, call: int
) -> list[Value]:
    """`arguments` is what the client gets, which the reply may hold in another notation."""
    if isinstance(constraint, grammask.JsonSchema):
        return list(_json_values(arguments.encode(), False, constraint, reply, start, call))
    # A custom tool's input is one value. Where it is JSON, only the reply says how it was escaped.
    notation = constraint.notation
    text = to_json({constraint.key: arguments}).encode() if notation else reply[start:]
    schema = grammask.JsonSchema({}, notation=notation)
    value = next(_json_values(text, False, schema, reply, start, call), None)
    return [replace(value, path="")] if value else []


def _trigger_start(
    constraint: grammask.Constraint, reply: bytes, first: int, fired: int
) -> int | None:
    """A trigger may be the start of the constrained text, as `{"name"` is. None if cut short."""
    earlier = range(fired, max(first, fired - _MAX_TRIGGER_BYTES) - 1, -1)
    if isinstance(constraint, grammask.Choice):
        options = {option.encode() for option in constraint.options}
        return next((start for start in earlier if reply[start:] in options), None)
    if isinstance(constraint, grammask.JsonSchema):
        return next((start for start in earlier if _is_json(reply[start:])), None)
    return fired


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text.decode(), parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def _json_values(
    text: bytes,
    is_whole: bool,
    schema: grammask.JsonSchema,
    reply: bytes,
    cursor: int,
    call: int | None,
) -> Iterator[Value]:
    """Every notation has the keys and scalars in JSON's order, so each is looked for in turn."""
    listed = cache(partial(_listed, schema.schema))
    for path, token, is_key in _keys_and_values(text, is_whole):
        notation = _notation_at(schema.notation, path)
        if not is_key and (lead := _lead(path, token, notation)):
            if (cursor := reply.find(lead, cursor)) < 0:
                return
            cursor += len(lead)
        if token in (b"{", b"["):
            continue
        is_keyword = is_key and len(path) == 1
        if isinstance(notation, PythonKeywords) and token.startswith(b'"') and not is_keyword:
            found = _PYTHON_STRING.search(reply, cursor)  # JSON does not say how it was escaped
            spellings = [Spelling(found[1], found[2], found[1])] if found else []
        else:
            spellings = [_key_spelling(token, notation)] if is_key else _spellings(token, notation)
        places = [(reply.find(bytes(spelling), cursor), spelling) for spelling in spellings]
        start, spelling = min((place for place in places if place[0] >= 0), default=(-1, None))
        if spelling is None:  # the reply was cut short
            return
        cursor = start + len(bytes(spelling))
        if not is_key:
            pointer = "".join(
                "/" + str(step).replace("~", "~0").replace("/", "~1") for step in path
            )
            yield Value(
                pointer,
                call,
                start,
                spelling,
                "number" if _is_number(token) else "scalar",
                listed(notation),
            )


def _notation_at(notation: Notation, path: Path) -> Notation:
    if isinstance(notation, Tagged) and len(path) > 1:  # these tags do not nest
        return PythonKeywords() if notation.python_literals else None
    return notation


def _lead(path: Path, token: bytes, notation: Notation) -> bytes:
    """Fixed text before a value that is no part of any spelling, and might be mistaken for one."""
    match notation, path[-1:]:
        case NestedTags(before_key, after_key, item=item), [int()]:
            return (before_key + item + after_key).encode()
        case Tagged() as tags, [_] if token in (b"{", b"["):
            return label_of(tags, {} if token == b"{" else []).encode()
    return b""


def _keys_and_values(text: bytes, is_whole: bool) -> Iterator[tuple[Path, bytes, bool]]:
    """Each key, scalar and opening bracket, with its path and whether it is a key.

    One that was cut short is left out.
    """
    path: list[str | int] = []
    expects_key, position = False, 0
    while found := _JSON_TOKEN.match(text, position):
        token, position = found[1], found.end()
        match token, path[-1:]:
            case b"{" | b"[", _:
                yield tuple(path), token, False
                expects_key = token == b"{"
                path.append("" if expects_key else 0)
            case b"}" | b"]", _:
                path.pop()
            case b",", [int(index)]:
                expects_key, path[-1] = False, index + 1
            case b"," | b":", [str()]:
                expects_key = token == b","
            case _ if expects_key:
                path[-1] = _plain(token)
                yield tuple(path), token, True
            case _ if is_whole or position < len(text) or token.endswith(b'"'):
                yield tuple(path), token, False


def _plain(token: bytes) -> str:
    """A string's text, or any other scalar's JSON."""
    return str(json.loads(token)) if token.startswith(b'"') else token.decode()


def _spellings(token: bytes, notation: Notation) -> list[Spelling]:
    """A label counts as part of its value, since it rules out those of other types."""
    label = b""
    if isinstance(notation, Tagged) and notation.labels:
        label = label_of(notation, json.loads(token, parse_int=float)).encode()
    if not token.startswith(b'"'):
        python = _PYTHON_WORDS.get(token) if _has_python_scalars(notation) else None
        return [Spelling(label, text) for text in (token, python) if text]
    raw, as_json = _plain(token), Spelling(b'"', token[1:-1], b'"')
    match notation:
        case BareKeys(quote):
            return [Spelling(quote.encode(), raw.encode(), quote.encode())]
        case Tagged(after_value=tag, verbatim=verbatim):
            return [
                Spelling(label + opener.encode(), raw.encode(), (closer + tag).encode())
                for opener, closer in filter(None, [("", ""), verbatim])
            ]
        case NestedTags(before_closing_key=tag):
            return [Spelling(b"", raw.encode(), tag.encode())]
        case PythonKeywords():
            return [as_json, Spelling(b"'", single_quoted(raw)[1:-1].encode(), b"'")]
    return [as_json]


def _has_python_scalars(notation: Notation) -> bool:
    if isinstance(notation, Tagged):
        return notation.python_scalars or notation.python_literals
    if isinstance(notation, BareKeys):
        return notation.python_scalars
    return isinstance(notation, PythonKeywords)


def _key_spelling(token: bytes, notation: Notation) -> Spelling:
    match notation:
        case BareKeys():
            return Spelling(b"", _plain(token).encode(), b":")
        case PythonKeywords():
            return Spelling(b"", _plain(token).encode(), b"=")
        case Tagged(before_key, after_key) | NestedTags(before_key, after_key):
            return Spelling(before_key.encode(), _plain(token).encode(), after_key.encode())
    return Spelling(b"", token)


def _listed(schema: Any, notation: Notation) -> Listed:
    scalars: list[Any] = [True, False, None]
    pending = [schema]
    while pending:
        part = pending.pop()
        if isinstance(part, Mapping):
            enum = part.get("enum")
            scalars += [*(enum if isinstance(enum, list) else ()), part.get("const")]
            pending += part.values()
        elif isinstance(part, list):
            pending += part
    tokens = {to_json(each).encode() for each in scalars if not isinstance(each, Mapping | list)}
    return Listed(
        Option(_plain(token), spelling)
        for token in tokens
        for written in _as_grammars_write(token)
        for spelling in _spellings(written, notation)
    )


def _as_grammars_write(token: bytes) -> set[bytes]:
    """A number may also be written with no exponent, and a whole one with a point or none."""
    if not _is_number(token):
        return {token}
    whole = f"{Decimal(token.decode()):f}".encode().removesuffix(b".0")
    return {token, whole} if b"." in whole else {token, whole, whole + b".0"}


def _is_number(token: bytes) -> bool:
    return token[:1] in b"-0123456789"
