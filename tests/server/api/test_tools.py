import json

import pytest

from tests.server.api.samples import (
    AGE,
    CITY,
    CLOCK,
    HELLO,
    THOUGHT,
    UNENFORCEABLE,
    WEATHER,
    hermes,
    record,
    tool,
)
from tests.server.live import events, refusal

PARIS = '{"city": "Paris"}'
TWO_CALLS = THOUGHT + hermes(("weather", PARIS), ("clock", "{}"))


def message(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]


def names(response):
    return [call["function"]["name"] for call in message(response).get("tool_calls", [])]


def test_streamed_and_whole_calls_agree(thinker):
    thinker.model.script = TWO_CALLS
    request = {"model": "m", "messages": HELLO, "tools": [WEATHER, CLOCK]}
    whole = thinker.client.chat.completions.create(**request)
    with thinker.client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for [choice] in (whole.choices, streamed.choices):
        calls = choice.message.tool_calls
        assert [(c.function.name, c.function.arguments) for c in calls] == [
            ("weather", PARIS),
            ("clock", "{}"),
        ]
        assert calls[0].id != calls[1].id
        assert choice.finish_reason == "tool_calls"
        assert choice.message.reasoning_content == "I think it is red."
    assert whole.choices[0].message.content is None


def test_arguments_stream_as_they_are_written(thinker):
    thinker.model.script = THOUGHT + hermes(("weather", '{"city": "one two three red"}'))
    deltas = [c["choices"][0]["delta"] for c in events(thinker.chat(tools=[WEATHER], stream=True))]
    first, *rest = [delta["tool_calls"][0] for delta in deltas if "tool_calls" in delta]
    assert (first["type"], first["function"]["name"]) == ("function", "weather")
    assert len(rest) >= 4
    assert all(call.keys() == {"index", "function"} for call in rest)


def test_tool_choice_is_enforced(thinker):
    thinker.model.script = TWO_CALLS
    tools = [WEATHER, CLOCK]
    clock = {"type": "function", "function": {"name": "clock"}}
    subset = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [clock]}}
    assert names(thinker.chat(tools=tools, parallel_tool_calls=False)) == ["weather"]
    assert names(thinker.chat(tools=tools, tool_choice=clock)) == ["clock"]
    assert names(thinker.chat(tools=tools, tool_choice=subset)) == ["clock"]
    assert names(thinker.chat(tools=tools, tool_choice="none")) == []
    thinker.model.script = THOUGHT + "No."
    assert names(thinker.chat(tools=[WEATHER], tool_choice="required")) == ["weather"]
    assert names(thinker.chat(tools=[WEATHER])) == []


def test_arguments_take_any_key_order_unless_told(thinker):
    pair = tool("pair", record(a={"const": 1}, b={"const": 2}))
    thinker.model.script = THOUGHT + hermes(("pair", '{"b": 2, "a": 1}'))
    for options, keys in [({}, "ba"), ({"key_order": "declared"}, "ab")]:
        [call] = message(thinker.chat(tools=[pair], json_options=options))["tool_calls"]
        assert "".join(json.loads(call["function"]["arguments"])) == keys


def test_one_odd_tool_is_a_warning_unless_it_is_strict(thinker):
    thinker.model.script = THOUGHT + "Hello"
    odd = record(code=UNENFORCEABLE)
    place = ("tools[1].function.parameters", "/properties/code/pattern")
    for _ in ("compiled", "cached"):
        [warning] = thinker.chat(tools=[WEATHER, tool("odd", odd)]).json()["warnings"]
        assert (warning["param"], warning["location"]) == place
    error = refusal(thinker.chat(tools=[WEATHER, tool("odd", odd, strict=True)]))
    assert (error["param"], error["location"]) == place


