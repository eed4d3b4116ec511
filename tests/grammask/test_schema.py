import json
import random

import pytest

import grammask
from benchmarks.walks import violation
from grammask import BareKeys, JsonSchema, Tagged
from grammask.schema import formats
from tests.grammask.support import accepts, after, allowed_pieces, compiled, exact_walk

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}}


def taken(constraint, texts):
    grammar = compiled(constraint)
    return [text for text in texts if accepts(grammar, text)]


@pytest.mark.parametrize(
    ("options", "allowed", "others"),
    [
        (
            {},
            ['{"a":1,"b":2}', ' {\n\t"b" : 2 , "c": [ ] }\r\n'],
            ['{"b":2,"a":1}', '{"c":1,"a":1}'],
        ),
        ({"whitespace": "single_line"}, ['{"a": 1, "c": [1, 2]}'], ['{"a":1}', '{ "a": 1}', "{} "]),
        ({"whitespace": "compact"}, ['{"a":1,"b":2}'], ['{"a": 1}']),
        ({"key_order": "any"}, ['{"c":0,"b":2,"a":1}'], ['{"a":1,"b":2,"a":1}']),
        ({"extra_keys": "omit"}, ['{"a":1}', "{}"], ['{"c":1}']),
    ],
)
def test_options(options, allowed, others):
    assert taken(JsonSchema(PAIR, **options), allowed + others) == allowed


@pytest.mark.parametrize(
    "asks",
    [
        {"additionalProperties": True},
        {"additionalProperties": INTEGER},
        {"patternProperties": {"^c": INTEGER}},
        {"required": ["c"]},
        {"minProperties": 3},
        {"dependentRequired": {"a": ["c"]}},
    ],
)
def test_omit_keeps_the_keys_that_a_schema_asks_for(asks):
    assert taken(JsonSchema(PAIR | asks, extra_keys="omit"), ['{"a":1,"b":2,"c":3}'])


def test_omit_gives_way_when_only_extra_keys_can_satisfy_the_schema():
    nothing = {"minimum": 1, "maximum": 0, **INTEGER}
    schema = {"type": "object", "properties": {"a": nothing}, "minProperties": 1}
    assert taken(JsonSchema(schema, extra_keys="omit"), ['{"b":1}'])


def test_the_first_declaration_sets_the_order():
    schema = {
        "$defs": {"base": {"properties": {"c": True, "a": True}}},
        "allOf": [{"$ref": "#/$defs/base"}],
        **PAIR,
    }
    assert taken(schema, ['{"c":0,"a":1,"b":2}', '{"a":1,"c":0}']) == ['{"c":0,"a":1,"b":2}']


def test_no_key_is_written_twice_in_any_spelling():
    texts = ['{"x":1,"xx":2,"":3}', '{"x":1,"x":2}', '{"x":1,"\\u0078":2}', '{"\\u0061":"text"}']
    assert taken(PAIR, texts) == texts[:1]


def test_a_comma_is_offered_only_while_keys_or_items_are_left():
    keys = {
        "type": "object",
        "propertyNames": {"pattern": "^[ab]$"},
        "additionalProperties": {"const": 1},
    }
    assert allowed_pieces(after(JsonSchema(keys, "compact"), '{"b":1,"')) == {b"a", b'a"', b'a":'}
    assert b"," not in allowed_pieces(after(keys, '{"b":1,"a":1'))
    items = {"items": {"enum": [1, 12]}, "uniqueItems": True}
    assert allowed_pieces(after(JsonSchema(items, "compact"), "[1,1")) == {b"2"}
    assert b"," not in allowed_pieces(after(items, "[1,12"))


def test_unique_items_are_compared_by_value():
    schema = {"type": "array", "uniqueItems": True}
    texts = [
        '[1,"1",true,1.5,"a","ab"]',
        "[1,1.0]",
        "[10,1e1]",
        "[0,-0]",
        '["a","\\u0061"]',
        "[[],[]]",
    ]
    assert taken(schema, texts) == texts[:1]


def test_patterns_and_lengths_see_decoded_characters():
    schema = {"pattern": '^["\\\\/\\né🦉]+$', "minLength": 3, "maxLength": 3, **STRING}
    texts = [r'"\"\\\/"', r'"\n\u00E9\ud83e\udd89"', '"é🦉/"', r'"\n\n"', '"éééé"', r'"\t\n\n"']
    assert taken(schema, texts) == texts[:3]


def test_lengths_and_a_pattern_together_leave_no_dead_end():
    schema = {"pattern": "^(aaa)+$|^b{6}$|^c$", "minLength": 2, "maxLength": 5, **STRING}
    assert allowed_pieces(after(schema, '"')) == {b"a", b"aa"}
    assert b"a" not in allowed_pieces(after(schema, '"aaa'))


@pytest.mark.parametrize("name", sorted(formats.ENFORCED))
def test_walks_through_a_format_are_valid(name):
    schema = {"format": name, **STRING}
    grammar = compiled(JsonSchema(schema, "compact"))
    for seed in range(4):
        assert not violation(schema, exact_walk(grammar, random.Random(seed), steps=25))


