"""A schema in a few words: what a model must know before the mask can help it.

The mask acts one token at a time. A model that begins "21 October" has it bent into a year, and
one that does not know which keys are coming puts the whole text into the first. So we name the
keys, and say how values are spelled. Two things are left out on purpose:

- Bounds. A model that is told "at most 100" writes 100 for 250, and nobody sees the conflict.
- The names of optional keys. A small model invents a value for each key that it is shown.

The schema has not been checked yet, so any keyword may hold anything. Measure a change of
wording with `make bench-values`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, islice
from typing import Any, NamedTuple

from gramserve.chat.notation import to_json

MAX_CHARACTERS = 800  # in the sentences of each sort
MAX_KEYS = 32  # in one sentence
MAX_VISITED = 256  # keys in all, since references let a small schema have many
MAX_QUOTED = 200  # characters of one key, pattern or list of values
MAX_PARTS = 16  # branches and references that are followed for one value

NULLABLE = ("nullable", "x-nullable")  # these allow null in a schema that is not strict

Schema = Mapping[str, Any]

# A branch with none of these allows values of any type.
_TELLING = {"type", "const", "enum", "$ref", "anyOf", "oneOf", "allOf"}
_JSON_WORDS = ("true", "false", "null")


class _Format(NamedTuple):
    of_one_key: str
    in_general: str


_DATES = "Dates in JSON are ISO 8601."
_URL = _Format(
    "a full URL with its scheme, such as https or ftp",
    "URLs in JSON have a scheme, such as https or ftp.",
)
# Those that people write in other ways. For the rest, what the model would copy is right.
# Models copy an example too: shown a `Z`, they drop the offset that the text gives.
_FORMATS = {
    "date": _Format("a date as YYYY-MM-DD", _DATES),
    "date-time": _Format(
        "an ISO 8601 date and time (YYYY-MM-DDThh:mm:ss) with its time zone", _DATES
    ),
    "time": _Format(
        "an ISO 8601 time (hh:mm:ss) with its time zone", "Times in JSON are ISO 8601."
    ),
    "duration": _Format("an ISO 8601 duration", "Durations in JSON are ISO 8601."),
    "uri": _URL,
    "iri": _URL,
}
# Zod gives a local time one of these formats too, and a pattern with no offset.
_LOCAL_FORMATS = {
    "date-time": _Format("an ISO 8601 date and time (YYYY-MM-DDThh:mm:ss)", _DATES),
    "time": _FORMATS["time"]._replace(of_one_key="an ISO 8601 time (hh:mm:ss)"),
}
_MAY_MATCH_AN_OFFSET = re.compile(r"[Zz]|[\[\\-]\+|(?<!\\)\.[*+]|[^$]$")


class _Key(NamedTuple):
    name: str
    parts: list[Schema]
    required: bool
    owner: str = ""  # the name of the key whose object holds it


class Outline:
    def __init__(self, schema: Any, strict: bool = True) -> None:
        self._root, self._strict = schema, strict

    def keys(self) -> list[str]:
        """A sentence for each object whose keys are all required, if the whole value is one."""
        sentences: list[str] = []
        for key, subject in self._with_subjects():
            if (names := self._certain_names(key)) and (what := self._container(key)):
                start = f"{subject} is" if sentences else "Answer with"
                or_null = ", or null" * any("null" in _types(part) for part in key.parts)
                sentences.append(
                    f"{start} a JSON {what} with the keys {', '.join(names)}{or_null}."
                )
            if not sentences:
                break
        return _first_few(sentences)

    def spellings(self) -> list[str]:
        """A sentence for each key with a format, a pattern or a few values to choose from."""
        sentences = []
        for key, subject in self._with_subjects():
            if not (key.required and key.name):
                sentences += _in_general(self._with_items(key.parts))
            elif words := _words(key.parts):
                sentences.append(f"{subject} is {words}.")
            elif words := _words(self._items(key.parts)):
                sentences.append(f"Each item of {subject} is {words}.")
        return _first_few(sentences)

    def formats(self) -> list[str]:
        """Sentences that name no key."""
        return _in_general(part for key in self._all_keys() for part in self._with_items(key.parts))

    def _all_keys(self) -> Iterator[_Key]:
        """At any depth, each once. First comes the whole value, as a key with no name."""
        keys, seen = [_Key("", self._parts(self._root), required=True)], set()
        for key in islice(keys, MAX_VISITED):
            yield key
            objects = self._objects(key)
            for part in objects:
                if id(part) not in seen:
                    seen.add(id(part))
                    inner = self._keys(part, is_certain=key.required and len(objects) == 1)
                    keys += (each._replace(owner=key.name) for each in inner)

    def _with_subjects(self) -> Iterator[tuple[_Key, str]]:
        """Each key, and what a sentence calls it. Keys that share a name are told apart."""
        keys = list(self._all_keys())
        counts = Counter(key.name for key in keys)
        for key in keys:
            owner = _shown(key.owner) if key.owner else "the top level"
            yield key, _shown(key.name) + (f" in {owner}" if counts[key.name] > 1 else "")

    def _container(self, key: _Key) -> str:
        """Nothing, if the value may be of another type too."""
        items = self._items(key.parts)
        outer, inner = ({kind for p in parts for kind in _types(p)} for parts in (key.parts, items))
        if items:
            return "array of objects" if outer <= {"array", "null"} and inner <= {"object"} else ""
        return "object" if outer <= {"object", "null"} else ""

    def _certain_names(self, key: _Key) -> list[str]:
        objects = self._objects(key)
        if len(objects) != 1 or len(_field(objects[0], "properties", dict)) > MAX_KEYS:
            return []
        inner = self._keys(objects[0], is_certain=key.required)
        return [_shown(each.name) for each in inner] if all(k.required for k in inner) else []

    def _objects(self, key: _Key) -> list[Schema]:
        return [part for part in self._with_items(key.parts) if "properties" in part]

    def _keys(self, part: Schema, is_certain: bool) -> list[_Key]:
        """In an object that the reply may not have, every key counts as optional."""
        listed = _field(part, "required", list) if is_certain else ()
        required = {name for name in listed if isinstance(name, str)}
        return [
            _Key(name, self._parts(schema), name in required and len(name) <= MAX_QUOTED)
            for name, schema in islice(_field(part, "properties", dict).items(), MAX_VISITED)
        ]

    def _items(self, parts: list[Schema]) -> list[Schema]:
        return self._parts(*(part.get("items") for part in parts))

    def _with_items(self, parts: list[Schema]) -> list[Schema]:
        return parts + self._items(parts)

    def _parts(self, *schemas: Any) -> list[Schema]:
        """The schemas, with their branches and what they refer to. To name only some would
        mislead, so there are none if one is not understood.
        """
        parts = [schema for schema in schemas if isinstance(schema, Mapping)]
        for part in parts:
            inner = [self._target(_field(part, "$ref", str))] if "$ref" in part else []
            for keyword in ("anyOf", "oneOf", "allOf"):
                inner += _field(part, keyword, list)[: MAX_PARTS + 1]
            if not self._strict and any(part.get(name) is True for name in NULLABLE):
                inner.append({"type": "null"})
            is_clear = all(isinstance(each, Mapping) and _TELLING & each.keys() for each in inner)
            parts += inner
            if not is_clear or len(parts) > MAX_PARTS or len(_field(part, "allOf", list)) > 1:
                return []
        return parts

    def _target(self, reference: str) -> Any:
        start, *steps = reference.split("/", 3)
        target = self._root if start == "#" else None
        for step in steps:
            target = target.get(step) if isinstance(target, Mapping) else None
        return target


def _words(parts: list[Schema]) -> str:
    """What the value may be. Nothing, if some branch allows what words would leave out."""
    values = [value for part in parts for value in _values(part)]
    if any(_is_long(value) for value in values):
        return ""
    choices = ", ".join(map(_shown, values[:MAX_QUOTED]))
    words = [f"one of {choices}"] if len(values) > 1 else [choices] * len(values)
    unlisted = [part for part in parts if not _values(part)]
    for part in unlisted:
        if not _types(part) <= {"string", "null"}:
            return ""
        if known := _format(part):
            words.append(known.of_one_key)
        elif (pattern := _field(part, "pattern", str)) and "format" not in part:
            words.append(f"text that matches {pattern[:MAX_QUOTED]}")
        elif "string" in _types(part):
            return ""
    if words and any("null" in _types(part) for part in unlisted):
        words.append("null")
    joined = ", or ".join(dict.fromkeys(words))
    return joined if len(joined) <= MAX_QUOTED else ""


def _first_few(sentences: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(sentences))
    lengths = accumulate(map(len, distinct))
    return [each for each, end in zip(distinct, lengths, strict=True) if end <= MAX_CHARACTERS]


def _is_long(value: Any) -> bool:
    return isinstance(value, Mapping | list) or (isinstance(value, str) and len(value) > MAX_QUOTED)


def _types(part: Schema) -> set[str]:
    listed = _field(part, "type", list)[:MAX_PARTS] or [part.get("type")]
    return {kind for kind in listed if isinstance(kind, str)}


def _values(part: Schema) -> list[Any]:
    return [part["const"]] if "const" in part else _field(part, "enum", list)[:MAX_QUOTED]


def _in_general(parts: Iterable[Schema]) -> list[str]:
    return list(dict.fromkeys(known.in_general for part in parts if (known := _format(part))))


def _shown(value: Any) -> str:
    """Models do best with bare words. Anything else is quoted, so that it stays one value."""
    return (
        value
        if isinstance(value, str) and value.isidentifier() and value not in _JSON_WORDS
        else to_json(value)
    )


def _format(part: Schema) -> _Format | None:
    name, pattern = _field(part, "format", str), _field(part, "pattern", str)
    if name in _LOCAL_FORMATS and pattern and not _MAY_MATCH_AN_OFFSET.search(pattern):
        return _LOCAL_FORMATS[name]
    return _FORMATS.get(name)


def _field(part: Schema, keyword: str, kind: type) -> Any:
    """The keyword's value, or an empty one if it is missing or of another kind."""
    value = part.get(keyword)
    return value if isinstance(value, kind) else kind()
