"""The Messages API, read by Anthropic's SDK with strict validation."""

import json
import re
from decimal import Decimal

import anthropic
import jsonschema
import pydantic
import pytest
from anthropic.types import ErrorResponse, RawMessageStreamEvent

from gramserve import limits
from gramserve.backend import BackendError
from gramserve.http import bodies
from tests.server.api.samples import AGE, CITY, HELLO, THOUGHT, UNENFORCEABLE, hermes, record
from tests.server.live import events, refusal
from tests.server.scripted import END, ScriptedModel
from tests.shared import shared_path

EVENT = pydantic.TypeAdapter(RawMessageStreamEvent)
WEATHER = {"name": "weather", "input_schema": CITY}
CLOCK = {"name": "clock", "input_schema": record()}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
PARIS = ("weather", '{"city": "Paris"}')


def sdk(server, **options):
    return anthropic.Anthropic(
        base_url=server.url,
        max_retries=0,
        http_client=server.http,
        _strict_response_validation=True,
        **({"api_key": "unused"} | options),
    )


def post(server, path="/v1/messages", **fields):
    return server.http.post(path, json={"messages": HELLO, "max_tokens": 200} | fields)


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    """The message, as the SDK reads it or adds it up."""

    def ask(server, **fields):
        required = {"model": "any", "messages": HELLO, "max_tokens": 200, "extra_body": fields}
        if request.param == "whole":
            return sdk(server).messages.create(**required)
        with sdk(server).messages.stream(**required) as stream:
            return stream.get_final_message()

    return ask


def prompt_of(server, **fields):
    response = post(server, **{"max_tokens": 1} | fields)
    assert response.status_code == 200, response.text
    return next(text for text in reversed(server.model.prompts) if "<|im_start|>" in text)


def warned(response):
    assert response.status_code == 200, response.text
    return [warning["param"] for warning in response.json().get("warnings", [])]


def error_of(response, status=400):
    envelope = ErrorResponse.model_validate(response.json())
    assert envelope.request_id == response.headers["request-id"]
    return refusal(response, status)


def calls(message):
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


def text(words):
    return {"type": "text", "text": words}


def turn(role, *blocks, **fields):
    return {"role": role, "content": list(blocks), **fields}


def use(id, **input):
    return {"type": "tool_use", "id": id, "name": "weather", "input": input}


