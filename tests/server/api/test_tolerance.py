"""Strict about constraints, and tolerant of the rest."""

import json

import pytest

from tests.server.api.samples import AGE, HELLO, UNENFORCEABLE, WEATHER, hermes, record, tool
from tests.server.live import events, refusal

CHAT = "/v1/chat/completions"
DIGIT = {"type": "grammar", "syntax": "regex", "definition": "[0-9]"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def warned(response):
    assert response.status_code == 200, response.text
    return [warning["param"] for warning in response.json().get("warnings", [])]


def prompt(server, **fields):
    response = server.http.post("/apply-template", content=json.dumps({"messages": HELLO} | fields))
    assert response.status_code == 200, response.text
    return response.json()["prompt"]


def test_a_harmless_field_gets_a_warning(server):
    fields = {
        "keep_alive": "5m",
        "options": {"num_ctx": 4096},
        "provider": {"order": ["local"]},
        "promptCacheKey": "session-7",
        "trace_id": "7",
        "tool_ids": ["notes"],
        "extra_headers": {"Accept": "application/json"},
        "litellm_metadata": {"allowed_routes": ["a"]},
        "top_a": 0.1,
        "n_probs": 0,
        "information": "no format",
        "include_reasoning": True,
        "repetition_penalty_range": 64,
        "mirostat": 2,
        "reasoning_format": "none",
        "store": True,
        "web_search_options": {},
        "guided_decoding": False,
    }
    assert sorted(warned(server.chat(**fields))) == sorted(fields)


def test_an_unknown_key_in_an_object_of_options_gets_a_warning(server):
    fields = {
        "stream_options": {"continuous_usage_stats": True, "include_obfuscation": False},
        "reasoning": {"summary": "auto", "exclude": True, "mode": "pro"},
    }
    expected = ["stream_options.continuous_usage_stats", "reasoning.exclude", "reasoning.mode"]
    assert warned(server.chat(**fields)) == expected
    first, *rest = events(server.chat(**fields, stream=True))
    assert [warning["param"] for warning in first["warnings"]] == expected
    assert not any("warnings" in chunk for chunk in rest)


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"temprature": 0}, "temprature", "did you mean temperature?"),
        ({"maxTokens": 5}, "maxTokens", "did you mean max_tokens?"),
        ({"max_new_tokens": 5}, "max_new_tokens", "did you mean max_tokens?"),
        ({"regx": "a"}, "regx", "did you mean regex?"),
        ({"toolChoice": "none"}, "toolChoice", "did you mean tool_choice?"),
        ({"reasoning": {"efort": "low"}}, "reasoning.efort", "did you mean effort?"),
        ({"format": "json"}, "format", "constraint"),
        ({"response_schema": AGE}, "response_schema", "constraint"),
        ({"output_shema": "{}"}, "output_shema", "constraint"),
        ({"JSONSchema": AGE}, "JSONSchema", "did you mean json_schema?"),
        ({"answer": AGE}, "answer", "constraint"),
        ({"answer": json.dumps(AGE)}, "answer", "constraint"),
        ({"answer": {"type": "integer"}}, "answer", "constraint"),
        ({"answer": {"anyOf": [{"const": 1}]}}, "answer", "constraint"),
        ({"output": {"type": "json_object"}}, "output", "constraint"),
        ({"response_mime_type": "application/json"}, "response_mime_type", "constraint"),
        ({"config": {"responseMimeType": "text/x.enum"}}, "config", "constraint"),
        ({"cfg": 'root ::= "a"'}, "cfg", "constraint"),
        ({"stopping_strings": ["a"]}, "stopping_strings", "constraint"),
        ({"logits_processors": ["a"]}, "logits_processors", "constraint"),
        ({"gbnf": 'root ::= "a"'}, "gbnf", "constraint"),
        ({"allowed_token_ids": [1]}, "allowed_token_ids", "constraint"),
        ({"bad_words": ["a"]}, "bad_words", "constraint"),
        ({"stop_sequences": ["a"]}, "stop_sequences", "constraint"),
        ({"extra_body": {"regex": "a"}}, "extra_body", "constraint"),
        ({"nvext": [{"guided_choice": ["a"]}]}, "nvext", "constraint"),
        ({"json_options": {"indent": 2}}, "json_options.indent", "no such field"),
    ],
)
def test_a_field_that_may_be_a_constraint_or_a_slip_is_refused(server, fields, param, cause):
    error = refusal(server.chat(**fields))
    assert (error["param"], error["code"]) == (param, "unknown_parameter")
    assert cause in error["message"]


