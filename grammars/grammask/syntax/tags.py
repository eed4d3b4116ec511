"""vLLM's structural tags, rewritten as the constraints that they stand for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from grammask.constraints import (
    AnyOf,
    Constraint,
    FreeText,
    Gbnf,
    JsonSchema,
    Part,
    Regex,
    Repeat,
    Sequence,
    StructuralTag,
    Tagged,
)
from grammask.errors import ConstraintError
from grammask.limits import Nested, spend

_T = TypeVar("_T")

_QWEN_XML = Tagged("<parameter=", ">\n", "\n</parameter>", separator="\n")

_FIELDS = {
    "const_string": {"value"},
    "json_schema": {"json_schema", "style"},
    "qwen_xml_parameter": {"json_schema"},
    "regex": {"pattern"},
    "grammar": {"grammar"},
    "any_text": {"excludes"},
    "sequence": {"elements"},
    "or": {"elements"},
    "tag": {"begin", "content", "end"},
    "triggered_tags": {"triggers", "tags", "at_least_one", "stop_after_first", "excludes"},
    "tags_with_separator": {"tags", "separator", "at_least_one", "stop_after_first"},
}
# OpenAI's wrapper around a schema. Read as a schema, it would allow anything.
_ENVELOPE = {"name", "description", "schema", "strict"}
_JSON_NAMES = {str: "a string", list: "an array", bool: "true or false"}


@dataclass
class _Spec:
    """An object in the tag's JSON, and where it is."""

    fields: Mapping[str, Any]
    pointer: str

    def __post_init__(self) -> None:
        spend(10)
        if not isinstance(self.fields, Mapping):
            raise ConstraintError("expected an object", self.pointer)

    def error(self, message: str, key: str) -> ConstraintError:
        return ConstraintError(message, f"{self.pointer}/{key}")

    def of_type(self, expected: str) -> None:
        if self.get("type", str, expected) != expected:
            raise self.error(f"type must be {expected!r} here", "type")

    def only(self, keys: set[str]) -> None:
        for key, value in self.fields.items():
            if key not in keys and key != "type" and value is not None:
                raise self.error(f"{key} is not supported here", key)

    def get(self, key: str, kind: type[_T], default: _T | None = None) -> _T:
        value = default if self.fields.get(key) is None else self.fields[key]
        if not isinstance(value, kind):
            raise self.error(f"{key} must be {_JSON_NAMES[kind]}", key)
        return value

    def child(self, key: str) -> _Spec:
        return _Spec(self.fields.get(key), f"{self.pointer}/{key}")  # type: ignore[arg-type]

    def children(self, key: str) -> list[_Spec]:
        return [
            _Spec(each, f"{self.pointer}/{key}/{i}") for i, each in enumerate(self.get(key, list))
        ]

    def strings(self, key: str) -> list[str]:
        value = self.fields.get(key) or []
        strings = [value] if isinstance(value, str) else value
        if not (isinstance(strings, list) and all(isinstance(each, str) for each in strings)):
            raise self.error(f"{key} must be an array of strings", key)
        return strings


