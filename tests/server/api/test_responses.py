import re
from itertools import groupby

import openai
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from tests.server.api.samples import CITY, THOUGHT, UNENFORCEABLE, hermes, record
from tests.server.live import events, refusal

WEATHER = {"type": "function", "name": "weather", "parameters": CITY}
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


class Age(pydantic.BaseModel):
    age: int


def test_a_plain_response(server):
    response = server.client.responses.create(
        model="m", input="Hello", instructions="Be brief.", metadata={"run": "7"}
    )
    assert (response.status, response.output_text) == ("completed", "Hello there.")
    assert (response.usage.output_tokens, response.metadata) == (3, {"run": "7"})
    assert server.last_prompt().startswith("<|im_start|>system\nBe brief.")


def test_the_sdk_parses_whole_and_streamed_responses(server):
    request = {"model": "m", "input": "Hello", "text_format": Age}
    assert server.client.responses.parse(**request).output_parsed == Age(age=1)
    with server.client.responses.stream(**request) as stream:
        assert stream.get_final_response().output_parsed == Age(age=1)


def test_events_come_in_the_order_that_clients_need(thinker):
    thinker.model.script = THOUGHT + "Hello\n" + hermes(("weather", '{"city": "Paris"}'))
    response = thinker.respond(tools=[WEATHER], stream=True)
    stream = [EVENT.validate_python(event) for event in events(response)]
    assert [event.sequence_number for event in stream] == list(range(len(stream)))
    assert response.text.startswith("event: response.created\n")
    assert [kind.removeprefix("response.") for kind, _ in groupby(e.type for e in stream)] == [
        *["created", "in_progress"],
        *["output_item.added", "content_part.added", "reasoning_text.delta"],
        *["reasoning_text.done", "content_part.done", "output_item.done"],
        *["output_item.added", "content_part.added", "output_text.delta"],
        *["output_text.done", "content_part.done", "output_item.done"],
        *["output_item.added", "function_call_arguments.delta"],
        *["function_call_arguments.done", "output_item.done", "completed"],
    ]
    added = [event.item for event in stream if event.type == "response.output_item.added"]
    assert (added[0].content, added[1].content, added[2].arguments) == ([], [], "")
    reasoning, message, call = output = stream[-1].response.output
    assert [item.id for item in added] == [item.id for item in output]
    assert reasoning.content[0].text == "I think it is red."
    assert message.content[0].text == "Hello"
    assert (call.name, call.arguments, call.status) == ("weather", '{"city": "Paris"}', "completed")


def test_replayed_output_is_one_assistant_turn(thinker):
    calls = [("weather", '{"city": "Paris"}'), ("weather", '{"city": "Oslo"}')]
    thinker.model.script = THOUGHT + "Hello\n" + hermes(*calls)
    output = thinker.respond(tools=[WEATHER]).json()["output"]
    results = [
        {"type": "function_call_output", "call_id": call["call_id"], "output": "rain"}
        for call in output[2:]
    ]
    history = [{"role": "user", "content": "Hi"}, *output, *results]
    assert thinker.respond(input=history, tools=[WEATHER]).status_code == 200
    [prompt] = [prompt for prompt in thinker.model.prompts if "rain" in prompt]
    turn = "<think>I think it is red.</think>Hello" + "".join(map(hermes, calls))
    assert f"assistant\n{turn}<|im_end|>" in prompt
    assert prompt.count("tool\nrain") == 2


@pytest.mark.parametrize(
    "choice",
    [
        "required",
        {"type": "function", "name": "weather"},
        {"type": "allowed_tools", "mode": "required", "tools": [WEATHER]},
    ],
)
def test_tool_choice_is_enforced(thinker, choice):
    response = thinker.client.responses.create(
        model="m", input="Hi", tools=[WEATHER], tool_choice=choice, reasoning={"effort": "none"}
    )
    assert [item.name for item in response.output] == ["weather"]


