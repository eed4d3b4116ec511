"""Custom tools, namespaces, search and hosted tools."""

import json
import re

import pytest

from tests.server.api.samples import CITY, THOUGHT, hermes, record
from tests.server.live import refusal

HI = {"role": "user", "content": "Hi"}
WEB = {"type": "web_search"}
SEARCH = {"type": "tool_search", "execution": "client"}


def function(name, parameters=CITY, **more):
    return {"type": "function", "name": name, "parameters": parameters, **more}


def custom(name, syntax, definition):
    grammar = {"type": "grammar", "syntax": syntax, "definition": definition}
    return {"type": "custom", "name": name, "format": grammar}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"All of {name}", "tools": [*tools]}


def call(thinker, name, arguments, **fields):
    """The last item of a response in which the model wants to make this call."""
    thinker.model.script = THOUGHT + hermes((name, json.dumps(arguments)))
    return thinker.client.responses.create(**{"model": "m", "input": "Hi"} | fields).output[-1]


def shown(thinker):
    """The descriptions of the tools in the last prompt, by name."""
    tools = json.loads(thinker.last_prompt().split("\n")[1].removesuffix("<|im_end|>"))
    return {tool["function"]["name"]: tool["function"].get("description") for tool in tools}


def test_a_custom_call_streams_its_raw_text(thinker):
    text = 'say "é"\n'
    thinker.model.script = THOUGHT + hermes(("run", json.dumps({"input": text})))
    tools = [{"type": "custom", "name": "run"}]
    with thinker.client.responses.stream(model="m", input="Hi", tools=tools) as stream:
        seen = list(stream)
    deltas = [event.delta for event in seen if event.type.endswith("custom_tool_call_input.delta")]
    *_, input_done, item_done, last = seen
    item = last.response.output[-1]
    assert "".join(deltas) == input_done.input == item_done.item.input == item.input == text
    assert (item.type, item.name) == ("custom_tool_call", "run")


@pytest.mark.parametrize(
    "tool", [custom("dial", "regex", "[0-9]{3}"), custom("dial", "lark", "start: /[0-9]/~3")]
)
def test_a_custom_tools_format_is_enforced(thinker, tool):
    choice = {"type": "custom", "name": "dial"}
    item = call(thinker, "dial", {"input": "1x"}, tools=[function("a"), tool], tool_choice=choice)
    assert re.fullmatch("1[0-9]{2}", item.input)


def test_a_call_into_a_namespace_has_the_bare_name(thinker):
    tools = [
        namespace("sky", function("look"), custom("write", "regex", "a+")),
        namespace("sea", function("look", record(depth={"type": "integer"}))),
        function("sky.look", record()),
    ]
    item = call(thinker, "sea.look", {"depth": 3}, tools=tools)
    assert (item.namespace, item.name, item.arguments) == ("sea", "look", '{"depth": 3}')
    assert list(shown(thinker)) == ["sky.look", "sky.write", "sea.look", "sky.look_2"]
    assert thinker.last_prompt().count("All of sky") == 1

    result = {"type": "function_call_output", "call_id": item.call_id, "output": "fish"}
    item = call(thinker, "sky.look_2", {}, tools=tools, input=[HI, item, result])
    assert hermes(("sea.look", '{"depth": 3}')) in thinker.last_prompt()
    assert (item.namespace, item.name) == (None, "sky.look")


def test_additional_tools_need_no_tools_field(thinker):
    tools = [namespace("functions", custom("exec", "regex", "a+"))]
    added = {"type": "additional_tools", "role": "developer", "tools": tools}
    item = call(thinker, "exec", {"input": "aa"}, input=[added, HI])
    assert (item.type, item.name, item.input) == ("custom_tool_call", "exec", "aa")


def test_a_deferred_tool_can_be_called_once_a_search_has_found_it(thinker):
    sky = namespace("sky", function("look", defer_loading=True))
    tools = [SEARCH, sky]
    search = call(thinker, "tool_search", {"query": "sky"}, tools=tools)
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "sky"})
    [(name, description)] = shown(thinker).items()
    assert name == "tool_search" and "sky: All of sky" in description

    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [sky]}
    for listed in (tools, [SEARCH]):
        item = call(thinker, "sky.look", {"city": "Oslo"}, tools=listed, input=[HI, search, found])
        assert (item.namespace, item.name) == ("sky", "look")
    assert "tool\nYou can now call these tools: sky.look" in thinker.last_prompt()


def test_what_is_hosted_is_left_out_with_a_warning(thinker):
    searched = {"type": "web_search_call", "id": "ws_1", "action": {"type": "search"}}
    tools = [WEB, {"type": "tool_search"}, function("look", defer_loading=True)]
    response = thinker.respond(input=[HI, searched, HI], tools=tools, max_output_tokens=1).json()
    assert [each["param"] for each in response["warnings"]] == ["tools[0]", "tools[1]", "input[1]"]
    assert list(shown(thinker)) == ["look"]


@pytest.mark.parametrize(
    ("tools", "choice"),
    [
        ([WEB, function("look")], WEB),
        ([WEB, function("look")], {"type": "allowed_tools", "mode": "required", "tools": [WEB]}),
        ([WEB], "required"),
    ],
)
def test_a_hosted_tool_cannot_be_demanded(server, tools, choice):
    error = refusal(server.respond(tools=tools, tool_choice=choice))
    assert (error["param"], error["code"]) == ("tool_choice", "unsupported_parameter")


def test_tools_may_be_spelt_as_in_chat(thinker):
    tools = [{"type": "function", "function": {"name": name}} for name in "ab"]
    assert call(thinker, "a", {}, tools=tools, tool_choice=tools[1]).name == "b"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [WEB, custom("a", "regex", "(")]}, "tools[1].format"),
        (
            {"tools": [namespace("n", function("a"), function("b", {"type": 7}, strict=True))]},
            "tools[0].tools[1].parameters",
        ),
        (
            {"input": [HI, {"type": "additional_tools", "tools": [custom("a", "lark", "a b")]}]},
            "input[1].tools[0].format",
        ),
        ({"tools": [function("a"), namespace("functions", function("a"))]}, "tools"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [function("a")], "tool_choice": {"type": "custom", "name": "b"}}, "tool_choice"),
    ],
)
def test_an_error_names_the_tool_where_the_request_has_it(server, fields, param):
    assert refusal(server.respond(**fields))["param"] == param


@pytest.mark.parametrize(
    ("tool", "name", "key"),
    [
        (function("look up"), "look_up", "city"),
        ({"type": "custom", "name": "run"}, "run", "input"),
        (SEARCH, "tool_search", "query"),
    ],
)
def test_a_call_that_was_cut_off_can_be_sent_back(thinker, tool, name, key):
    thinker.model.script = hermes((name, json.dumps({key: "Paris" + "~" * 99})))
    request = {"tools": [tool], "reasoning": {"effort": "none"}, "max_output_tokens": 60}
    response = thinker.respond(**request).json()
    [item] = response["output"]
    assert item["status"] == "incomplete"
    for history in (
        {"input": [HI, item, HI]},
        {"input": [HI, {"id": item["id"]}, HI]},
        {"previous_response_id": response["id"]},
    ):
        assert thinker.respond(**request | history | {"max_output_tokens": 1}).is_success
        assert f'{{"name": "{name}", "arguments": {{"{key}": "Paris~' in thinker.last_prompt()