def result(id, *blocks, **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": list(blocks), **fields}


def test_a_text_reply_and_its_usage(server, ask):
    ask(server, system="Be brief.")
    message = ask(server, system="Be brief.")
    assert [block.text for block in message.content] == ["Hello there."]
    assert (message.stop_reason, message.stop_sequence) == ("end_turn", None)
    usage = message.usage
    counted = sdk(server).messages.count_tokens(model="any", messages=HELLO, system="Be brief.")
    assert usage.input_tokens + usage.cache_read_input_tokens == counted.input_tokens
    assert usage.cache_read_input_tokens > 0 and usage.output_tokens == 3


def test_a_stream_has_anthropics_events_in_order(thinker):
    thinker.model.script = THOUGHT + "Looking.\n" + hermes(PARIS, ("clock", "{}"))
    response = post(thinker, stream=True, tools=[WEATHER, CLOCK], thinking={"type": "adaptive"})
    streamed = [EVENT.validate_python(event) for event in events(response)]
    assert re.findall("^event: (.*)", response.text, re.M) == [event.type for event in streamed]
    steps = " ".join(
        f"{event.index}:{event.delta.type if 'delta' in event.type else event.type[14:]}"
        for event in streamed[1:-2]
    )
    assert re.fullmatch(
        "0:start (0:thinking_delta )+0:signature_delta 0:stop 1:start (1:text_delta )+1:stop"
        " 2:start (2:input_json_delta )+2:stop 3:start (3:input_json_delta )+3:stop",
        steps,
    )
    assert [event.type for event in streamed[-2:]] == ["message_delta", "message_stop"]
    assert "[DONE]" not in response.text


def test_a_silent_stream_pings(server, monkeypatch):
    monkeypatch.setattr(bodies, "_SILENT_SECONDS", 0.01)
    server.model.pause()
    with server.http.stream("POST", "/v1/messages", json={"messages": HELLO, "stream": True}) as r:
        names = (line for line in r.iter_lines() if line.startswith("event: "))
        assert [next(names), next(names)] == ["event: message_start", "event: ping"]
        server.model.resume()
        assert list(names)[-1] == "event: message_stop"


@pytest.mark.parametrize(
    ("fields", "texts", "reason", "sequence"),
    [
        ({"max_tokens": 1}, ["Hello"], "max_tokens", None),
        ({"max_tokens": 0}, [], "max_tokens", None),
        ({"stop_sequences": ["never", " th"]}, ["Hello"], "stop_sequence", " th"),
        ({"stop_sequences": ["Hello"]}, [""], "stop_sequence", "Hello"),
    ],
)
def test_stop_reasons(server, ask, fields, texts, reason, sequence):
    message = ask(server, **fields)
    assert [block.text for block in message.content] == texts
    assert (message.stop_reason, message.stop_sequence) == (reason, sequence)


def test_a_small_server_with_a_key(own_server):
    server = own_server(ScriptedModel(lambda prompt, reply: {"a": 1}, size=64), api_key="key")
    request = {"model": "any", "messages": HELLO, "max_tokens": 1000}
    for options in ({"api_key": "key"}, {"api_key": None, "auth_token": "key"}):
        message = sdk(server, **options).messages.create(**request)
        assert message.stop_reason == "model_context_window_exceeded"
    for headers, status in [
        ({"x-api-key": "key"}, 200),
        ({"x-api-key": "key", "authorization": "Bearer other"}, 200),
        ({"x-api-key": "other", "authorization": "Bearer key"}, 200),
        ({"x-api-key": "ke"}, 401),
        ({"x-api-key": ""}, 401),
    ]:
        assert server.http.get("/v1/models", headers=headers).status_code == status
    assert error_of(post(server), 401)["type"] == "authentication_error"

    request = {"model": "any", "messages": [{"role": "user", "content": "~" * 100}]}
    messages = sdk(server, api_key="key").messages
    tokens = messages.count_tokens(**request).input_tokens
    with pytest.raises(anthropic.BadRequestError) as raised:
        messages.create(**request, max_tokens=1)
    assert (
        raised.value.body["error"]["message"] == f"prompt is too long: {tokens} tokens > 64 maximum"
    )


def test_a_reply_with_thinking_and_calls_can_be_sent_back(thinker, ask):
    thinker.model.script = THOUGHT + "Looking.\n" + hermes(PARIS, ("weather", '{"city": "Rome"}'))
    fields = {"tools": [WEATHER], "thinking": {"type": "enabled", "budget_tokens": 100}}
    message = ask(thinker, **fields)
    thought, said, paris, rome = message.content
    assert (thought.thinking.strip(), said.text) == ("I think it is red.", "Looking.")
    assert calls(message) == [("weather", {"city": "Paris"}), ("weather", {"city": "Rome"})]
    assert message.stop_reason == "tool_use" and thought.signature
    assert message.usage.output_tokens_details.thinking_tokens > 0

    answers = [result(rome.id, text("no data"), is_error=True), result(paris.id, text("rain"))]
    history = [
        *HELLO,
        turn("assistant", *(block.to_dict() for block in message.content)),
        turn("user", text("And?"), *answers),
    ]
    order = "I think it is red.*Looking.*Paris.*Rome.*rain.*Error: no data.*And"
    assert re.search(order, prompt_of(thinker, messages=history, **fields), re.S)


def test_turns_of_one_role_in_a_row_are_one(thinker):
    asked, answered = [use("a", city="Paris"), use("b")], [result("a", text("1")), result("b")]
    joined = [*HELLO, turn("assistant", *asked), turn("user", *answered)]
    apart = [*HELLO, *(turn("assistant", b) for b in asked), *(turn("user", b) for b in answered)]
    assert prompt_of(thinker, messages=apart) == prompt_of(thinker, messages=joined)


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"type": "auto"}, ["weather", "weather"]),
        ({"type": "auto", "disable_parallel_tool_use": True}, ["weather"]),
        ({"type": "any"}, ["weather", "weather"]),
        ({"type": "tool", "name": "clock"}, ["clock"]),
        ({"type": "tool", "name": "weather"}, ["weather"]),
        ({"type": "tool", "name": "weather", "disable_parallel_tool_use": False}, ["weather"] * 2),
        ({"type": "none"}, []),
    ],
)
def test_tool_choice(thinker, choice, names):
    thinker.model.script = hermes(PARIS, PARIS)
    content = post(thinker, tools=[WEATHER, CLOCK], tool_choice=choice).json()["content"]
    assert [block["name"] for block in content if block["type"] == "tool_use"] == names