class TagReader:
    def __init__(self, tag: StructuralTag) -> None:
        self._tag = tag
        self.pointers: dict[int, str] = {}
        """Where in the spec each schema, regex and grammar is, by the id of its constraint."""

    def read(self) -> Part:
        spec = _Spec(self._tag.spec, "")
        spec.of_type("structural_tag")
        if spec.fields.get("format") is not None:
            spec.only({"format"})
            return self._format(spec.child("format"), [])
        if "structures" not in spec.fields:
            raise ConstraintError("a structural tag needs `format`, or `structures`", "")
        spec.only({"structures", "triggers"})
        tags = []
        for each in spec.children("structures"):
            each.only({"begin", "schema", "end"})
            body = Sequence([self._schema(each, "schema"), each.get("end", str)])
            tags.append((each.get("begin", str), body))
        return _triggered(spec, list(tags), [])

    def _format(self, spec: _Spec, closers: list[str]) -> Part:
        """`closers` end the tag around this format, so its free text must not hold them."""
        kind = spec.get("type", str)
        if kind not in _FIELDS:
            raise spec.error(f"the format type {kind!r} is not supported", "type")
        spec.only(_FIELDS[kind])
        with Nested():
            return self._of_kind(kind, spec, closers)

    def _of_kind(self, kind: str, spec: _Spec, closers: list[str]) -> Part:
        match kind:
            case "const_string":
                return spec.get("value", str)
            case "json_schema" | "qwen_xml_parameter":
                style = spec.get("style", str, "json" if kind == "json_schema" else "qwen_xml")
                if style not in ("json", "qwen_xml"):
                    raise spec.error(f"the style {style!r} is not supported", "style")
                return self._schema(spec, "json_schema", _QWEN_XML if style == "qwen_xml" else None)
            case "regex":
                return self._placed(Regex(spec.get("pattern", str)), spec, "pattern")
            case "grammar":
                return self._placed(Gbnf(spec.get("grammar", str)), spec, "grammar")
            case "any_text":
                return FreeText(excludes=spec.strings("excludes") + closers)
            case "sequence" | "or":
                parts = [self._format(each, closers) for each in spec.children("elements")]
                return Sequence(parts) if kind == "sequence" else AnyOf(parts)
            case "tag":
                return Sequence(self._tag_parts(spec))
        tags = [self._tag_parts(each) for each in spec.children("tags")]
        if kind == "triggered_tags":
            return _triggered(spec, tags, spec.strings("excludes") + closers)
        return Repeat(
            AnyOf([Sequence(tag) for tag in tags]),
            min=int(spec.get("at_least_one", bool, False)),
            max=1 if spec.get("stop_after_first", bool, False) else None,
            separator=spec.get("separator", str),
        )

    def _tag_parts(self, spec: _Spec) -> tuple[str, Part]:
        """The opening text, and all the rest."""
        spec.of_type("tag")
        spec.only(_FIELDS["tag"])
        ends = spec.strings("end") or [""]
        content = self._format(spec.child("content"), [end for end in ends if end])
        if isinstance(content, FreeText) and not content.until and all(ends):
            rest: Part = FreeText(
                dict.fromkeys(ends, ""), False, spec.child("content").strings("excludes")
            )
        else:
            rest = Sequence([content, AnyOf(ends)])
        return spec.get("begin", str), rest

    def _schema(self, spec: _Spec, key: str, notation: Tagged | None = None) -> Constraint:
        tag, schema = self._tag, spec.fields.get(key)
        if not isinstance(schema, Mapping | bool):
            raise spec.error(f"{key} must be a JSON Schema", key)
        if isinstance(schema, Mapping) and "schema" in schema and schema.keys() <= _ENVELOPE:
            with Nested():
                return self._schema(spec.child(key), "schema", notation)
        constraint = JsonSchema(
            schema, tag.whitespace, tag.key_order, tag.extra_keys, notation=notation
        )
        return self._placed(constraint, spec, key)

    def _placed(self, constraint: Constraint, spec: _Spec, key: str) -> Constraint:
        self.pointers[id(constraint)] = f"{spec.pointer}/{key}"
        return constraint


def _triggered(spec: _Spec, tags: list[tuple[str, Part]], excludes: list[str]) -> Part:
    triggers = spec.strings("triggers")
    spend(len(triggers) * len(tags))
    after: dict[str, list[Part]] = {trigger: [] for trigger in triggers}
    for begin, rest in tags:
        prefixes = [trigger for trigger in after if trigger and begin.startswith(trigger)]
        if len(prefixes) != 1:
            raise spec.error(f"exactly one trigger must be a prefix of {begin!r}", "triggers")
        after[prefixes[0]].append(Sequence([begin.removeprefix(prefixes[0]), rest]))
    if unused := [trigger for trigger, parts in after.items() if not parts]:
        raise spec.error(f"no tag begins with the trigger {unused[0]!r}", "triggers")
    if not tags:
        raise spec.error("there must be at least one trigger, and a tag for it", "triggers")

    until = {trigger: AnyOf(parts) for trigger, parts in after.items()}
    first = AnyOf([Sequence([trigger, rest]) for trigger, rest in until.items()])
    at_least_one = spec.get("at_least_one", bool, False)
    if spec.get("stop_after_first", bool, False):
        return first if at_least_one else FreeText(until, True, excludes)
    calls = Repeat(FreeText(until, False, excludes))
    any_number: list[Part] = [calls, FreeText({}, True, [*until, *excludes])]
    return Sequence([first, *any_number] if at_least_one else any_number)
