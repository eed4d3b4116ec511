"""What each real template gets to show of a conversation, its tools and its schema."""

import json
import re
from dataclasses import replace

import pytest

import grammask
from gramserve.chat import Conversation, Message, Tool, ToolCall
from tests.server.chat.support import BELL, QUESTION, TEMPLATES, WEATHER, chat_for, chat_in
from tests.shared import shared_path

TOOL_ROUND = (
    Message("user", "First question"),
    Message(
        "assistant",
        tool_calls=(
            ToolCall("call_1", "weather", '{"city":"Zürich"}'),
            ToolCall("call_2", "ring_bell", ""),
        ),
    ),
    Message("tool", "first result", tool_call_id="call_1"),
    Message("tool", "second result", tool_call_id="call_2"),
)


def prompt(chat, messages=QUESTION, **conversation):
    return chat.prepare(Conversation(messages, **conversation)).text


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_model_sees_the_whole_tool_round(name):
    messages = (Message("system", "House rules"), *TOOL_ROUND)
    text = prompt(chat_for(name), messages, tools=(WEATHER, BELL))
    assert in_order(
        text, "House rules", "First question", "Zürich", "first result", "second result"
    )
    assert "Weather in a city" in text
    assert text.count("ring_bell") >= 2
    assert "None" not in text
    assert '\\"city' not in text


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_message_is_lost_whatever_the_order_of_roles(name):
    call = ToolCall("call_1", "weather", "{}")
    steps = {
        "s": lambda text: [Message("system", text)],
        "u": lambda text: [Message("user", text)],
        "a": lambda text: [Message("assistant", text)],
        "c": lambda _: [Message("assistant", tool_calls=(call,))],  # that got no result
        "r": lambda text: [*steps["c"](""), Message("tool", text, tool_call_id=call.id)],
    }
    for order in ["s", "ssuuasu", "au", "sau", "sua", "suru", "surs", "sucu", "surrau"]:
        messages = tuple(m for i, step in enumerate(order) for m in steps[step](f"text {i}"))
        text = prompt(chat_for(name), messages)
        assert all(text.count(m.content) == 1 for m in messages if m.content), order


@pytest.mark.parametrize("name", TEMPLATES)
@pytest.mark.parametrize("ids", [("call_1", "call_2"), ("", "")], ids=["reversed", "no ids"])
def test_results_are_shown_as_if_they_came_in_order_with_ids(name, ids):
    def shown(ids, step):
        calls = ToolCall(ids[0], "weather", '{"city": "Oslo"}'), ToolCall(ids[1], "ring_bell", "")
        results = [Message("tool", f"result {i}", tool_call_id=c.id) for i, c in enumerate(calls)]
        messages = (*QUESTION, Message("assistant", tool_calls=calls), *results[::step])
        text = prompt(chat_for(name), messages, tools=(WEATHER, BELL))
        return re.findall(r"weather|Oslo|ring_bell|result \d", text)

    assert shown(ids, -1 if all(ids) else 1) == shown(("call_1", "call_2"), 1)


@pytest.mark.parametrize("name", [name for name in TEMPLATES if "Nemo" not in name])
def test_what_was_said_before_a_call_is_shown_before_it(name):
    question, caller, *results = TOOL_ROUND
    messages = (question, replace(caller, content="One moment"), *results)
    text = prompt(chat_for(name), messages, tools=(WEATHER, BELL))
    assert in_order(text, "First question", "One moment", "Zürich", "first result")


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_description_in_a_tool_reaches_the_model(name):
    inner = {"type": "object", "properties": {"x": {"type": "number", "description": "In metres"}}}
    for parameters in [
        {"properties": {"a": inner}},
        {"properties": {"a": {"anyOf": [inner, {"type": "null"}]}}},
        {"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": inner}},
    ]:
        assert "In metres" in prompt(chat_for(name), tools=(Tool("f", "", parameters),))


def test_a_flat_tool_is_left_to_a_template_that_sums_tools_up():
    flat = Tool("f", "", {"properties": {"a": {"type": "number", "description": "In metres"}}})
    assert prompt(chat_for("openai-gpt-oss-120b"), tools=(flat,)).count("In metres") == 1


@pytest.mark.parametrize("name", TEMPLATES)
def test_every_template_shows_the_schemas_that_clients_send(name):
    def schemas(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if key in ("parameters", "schema") and isinstance(item, dict) and "properties" in item:
                yield item
            elif isinstance(item, dict | list):
                yield from schemas(item)

    found = list(schemas(json.loads(shared_path("cases/client-requests.json").read_text())))
    tools = tuple(Tool(f"tool_{i}", "", schema) for i, schema in enumerate(found))
    text = prompt(chat_for(name), tools=tools)
    assert len(tools) > 10
    assert all(tool.name in text for tool in tools)


@pytest.mark.parametrize(
    "name",
    [
        "GLM-4.7-Flash",
        "MiniMax-M2",
        "Qwen-Qwen3-0.6B",
        "Qwen3.5-4B",
        "google-gemma-4-31B-it",
        "mistralai-Ministral-3-14B-Reasoning-2512",
        "openai-gpt-oss-120b",
        "poolside-Laguna-XS-2.1",
    ],
)
def test_reasoning_is_replayed_within_a_tool_round(name):
    call = ToolCall("call_1", "weather", "{}")
    messages = (*QUESTION, Message("assistant", "aside", "my thought", (call,)), TOOL_ROUND[2])
    assert "my thought" in prompt(chat_for(name), messages, tools=(WEATHER,))


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_described_schema_reaches_the_model(name):
    schema = grammask.JsonSchema({"properties": {"a": {"description": "In <metres>"}}})
    for describe in (True, None, False):
        text = prompt(chat_for(name), constraint=schema, describe_schema=describe)
        assert ("In <metres>" in text) == (describe is not False)


@pytest.mark.parametrize("name", TEMPLATES)
def test_an_outline_reaches_the_model_before_the_question(name):
    schema = {"properties": {"day": {"format": "date"}}, "required": ["day"]}
    text = prompt(chat_for(name), constraint=grammask.JsonSchema(schema))
    assert text.index("YYYY-MM-DD") < text.rindex(QUESTION[-1].content)


def test_a_schema_with_only_optional_keys_leaves_the_prompt_alone():
    schema = grammask.JsonSchema({"properties": {"description": {"type": "string"}}})
    assert prompt(chat_in(), constraint=schema) == prompt(chat_in())


def test_tools_that_may_not_be_called_are_not_shown():
    assert prompt(chat_in(), tools=(WEATHER,), tool_choice="none") == prompt(chat_in())


def test_what_we_add_leaves_a_default_system_prompt_that_asks_for_thinking():
    chat = chat_for("mistralai-Ministral-3-14B-Reasoning-2512")
    schema = grammask.JsonSchema({"type": "string", "description": "A city"})
    asking, outline = "HOW YOU SHOULD THINK", "A city"
    assert in_order(prompt(chat, constraint=schema), asking, outline, "What now?")

    own = (Message("system", "House rules"), *QUESTION)
    assert asking not in prompt(chat, own, constraint=schema)
    assert asking not in prompt(chat, constraint=schema, reasoning_effort="none")