def test_a_call_that_is_cut_off_anywhere_is_a_valid_message_and_can_be_sent_back(thinker):
    thinker.model.script = hermes(("weather", '{"n": [-1.5, true], "city": "é\\n"}'))
    schema = record(n={"type": "array"}, city={"type": "string"})
    request = {"model": "any", "tools": [{"name": "weather", "input_schema": schema}]}
    messages = sdk(thinker).messages
    whole = messages.create(**request, messages=HELLO, max_tokens=200)
    length, inputs = whole.usage.output_tokens, []
    for limit in range(length - 34, length - 8, 2):
        cut = messages.create(**request, messages=HELLO, max_tokens=limit)
        assert cut.stop_reason == "max_tokens"
        inputs += [input for _, input in calls(cut)]
    assert inputs[0] == {} and {"n": [-1.5, True]} in inputs
    [call] = cut.content
    history = [*HELLO, turn("assistant", call), turn("user", result(call.id, text("cut off")))]
    assert messages.create(**request, messages=history, max_tokens=1).stop_reason == "max_tokens"


def test_a_long_number_in_a_call_keeps_its_digits(thinker):
    number = "12345678901234567.89"
    thinker.model.script = hermes(("pay", f'{{"sum": {number}}}'))
    pay = {"name": "pay", "input_schema": record(sum={"type": "number", "multipleOf": 0.01})}
    [call] = post(thinker, tools=[pay]).json(parse_float=Decimal)["content"]
    assert call["input"] == {"sum": Decimal(number)}


def test_the_sdks_tool_runner_falls_back_from_threads_and_changes_its_tools(thinker):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"Rain in {city}"

    @anthropic.beta_tool
    def clock() -> str:
        """The time."""
        return "Noon"

    def script(prompt, reply):
        if "Rain in Paris" not in prompt:
            return hermes(PARIS)
        return "Done." if "Noon" in prompt else hermes(("clock", "{}"))

    thinker.model.script = script
    runner = sdk(thinker).beta.messages.tool_runner(
        model="any", max_tokens=200, messages=HELLO, tools=[weather]
    )
    assert calls(next(runner)) == [("weather", {"city": "Paris"})]
    runner.add_tools(clock)
    assert calls(next(runner)) == [("clock", {})]
    runner.remove_tools("weather")
    assert runner.until_done().content[0].text == "Done."
    prompt = thinker.model.prompts[-1]
    assert "Hello" in prompt and "The time." in prompt and "The weather in" not in prompt


def test_built_in_tools_are_left_out_and_the_others_keep_their_numbers(thinker):
    sloppy = {
        "name": "sloppy",
        "input_schema": record(a=UNENFORCEABLE),
        "input_examples": [{"a": 7}],
    }
    tools = [SEARCH, {"type": "bash_20250124", "name": "bash"}, sloppy]
    assert warned(post(thinker, tools=tools)) == ["tools[0]", "tools[1]", "tools[2].input_schema"]
    prompt = thinker.model.prompts[-1]
    assert "Example input" in prompt and "web_search" not in prompt
    strict = [SEARCH, sloppy | {"strict": True}]
    assert error_of(post(thinker, tools=strict))["param"] == "tools[1].input_schema"


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({}, "assistant\n<think>\n\n</think>\n\n"),
        ({"output_config": {"effort": "high"}}, "assistant\n<think>\n\n</think>\n\n"),
        ({"thinking": {"type": "disabled"}}, "assistant\n<think>\n\n</think>\n\n"),
        ({"thinking": {"type": "adaptive"}}, "assistant\n<think>\n"),
        ({"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}, "=low\n<think>\n"),
        ({"reasoning_effort": "low"}, "=low\n<think>\n"),
    ],
)
def test_thinking_is_off_unless_it_is_asked_for(thinker, fields, ending):
    assert prompt_of(thinker, **fields).endswith(ending)


def test_structured_output_is_parsed_by_the_sdk(thinker):
    class Person(pydantic.BaseModel):
        age: int

    thinker.model.script = THOUGHT + '{"age": 36}'
    request = {"model": "any", "max_tokens": 200, "messages": HELLO, "output_format": Person}
    message = sdk(thinker).messages.parse(**request, thinking={"type": "adaptive"})
    assert message.parsed_output == Person(age=36)


