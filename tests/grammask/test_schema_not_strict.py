"""Sloppy schemas are read as they were meant, and relaxing gives up no more than it must."""

import json
import random

import pytest

import grammask
from grammask import JsonSchema
from tests.grammask.support import compiled
from tests.grammask.test_schema_properties import random_schema, random_value
from tests.oracle import violation

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
CLOCK = r"\d\d:\d\d(:\d\d)?"
VALUES = [
    *(None, True, 1, 7, 0.5, "a", "abc", "08:30", "08:30:00", "08:30:00Z", "25:00:00"),
    *("2024-02-29T08:30:00", "2023-02-29T08:30:00", [], [1], [1, 1], ["a"], {}),
    *({"a": 1}, {"a": "a"}, {"a": None}, {"b": 1}, {"a": 1, "b": 1}, {"a": 1, "b": "a"}),
]


def taken(grammar, values):
    def takes(value):
        matcher = grammar.matcher()
        return matcher.advance_bytes(json.dumps(value).encode()) and matcher.can_end()

    return list(filter(takes, values))


def valid(schema, values):
    return [value for value in values if not violation(schema, json.dumps(value))]


def lenient(schema):
    return compiled(JsonSchema(schema, key_order="any", strict=False))


def defining(schema):
    return {"$ref": "#/$defs/x", "$defs": {"x": schema}}


# What was sent, what was meant, where they differ, and the hint that a strict schema gets.
MALFORMED = [
    ({"type": "int32"}, INTEGER, "/type", '"integer"'),
    ({"type": "STRING"}, STRING, "/type", '"string"'),
    ({"type": "varchar(255)"}, STRING, "/type", '"string"'),
    ({"type": "Dict[str, List[int]]"}, {"type": "object"}, "/type", '"object"'),
    ({"type": "Map<String, List<Long>>"}, {"type": "object"}, "/type", '"object"'),
    ({"type": "float[]"}, {"type": "array"}, "/type", '"array"'),
    ({"type": "Optional[bool]"}, {"type": ["boolean", "null"]}, "/type", '["boolean", "null"]'),
    ({"type": "f64 | None"}, {"type": ["number", "null"]}, "/type", '["number", "null"]'),
    ({"type": ["string", None]}, {"type": ["string", "null"]}, "/type/1", '"null"'),
    ({"type": "any", "minimum": 2}, {"minimum": 2}, "/type", '"boolean", "number"'),
    ({"items": "int"}, {"items": INTEGER}, "/items", '{"type": "integer"}'),
    ({"anyOf": [STRING, "null"]}, {"anyOf": [STRING, NULL]}, "/anyOf/1", '{"type": "null"}'),
    ({"additionalProperties": "False"}, {"maxProperties": 0}, "/additionalProperties", "false"),
    ({"uniqueItems": "true"}, {"uniqueItems": True}, "/uniqueItems", "true"),
    ({"maxLength": "2"}, {"maxLength": 2}, "/maxLength", "2"),
    ({"minimum": "0.75"}, {"minimum": 0.75}, "/minimum", "0.75"),
    ({"required": "a"}, {"required": ["a"]}, "/required", '["a"]'),
    (
        {"properties": {"a": {"required": True}}, "required": ["b"]},
        {"required": ["a", "b"]},
        "/properties/a/required",
        "in its object's required",
    ),
    ({"properties": {"a": {"required": False}}}, {}, "/properties/a/required", "left out"),
    ({"items": defining(INTEGER)}, {"items": INTEGER}, "/items/$ref", '"#/items/$defs/x"'),
    (
        {"$ref": "#/components/schemas/x", "definitions": {"x": STRING}},
        STRING,
        "/$ref",
        '"#/definitions/x"',
    ),
    (
        {"items": {"$ref": "#/$defs/x"}, "properties": {"a": {"$defs": {"x": STRING}}}},
        {"items": STRING},
        "/items/$ref",
        '"#/properties/a/$defs/x"',
    ),
]


@pytest.mark.parametrize(("sent", "meant", "location", "hint"), MALFORMED)
def test_a_malformed_keyword_is_read_as_meant_or_refused_with_a_hint(sent, meant, location, hint):
    grammar = lenient(sent)
    assert taken(grammar, VALUES) == valid(meant, VALUES)
    assert [(w.location, hint in w.message) for w in grammar.warnings] == [(location, True)]
    with pytest.raises(grammask.ConstraintError, match="did you mean") as refusal:
        compiled(sent)
    assert refusal.value.location == location and hint in refusal.value.message


def test_a_pasted_reference_finds_the_nearest_definition_and_guesses_no_other():
    properties = {"a": defining(INTEGER), "b": defining(STRING)}
    grammar = lenient({"properties": properties, "items": {"$ref": "#/$defs/x"}})
    assert taken(grammar, VALUES) == valid({"properties": {"a": INTEGER, "b": STRING}}, VALUES)
    relaxed = [each.location for each in grammar.warnings if "not enforced" in each.message]
    assert relaxed == ["/items/$ref"]


