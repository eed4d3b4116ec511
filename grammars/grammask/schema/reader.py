"""Reads every subschema that the root can reach, and checks every keyword's value.

This is where "enforced or refused" is decided: a keyword of any draft is either in `_READERS`, or
says nothing about validity.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from grammask.automata.terms import Term
from grammask.errors import ConstraintError, TooComplex
from grammask.limits import UNBOUNDED, Nested, check_size, spend
from grammask.schema import formats, intent
from grammask.schema.assertions import own_shapes, types_left_alone
from grammask.schema.document import Document, Keyword, KeywordError, Subschema
from grammask.schema.keywords import NEGATING, SchemaNode
from grammask.schema.normal.algebra import ANY, NONE, Node
from grammask.schema.normal.scalars import Number
from grammask.schema.normal.types import ONLY_TYPE, WHOLE_TYPE
from grammask.schema.relaxing import Relaxed
from grammask.schema.scopes import Scope, Scopes, dynamic_anchor
from grammask.syntax import regex

_MOST_DIGITS = 400  # more than a double has on either side of the point
_DIGITS_IN_A_HASH = 18

_T = TypeVar("_T")


class _Malformed(Exception):
    pass


class _Path(NamedTuple):
    """What the way to a subschema changes in its meaning."""

    scope: Scope = frozenset()
    surely: bool = False
    """Whether it stands for only the values that surely pass: see `relaxing`."""
    past_draft: bool = False
    """Whether it is under a negation that the named draft ignores, with all that it holds."""


class Reader:
    def __init__(
        self, document: Document, strict: bool, relaxed: Relaxed, scopes: Scopes | None
    ) -> None:
        self._document, self._strict = document, strict
        self._relaxed, self._scopes = relaxed, scopes
        self._sources: dict[tuple[int, _Path], SchemaNode] = {}
        self._unread: list[tuple[SchemaNode, _Path]] = []
        self._patterns: dict[str, Term] = {}
        self._long_numbers: dict[int, set[Number]] = {}
        self._size = 0
        self._path = _Path()
        self._keyword: Keyword
        self._member: str | int | None = None
        self.errors: list[KeywordError] = []
        self.warnings: dict[str, str] = {}
        self.notes: dict[str, str] = {}
        """Both by pointer."""
        self.needs_scopes = False
        self.users: dict[int, list[Keyword]] = {}
        """For each subschema, by the id of its fields, the keywords that apply it."""

    def read(self) -> Node:
        root = self._source(self._document.root)
        for source, path in self._unread:
            self._path = path
            self._read_keywords(source)
            self._read_intent(source)
        names = {name for source in self._sources.values() for name in source.values}
        annotations_matter = any(name.startswith("unevaluated") for name in names)
        for (_, path), source in self._sources.items():
            source.keeps_annotations = annotations_matter
            if not (path.past_draft or NEGATING.isdisjoint(names)):
                source.disputed = self._document.draft.ignores(source.values)
        return root

    def _source(self, subschema: Subschema) -> Node:
        fields, path = subschema.fields, self._path
        keywords = fields.keys() & _KEYWORDS
        if keywords.issubset(intent.NULLABLE):
            return ANY
        if self._scopes:
            path = path._replace(scope=self._scopes.entering(path.scope, fields))
        if path.surely and id(fields) not in self._relaxed.loosened:
            path = path._replace(surely=False)
        source = self._sources.get((id(fields), path))
        if source is None:
            source = self._sources[id(fields), path] = SchemaNode(subschema)
            name = fields.get("type")
            if len(keywords) == 1 and isinstance(name, str) and name in ONLY_TYPE:
                spend(2)  # half of all subschemas say no more, and they can share one rule
                source.values["type"] = [name]
                source.define(ONLY_TYPE[name])
            else:
                self._unread.append((source, path))
        return source

    def _read_keywords(self, source: SchemaNode) -> None:
        fields, path = source.subschema.fields, self._path
        doubtful = []
        for name, value in fields.items():
            read = _READERS.get(name)
            if read is None or (value is None and name != "const"):
                continue
            spend(4)
            keyword = self._keyword = Keyword(source.subschema, name)
            if keyword.key in self._relaxed.dropped:
                doubtful.append(name)
                if None in self._relaxed.dropped[keyword.key]:
                    continue
            try:
                self._check_draft(name, fields)
                if name in NEGATING:
                    self._read_negating(source, name)
                else:
                    source.values[name] = read(self, value)
            except _Malformed as problem:
                self.errors.append(KeywordError(keyword, str(problem)))
            except KeywordError as error:
                self.errors.append(error.detached())
        for name in doubtful if path.surely else ():
            sure = types_left_alone(name)
            source.values["type"] = [t for t in source.values.get("type", WHOLE_TYPE) if t in sure]

    def _read_negating(self, source: SchemaNode, name: str) -> None:
        fields, read, outer = source.subschema.fields, _READERS[name], self._path
        try:
            if name in self._document.draft.ignores(fields):
                self._path = outer._replace(past_draft=True)
            source.values[name] = read(self, fields[name])
            if id(fields) in self._relaxed.loosened:
                self._path = self._path._replace(surely=not outer.surely)
                source.opposites = {**source.opposites, name: read(self, fields[name])}
        finally:
            self._path = outer

    def _read_intent(self, source: SchemaNode) -> None:
        """What is well formed, but does not say what its author meant."""
        subschema, values = source.subschema, source.values
        says_null = "null" in values.get("type", ()) and None in values.get("enum", [None])
        for name in intent.NULLABLE:
            if subschema.fields.get(name) is True and not says_null:
                advice = 'does not allow null; add "null" to type, or {"type": "null"} to an anyOf'
                source.nullable = self._means(Keyword(subschema, name), "allows null", advice)
        if "format" in values and "pattern" in values:
            local = intent.local_format(values["format"], values["pattern"])
            keyword = Keyword(subschema, "format")
            if local and self._means(keyword, f"is a {local}", intent.NEEDS_OFFSET):
                values["format"] = local
        if "properties" in values and not self._strict:
            flagged = intent.required(subschema.fields["properties"])
            if flagged := [name for name in flagged if name in values["properties"]]:
                values["required"] = [*values.get("required", ()), *flagged]

    def _means(self, keyword: Keyword, meaning: str, advice: str) -> bool:
        """Whether the keyword is to have that meaning. Either way, the caller is told."""
        if self._strict:
            self.notes[keyword.pointer] = f"{keyword.name}: {advice}"
        else:
            self._warn(keyword, meaning)
        return not self._strict

    def _respelled(self, problem: str, meant: _T | None, spelling: str = "") -> _T:
        """What a malformed value stands for. A strict schema is refused, with that as a hint."""
        if meant is None:
            raise _Malformed(problem)
        spelling = spelling or json.dumps(meant)
        if self._strict:
            raise _Malformed(f"{problem}; did you mean {spelling}?")
        self._warn(self._keyword, f"is {spelling}")
        return meant

    def _warn(self, keyword: Keyword, meaning: str) -> None:
        spend(10)
        pointer = keyword.pointer_to(self._member)
        self.warnings[pointer] = f"read as it was meant: {keyword.name} here {meaning}"

    def _check_draft(self, name: str, fields: Mapping[str, Any]) -> None:
        """Some keywords loosen another, which a draft that lacks them would enforce in full."""
        loosens = (
            (name == "minContains" and fields[name] == 0)
            or (name == "prefixItems" and not {"items", "unevaluatedItems"}.isdisjoint(fields))
            or name in ("$dynamicRef", "$recursiveRef")
        )
        if loosens and name in self._document.draft.ignores(fields):
            raise _Malformed(f"means nothing in {self._document.draft.name}, which $schema names")

    def _members(
        self, members: Iterable[tuple[Any, Any]], read: Callable[[Any, Any], _T]
    ) -> dict[Any, _T]:
        """Reads keys or indexes with their values. One at fault is left out, and the rest kept."""
        keyword, found = self._keyword, {}
        dropped = self._relaxed.dropped.get(keyword.key, ())
        for key, value in members:
            self._member = key
            try:
                if key not in dropped:
                    found[key] = read(key, value)
            except _Malformed as problem:
                self.errors.append(KeywordError(keyword, str(problem), key))
        self._member = None
        return found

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
        holder = self._keyword.subschema
        if isinstance(value, dict | Mapping):
            return self._applied(Subschema(self._document, value, holder))
        if isinstance(value, bool):
            return self._applied(value)
        problem = "a schema must be an object or a boolean"
        if isinstance(value, str) and (types := intent.types(value)):
            self._respelled(problem, {"type": _one_or_all(types)})
            return Node(lambda: own_shapes({"type": types}, holder))
        return self._applied(self._respelled(problem, intent.flag(value)))

    def schemas(self, value: Any) -> list[Node]:
        nodes = self._members(enumerate(_array(value)), lambda _, each: self.schema(each))
        stand_in = NONE if self._path.surely else ANY
        return [nodes.get(index, stand_in) for index in range(len(value))]

    def schema_or_schemas(self, value: Any) -> Node | list[Node]:
        return self.schemas(value) if isinstance(value, list | tuple) else self.schema(value)

    def schema_by_name(self, value: Any) -> dict[str, Node]:
        names = list(map(self._text, _object(value)))
        nodes = self._members(value.items(), lambda _, each: self.schema(each))
        return {name: nodes.get(name, ANY) for name in names}

    def schema_by_pattern(self, value: Any) -> list[tuple[Term, Node]]:
        members = _object(value).items()
        rules = self._members(members, lambda key, each: (self.pattern(key), self.schema(each)))
        return list(rules.values())

    def dependencies(self, value: Any) -> dict[str, Node | list[str]]:
        def read(name: Any, each: Any) -> Node | list[str]:
            self._text(name)
            if isinstance(each, list):
                return list(map(self._text, each))
            if isinstance(each, str):
                return self._respelled("must be an array or a schema", [self._text(each)])
            return self.schema(each)

        return self._members(_object(value).items(), read)

    def reference(self, value: Any) -> Node:
        keyword = self._keyword
        try:
            return self._applied(self._document.resolve(keyword, self._text(value)))
        except KeywordError as error:
            problem = error.problem
        found = intent.definition(keyword.subschema, value)
        spelling = json.dumps(f"#{self._document.pointer(found.fields)}") if found else ""
        return self._applied(self._respelled(problem, found, spelling))

    def dynamic_reference(self, value: Any) -> Node:
        target = self._document.resolve(self._keyword, self._text(value))
        if anchor := dynamic_anchor(self._keyword.name, value, target):
            self.needs_scopes = self._scopes is None
            target = dict(self._path.scope).get(anchor, target)
        return self._applied(target)

    def names(self, value: Any) -> list[str]:
        if isinstance(value, list | tuple):
            return list(self._members(enumerate(value), lambda _, name: self._text(name)).values())
        problem = "must be an array of property names"
        users = self.users.get(id(self._keyword.subschema.fields))
        if isinstance(value, bool) and users and users[0].name == "properties":
            where = "in" if value else "left out of"
            return self._respelled(problem, [], f"this key {where} its object's required")
        return self._respelled(problem, [self._text(value)] if isinstance(value, str) else None)

    def types(self, value: Any) -> list[str]:
        if not isinstance(value, list | tuple):
            return self._type(value)
        found = self._members(enumerate(value), lambda _, name: self._type(name))
        return [*chain(*found.values())] if len(found) == len(value) else [*WHOLE_TYPE]

    def _type(self, name: Any) -> list[str]:
        if isinstance(name, str) and name in ONLY_TYPE:
            return [name]
        problem = f"{name!r:.40} is none of {', '.join(WHOLE_TYPE)} and integer"
        meant = intent.types(name)
        return self._respelled(problem, meant, json.dumps(_one_or_all(meant or [])))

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
            note = f"format: {value!r:.80} is not a standard format, so it asks nothing"
            self.notes[self._keyword.pointer] = note
            return None
        return str(value)

    def flag(self, value: Any) -> bool:
        if isinstance(value, bool):
            return value
        return self._respelled("must be true or false", intent.flag(value))

    def number(self, value: Any) -> Number:
        """A float stands for its shortest decimal, which is what was written in the JSON."""
        if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
            value = self._respelled("must be a number", meant := intent.number(value), str(meant))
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
        members = enumerate(_array(value))
        return list(self._members(members, lambda _, each: self.constant(each)).values())


def _one_or_all(types: list[str]) -> str | list[str]:
    return types[0] if len(types) == 1 else types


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
    Reader.dynamic_reference: "$dynamicRef $recursiveRef",
}
_READERS = {name: read for read, names in _KEYWORDS_BY_READER.items() for name in names.split()}
_KEYWORDS = {*_READERS, *intent.NULLABLE}