@pytest.mark.parametrize(
    "fields",
    [
        {"output_config": {"format": {"type": "json_schema", "schema": AGE}}},
        {"output_format": {"type": "json_schema", "schema": AGE}},
        {"json_schema": AGE},
        {"regex": r'\{"age": \d\}'},
        {"choice": ['{"age": 1}', '{"age": 2}']},
    ],
)
def test_constraints_hold_and_have_confidence(server, fields):
    whole = post(server, confidence=True, **fields).json()
    jsonschema.validate(json.loads(whole["content"][0]["text"]), AGE)
    assert len(whole["confidence"]) == 1
    *_, ending, _ = events(post(server, confidence=True, stream=True, **fields))
    assert ending["confidence"] == whole["confidence"]


def test_a_last_message_with_a_call_is_a_finished_turn(server):
    call = {"type": "tool_use", "id": "c", "name": "clock", "input": {}}
    reply = post(server, messages=[*HELLO, {"role": "assistant", "content": [call]}])
    assert reply.json()["content"][0]["text"] == "Hello there."
    assert server.last_prompt().count("<|im_start|>assistant") == 2


def test_a_prefill_is_continued_and_a_constraint_covers_it(server, ask):
    def after(prefill, **fields):
        message = ask(
            server, messages=[*HELLO, {"role": "assistant", "content": prefill}], **fields
        )
        return message.content[0].text

    server.model.script = " red."
    assert after("It is") == " red."
    assert server.model.prompts[-1].endswith("assistant\nIt is")
    jsonschema.validate(json.loads('{"age":' + after('{"age":', json_schema=AGE)), AGE)
    after("")
    assert server.model.prompts[-1].endswith("Hello<|im_end|>\n<|im_start|>assistant\n")


def test_blocks_that_hold_text_are_read(server):
    plain = {"type": "text", "media_type": "text/plain", "data": "four"}
    blocks = [
        {"type": "document", "title": "three", "source": plain},
        {"type": "document", "source": {"type": "content", "content": [text("five")]}},
        {"type": "search_result", "title": "six", "source": "seven", "content": [text("eight")]},
    ]
    cached = text("one") | {"cache_control": {"type": "ephemeral"}}
    messages = [
        turn("user", *blocks),
        turn("system", text("gone"), clear_at="next_user_message"),
        turn("user", text("nine")),
    ]
    prompt = prompt_of(server, system=[cached, text("two")], messages=messages)
    assert "system\none\ntwo<" in prompt
    assert "user\nthree\nfour\nfive\nsix\nseven\neight\nnine<" in prompt


def test_a_system_message_goes_before_the_words_of_the_user_that_it_follows(thinker):
    history = [
        *(turn("user", text("one")), turn("system", text("two")), turn("assistant", use("a"))),
        *(turn("user", result("a", text("three")), text("four")), turn("system", text("five"))),
    ]
    order = "system\ntwo.*user\none.*tool\nthree.*system\nfive.*user\nfour"
    assert re.search(order, prompt_of(thinker, messages=history), re.S)


def test_what_a_client_cannot_take_out_of_its_history_gets_a_warning(thinker):
    hosted = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    pdf = {"type": "document", "source": {"type": "base64", "data": "AA=="}}
    history = [
        *HELLO,
        turn("assistant", {"type": "redacted_thinking", "data": "x"}, hosted, use("a")),
        turn("user", result("a", text("Saved."), IMAGE, pdf)),
    ]
    assert warned(post(thinker, messages=history)) == [
        "messages[1].content[1]",
        "messages[2].content[0].content[2]",
        "messages[2].content[0].content[1]",
    ]
    assert "Saved.\n[An image was here." in thinker.model.prompts[-1]


def test_hints_pass_and_unknown_fields_get_a_warning(server):
    hints = {"speed": "fast", "metadata": {"user_id": "a"}, "cache_control": {"type": "ephemeral"}}
    assert warned(post(server, "/v1/messages?beta=true", service_tier="auto", **hints)) == []
    unknown = {
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"task_budget": {"type": "tokens", "total": 9}},
    }
    for path in ("/messages", "/messages/count_tokens"):
        params = warned(post(server, path, **unknown))
        assert sorted(params) == ["context_management", "output_config.task_budget"]
    assert len(events(post(server, stream=True, **unknown))[0]["message"]["warnings"]) == 2