def test_the_limit_makes_a_response_incomplete(server):
    last = events(server.respond(max_output_tokens=1, stream=True))[-1]
    response = EVENT.validate_python(last).response
    assert (last["type"], response.output[0].status) == ("response.incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_an_empty_reply_is_still_a_message(server):
    [message] = server.respond(regex="").json()["output"]
    assert message["content"][0]["text"] == ""


def test_logprobs_come_when_included(server):
    response = server.client.responses.create(
        model="m", input="Hi", include=["message.output_text.logprobs"]
    )
    assert [entry.token for entry in response.output[0].content[0].logprobs] == [
        *["Hello", " there", "."]
    ]


def test_warnings_come_with_the_first_event(server):
    odd = {"type": "function", "name": "odd", "parameters": record(code=UNENFORCEABLE)}
    [warning] = events(server.respond(tools=[odd], stream=True))[0]["response"]["warnings"]
    assert warning["param"] == "tools[0].parameters"


def test_a_failure_in_mid_stream_reaches_the_sdk(server):
    ban = {str(server.model.tokenizer.ids[digit]): -100 for digit in (b"7", b"8")}
    fields = {"regex": "[78]", "logit_bias": ban}
    *_, error, failed = map(EVENT.validate_python, events(server.respond(stream=True, **fields)))
    assert (error.code, failed.response.status) == ("no_token_allowed", "failed")
    with pytest.raises(openai.APIError, match="logit_bias"):
        list(server.client.responses.create(model="m", input="Hi", stream=True, extra_body=fields))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"background": True}, "background"),
        ({"input": [{"type": "compaction", "encrypted_content": "a"}]}, "input[0]"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0]",
        ),
    ],
)
def test_what_this_server_lacks_is_refused(server, fields, param):
    error = refusal(server.respond(**fields))
    assert (error["param"], error["code"]) == (param, "unsupported_parameter")


def test_errors_use_this_endpoints_names(server):
    assert refusal(server.respond(input="~" * 20_000))["param"] == "input"
    assert refusal(server.respond(input=[]))["param"] == "input"
    impossible = {"format": {"type": "json_schema", "name": "a", "schema": {"enum": []}}}
    error = refusal(server.respond(text=impossible))
    assert (error["param"], error["code"]) == ("text.format", "constraint_unsatisfiable")


def test_unknown_fields_get_warnings_at_any_depth(server):
    response = server.respond(
        tier="gold",
        reasoning={"summary": "auto", "mood": "calm"},
        text={"verbosity": "low", "tone": "dry"},
        context_management=[{"type": "compaction"}],
        client_metadata={"window": "1"},
    )
    assert {warning["param"] for warning in response.json()["warnings"]} == {
        *["tier", "reasoning.mood", "text.tone", "context_management"]
    }
    assert refusal(server.respond(text={"formt": {"type": "json_object"}}))["param"] == "text.formt"
    assert "max_output_tokens?" in refusal(server.respond(max_tokens=5))["message"]


def test_auto_truncation_drops_the_oldest_turns(thinker):
    def turn(number):
        question = {"role": "user", "content": f"Q{number} " + "~" * 1200}
        return [question, {"role": "assistant", "content": "Yes."}]

    history = [item for number in range(5) for item in turn(number)][:-1]
    request = {"input": history, "instructions": "Be brief.", "max_output_tokens": 2}
    assert refusal(thinker.respond(**request))["code"] == "context_length_exceeded"
    response = thinker.client.responses.create(model="m", truncation="auto", **request)
    prompt = thinker.last_prompt()
    assert re.findall(r"Be brief|Q\d", prompt) == ["Be brief", "Q2", "Q3", "Q4"]
    assert response.truncation == "auto"
    assert len(thinker.client.responses.input_items.list(response.id).data) == len(history)


def test_input_tokens_are_those_that_the_response_would_use(server):
    responses = server.client.responses
    request = {
        "model": "m",
        "input": "And now?",
        "instructions": "Be brief.",
        "tools": [WEATHER],
        "previous_response_id": responses.create(model="m", input="Hi").id,
    }
    counted = responses.input_tokens.count(**request).input_tokens
    assert counted == responses.create(**request).usage.input_tokens
    assert responses.input_tokens.count(input="~" * 20_000).input_tokens > 20_000
