"""Fields that this server does not know: strict about constraints, and tolerant of the rest.

Agents send fields that were meant for other servers, and cannot be told to stop. Such a field
gets a warning. It is refused only where a reply without it could break what the caller asked for.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, ClassVar

from pydantic import ConfigDict

from gramserve import limits
from gramserve.protocols.body import Open
from gramserve.protocols.errors import Remark, field_path, invalid, warning

_SIMILAR = 0.8  # one slip in five letters
_LONGEST_NAME = 64
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")

# What servers call their constraints. The first kind counts inside a longer word too.
_STEMS = ("schema", "grammar", "regex", "json", "bnf", "guide", "structur", "constrain", "badword")
_WORDS = (
    *("format", "choices?", "pattern", "lark", "enum", "mime", "allowed"),
    *("banned", "bans", "suppress", "logits processors?", "stop(?:s|ping)?"),
)
_CONSTRAINT = re.compile(rf"{'|'.join(_STEMS)}|\b(?:{'|'.join(_WORDS)})\b|bad words")
_CONSTRAINT_TEXT = re.compile(  # JSON mode, a schema as text, or GBNF
    r'(?s)(?:application/)?json(?:_\w+)?\Z|\s*+\{.*"properties"|\s*+[\w-]++\s*+::='
)
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean")
_OFTEN_MISSPELT = ("schema", "grammar", "regex", "choice", "pattern", "format")
_TOKEN_LIMIT = re.compile("max(?:output|completion|new)?tokens?")


class Lenient(Open):
    """A part of a request in which an unknown key gets a warning, unless it may matter."""

    model_config = ConfigDict(extra="allow")

    # Fields that cannot change what a reply may be. They are accepted, and have no effect.
    hints: ClassVar[tuple[str, ...]] = ()
    # Features that we lack and a reply can do without, each with the values that ask for nothing.
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = {}

    def screen(self) -> None:
        """Raises `RequestError` for an unknown field that may be a constraint, or misspelt."""
        for count, (owner, name, param, value) in enumerate(self._unknown()):
            if count == limits.UNKNOWN_FIELDS:
                cause = f"this server has no such field, nor {count} others of this request"
            elif name in owner.dispensable:
                continue
            elif meant := owner._meant_by(name):
                cause = f"this server has no such field; did you mean {meant}?"
            elif _may_constrain(name, value):
                cause = "this server has no such field, and it may be a constraint"
            else:
                continue
            raise invalid(param, cause, "unknown_parameter")

    def warnings(self) -> Iterator[Remark]:
        """What the request asks for and will not get."""
        for _, _, param, _ in self._unknown():
            yield warning(param, "this server does not have the field, which had no effect")

    def _unknown(self, *path: str) -> Iterator[tuple["Lenient", str, str, Any]]:
        for name, value in self:
            if isinstance(value, Lenient):
                yield from value._unknown(*path, name)
        for name, value in (self.model_extra or {}).items():
            if name not in self.hints and value not in self.dispensable.get(name, ()):
                yield self, name, field_path([*path, name]), value

    def _meant_by(self, name: str) -> str | None:
        """A field of ours with much the same name. One that is set as well was not meant."""
        ours = {_folded(field): field for field in type(self).model_fields}
        folded = _folded(name)
        if _TOKEN_LIMIT.fullmatch(folded):
            alike = list(filter(_TOKEN_LIMIT.fullmatch, ours))
        else:
            is_id = _words(name[:_LONGEST_NAME])[-1:] in (["id"], ["ids"])  # trace_id is no trace
            rivals = [field for field in ours if not is_id or field.endswith(("id", "ids"))]
            as_long = [field for field in rivals if abs(len(field) - len(folded)) <= 2]
            alike = get_close_matches(folded, as_long, 1, _SIMILAR)
        meant = [ours[field] for field in alike]
        return meant[0] if meant and self.model_fields_set.isdisjoint(meant) else None


def _folded(name: str) -> str:
    return re.sub("[^a-z]", "", name[:_LONGEST_NAME].lower())


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _may_constrain(name: str, value: Any) -> bool:
    """By its name, its value, or a key inside it, as in an `extra_body` sent as it stands."""
    if value is False or value in ("", []):
        return False
    words = _words(name[:_LONGEST_NAME])
    if words[-1:] == ["metadata"]:  # a gateway's records, with keys of every sort
        return False
    if any(get_close_matches(word, _OFTEN_MISSPELT, 1, _SIMILAR) for word in words):
        return True
    keys = {key[:_LONGEST_NAME] for key in _keys(value)}
    is_schema = "properties" in keys and "type" in keys
    all_words = " ".join(words + _words(" ".join(keys)))
    return is_schema or _reads_as_constraint(value) or bool(_CONSTRAINT.search(all_words))


def _reads_as_constraint(value: Any) -> bool:
    match value:
        case str():
            return bool(_CONSTRAINT_TEXT.match(value))
        case {"type": str(kind)}:
            return kind in _SCHEMA_TYPES or _reads_as_constraint(kind)
        case dict():
            return not value.keys().isdisjoint({"$ref", "anyOf", "oneOf", "allOf"})
    return False


def _keys(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case dict() as members:
                yield from members
                pending += members.values()
            case list() as items:
                pending += items