FIRST_BLOCK = "messages[0].content[0]"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [turn("assistant")]}, "messages"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role"),
        ({"messages": [turn("user", IMAGE)]}, FIRST_BLOCK),
        ({"messages": [turn("user", use("a"))]}, FIRST_BLOCK),
        ({"messages": [turn("user", "a")]}, FIRST_BLOCK),
        ({"messages": [turn("user", {"text": "a"})]}, f"{FIRST_BLOCK}.type"),
        ({"messages": [turn("user", {"type": "text"})]}, f"{FIRST_BLOCK}.text"),
        ({"messages": [turn("user", result("a", use("b")))]}, f"{FIRST_BLOCK}.content[0]"),
        ({"system": [IMAGE]}, "system[0].type"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"stop_sequence": ["a"]}, "stop_sequence"),
        ({"container": "a"}, "container"),
        ({"thread": {"type": "create"}}, "thread"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"output_config": {"schema": AGE}}, "output_config.schema"),
        ({"output_config": {"format": UNENFORCEABLE}}, "output_config.format"),
        ({"output_config": {"format": AGE}, "output_format": AGE}, "output_format"),
        ({"output_config": {"format": AGE}, "regex": "a"}, "regex"),
        ({"tools": [{"type": "function", "function": WEATHER}]}, "tools[0].name"),
        ({"tools": [{"name": "a", "input_schema": 1}]}, "tools[0].input_schema"),
        ({"tools": [{"name": "a", "schema": AGE}]}, "tools[0]"),
        ({"tools": [SEARCH], "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"tools": [SEARCH, CLOCK], "tool_choice": SEARCH | {"type": "tool"}}, "tool_choice"),
        ({"tools": [CLOCK], "tool_choice": {"type": "tool", "name": "other"}}, "tool_choice"),
        ({"tools": [CLOCK], "tool_choice": {"type": "tool"}}, "tool_choice"),
        ({"tools": [CLOCK], "tool_choice": {"type": "auto", "name": "clock"}}, "tool_choice"),
        ({"tool_choice": {"type": "any"}}, "tool_choice"),
    ],
)
def test_a_refusal_names_its_field(server, fields, param):
    error = error_of(post(server, **fields))
    assert (error["type"], error["param"]) == ("invalid_request_error", param)
    assert error["message"].startswith(param)


def test_every_error_on_these_paths_has_anthropics_shape(server, monkeypatch):
    assert error_of(server.http.post("/v1/messages", content="{"))["code"] == "invalid_json"
    assert error_of(post(server, "/v1/messages/batches"), 404)["type"] == "not_found_error"
    assert error_of(server.http.get("/messages"), 405)["code"] == "unknown_route"
    foreign = server.http.post("/v1/messages", headers={"origin": "https://a.example"})
    assert error_of(foreign, 403)["type"] == "permission_error"
    monkeypatch.setattr(limits, "PREPARING", 0)
    assert error_of(post(server), 429)["type"] == "rate_limit_error"
    monkeypatch.setattr(limits, "BODY_BYTES", 10)
    assert error_of(post(server), 413)["code"] == "request_too_large"
    assert "type" not in server.http.get("/v1/messages-of-the-day").json()


def test_a_failure_in_mid_reply_is_an_api_error(server, ask):
    def fail(*_):
        raise BackendError("the model broke")

    server.model.before_sample = fail
    with pytest.raises(anthropic.APIStatusError) as raised:
        ask(server)
    assert ErrorResponse.model_validate(raised.value.body).error.type == "api_error"


def test_the_sdk_lists_the_model(server):
    [model] = sdk(server).models.list()
    assert (model.id, model.max_input_tokens) == ("scripted", 16384)
    assert sdk(server).models.retrieve("any") == model


def test_recorded_requests(server):
    cases = json.loads(shared_path("cases/agent-requests.json").read_text())
    cases = [case for case in cases if case["path"].startswith("/v1/messages")]
    assert cases
    eager_to_end = {END: 0.5, '"': 0.1, "}": 0.1, "]": 0.1, ",": 0.1, "1": 0.1}
    server.model.script = lambda prompt, reply: eager_to_end
    for case in cases:
        body = case["body"] | {"temperature": 0}
        response = server.http.post(case["path"], json=body, headers=case["headers"])
        if "thread" in body:
            assert error_of(response)["details"] == {"error_code": "thread_unsupported_request"}
        elif case["job"] == "an image":
            assert error_of(response)["param"] == FIRST_BLOCK
        elif body.get("stream"):
            assert [EVENT.validate_python(e).type for e in events(response)][-1] == "message_stop"
        else:
            assert warned(response) == [], case["job"]