@pytest.mark.parametrize("keyword", ["nullable", "x-nullable"])
@pytest.mark.parametrize(
    "schema",
    [STRING, {"type": ["string", "null"], "enum": ["a"]}, {"allOf": [INTEGER]}, defining(INTEGER)],
)
def test_nullable_allows_null_unless_the_schema_is_strict(schema, keyword):
    grammar, strict = lenient(schema | {keyword: True}), compiled(schema | {keyword: True})
    assert taken(grammar, VALUES) == [None, *valid(schema, VALUES)]
    assert taken(strict, VALUES) == valid(schema, VALUES) and not strict.warnings
    assert [each.location for each in grammar.warnings + strict.notes] == [f"/{keyword}"] * 2


@pytest.mark.parametrize(
    "schema", [STRING | {"nullable": False}, {"type": ["string", "null"], "nullable": True}]
)
def test_a_nullable_that_changes_nothing_gets_no_warning(schema):
    grammar = lenient(schema)
    assert taken(grammar, VALUES) == valid(schema, VALUES) and not grammar.warnings


@pytest.mark.parametrize(
    ("name", "pattern", "times"),
    [
        ("time", f"^{CLOCK}$", ["08:30", "08:30:00"]),
        ("date-time", f"^[0-9-]+T{CLOCK}$", ["2024-02-29T08:30:00"]),
    ],
)
def test_a_time_is_local_if_its_pattern_rules_out_an_offset(name, pattern, times):
    schema = STRING | {"format": name, "pattern": pattern}
    assert taken(grammar := lenient(schema), VALUES) == times
    assert [each.location for each in grammar.warnings] == ["/format"]
    with pytest.raises(grammask.ConstraintError, match="remove it for a local time"):
        compiled({"type": "array", "items": schema, "minItems": 1})
    assert compiled({"items": schema}).notes[0].location == "/items/format"


def test_a_time_keeps_its_offset_if_its_pattern_allows_one():
    grammar = lenient(STRING | {"format": "time", "pattern": f"^{CLOCK}Z?$"})
    assert taken(grammar, VALUES) == ["08:30:00Z"] and not grammar.warnings


@pytest.mark.parametrize(
    ("sent", "kept", "locations"),
    [
        (
            {"properties": {"a": 3, "b": INTEGER}, "additionalProperties": False},
            {"properties": {"a": True, "b": INTEGER}, "additionalProperties": False},
            ["/properties/a"],
        ),
        ({"allOf": [3, INTEGER, []]}, INTEGER, ["/allOf/0", "/allOf/2"]),
        ({"prefixItems": [3], "items": False}, {"maxItems": 1}, ["/prefixItems/0"]),
        ({"required": ["a", 3]}, {"required": ["a"]}, ["/required/1"]),
        ({"enum": [1, float("nan")]}, {"const": 1}, ["/enum/1"]),
        ({"type": ["string", "thing"], "maximum": 2}, {"maximum": 2}, ["/type/1"]),
        (
            {"patternProperties": {"(": STRING, "b": INTEGER}},
            {"properties": {"b": INTEGER}},
            ["/patternProperties/("],
        ),
        (
            {"dependentRequired": {"a": ["b"], "b": [3]}},
            {"dependentRequired": {"a": ["b"]}},
            ["/dependentRequired/b"],
        ),
        (
            {"properties": {"a": {"$ref": "#/gone"}}, "unevaluatedProperties": False},
            {"properties": {"a": True}, "unevaluatedProperties": False},
            ["/properties/a/$ref"],
        ),
        (
            {"contains": {"minimum": []}, "maxContains": 1},
            {"minItems": 1},
            ["/contains/minimum", "/maxContains"],
        ),
        ({"not": {"minimum": []}}, {"type": "number"}, ["/not/minimum", "/not"]),
    ],
)
def test_only_the_member_at_fault_is_relaxed(sent, kept, locations):
    grammar = lenient(sent)
    assert taken(grammar, VALUES) == valid(kept, VALUES)
    assert [each.location for each in grammar.warnings] == locations


def test_relaxing_loses_no_valid_value_and_lets_in_none_that_it_need_not():
    relaxed = 0
    for seed in range(800):
        rng = random.Random(seed)
        text = json.dumps(random_schema(rng))
        # The same pattern, with a backreference that cannot be enforced.
        schema = json.loads(text.replace('"pattern": "', r'"pattern": "(q)\\1|'))
        if '"pattern"' not in text or "uniqueItems" in text or '"$ref"' in text:
            continue
        values = [random_value(rng) for _ in range(20)]
        try:
            grammar = lenient(schema)
        except grammask.ConstraintError as error:
            assert "only some" in error.message or not valid(schema, values), schema
            continue
        relaxed += 1
        allowed = [json.dumps(value) for value in taken(grammar, values)]
        right = [json.dumps(value) for value in valid(schema, values)]
        assert grammar.notes or set(right) <= set(allowed), schema
        if not any("maxContains, since" in each.message for each in grammar.warnings):
            assert {each for each in allowed if '"' not in each} <= set(right), schema
    assert relaxed > 50