def test_dates_are_real_calendar_days():
    days = ["2024-02-29", "2000-02-29", "2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"]
    assert taken({"format": "date"}, map(json.dumps, days)) == ['"2024-02-29"', '"2000-02-29"']


def test_a_negated_format_stays_clear_of_all_that_may_be_valid():
    texts = ['"plain"', '"a@b.c"', '"\\"a b\\"@[127.0.0.1]"']
    assert taken({"not": {"format": "email"}}, texts) == ['"plain"']


def test_an_unknown_format_is_a_note():
    grammar = compiled({"properties": {"a/b": {"format": "int32"}}})
    assert [note.location for note in grammar.notes] == ["/properties/a~1b/format"]
    assert not grammar.warnings


def test_older_drafts():
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "definitions": {"n": {"id": "#n", "minimum": 1, "exclusiveMinimum": True}},
        "items": [{"$ref": "#n"}, {"dependencies": {"a": ["b"], "c": {"maxProperties": 1}}}],
        "additionalItems": False,
    }
    texts = ['[2,{"c":1}]', "[1]", '[2,{"a":1}]', '[2,{"c":1,"d":1}]', "[2,{},3]"]
    assert taken(schema, texts) == texts[:1]


@pytest.mark.parametrize(
    ("schema", "location", "cause"),
    [
        ({"properties": {"a": {"pattern": "(a)\\1"}}}, "/properties/a/pattern", "backreference"),
        ({"items": {"$ref": "https://example.com/s"}}, "/items/$ref", "never fetched"),
        ({"$ref": "#/$defs/none"}, "/$ref", "not in this schema"),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": {"$dynamicRef": "#x"}}},
            "/$defs/a/$dynamicRef",
            "not",
        ),
        ({"$ref": "#"}, "/$ref", "back to itself"),
        ({"items": PAIR, "uniqueItems": True}, "/uniqueItems", "scalars"),
        ({"anyOf": [{"type": "str"}]}, "/anyOf/0/type", "none of"),
        ({"properties": {"a": {"required": True}}}, "/properties/a/required", "array"),
        ({"maxLength": -1}, "/maxLength", "whole number"),
        ({"minimum": float("nan")}, "/minimum", "finite"),
        ({"multipleOf": 0}, "/multipleOf", "above 0"),
    ],
)
def test_refusals_name_the_keyword_and_its_pointer(schema, location, cause):
    with pytest.raises(grammask.ConstraintError, match=cause) as refusal:
        compiled(schema)
    assert refusal.value.location == location
    assert refusal.value.message.startswith(location.rsplit("/")[-1])


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"minimum": 1.2, "maximum": 1.8, **INTEGER},
        {"pattern": "^(aa)+$", "minLength": 3, "maxLength": 3, **STRING},
        {"type": "object", "required": ["next"], "properties": {"next": {"$ref": "#"}}},
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3},
        PAIR | {"additionalProperties": False, "minProperties": 3},
    ],
)
def test_what_nothing_satisfies_is_refused(schema):
    with pytest.raises(grammask.Unsatisfiable):
        compiled(schema)


def test_without_strict_a_keyword_is_relaxed_and_listed():
    odd = {"pattern": "(a)\\1"}
    schema = {
        "$defs": {"odd": odd},
        "properties": {
            "a": {"maxLength": 1, **odd},
            "b": {"not": {"items": {"$ref": "#/$defs/odd"}}, "minimum": 5},
            "c": {"items": PAIR, "uniqueItems": True},
        },
    }
    grammar = compiled(JsonSchema(schema, strict=False))
    assert sorted(warning.location for warning in grammar.warnings) == [
        "/$defs/odd/pattern",
        "/properties/a/pattern",
        "/properties/b/not",
        "/properties/c/uniqueItems",
    ]
    assert accepts(grammar, '{"a":"x","b":[],"c":[{},{}]}')
    assert not accepts(grammar, '{"a":"xx"}') and not accepts(grammar, '{"b":4}')


CALL = {
    "type": "object",
    "properties": {
        "s": {"maxLength": 9, **STRING},
        "n": {"type": ["array", "null"], "items": STRING},
    },
    "required": ["s"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("notation", "allowed", "others"),
    [
        (
            Tagged("<", ">", "</t>", separator=","),
            ['<s>"raw" </t</t>', '<n>["</t>"]</t>,<s></t>'],
            ["<s>a</t>b</t>", "<s>ten letters</t>", "<n>null</t>", "<s></t>,<n>None</t>"],
        ),
        (
            Tagged("<", ">", "</t>", python_scalars=True),
            ["<s></t><n>None</t>"],
            ["<s></t><n>none</t>"],
        ),
        (BareKeys("<q>"), ['{n:[<q>"\n<q>],s:<q><<q>}'], ['{"s":"a"}', "{s:<q>a<q>b<q>}"]),
    ],
)
def test_notations_keep_the_whole_schema(notation, allowed, others):
    constraint = JsonSchema(CALL, "compact", "any", notation=notation)
    assert taken(constraint, allowed + others) == allowed
    for seed in range(5):
        assert taken(constraint, [exact_walk(compiled(constraint), random.Random(seed), steps=15)])