def test_half_a_character_in_prose_becomes_the_replacement_character(server):
    described = {"type": "function", "function": {"name": "clock", "description": "Time \ud83d"}}
    call = {"id": "c", "function": {"name": "clock", "arguments": {"\udc00": "\ud800"}}}
    messages = [
        {"role": "user", "content": "Party \ud83c!"},
        {"role": "assistant", "tool_calls": [call]},
    ]
    text = prompt(server, messages=messages, tools=[described])
    for mended in ("Party \ufffd!", "Time \ufffd", '{"\ufffd": "\ufffd"}'):
        assert mended in text


@pytest.mark.parametrize(
    "part",
    [
        {"type": "thinking", "thinking": "Two fours.", "signature": ""},
        {"type": "thinking", "thinking": [{"type": "text", "text": "Two fours."}]},
        {"type": "reasoning", "text": "Two fours."},
    ],
)
def test_a_thinking_part_is_the_messages_reasoning(thinker, part):
    content = [part, {"type": "redacted_thinking", "data": "?"}, {"type": "text", "text": "Even."}]
    messages = [*HELLO, {"role": "assistant", "content": content}, *HELLO]
    assert "<think>Two fours.</think>Even." in prompt(thinker, messages=messages)


@pytest.mark.parametrize(
    ("content", "shown", "unread"),
    [
        ([{"type": "text", "text": "noon"}, IMAGE], "noon\n[An image was here.", [1]),
        ([{"type": "input_file", "file_id": "f"}, "é", 1], "cannot read it.]\né\n1\n", [0]),
        ({"type": "text", "text": "noon"}, ": noon\n", []),
        ({"type": "lamp", "on": True}, ': {"type": "lamp", "on": true}\n', []),
        ([{"room": "café"}, 2], ': [{"room": "café"}, 2]\n', []),
        (0, ": 0\n", []),
    ],
)
def test_whatever_a_tool_returned_is_read(server, content, shown, unread):
    call = {"id": "c", "type": "", "function": {"name": "snapshot"}}
    result = {"role": "tool", "tool_call_id": "c", "content": content}
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}, result]
    assert warned(server.chat(messages=messages)) == [f"messages[2].content[{i}]" for i in unread]
    assert shown in server.last_prompt()

    call = {"type": "function_call", "call_id": "c", "name": "snapshot"}
    result = {"type": "function_call_output", "call_id": "c", "output": content}
    reply = server.respond(input=[*HELLO, call, result])
    assert warned(reply) == [f"input[2].output[{i}]" for i in unread]
    assert shown in server.last_prompt()


@pytest.mark.parametrize(
    "misplaced",
    [
        {"type": "custom", "custom": {"name": "f"}, "format": DIGIT},
        {"type": "custom", "custom": {"name": "f", "fromat": DIGIT}},
        {"type": "custom", "custom": {"name": "f", "pattern": "[0-9]"}},
        {"type": "function", "function": {"name": "f", "format": DIGIT}},
    ],
)
def test_a_grammar_in_a_place_where_it_would_not_hold_is_refused(server, misplaced):
    error = refusal(server.chat(tools=[misplaced]))
    assert error["param"].startswith("tools[0]")
    assert "'format'" in error["message"]


