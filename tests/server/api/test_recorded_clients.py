"""Request bodies that real SDKs and agent frameworks sent."""

import json

import jsonschema
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from tests.server.live import events
from tests.server.scripted import END
from tests.shared import shared_path

CASES = json.loads(shared_path("cases/client-requests.json").read_text())
EAGER_TO_END = {END: 0.5, '"': 0.1, "}": 0.1, "]": 0.1} | dict.fromkeys(",.:@1a", 0.03)
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def chat_output(response, stream):
    """The reply's text, and its first call's arguments."""
    if stream:
        chunks = [ChatCompletionChunk.model_validate(chunk) for chunk in events(response)]
        choices = [choice for chunk in chunks for choice in chunk.choices]
        parts = [choice.delta for choice in choices]
    else:
        choices = ChatCompletion.model_validate(response.json()).choices
        parts = [choices[0].message]
    assert choices[-1].finish_reason in ("stop", "tool_calls")
    calls = [call for part in parts for call in part.tool_calls or []]
    arguments = "".join(call.function.arguments for call in calls if not getattr(call, "index", 0))
    return "".join(part.content or "" for part in parts), arguments


def responses_output(response, stream):
    if stream:
        reply = [EVENT.validate_python(event) for event in events(response)][-1].response
    else:
        reply = Response.model_validate(response.json())
    assert reply.status == "completed"
    return reply.output_text, getattr(reply.output[0], "arguments", "")


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['client']} {case['job']}")
def test_the_reply_fits_the_sdks_types_and_the_requests_schema(server, case):
    body = case["body"] | {"seed": 1}
    if "extract" in case["job"]:
        server.model.script = lambda prompt, reply: EAGER_TO_END
    response = server.http.post(case["path"], json=body)
    assert response.status_code == 200, response.text
    read = responses_output if case["path"] == "/v1/responses" else chat_output
    text, arguments = read(response, body.get("stream"))

    form = body.get("response_format") or body.get("text", {}).get("format")
    if form:
        schema = form.get("json_schema", form).get("schema", {"type": "object"})
        jsonschema.validate(json.loads(text), schema)
    elif body.get("tool_choice", "auto") != "auto":
        [tool] = body["tools"]
        jsonschema.validate(json.loads(arguments), tool.get("function", tool)["parameters"])
    else:
        assert text == "Hello there."
