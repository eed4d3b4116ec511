"""Confidence, drawn on the reply. The scripted model's probabilities are known exactly."""

import json

from tests.playground.driver import AWKWARD
from tests.server.api.samples import record
from tests.server.api.test_confidence import believing

ORDER = record(
    n={"type": "integer", "maximum": 100},
    name={"type": "string"},
    size={"enum": ["2", "1", "xl"]},
)


def labelled(playground):
    """Each marked value, with its label less the isolates around the model's text."""
    pairs = playground.page.locator(".value").evaluate_all(
        "values => values.map(value => [value.textContent, value.lastChild.dataset.label])"
    )
    return [(text, label.replace("\u2068", "").replace("\u2069", "")) for text, label in pairs]


def test_each_value_has_its_probability_or_what_the_model_wanted(playground, server):
    names, sizes = {"x": 0.4, "y": 0.35, "z": 0.25}, {"2": 0.1, "1": 0.2, "xl": 0.7}
    server.model.script = believing(
        {
            json.dumps({"n": n, "name": name, "size": size}): share * names[name] * sizes[size]
            for n, share in [(250, 0.9), (25, 0.1)]
            for name in names
            for size in sizes
        }
    )
    reply = playground.run(source=json.dumps(ORDER), temperature="0")
    assert playground.text("#content") == reply
    assert labelled(playground) == [("25", 'wanted "250"'), ('"x"', "40%"), ('"xl"', "70%")]
    assert (playground.texts(".overruled"), playground.texts(".doubtful")) == (["25"], ['"x"'])
    assert playground.text("#value-inspector").endswith('overruled: the model began "250".')

    playground.page.press("#marked", "End")
    assert playground.text("#value-inspector").startswith("/size has 70.0% among")
    assert playground.texts(".option") == ["xl 70.0%", "1 20.0%", "2 10.0%"]

    playground.set("regex")
    assert not playground.text("#value-inspector")


def test_values_are_found_wherever_they_stand(playground, server):
    value = {"a/b~": [1, {"1": AWKWARD, "0": None}], "": "a/b~"}
    server.model.script = reply = json.dumps(value, ensure_ascii=False)
    playground.run(source="{}")
    assert playground.text("#content") == reply
    assert [json.loads(text) for text in playground.texts(".value")] == [1, AWKWARD, None, "a/b~"]

    server.model.script = '[1, true, "one two three red"]'
    playground.run(maxTokens="9")
    assert playground.text("#status").startswith("Cut off")
    assert playground.texts(".value") == ["1", "true"]


def test_under_a_trigger_only_the_constrained_text_is_a_value(playground, server):
    server.model.script = 'Hello {"b": 1} is {"a": {"a": 2}}'
    playground.run("triggers", trigger=" is", source=".+")
    assert playground.texts(".value") == [' {"a": {"a": 2}}']
    playground.run(triggerStart="at")
    assert playground.texts(".value") == [' is {"a": {"a": 2}}']
    playground.run(language="json_schema", source="{}", triggerKind="pattern", trigger='{"a": ')
    assert playground.texts(".value") == ["2"]
    assert playground.text("#content") == server.model.script


def test_each_call_has_its_own_values(playground, server):
    calls = [
        {"name": "get_weather", "arguments": {"city": city, "unit": "celsius"}}
        for city in ("Paris", "Rome")
    ]
    server.model.script = f"<tool_call>{json.dumps(calls)}</tool_call>"
    playground.run("tools")
    assert playground.texts("#calls li:first-child .value") == ['"Paris"', '"celsius"']
    assert playground.texts("#calls li:last-child .value") == ['"Rome"', '"celsius"']
