"""Rendering: the sandbox, template files, and what each real template gets to show."""

import json
from datetime import datetime

import pytest

import grammask
from gramserve.chat import Chat, ChatError, Conversation, Message, Tool, ToolCall, read_template
from tests.server.chat.support import BELL, QUESTION, TEMPLATES, WEATHER, chat_for, chat_in
from tests.server.scripted import CHATML, ScriptedTokenizer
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


def render(template, messages=QUESTION, **conversation):
    return chat_in(template=template).prepare(Conversation(messages, **conversation)).text


def in_order(text, *parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def test_plain_chat_needs_no_constraint():
    turn = chat_in().prepare(Conversation(QUESTION))
    assert turn.text == "<|im_start|>user\nWhat now?<|im_end|>\n<|im_start|>assistant\n"
    assert turn.constraint is None
    assert turn.thinking is None


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("  {% if true %}\nx\n  {% endif %}\ny", "x\ny"),
        ("{{ bos_token }} {{ eos_token }}", "<|endoftext|> <|im_end|>"),
        ("{{ value | tojson }}", '{"z": "<é&\'>", "a": [1]}'),
        ("{{ value | tojson(ensure_ascii=True) }}", '{"z": "<\\u00e9&\'>", "a": [1]}'),
        ("{{ value.a | tojson(indent=2) }}", "[\n  1\n]"),
        ("{{ value }}", "{'z': \"<é&'>\", 'a': [1]}"),
        ("{{ (value | tojson | from_json).z }}", "<é&'>"),
        ("{{ strftime_now('%Y') }}", str(datetime.now().year)),
        ("{% generation %}x{% endgeneration %}", "x"),
        ("{% set _ = value.a.append(2) %}{{ value.a.pop(0) }}{{ value.a }}", "1[2]"),
        ("{% for i in range(5) %}{% if i == 2 %}{% break %}{% endif %}{{ i }}{% endfor %}", "01"),
    ],
)
def test_what_templates_need_from_jinja(template, expected):
    value = {"z": "<é&'>", "a": [1]}
    guarded = "{% if value %}" + "\n" + template + "{% endif %}"
    assert render(guarded, template_kwargs={"value": value}) == expected
    assert value["a"] == [1]


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ raise_exception('No: ' + messages[0].content) }}", "No: a <b>"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages[0].content.__class__.__repr__.__closure__ }}", "unsafe"),
    ],
)
def test_a_template_that_raises_is_a_chat_error(template, reason):
    with pytest.raises(ChatError, match=reason):
        render(template, (Message("user", "a <b>"),))


def test_a_broken_template_is_refused_with_its_line():
    with pytest.raises(ChatError, match="line 2"):
        chat_in(template="{{ x }}\n{% if %}")


def test_a_model_with_no_template_gets_chatml(caplog):
    chat = Chat(ScriptedTokenizer(None, (), (), ()))
    assert chat.prepare(Conversation(QUESTION)).text == render(CHATML)
    assert "--chat-template" in caplog.text


def test_a_template_file_may_have_a_byte_order_mark_and_crlf(tmp_path):
    path = tmp_path / "template.jinja"
    path.write_bytes(b"\xef\xbb\xbf" + (CHATML + "\n").replace("\n", "\r\n").encode())
    assert render(read_template(path)) == render(CHATML)


@pytest.mark.parametrize("content", [None, b"", b"chatml", CHATML.encode("utf-16")])
def test_an_unusable_template_file_is_named(tmp_path, content):
    path = tmp_path / "template.jinja"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ChatError, match=r"template\.jinja"):
        read_template(path)


def test_every_shared_template_is_covered():
    assert {path.stem for path in shared_path("templates").iterdir()} == set(TEMPLATES)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_dialect_is_detected(name):
    assert chat_for(name).dialect.name == TEMPLATES[name][0]


def test_an_unknown_dialect_lists_the_known_ones():
    with pytest.raises(ChatError, match="hermes"):
        chat_in("klingon")


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_model_sees_the_whole_tool_round(name):
    messages = (Message("system", "House rules"), *TOOL_ROUND)
    text = chat_for(name).prepare(Conversation(messages, (WEATHER, BELL))).text
    assert in_order(
        text, "House rules", "First question", "Zürich", "first result", "second result"
    )
    assert "Weather in a city" in text
    assert text.count("ring_bell") >= 2
    assert "None" not in text
    assert '\\"city' not in text


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_message_is_lost_whatever_the_order_of_roles(name):
    roles = ["system", "system", "user", "user", "assistant", "system", "user"]
    messages = tuple(Message(role, f"text {i}") for i, role in enumerate(roles))
    text = chat_for(name).prepare(Conversation(messages)).text
    assert all(text.count(message.content) == 1 for message in messages)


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
    text = chat_for(name).prepare(Conversation(QUESTION, tools)).text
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
    assert "my thought" in chat_for(name).prepare(Conversation(messages, (WEATHER,))).text


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_described_schema_reaches_the_model(name):
    schema = grammask.JsonSchema({"properties": {"a": {"description": "In <metres>"}}})
    for describe in (True, False):
        conversation = Conversation(QUESTION, constraint=schema, describe_schema=describe)
        assert ("In <metres>" in chat_for(name).prepare(conversation).text) == describe


def test_a_schema_without_descriptions_leaves_the_prompt_alone():
    schema = grammask.JsonSchema({"properties": {"description": {"type": "string"}}})
    assert render(CHATML, constraint=schema) == render(CHATML)


def test_tools_that_may_not_be_called_are_not_shown():
    assert render(CHATML, tools=(WEATHER,), tool_choice="none") == render(CHATML)


def called_with(arguments):
    return (*QUESTION, Message("assistant", tool_calls=(ToolCall("id7", "weather", arguments),)))


@pytest.mark.parametrize(
    ("conversation", "message"),
    [
        (Conversation(()), "at least one message"),
        (Conversation((Message("user", "\ud800"),)), "lone surrogate"),
        (Conversation(called_with('{"city": ')), "id7.*not valid JSON"),
        (Conversation(called_with("[1]")), "id7.*not an object"),
        (Conversation(called_with("[" * 100_000)), "nested too deeply"),
        (Conversation(QUESTION, (WEATHER, Tool("weather"))), "Two tools"),
        (Conversation(QUESTION, (WEATHER, WEATHER)), "Two tools"),
        (Conversation(QUESTION, (Tool('a"b'),)), "tool name"),
        (Conversation(QUESTION, (Tool(""),)), "tool name"),
        (Conversation(QUESTION, (Tool("f", parameters={"type": "array"}),)), "'object'"),
        (Conversation(QUESTION, tool_choice="required"), "no tool"),
        (Conversation(QUESTION, (WEATHER,), allowed_tools=("other",)), "'other'"),
        (Conversation(QUESTION, template_kwargs={"messages": []}), "cannot set"),
        (Conversation(QUESTION, template_kwargs={"enable_thinking": "false"}), "true or false"),
    ],
)
def test_a_bad_conversation_is_refused(conversation, message):
    with pytest.raises(ChatError, match=message):
        chat_in().prepare(conversation)
