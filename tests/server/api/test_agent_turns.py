"""What agents ask of a turn, from the request to the reply."""

import json
import re

import pytest

from gramserve import limits
from tests.server.api.samples import record
from tests.server.live import refusal
from tests.server.scripted import END

LAMP = record(on={"type": "boolean"})
NOTHING = record(room={"enum": []})


def function(name, parameters, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def continued(text):
    messages = [{"role": "user", "content": "Go on."}, {"role": "assistant", "content": text}]
    return {"messages": messages, "continue_final_message": True}


def test_ignore_eos_goes_on_until_the_limit_or_the_end_of_the_constraint(server):
    server.model.script = lambda prompt, reply: {END: 0.9, "1": 0.1}
    assert server.say(ignore_eos=True, max_tokens=5) == "11111"
    assert server.say(ignore_eos=True, max_tokens=5, regex="1{1,3}") == "111"
    end = server.model.tokenizer.ids[END.encode()]
    assert server.say(ignore_eos=True, stop_token_ids=[end], regex="1+", temperature=0) == "1"


def test_a_stop_token_out_of_range_is_refused(server):
    assert refusal(server.chat(stop_token_ids=[10**6]))["param"] == "stop_token_ids"


def test_a_prefill_is_continued_under_the_constraint_of_the_whole(thinker):
    thinker.model.script = ' true, "b": false}'
    schema = record(a={"type": "boolean"}, b={"type": "boolean"}, c={"type": "boolean"})
    schema["required"] = ["a", "b"]
    request = continued('{"c": true, "a":') | {"json_schema": schema, "key_order": "any"}
    [choice] = thinker.chat(**request, confidence=True).json()["choices"]
    assert choice["message"]["content"] == ' true, "b": false}'
    assert thinker.model.prompts[0].endswith('<think>\n\n</think>\n\n{"c": true, "a":')
    options = {each["path"]: max(o := each["options"], key=o.get) for each in choice["confidence"]}
    assert options == {"/a": "true", "/b": "false"}


def test_a_prefill_that_breaks_the_constraint_is_refused(server):
    error = refusal(server.chat(**continued("Sure! {"), json_schema=LAMP))
    assert error["param"] == "messages"
    assert "'Sure! {' at character 0" in error["message"]


@pytest.mark.parametrize("on_limit", ["truncate", "close"])
def test_a_last_space_is_neither_lost_nor_doubled(server, on_limit):
    server.model.script = lambda prompt, reply: {END: 0.9, " red": 0.06, "red": 0.04}
    request = continued("It is ") | {"regex": "It is +(red|blue)", "on_limit": on_limit}
    [choice] = server.chat(**request, confidence=True, temperature=0).json()["choices"]
    assert choice["message"]["content"] == ("red" if on_limit == "truncate" else " red")
    assert choice["confidence"][0]["probability"] > 0.3
    assert server.http.post("/apply-template", json=request).json()["prompt"].endswith("It is ")


def test_a_tool_that_nothing_satisfies_is_left_out_with_a_warning(server):
    tools = [
        function("no_room", NOTHING),
        function("no_object", {"type": "string"}),
        function("Set Lamp", LAMP),
        function("one", record(n={"type": "integer", "enum": [1]})),
        function("no_one", record(n={"type": "integer", "enum": [True]})),
    ]
    server.model.script = '<tool_call>[{"name": "Set_Lamp", "arguments": {"on": true}}]</tool_call>'
    for choice in ("auto", "required", {"type": "function", "function": {"name": "Set Lamp"}}):
        reply = server.chat(tools=tools, tool_choice=choice).json()
        assert [each["param"][:8] for each in reply["warnings"]] == [
            f"tools[{i}]" for i in (0, 1, 4)
        ]
        [call] = reply["choices"][0]["message"]["tool_calls"]
        assert call["function"] == {"name": "Set Lamp", "arguments": json.dumps({"on": True})}
    body = {"messages": [{"role": "user", "content": "Hello"}], "tools": tools}
    prompt = server.http.post("/apply-template", json=body).json()["prompt"]
    assert prompt in server.model.prompts
    assert re.findall(r'"name": "(\w+)", "description"', prompt) == ["Set_Lamp", "one"]


@pytest.mark.parametrize("parameters", [NOTHING, {"type": "string"}])
def test_it_stays_an_error_if_the_tool_is_strict_or_demanded(server, parameters):
    others = [function("gone", {"type": "null"}), function("lamp", LAMP)]
    named = {"type": "function", "function": {"name": "bad"}}
    for more, choice in (({"strict": True}, "auto"), ({}, named)):
        tools = [*others, function("bad", parameters, **more)]
        error = refusal(server.chat(tools=tools, tool_choice=choice))
        assert (error["param"][:8], error["code"]) == ("tools[2]", "constraint_unsatisfiable")


def test_only_so_many_tools_are_left_out(server, monkeypatch):
    monkeypatch.setattr(limits, "UNSATISFIABLE_TOOLS", 2)
    tools = [function(name, record(**{name: {"enum": []}})) for name in "abc"]
    assert len(server.chat(tools=tools[:2]).json()["warnings"]) == 2
    assert refusal(server.chat(tools=tools))["code"] == "constraint_unsatisfiable"
