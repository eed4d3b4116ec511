"""Reads every subschema that the root can reach, and checks every keyword's value.

This is where "enforced or refused" is decided: a keyword of any draft is either in `_READERS`, or
refused by name, or says nothing about validity.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeVar

from grammask.automata.terms import Term
from grammask.errors import ConstraintError, TooComplex
from grammask.limits import UNBOUNDED, Nested, check_size, spend
from grammask.schema import formats
from grammask.schema.document import Document, Keyword, KeywordError, Subschema
from grammask.schema.keywords import NEGATING, SchemaNode
from grammask.schema.normal.algebra import ANY, NONE, Node
from grammask.schema.normal.scalars import Number
from grammask.schema.normal.types import WHOLE_TYPE
from grammask.syntax import regex

_MOST_DIGITS = 400  # more than a double has on either side of the point
_DIGITS_IN_A_HASH = 18

_T = TypeVar("_T")


class _Malformed(Exception):
    member: str | int | None = None
    """The key or index at fault, in a keyword's object or array."""


class Reader:
    def __init__(self, document: Document, ignored: Container[tuple[int, str]]) -> None:
        self._document = document
        self._ignored = ignored
        self._sources: dict[int, SchemaNode] = {}
        self._unread: list[SchemaNode] = []
        self._patterns: dict[str, Term] = {}
        self._long_numbers: dict[int, set[Number]] = {}
        self._size = 0
        self._keyword: Keyword
        self.errors: list[KeywordError] = []
        self.unknown_formats: list[Keyword] = []
        self.users: dict[int, list[Keyword]] = {}
        """For each subschema, by the id of its fields, the keywords that apply it."""

    def read(self) -> Node:
        root = self._source(self._document.root)
        for source in self._unread:
            self._read_keywords(source)
        names = {name for source in self._unread for name in source.values}
        annotations_matter = any(name.startswith("unevaluated") for name in names)
        for source in self._unread:
            source.keeps_annotations = annotations_matter
            if not NEGATING.isdisjoint(names):
                source.disputed = self._document.draft.ignores(source.values)
        return root

    def _source(self, subschema: Subschema) -> Node:
        if _READERS.keys().isdisjoint(subschema.fields):
            return ANY
        source = self._sources.get(id(subschema.fields))
        if source is None:
            source = self._sources[id(subschema.fields)] = SchemaNode(subschema)
            self._unread.append(source)
        return source

    def _read_keywords(self, source: SchemaNode) -> None:
        for name, value in source.subschema.fields.items():
            read = _READERS.get(name)
            if read is None or (value is None and name != "const"):
                continue
            spend(4)
            keyword = self._keyword = Keyword(source.subschema, name)
            if keyword.key in self._ignored:
                continue
            try:
                self._check_draft(name, source.subschema.fields)
                source.values[name] = read(self, value)
            except _Malformed as problem:
                self.errors.append(KeywordError(keyword, str(problem), problem.member))
            except KeywordError as error:
                self.errors.append(error.detached())

    def _check_draft(self, name: str, fields: Mapping[str, Any]) -> None:
        """Two newer keywords loosen a sibling, which an older draft would enforce in full."""
        loosens = (name == "minContains" and fields[name] == 0) or (
            name == "prefixItems" and not {"items", "unevaluatedItems"}.isdisjoint(fields)
        )
        if loosens and name in self._document.draft.ignores(fields):
            raise _Malformed(f"means nothing in {self._document.draft.name}, which $schema names")

    def _applied(self, subschema: Subschema | bool) -> Node:
        if isinstance(subschema, bool):
            return ANY if subschema else NONE
        self.users.setdefault(id(subschema.fields), []).append(self._keyword)
        return self._source(subschema)

    def _text(self, value: Any) -> str:
        if not isinstance(value, str):
            raise _Malformed("must be a string")
        self._size += len(value) + 1
        check_size(self._size)
        return value

    def schema(self, value: Any) -> Node:
        if isinstance(value, dict | Mapping):
            return self._applied(Subschema(self._document, value, self._keyword.subschema))
        if not isinstance(value, bool):
            hint = f'; did you mean {{"type": "{value}"}}?' if _is_type(value) else ""
            raise _Malformed(f"a schema must be an object or a boolean{hint}")
        return self._applied(value)

    def schemas(self, value: Any) -> list[Node]:
        return _each(enumerate(_array(value)), lambda _, each: self.schema(each))

    def schema_or_schemas(self, value: Any) -> Node | list[Node]:
        return self.schemas(value) if isinstance(value, list | tuple) else self.schema(value)

    def schema_by_name(self, value: Any) -> dict[str, Node]:
        members = _object(value).items()
        return dict(_each(members, lambda name, each: (self._text(name), self.schema(each))))

    def schema_by_pattern(self, value: Any) -> list[tuple[Term, Node]]:
        members = _object(value).items()
        return _each(members, lambda key, each: (self.pattern(key), self.schema(each)))

    def dependencies(self, value: Any) -> dict[str, Node | list[str]]:
        def read(name: Any, each: Any) -> tuple[str, Node | list[str]]:
            need = self.names(each) if isinstance(each, list) else self.schema(each)
            return self._text(name), need

        return dict(_each(_object(value).items(), read))

    def reference(self, value: Any) -> Node:
        return self._applied(self._document.resolve(self._keyword, self._text(value)))

    def names(self, value: Any) -> list[str]:
        if not isinstance(value, list | tuple):
            raise _Malformed("must be an array of property names")
        return _each(enumerate(value), lambda _, name: self._text(name))

    def types(self, value: Any) -> list[str]:
        if isinstance(value, list | tuple):
            return _each(enumerate(value), lambda _, name: _type(name))
        return [_type(value)]

    def pattern(self, value: Any) -> Term:
        if self._text(value) not in self._patterns:
            try:
                self._patterns[value] = regex.search(value)
            except TooComplex:
                raise
            except ConstraintError as error:
                raise _Malformed(
                    f"{error.message}, at offset {error.location} of {value!r:.200}"
                ) from None
        return self._patterns[value]

    def format(self, value: Any) -> str | None:
        if self._text(value) not in formats.ENFORCED:
            self.unknown_formats.append(self._keyword)
            return None
        return str(value)

    def flag(self, value: Any) -> bool:
        if not isinstance(value, bool):
            raise _Malformed("must be true or false")
        return value

    def number(self, value: Any) -> Number:
        """A float stands for its shortest decimal, which is what was written in the JSON."""
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            raise _Malformed("must be a number")
        exact = Decimal(repr(value) if isinstance(value, float) else value)
        _, digits, exponent = exact.as_tuple()
        if isinstance(exponent, str) or max(len(digits), abs(exponent)) > _MOST_DIGITS:
            raise _Malformed(f"must be finite, with at most {_MOST_DIGITS} digits")
        spend(3)
        number = value if isinstance(value, int) else Fraction(exact)
        if len(digits) > _DIGITS_IN_A_HASH:  # a set of numbers with one hash takes quadratic time
            alike = self._long_numbers.setdefault(hash(number), set())
            alike.add(number)
            spend(10 * len(alike))
        return number

    def number_or_flag(self, value: Any) -> Number | bool:
        return value if isinstance(value, bool) else self.number(value)

    def step(self, value: Any) -> Number:
        if (number := self.number(value)) <= 0:
            raise _Malformed("must be above 0")
        return number

    def count(self, value: Any) -> int:
        number = self.number(value)
        if number < 0 or number.denominator != 1:
            raise _Malformed("must be a whole number, 0 or more")
        return min(int(number), UNBOUNDED)

    def constant(self, value: Any) -> Any:
        """The same JSON, with exact numbers."""
        if isinstance(value, str):
            return self._text(value)
        if value is None or isinstance(value, bool):
            return value
        if not isinstance(value, list | tuple | Mapping):
            return self.number(value)
        spend(2 + len(value))
        with Nested():
            if isinstance(value, Mapping):
                return {self._text(name): self.constant(each) for name, each in value.items()}
            return [self.constant(each) for each in value]

    def constants(self, value: Any) -> list[Any]:
        return _each(enumerate(_array(value)), lambda _, each: self.constant(each))

    def refused(self, value: Any) -> None:
        raise _Malformed("is not supported")


