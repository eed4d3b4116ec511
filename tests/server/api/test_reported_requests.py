"""Small requests that failed on other servers, or on this one. Each case says what is right."""

import json
import re
from contextlib import ExitStack, closing
from functools import cache

import pytest

from gramserve.chat import read_template
from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.live import LiveServer
from tests.server.scripted import ScriptedModel
from tests.shared import shared_path

CASES = json.loads(shared_path("cases/reported-2.json").read_bytes())
REQUESTS = [case for case in CASES if "path" in case]


@pytest.fixture(scope="module")
def server_with():
    """One server for each template, since reading a template is most of a case's time."""

    @cache
    def server_with(name):
        template = name and read_template(shared_path(f"templates/{name}"))
        runtime = Runtime("scripted", ScriptedModel().backend, template=template)
        return servers.enter_context(closing(LiveServer(runtime, Settings())))

    with ExitStack() as servers:
        yield server_with


def post(server, case, path=None):
    # As ASCII, so that a lone surrogate can be sent.
    response = server.http.post(path or case["path"], content=json.dumps(case["body"]))
    assert response.status_code == 200, response.text
    return response.json()


def output(reply):
    """The text, the names of the calls, and the count of tokens."""
    if "output" in reply:
        parts = (part for item in reply["output"] for part in item.get("content", ()))
        names = [item["name"] for item in reply["output"] if "name" in item]
        return "".join(part["text"] for part in parts), names, reply["usage"]["output_tokens"]
    [choice] = reply["choices"]
    message = choice.get("message") or {"content": choice["text"]}
    calls = [call["function"] for call in message.get("tool_calls", ())]
    calls += filter(None, [message.get("function_call")])
    return message["content"], [call["name"] for call in calls], reply["usage"]["completion_tokens"]


@pytest.mark.parametrize(
    "case", [case for case in REQUESTS if "prompt_contains" in case], ids=lambda case: case["id"]
)
def test_the_prompt(server_with, case):
    prompt = post(server_with(case.get("template")), case, "/apply-template")["prompt"]
    assert [text for text in case["prompt_contains"] if text not in prompt] == []


@pytest.mark.parametrize(
    "case",
    [case for case in REQUESTS if case["path"] != "/apply-template"],
    ids=lambda case: case["id"],
)
def test_the_reply(request, case):
    names_tokens = case["body"].keys() & {"logit_bias", "stop_token_ids"}  # which are SmolLM2's
    reply = post(request.getfixturevalue("live" if names_tokens else "server"), case)
    text, called, tokens = output(reply)
    if "content_matches" in case:
        assert re.fullmatch(case["content_matches"], text)
    if "completion_tokens" in case:
        assert tokens == case["completion_tokens"]
    if "tool_called" in case:
        assert called == [case["tool_called"]]
    if "warnings_only" in case:
        warned = {warning["param"].split(".")[0] for warning in reply["warnings"]}
        assert warned == set(case["warnings_only"])
