"""Schemas as clients send them, and what a reply says of them."""

import json

import pytest

from gramserve.chat.outline import Outline
from tests.server.api.samples import HELLO, UNENFORCEABLE, hermes, record, schema_format, tool
from tests.server.live import events, refusal
from tests.shared import shared_path

EMPTY = {"type": "object", "properties": {}}
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
NARROWED = {"not": {"type": "array", "uniqueItems": True}}


def called_with(thinker, parameters, wanted, **fields):
    thinker.model.script = hermes(("act", wanted))
    named = {"type": "function", "function": {"name": "act"}}
    fields |= {"tools": [tool("act", parameters)], "tool_choice": named, **NO_THINKING}
    reply = thinker.chat(**fields).json()
    return reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]


@pytest.mark.parametrize(
    "more", [{}, {"required": [], "title": "Act"}, {"type": "dict"}, {"nullable": True}]
)
@pytest.mark.parametrize("wanted", ['{"page": 2}', "null"])
def test_a_tool_with_no_properties_takes_no_arguments(thinker, more, wanted):
    assert called_with(thinker, EMPTY | more, wanted) == "{}"


def test_a_tool_with_no_properties_takes_any_if_extra_keys_are_allowed(thinker):
    options = {"extra_keys": "allow"}
    assert called_with(thinker, EMPTY, '{"page": 2}', json_options=options) == '{"page": 2}'


@pytest.mark.parametrize(
    ("parameters", "wanted"),
    [
        (record(query=EMPTY), '{"query": {"page": 2}}'),
        (EMPTY | {"additionalProperties": {}}, '{"page": 2}'),
        (EMPTY | {"required": ["page"]}, '{"page": 2}'),
    ],
)
def test_anywhere_else_no_properties_is_a_free_map(thinker, parameters, wanted):
    assert called_with(thinker, parameters, wanted) == wanted


def test_a_tool_with_foreign_type_names_is_called_unless_it_is_strict(server):
    cases = json.loads(shared_path("cases/reported-2.json").read_bytes())
    [body] = [case["body"] for case in cases if case["id"] == "foreign-type-names-a"]
    reply = server.chat(**body).json()
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert isinstance(json.loads(call["function"]["arguments"])["on"], bool)
    assert [each["location"] for each in reply["warnings"]] == ["/type", "/properties/on/type"]
    body["tools"][0]["function"]["strict"] = True
    assert 'did you mean "object"?' in refusal(server.chat(**body))["message"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "max_tokens": 4}),
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 4}),
        ("/v1/responses", {"input": "Hello", "max_output_tokens": 4}),
    ],
)
def test_narrowing_is_a_note_and_no_warning(server, path, fields, stream):
    body = fields | {"json_schema": record(a=NARROWED), "stream": stream}
    response = server.http.post(path, json=body)
    first, *later = events(response) if stream else [response.json()]
    reply = first.get("response", first)
    [note] = reply["notes"]
    assert (note["param"], note["location"]) == ("json_schema", "/properties/a")
    assert "warnings" not in reply and not any("notes" in chunk for chunk in later)


def test_notes_are_few_and_leave_the_warnings_alone(server):
    def said(**properties):
        schema = schema_format(record(**properties, odd=UNENFORCEABLE), strict=False)
        reply = server.chat(response_format=schema, max_tokens=1).json()
        assert [each["location"] for each in reply["warnings"]] == ["/properties/odd/pattern"]
        return [each["location"] for each in reply.get("notes", ())]

    assert said() == []
    assert said(a={"format": "int32"}, b={"format": "int32"}) == ["/properties/a/format"]
    assert len(said(**{f"key{n}": {"format": f"own{n}"} for n in range(30)})) == 16


@pytest.mark.parametrize(
    ("pattern", "has_zone"),
    [
        (r"^\d\d:\d\d(?::\d\d(?:\.\d+)?)?$", False),
        (r"^\d\d:\d\d:\d\dZ$", True),
        (r"^\d\d:\d\d:\d\d[+-]\d\d:\d\d$", True),
        (r"^08.*$", True),
        (r"^08", True),
    ],
)
def test_the_prompt_asks_for_no_time_zone_that_the_pattern_rules_out(pattern, has_zone):
    schema = record(opens={"type": "string", "format": "time", "pattern": pattern})
    [sentence] = Outline(schema).spellings()
    assert ("time zone" in sentence) == has_zone


@pytest.mark.parametrize("strict", [True, False])
def test_the_prompt_offers_null_where_nullable_allows_it(strict):
    schema = record(size={"enum": ["small", "large"], "nullable": True})
    [sentence] = Outline(schema, strict).spellings()
    assert ("null" in sentence) != strict
