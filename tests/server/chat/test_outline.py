"""What a prompt says of a schema by default."""

import pytest

import grammask
from gramserve.chat import Conversation, Tool
from gramserve.chat.outline import MAX_CHARACTERS, Outline
from tests.server.api.samples import record
from tests.server.chat.support import QUESTION, chat_in

STRING, DATE = {"type": "string"}, {"type": "string", "format": "date"}


def said(schema):
    outline = Outline(schema)
    return outline.keys() + outline.spellings()


def prompt(**conversation):
    return chat_in().prepare(Conversation(QUESTION, **conversation)).text


def test_keys_and_spellings_are_named_through_references_and_lists():
    line = record(sku=STRING | {"pattern": "^A\\d$"}, days={"type": "array", "items": DATE})
    schema = record(
        due={"anyOf": [{"$ref": "#/$defs/day"}, {"type": "null"}]},
        lines={"type": "array", "items": {"$ref": "#/$defs/line"}},
        **{"its state": {"enum": ["open", "on hold", 3]}},
    )
    assert said(schema | {"$defs": {"day": DATE, "line": line}}) == [
        'Answer with a JSON object with the keys due, lines, "its state".',
        "lines is a JSON array of objects with the keys sku, days.",
        "due is a date as YYYY-MM-DD, or null.",
        '"its state" is one of open, "on hold", 3.',
        "sku is text that matches ^A\\d$.",
        "Each item of days is a date as YYYY-MM-DD.",
    ]


def test_bounds_are_never_named():
    schema = record(n={"type": "integer", "maximum": 100}, s=STRING | {"maxLength": 12})
    assert said(schema) == ["Answer with a JSON object with the keys n, s."]


def test_optional_keys_are_never_named():
    schema = record(start=DATE, end=DATE, code=STRING | {"pattern": "x"}) | {"required": ["start"]}
    assert said(schema) == ["start is a date as YYYY-MM-DD.", "Dates in JSON are ISO 8601."]


def test_one_branch_is_not_passed_off_as_the_whole():
    assert said({"anyOf": [record(a=STRING), record(b=STRING)]}) == []
    assert said(record(a={"anyOf": [DATE, {"type": "integer"}]}))[1:] == []
    shapes = [record(kind={"const": name}) for name in ("cat", "dog")]
    assert said({"oneOf": shapes}) == []


@pytest.mark.parametrize(
    "schema",
    [
        record(**{f"key{i}": DATE for i in range(5000)}),
        record(a={"enum": list(range(5000))}, b=STRING | {"pattern": "a" * 5000}),
        record(**{"k" * 5000: DATE}),
        record(
            **{f"o{i}": record(**{f"key{i}_{j}": STRING for j in range(30)}) for i in range(15)}
        ),
        record(next={"$ref": "#"}),
        {"$ref": "#", "anyOf": [{"$ref": "#"}] * 99},
        {"properties": {"a": True, "b": {"type": {}, "enum": 1}}, "required": [[], "a", "b"]},
        {"properties": [], "required": True, "$ref": 1, "format": [], "items": [1], "anyOf": {}},
        True,
    ],
)
def test_any_schema_gets_few_words(schema):
    assert len(" ".join(said(schema))) < 2 * MAX_CHARACTERS


def test_beside_tools_only_spellings_are_said():
    tools, answer = (Tool("book", "", record(day=DATE)),), grammask.JsonSchema(record(a=STRING))
    text = prompt(tools=tools, constraint=answer)
    assert "Dates in JSON are ISO 8601." in text
    assert "with the keys" not in text
    assert "ISO 8601" not in prompt(tools=tools, describe_schema=False)


def test_a_schema_behind_a_trigger_is_described_only_if_asked():
    lazy = grammask.Lazy(grammask.JsonSchema(record(day=DATE)), [grammask.Word("So:")])
    assert prompt(constraint=lazy) == prompt()
    assert '"format": "date"' in prompt(constraint=lazy, describe_schema=True)


@pytest.mark.parametrize(
    "value",
    [
        {"anyOf": [{"const": "none"}, {}]},
        {"anyOf": [{"const": "none"}, True]},
        {"anyOf": [{"const": "none"}, {"$ref": "#/$defs/a/properties/b"}]},
        {"anyOf": [record(a=STRING), {"type": "array", "items": STRING}]},
        {"allOf": [{"enum": ["a", "b"]}, {"enum": ["b", "c"]}]},
        {"type": ["string", "integer"], "format": "date"},
    ],
)
def test_nothing_is_said_that_would_be_untrue(value):
    assert said(record(d=value)) == ["Answer with a JSON object with the keys d."]


def test_keys_that_share_a_name_are_told_apart_and_null_is_offered():
    customer = {"anyOf": [record(status=STRING), {"type": "null"}]}
    assert said(record(order=record(status={"enum": ["open", "null"]}), customer=customer))[2:] == [
        "customer is a JSON object with the keys status, or null.",
        'status in order is one of open, "null".',
    ]
