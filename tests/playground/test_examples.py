"""Each example, untouched. The model is scripted: a real one might never fire the trigger."""

import json
import re

import jsonschema
import lark


def test_every_example_finishes_with_a_valid_reply(playground, server):
    def run(tab, script=""):
        server.model.script = script
        reply = playground.run(tab)
        assert playground.text("#status").startswith("Finished"), reply
        assert not playground.texts(".note")
        return reply, playground.page.input_value("#source")

    reply, pattern = run("regex")
    assert re.fullmatch(pattern, reply)

    reply, schema = run("schema")
    jsonschema.validate(json.loads(reply), json.loads(schema))

    reply, _ = run("grammar")
    assert re.fullmatch(r"SELECT [a-z, ]+ FROM users WHERE \w+ [<=>] (\d+|'.+');", reply)

    reply, grammar = run("lark", "12 + 3 * 7")
    lark.Lark(grammar).parse(reply)

    reply, pattern = run("triggers", "It is Paris (population: 2.1 million).")
    fired = re.search(playground.page.input_value("#trigger"), reply)
    assert re.fullmatch(pattern, reply[fired.end() :])
    assert playground.page.locator("#tokens .trigger").count() == 1

    _, tools = run("tools")
    functions = {tool["function"]["name"]: tool["function"] for tool in json.loads(tools)}
    name = playground.texts("#calls b")[0]
    arguments = playground.texts("#calls li")[0].removeprefix(name)
    jsonschema.validate(json.loads(arguments), functions[name]["parameters"])
