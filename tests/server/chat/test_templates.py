"""Rendering: the sandbox, template files, detection and refusals."""

import json
from datetime import datetime

import pytest

from gramserve.chat import (
    Chat,
    ChatError,
    Conversation,
    Message,
    Sources,
    Tool,
    ToolCall,
    read_template,
)
from tests.server.chat.support import QUESTION, TEMPLATES, WEATHER, chat_for, chat_in
from tests.server.scripted import CHATML, ScriptedTokenizer


def render(template, messages=QUESTION, **conversation):
    return chat_in(template=template).prepare(Conversation(messages, **conversation)).text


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
    guarded = "{% if value %}\n" + template + "{% else %}{{ messages[0].content }}{% endif %}"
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


@pytest.mark.parametrize("content", [None, b"", b"chatml", CHATML.encode("utf-16"), b"GGUF{{"])
def test_an_unusable_template_file_is_named(tmp_path, content):
    path = tmp_path / "template.jinja"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ChatError, match=r"template\.jinja"):
        read_template(path)


@pytest.mark.parametrize("name", TEMPLATES)
def test_the_dialect_is_detected(name):
    assert chat_for(name).dialect.name == TEMPLATES[name][0]


def test_an_unknown_dialect_lists_the_known_ones():
    with pytest.raises(ChatError, match="hermes"):
        chat_in("klingon")


def called_with(arguments):
    return (*QUESTION, Message("assistant", tool_calls=(ToolCall("id7", "weather", arguments),)))


@pytest.mark.parametrize(
    ("conversation", "message"),
    [
        (Conversation(()), "at least one message"),
        (Conversation(QUESTION, (Tool("f", "\ud800"),)), "lone surrogate"),
        (Conversation(called_with('{"a":' * 600 + "1" + "}" * 600)), "nested too deeply"),
        (Conversation(QUESTION, continues=True), "can be continued"),
        (Conversation(called_with("{}"), continues=True), "can be continued"),
        (Conversation(QUESTION, (WEATHER, Tool("weather"))), "Two tools"),
        (Conversation(QUESTION, (WEATHER, WEATHER)), "Two tools"),
        (Conversation(QUESTION, (Tool("a " * 200),)), "tool name"),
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


@pytest.mark.parametrize(
    "field",
    [CHATML, [{"name": "rag", "template": "{{ 1 }}"}, {"name": "default", "template": CHATML}]],
)
def test_a_template_is_taken_out_of_a_tokenizer_config(tmp_path, field):
    path = tmp_path / "tokenizer_config.json"
    path.write_text(json.dumps({"bos_token": "<s>", "chat_template": field}, indent=2), "utf-8-sig")
    assert read_template(path) == Sources(CHATML)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"bos_token": "{{"}', "no usable chat_template"),
        ('{"chat_template": "{{ messages }}",}', "Invalid JSON"),
        ('{"chat_template": [{"name": "rag", "template": "{{ messages }}"}]}', "default"),
        ("template: |\n  {{ prompt }}", "does not print the user's message"),
    ],
)
def test_a_file_that_would_become_every_prompt_is_refused(tmp_path, text, cause):
    (path := tmp_path / "template").write_text(text)
    with pytest.raises(ChatError, match=cause):
        Chat(ScriptedTokenizer(CHATML, (), (), ()), read_template(path))
