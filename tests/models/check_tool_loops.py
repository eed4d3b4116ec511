"""Tool loops on real weights, through the OpenAI SDK. `make test-models` gets them and runs this.

What a model says depends on the CPU, so only the structure of a reply is checked. Every request
with tools has the same ones, which keeps the long start of its prompt cached.
"""

import json
import os
import re
from dataclasses import dataclass

import jsonschema
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from gramserve.models import DEFAULT_MODEL
from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.api.samples import CITY, record, schema_format, tool
from tests.server.live import LiveServer

PARAMETERS = {"get_weather": CITY, "track_order": record(order_id={"type": "integer"})}
TOOLS = [
    tool("get_weather", PARAMETERS["get_weather"], description="Get the weather in a city"),
    tool("track_order", PARAMETERS["track_order"], description="Get the status of an order"),
]
MARKER = re.compile(r"</?(think|tool_call|tool_response)>|<\|\w+\|>")
BUDGET = 768  # ample: a model that is cut off in mid-sentence may think on in its answer
SECONDS = 600  # a first prompt can take minutes on a small CPU


@dataclass
class Chat:
    client: openai.OpenAI
    thinks: bool
    streams: bool

    def ask(self, messages, extra_body=None, **fields):
        """The reply, once it has passed the checks that hold for any."""
        extra = {"chat_template_kwargs": {"enable_thinking": self.thinks}}
        if self.thinks:
            extra["reasoning_budget_tokens"] = BUDGET
        extra |= extra_body or {}
        request = {"model": "local", "messages": messages, "temperature": 0, "max_tokens": 1024}
        [choice] = self._complete(**request, **fields, extra_body=extra).choices
        message = choice.message
        reasoning = getattr(message, "reasoning_content", None) or ""
        calls = message.tool_calls or []

        assert choice.finish_reason == ("tool_calls" if calls else "stop"), message
        assert not MARKER.search(message.content or "")
        assert "think>" not in reasoning
        assert self.thinks or not reasoning
        assert len({call.id for call in calls}) == len(calls)
        for call in calls:
            jsonschema.validate(json.loads(call.function.arguments), PARAMETERS[call.function.name])
        return message

    def answer(self, messages):
        """The text after the results. SmolLM3 follows any thought with a call, if it has tools."""
        message = self.ask(messages, tools=TOOLS, tool_choice="none" if self.thinks else "auto")
        assert not message.tool_calls
        return message.content

    def _complete(self, **request):
        if not self.streams:
            return self.client.chat.completions.create(**request)
        state = ChatCompletionStreamState()
        for chunk in self.client.chat.completions.create(stream=True, **request):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot


@pytest.fixture(scope="module")
def client(request):
    """Of a server for the GGUF file that a variable names, or else for the default model."""
    model = os.environ[request.param] if request.param else DEFAULT_MODEL
    settings = Settings(model=model, context=4096)
    server = LiveServer(Runtime.load(settings), settings)
    yield server.client.with_options(timeout=SECONDS)
    server.close()


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client, thinks):
    return Chat(client, thinks, streams=request.param == "streamed")


def on(*names):
    models = {
        "smollm2": (None, False),
        "granite": ("GRANITE", False),
        "smollm3": ("SMOLLM3", False),
        "smollm3-thinking": ("SMOLLM3", True),
    }
    values = [models[name] for name in names]
    return pytest.mark.parametrize(
        ("client", "thinks"), values, ids=names, indirect=["client"], scope="module"
    )


def user(text):
    return {"role": "user", "content": text}


def result(call, **fields):
    return {"role": "tool", "tool_call_id": call.id, "content": json.dumps(fields)}


def names(message):
    return [call.function.name for call in message.tool_calls or []]


on_native_callers = on("granite", "smollm3", "smollm3-thinking")


@on("granite", "smollm3", "smollm3-thinking", "smollm2")
def test_a_call_its_result_and_an_answer(chat):
    messages = [user("What is the weather in Porto?")]
    message = chat.ask(messages, tools=TOOLS)
    assert names(message) == ["get_weather"]
    assert bool(getattr(message, "reasoning_content", None)) == chat.thinks

    assert "37" in chat.answer([*messages, message, result(*message.tool_calls, celsius=37)])


@on_native_callers
def test_parallel_calls_each_get_their_result(chat):
    messages = [user("Get the weather in Oslo and the weather in Lima, both at once.")]
    message = chat.ask(messages, tools=TOOLS)
    assert names(message) == ["get_weather"] * 2

    first, second = message.tool_calls
    messages += [message, result(first, celsius=13), result(second, celsius=29)]
    assert {"13", "29"} <= set(re.findall(r"\d+", chat.answer(messages)))


@on_native_callers
def test_a_required_call_is_made_though_none_is_needed(chat):
    one_call = {"tool_choice": "required", "parallel_tool_calls": False}  # or it may list cities
    message = chat.ask([user("Good morning!")], tools=TOOLS, **one_call)
    assert message.tool_calls
    assert not message.content


@on_native_callers
def test_a_named_tool_is_called_though_another_suits(chat):
    named = {"type": "function", "function": {"name": "track_order"}}
    message = chat.ask([user("What is the weather in Porto?")], tools=TOOLS, tool_choice=named)
    assert names(message) == ["track_order"]


@on("smollm3-thinking")
def test_a_schema_holds_after_a_thought_that_the_budget_cuts(chat):
    schema, budget = record(is_prime={"type": "boolean"}), 12
    question = [user("Is 391 a prime number?")]
    extra = {"reasoning_budget_tokens": budget}
    message = chat.ask(question, extra, response_format=schema_format(schema))
    jsonschema.validate(json.loads(message.content), schema)
    assert 0 < len(message.reasoning_content.split()) <= budget