def _each(members: Iterable[tuple[Any, Any]], read: Callable[[Any, Any], _T]) -> list[_T]:
    """Reads keys or indexes with their values, so that a fault is reported at its member."""
    found = []
    for key, value in members:
        try:
            found.append(read(key, value))
        except _Malformed as problem:
            problem.member = key
            raise
    return found


def _is_type(name: Any) -> bool:
    return isinstance(name, str) and (name in WHOLE_TYPE or name == "integer")


def _type(name: Any) -> str:
    if not _is_type(name):
        raise _Malformed(f"{name!r:.40} is none of {', '.join(WHOLE_TYPE)} and integer")
    return str(name)


def _array(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple):
        raise _Malformed("must be an array")
    spend(len(value))
    return list(value)


def _object(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, dict | Mapping):
        raise _Malformed("must be an object")
    spend(4 * len(value))
    return value


_KEYWORDS_BY_READER: dict[Callable[[Reader, Any], Any], str] = {
    Reader.schema: "not if then else contains propertyNames additionalProperties additionalItems"
    " unevaluatedProperties unevaluatedItems",
    Reader.schemas: "allOf anyOf oneOf prefixItems",
    Reader.schema_or_schemas: "items",
    Reader.schema_by_name: "properties",
    Reader.schema_by_pattern: "patternProperties",
    Reader.dependencies: "dependencies dependentRequired dependentSchemas",
    Reader.reference: "$ref",
    Reader.names: "required",
    Reader.types: "type",
    Reader.pattern: "pattern",
    Reader.format: "format",
    Reader.flag: "uniqueItems",
    Reader.number: "minimum maximum",
    Reader.number_or_flag: "exclusiveMinimum exclusiveMaximum",
    Reader.step: "multipleOf",
    Reader.count: "minLength maxLength minItems maxItems minContains maxContains minProperties"
    " maxProperties",
    Reader.constant: "const",
    Reader.constants: "enum",
    Reader.refused: "$dynamicRef $recursiveRef",
}
_READERS = {name: read for read, names in _KEYWORDS_BY_READER.items() for name in names.split()}