def test_history_is_taken_as_clients_replay_it(thinker):
    call = {"id": "c", "index": 0, "function": {"name": "weather", "arguments": {"city": "Å"}}}
    replayed = {"content": None, "parsed": None, "audio": None, "annotations": [], "refusal": None}
    messages = [
        *HELLO,
        {"role": "assistant", "tool_calls": [call], "reasoning": "Look it up.", **replayed},
        {"role": "tool", "tool_call_id": "c", "content": [{"type": "text", "text": "rain"}]},
    ]
    body = {"messages": messages, "tools": [WEATHER]}
    prompt = thinker.http.post("/apply-template", json=body).json()["prompt"]
    assert "<think>Look it up.</think>" + hermes(("weather", '{"city": "Å"}')) in prompt
    assert "tool\nrain" in prompt


def test_the_model_thinks_and_then_obeys(thinker):
    thinker.model.script = THOUGHT + "Seven."
    reply = thinker.chat(json_schema=AGE, reasoning_effort="high").json()
    assert reply["choices"][0]["message"] == {
        "role": "assistant",
        "reasoning_content": "I think it is red.",
        "content": '{"age": 1}',
    }
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == 6
    assert any("effort=high" in prompt for prompt in thinker.model.prompts)


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_effort": "none"},
        {"reasoning_budget_tokens": 0},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_thinking_can_be_turned_off(thinker, fields):
    assert message(thinker.chat(**fields)) == {"role": "assistant", "content": "Hello there."}


@pytest.mark.parametrize(
    "name", ["reasoning_budget_tokens", "thinking_budget_tokens", "thinking_token_budget"]
)
def test_a_budget_ends_the_thinking(thinker, name):
    thinker.model.script = "one two three red green blue" + THOUGHT
    reply = message(thinker.chat(json_schema=AGE, **{name: 3}))
    assert (reply["reasoning_content"], reply["content"]) == ("one two three", '{"age": 1}')


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": "any", "tools": [WEATHER]}, "tool_choice"),
        ({"tool_choice": {"type": "function", "function": {"name": "x"}}}, "tool_choice"),
        ({"tool_choice": {"type": "function"}}, "tool_choice.function"),
        ({"tools": [WEATHER, WEATHER]}, "tools"),
        ({"tools": [{"type": "custom", "function": {"name": "x"}}]}, "tools[0].custom"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"functions": [WEATHER["function"]], "tools": [WEATHER]}, "functions"),
        ({"reasoning_effort": "extreme"}, "reasoning_effort"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ],
)
def test_bad_tool_fields_are_named(thinker, fields, param):
    assert refusal(thinker.chat(**fields))["param"] == param


@pytest.mark.parametrize(
    "given",
    [
        {"input_schema": CITY},
        {"parameters": {}, "inputSchema": CITY},
        {"parameters": {"name": "a", "schema": CITY}},
    ],
)
def test_parameters_in_another_apis_form_are_enforced(thinker, given):
    thinker.model.script = THOUGHT + hermes(("weather", '{"city": "Paris", "x": 1}'))
    function = {"name": "weather", "strict": True, **given}
    chat = thinker.chat(tools=[{"function": function}]).json()
    body = {"input": "Hello", "tools": [function | {"type": "function"}]}
    response = thinker.http.post("/v1/responses", json=body).json()
    called = chat["choices"][0]["message"]["tool_calls"][0]["function"]
    assert called["arguments"] == response["output"][-1]["arguments"] == '{"city": "Paris"}'


@pytest.mark.parametrize(
    ("given", "key"),
    [
        ({"function": {"name": "weather", "parameter": CITY}}, "parameter"),
        ({"function": {"name": "weather", "parameters": {}, "args": {"$ref": "#/a"}}}, "args"),
        ({"function": {"name": "weather", "schema": json.dumps(CITY)}}, "schema"),
        ({"function": {"name": "weather", **CITY}}, "properties"),
        ({"function": {"name": "weather"}, "parameters": CITY}, "parameters"),
    ],
)
def test_a_schema_in_the_wrong_place_is_refused(server, given, key):
    error = refusal(server.chat(tools=[given]))
    assert error["param"].startswith("tools[0]")
    assert f"'{key}' holds a schema" in error["message"]


def test_a_schema_of_the_result_is_not_taken_for_parameters(server):
    assert server.chat(tools=[{"function": {"name": "clock", "output_schema": CITY}}]).is_success