@pytest.mark.parametrize(
    ("off", "on"),
    [
        ({"enable_thinking": False}, {"enable_thinking": True}),
        ({"think": False}, {"think": "high"}),
        ({"thinking": False}, {"thinking": True}),
        ({"thinking": {"type": "disabled"}}, {"thinking": {"type": "adaptive"}}),
        ({"thinking": {"budget_tokens": 0}}, {"thinking": {"budget_tokens": 9}}),
        ({"reasoning": False}, {"reasoning": "high"}),
        ({"reasoning": {"enabled": False}}, {"reasoning": {"enabled": True}}),
        ({"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "low"}}),
        ({"think": False, "enable_thinking": False}, {}),
    ],
)
def test_each_vendors_switch_reaches_the_template(thinker, off, on):
    assert prompt(thinker, **off).endswith("</think>\n\n")
    assert prompt(thinker, **on).endswith("<think>\n")


def test_switches_that_disagree_are_refused(thinker):
    error = refusal(thinker.chat(enable_thinking=True, think=False))
    assert error["message"] == "think: it disagrees with enable_thinking"


def test_json_mode_beside_a_schema_asks_for_both(server):
    json_mode = {"response_format": {"type": "json_object"}}
    server.model.script = '{"age": "old"}'
    assert server.say(**json_mode, json_schema=AGE) == '{"age": 1}'
    server.model.script = "7"
    assert server.say(**json_mode, json_schema={"type": ["integer", "object"]}) == "{}"
    for other in ({"json_schema": {"type": "array"}}, {"regex": "a"}):
        assert "one constraint" in refusal(server.chat(**json_mode, **other))["message"]


def test_functions_get_a_function_call_that_can_be_sent_back(thinker):
    thinker.model.script = hermes(*[("weather", '{"city": "Oslo"}')] * 2)
    fields = {"model": "any", "functions": [WEATHER["function"]], "reasoning_effort": "none"}
    create = thinker.client.chat.completions.create
    [choice] = create(messages=HELLO, **fields).choices
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert choice.message.function_call.to_dict() == {
        "name": "weather",
        "arguments": '{"city": "Oslo"}',
    }

    chunks = create(messages=HELLO, **fields, function_call={"name": "weather"}, stream=True)
    calls = [chunk.choices[0].delta.function_call for chunk in chunks]
    assert "".join(call.arguments for call in calls if call) == '{"city": "Oslo"}'

    result = {"role": "function", "name": "weather", "content": "rain"}
    text = prompt(thinker, messages=[*HELLO, choice.message.to_dict(), result])
    assert '"arguments": {"city": "Oslo"}' in text
    assert "<|im_start|>tool\nrain" in text


@pytest.mark.parametrize("mode", ["auto", "required", "none"])
def test_a_mode_of_tool_choice_may_come_in_an_object(server, mode):
    fields = {"tools": [WEATHER], "tool_choice": {"type": mode}}
    [choice] = server.chat(**fields).json()["choices"]
    assert ("tool_calls" in choice["message"]) == (mode == "required")
    assert server.respond(**fields).json()["tool_choice"] == mode


def test_a_hosted_tool_is_left_out_in_chat_too(server):
    search, broken = {"type": "web_search"}, tool("f", record(a=UNENFORCEABLE), strict=True)
    assert warned(server.chat(tools=[search, WEATHER], tool_choice="required")) == ["tools[0]"]
    assert refusal(server.chat(tools=[search, broken]))["param"] == "tools[1].function.parameters"
    assert refusal(server.chat(tools=[search], tool_choice="required"))["param"] == "tool_choice"


def test_errors_in_functions_name_those_fields(server):
    broken = {"name": "f", "strict": True, "parameters": record(a={"pattern": r"(a)\1"})}
    assert refusal(server.chat(functions=[broken]))["param"] == "functions[0].parameters"
    functions = [WEATHER["function"]]
    assert refusal(server.chat(functions=functions, tools=[WEATHER]))["param"] == "functions"
    unknown = server.chat(functions=functions, function_call={"name": "clock"})
    assert refusal(unknown)["param"] == "function_call"


def test_routes_answer_without_v1(server):
    reply = server.http.post("/chat/completions", json={"messages": HELLO}).json()
    assert reply["choices"][0]["message"]["content"] == "Hello there."
    assert server.http.post("/completions", json={"prompt": "Hi"}).status_code == 200
    assert server.http.get("/models").json() == server.http.get("/v1/models").json()
