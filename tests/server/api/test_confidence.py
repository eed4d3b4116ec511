"""Confidence, on a scripted model whose probabilities are known exactly."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gramserve.chat import DIALECTS
from gramserve.chat.dialects import PastCall, write_calls
from gramserve.runtime import Runtime
from gramserve.runtime.confidence import Assessor
from gramserve.settings import Settings
from tests.server.api.samples import AGE, HELLO, THOUGHT, hermes, record, tool
from tests.server.live import LiveServer, events, wait_for
from tests.server.scripted import END, ScriptedModel

COLOUR = {"enum": ["red", "redder", "blue"]}


def believing(texts):
    """A script that writes each text with its probability, by bytes but for ` null`."""

    def script(prompt, reply):
        weights = {}
        for text, weight in texts.items():
            if text.startswith(reply):
                rest = text[len(reply) :]
                piece = " null" if rest.startswith(" null") else rest[:1] or END
                weights[piece] = weights.get(piece, 0) + weight
        return weights or {END: 1, "}": 0.9, '"': 0.8, ",": 0.7}

    return script


def confidence(server, script, **fields):
    server.model.script = script
    response = server.chat(**{"temperature": 0, "confidence": True} | fields)
    assert response.status_code == 200, response.text
    [choice] = response.json()["choices"]
    return choice["message"]["content"], choice["confidence"]


def test_each_scalar_has_an_entry_at_its_json_pointer(server):
    value = {"a/b": [1, {"~": "x"}, []], 'q"': None, "é": {"n": -2.5, "t": "}],\\"}}
    text, entries = confidence(server, json.dumps(value, ensure_ascii=False), json_schema={})
    assert json.loads(text) == value
    assert [entry["path"] for entry in entries] == ["/a~1b/0", "/a~1b/1/~0", '/q"', "/é/n", "/é/t"]
    for entry in entries:
        assert entry == {"path": entry["path"], "probability": pytest.approx(1), "overruled": False}


def test_the_probability_is_of_the_whole_value_among_the_allowed_ones(server):
    beliefs = {'{"age": 35}': 0.3, '{"age": 356}': 0.1, '{"age": 47}': 0.2, '{"age": null}': 0.4}
    text, [entry] = confidence(server, believing(beliefs), json_schema=AGE)
    assert (text, entry["overruled"]) == ('{"age": 35}', False)
    assert entry["probability"] == pytest.approx(0.3 / 0.6, abs=1e-3)


def test_spellings_add_up_and_layout_is_no_doubt(server):
    next_token = {
        "": {'{"': 1},
        '{"': {"city": 1},
        '{"city': {'":': 1},
        '{"city":': {' "': 0.5, " ": 0.3, '"': 0.2},
        '{"city": "': {"the": 0.5, "th": 0.2, "t": 0.1, "a": 0.2},
        '{"city": "the': {'"}': 0.4, '"': 0.3, " ": 0.3},
    }
    text, [entry] = confidence(
        server,
        lambda prompt, reply: next_token.get(reply, {END: 1}),
        json_schema=record(city={"type": "string"}),
        json_options={"whitespace": "flexible"},
    )
    assert text == '{"city": "the"}'
    assert entry["probability"] == pytest.approx(0.8 * 0.7, abs=1e-3)


@pytest.mark.parametrize(
    ("schema", "meant", "wanted"),
    [
        ({"type": "integer", "maximum": 100}, "250", "250"),
        ({"type": "number", "minimum": 1}, "-45.2", "-"),
        ({"type": "integer"}, "7.5", "7."),
        ({"type": "integer", "maximum": 100}, "2e6", "2e"),
        ({"type": "string", "maxLength": 3}, '"abcd"', "abcd"),
        ({"type": "string", "pattern": "^INV-[0-9]$"}, '"PO-1"', "P"),
        (COLOUR, '"purple"', "p"),
        ({"const": "xyz"}, '"xqz"', "xq"),
        ({"type": "boolean"}, "null", "null"),
    ],
)
@pytest.mark.parametrize("after", [{}, {"z": {"const": 1}}])
def test_a_value_that_the_schema_refuses_is_overruled(server, schema, meant, wanted, after):
    script = believing({'{"v": ' + meant + (', "z": 1}' if after else "}"): 1})
    _, entries = confidence(server, script, json_schema=record(v=schema, **after), max_tokens=40)
    assert (entries[0]["overruled"], entries[0]["wanted"]) == (True, wanted)


def test_a_token_that_was_mended_away_counts_as_refused(server):
    next_token = {"": {'"': 1}, '"': {"j": 1}, '"j': {'"': 0.5, "o": 0.4, "@": 0.1}}
    text, [entry] = confidence(
        server,
        lambda prompt, reply: next_token.get(reply, {'"': 0.6, "a": 0.3, ".": 0.1}),
        json_schema={"type": "string", "pattern": "^[a-z]+@$"},
    )
    assert (text, entry["overruled"]) == ('"j@"', True)
    assert entry["probability"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("fields", "meant", "allowed", "wanted"),
    [
        ({"regex": r"\d{2}"}, "250", "25", "250"),
        ({"regex": r"\d{2}"}, "25.", "25", None),
        ({"choice": ["xy", "z"]}, "Xy", "xy", None),
        ({"choice": ["xy", "z"]}, " xy", "xy", None),
        ({"regex": r"\d-\d"}, "3.4", "3-4", None),
        ({"regex": r"\d-\d"}, "34", "3-4", None),
        ({"regex": r"\d-\d"}, "35", "3-4", "35"),
        ({"regex": r"\d\d"}, "3.4", "34", "3."),
        ({"choice": ["x_y", "z"]}, "x y", "x_y", None),
        ({"grammar": 'root ::= "a" | "b"'}, "c", "a", "c"),
        ({"json_schema": AGE}, '{"age": "3"}', '{"age": 3}', None),
        ({"json_schema": AGE}, '{"age": [3]}', '{"age": 3}', None),
        ({"json_schema": AGE}, "```json", '{"age": 3}', None),
    ],
)
def test_only_another_value_counts_as_overruled(server, fields, meant, allowed, wanted):
    text, [entry] = confidence(server, believing({meant: 0.9, allowed: 0.1}), **fields)
    assert (text, entry["overruled"], entry.get("wanted")) == (allowed, wanted is not None, wanted)


@pytest.mark.parametrize("memory", ["full", "recurrent", 8])
def test_options_are_scored_to_their_end(own_server, memory):
    # Greedy decoding follows "x", which two options share, and misses the likeliest one.
    server = own_server(ScriptedModel(memory=memory))
    beliefs = {"xz": 0.3, "xzq": 0.25, "j": 0.35, "k": 0.1}
    expected = pytest.approx({"j": 0.35 / 0.9, "xz": 0.3 / 0.9, "xzq": 0.25 / 0.9}, abs=1e-3)

    text, [entry] = confidence(server, believing(beliefs), choice=["xz", "xzq", "j"])
    assert (text, entry["path"], entry["options"]) == ("xz", "", expected)
    assert list(entry["options"]) == ["j", "xz", "xzq"]
    assert entry["probability"] == entry["options"]["xz"]

    in_json = {f'["{key}"]': weight for key, weight in beliefs.items()}
    schema = {"type": "array", "items": {"enum": ["xz", "xzq", "j"]}, "minItems": 1}
    text, [entry] = confidence(server, believing(in_json), json_schema=schema)
    assert (text, entry["options"]) == ('["xz"]', expected)


@pytest.mark.parametrize(
    ("schema", "value", "options"),
    [
        ({"type": "boolean"}, True, {"true", "false"}),
        ({"$ref": "#/$defs/colour"}, "red", {"red", "redder", "blue"}),
        ({"anyOf": [COLOUR, {"type": "null"}]}, None, {"red", "redder", "blue", "null"}),
        (COLOUR | {"maxLength": 4}, "red", {"red", "blue"}),
        ({"enum": [1, 10, 2.5]}, 1, {"1", "10", "2.5"}),
        ({"enum": [2, 1e-05, 1e21]}, 2, {"2", "1e-05", "1e+21"}),
        ({"enum": list(range(64))}, 7, set(map(str, range(64)))),
        ({"enum": list(range(65))}, 7, set()),
        ({"anyOf": [COLOUR, {"type": "string"}]}, "red", set()),
        ({"anyOf": [{"const": 1}, {"type": "number", "minimum": 1, "maximum": 1.5}]}, 1, set()),
        ({"type": "integer", "minimum": 1, "maximum": 5}, 3, set()),
    ],
)
def test_which_values_have_options(server, schema, value, options):
    whole = record(v=schema) | {"$defs": {"colour": COLOUR}}
    _, [entry] = confidence(server, json.dumps({"v": value}), json_schema=whole)
    assert entry.get("options", {}).keys() == options
    if options:
        assert sum(entry["options"].values()) == pytest.approx(1)
        assert entry["probability"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("ending", ["", "</assistant>"])
def test_the_end_of_a_turn_is_no_part_of_a_value(ending):
    model = ScriptedModel()
    runtime = Runtime("scripted", model.backend, dialect="laguna-s")
    with closing(LiveServer(runtime, Settings())) as server:
        server.model = model
        _, [entry] = confidence(server, "sis" + ending, choice=["sis", "sister"])
    assert entry["probability"] > 0.99
    assert (list(entry["options"]), entry["overruled"]) == (["sis", "sister"], False)


@pytest.mark.parametrize("dialect", ["hermes", "gpt-oss", "qwen-xml", "glm-4.7", "gemma-4"])
def test_the_values_of_calls_in_every_notation(dialect):
    form = DIALECTS[dialect].calls
    arguments = {"a": "a", "n": 250, "deep": {"c": ["blue"], "x": 1}, "ok": True, "c": "red"}
    parameters = record(
        a={"type": "string"},
        n={"type": "integer"},
        deep=record(c={"type": "array", "items": COLOUR}, x={"type": "integer"}),
        ok={"type": "boolean"},
        c=COLOUR,
    )
    count = 1 if form.separator is None else 2
    model = ScriptedModel(write_calls(form, [PastCall("abcdefghi", "f", arguments)] * count))
    server = LiveServer(Runtime("scripted", model.backend, dialect=dialect), Settings())
    server.model = model
    try:
        fields = {"tools": [tool("f", parameters)], "tool_choice": "required"}
        _, entries = confidence(server, model.script, **fields)
        paths = ["/a", "/n", "/deep/c/0", "/deep/x", "/ok", "/c"]
        assert [(e["call"], e["path"]) for e in entries] == [
            (call, path) for call in range(count) for path in paths
        ]
        assert [len(entry.get("options", ())) for entry in entries[:6]] == [0, 0, 3, 0, 2, 3]
        assert all(entry["probability"] > 0.99 and not entry["overruled"] for entry in entries)

        parameters["properties"]["n"]["maximum"] = 100
        _, entries = confidence(server, model.script, **fields, max_tokens=300, on_limit="close")
        assert [entry.get("wanted") for entry in entries[:2]] == [None, "250"]
    finally:
        server.close()


def test_thinking_and_free_text_have_no_entries(thinker):
    assert confidence(thinker, THOUGHT + "Hello")[1] == []
    _, [entry] = confidence(
        thinker, b"\xff\xff" + THOUGHT.encode() + b'{"age": 7}', json_schema=AGE
    )
    assert (entry["path"], entry["probability"]) == ("/age", pytest.approx(1))
    assert confidence(thinker, THOUGHT + "No.", tools=[tool("f", AGE)])[1] == []
    _, [entry] = confidence(
        thinker, THOUGHT + "Hi\n" + hermes(("f", '{"age": 7}')), tools=[tool("f", AGE)]
    )
    assert (entry["call"], entry["path"]) == (0, "/age")


@pytest.mark.parametrize("trigger", [{"word": "So: "}, {"word": '{"age"', "include": True}])
def test_after_a_trigger(server, trigger):
    fields = {"json_schema": AGE, "triggers": [trigger]}
    _, [entry] = confidence(server, 'It is {7}. So: {"age": 7}', **fields)
    assert (entry["path"], entry["probability"]) == ("/age", pytest.approx(1))
    assert confidence(server, "It never fires.", **fields)[1] == []


def test_a_reply_that_is_cut_short_has_its_whole_values(server):
    text, entries = confidence(server, '[1, "a", 789789]', json_schema={}, max_tokens=10)
    assert text.startswith('[1, "a", 7')
    assert [entry["path"] for entry in entries] == ["/0", "/1"]
    assert confidence(server, "789789", regex=r"\d{6}", max_tokens=3) == ("789", [])


def test_every_protocol_whole_and_streamed(server):
    server.model.script = believing({"red": 0.75, "blue": 0.25})
    fields = {"choice": ["red", "blue"], "confidence": True, "temperature": 0}

    def post(path, **more):
        return server.http.post(path, json=fields | more)

    found = []
    for path, body in [
        ("/v1/chat/completions", {"messages": HELLO}),
        ("/v1/completions", {"prompt": "a"}),
    ]:
        found += [choice["confidence"] for choice in post(path, **body, n=2).json()["choices"]]
        *earlier, last = (chunk["choices"][0] for chunk in events(post(path, **body, stream=True)))
        assert not any("confidence" in choice for choice in earlier)
        found.append(last["confidence"])
    found.append(post("/v1/responses", input="a").json()["confidence"])
    found.append(
        events(post("/v1/responses", input="a", stream=True))[-1]["response"]["confidence"]
    )
    assert found == [found[0]] * 8
    assert found[0][0]["options"].keys() == {"red", "blue"}
    assert "confidence" not in server.chat(choice=["red"]).json()["choices"][0]


@pytest.mark.parametrize("memory", ["full", "recurrent"])
def test_asking_changes_no_reply_and_a_crowd_changes_no_confidence(own_server, memory):
    def undecided(prompt, reply):
        rng = random.Random(reply)
        return {piece: rng.random() for piece in ["1", "2", "r", "b", "d", '"', ",", " ", "t", "}"]}

    server = own_server(ScriptedModel(undecided, memory=memory, size=256, max_batch=7))
    schema = record(
        n={"type": "integer", "maximum": 99}, c=COLOUR, s={"type": "string", "maxLength": 3}
    )
    fields = {"json_schema": schema, "seed": 1, "describe_schema": False}
    plain = server.chat(**fields, n=12).json()
    asked = server.chat(**fields, n=12, confidence=True).json()
    assert [c["message"] for c in asked["choices"]] == [c["message"] for c in plain["choices"]]
    [alone] = server.chat(**fields, confidence=True, logprobs=True).json()["choices"]
    assert alone["confidence"] == asked["choices"][0]["confidence"]


def test_keys_cost_no_logits_and_no_step(own_server):
    schema = record(**{name * 8: {"type": "string"} for name in "wxyz"})
    reply = json.dumps({name * 8: "q" for name in "wxyz"})
    costs = []
    for asked in (False, True):
        server = own_server(ScriptedModel(reply))
        assert server.say(json_schema=schema, confidence=asked) == reply
        spans = [span for batch in server.model.batches for span in batch]
        costs.append((len(spans), sum(span.outputs + len(span.more_outputs) for span in spans)))
    (steps, rows), (steps_asked, rows_asked) = costs
    assert steps_asked == steps
    assert rows_asked <= rows + 4


def test_options_are_scored_though_the_queue_is_full_and_the_server_drains(own_server):
    server = own_server(ScriptedModel(believing({"x": 0.5, "z": 0.5}), parallel=1), max_queue=1)
    server.model.pause()
    with ThreadPoolExecutor(2) as pool:
        asked = [pool.submit(server.chat, choice=["x", "z"], confidence=True) for _ in range(2)]
        wait_for(lambda: server.engine.stats().running + server.engine.stats().waiting == 2)
        server.engine.drain(30)
        server.model.resume()
    replies = [each.result().json() for each in asked]
    for reply in replies:
        assert reply["choices"][0]["confidence"][0]["options"] == {"x": 0.5, "z": 0.5}
    assert server.engine.stats().prompt_tokens == 2 * replies[0]["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("regex", "reply", "other"), [(r"\d(\.\d)?", "3", "3.5"), (" ?x", " x", "x")]
)
def test_under_a_regex_every_byte_is_part_of_the_value(server, regex, reply, other):
    text, [entry] = confidence(server, believing({reply: 0.6, other: 0.4}), regex=regex)
    assert (text, entry["probability"]) == (reply, pytest.approx(0.6))


def test_options_after_a_character_of_several_tokens(server):
    def script(prompt, reply):
        return {"x": 0.9, "z": 0.1} if reply == "A：" else "A：x"

    _, [entry] = confidence(server, script, choice=["x", "z"], triggers=[{"word": "A："}])
    assert entry["options"]["x"] > 0.899


def test_options_leave_other_conversations_cached(own_server):
    server = own_server(ScriptedModel("x", parallel=8))

    def cached(letter):
        body = {"prompt": letter * 20, "max_tokens": 1}
        return server.http.post("/v1/completions", json=body).json()["timings"]["cache_n"]

    assert not any(map(cached, "ABCDEFGHIJKLM"))
    confidence(server, "x", choice=list("qxzjkvwy"))
    assert all(map(cached, "ABCDEFGHIJKLM"))


def test_no_choice_goes_unread_while_another_is_assessed(server, monkeypatch):
    idle, assess = [], Assessor.assess
    monkeypatch.setattr(
        Assessor, "assess", lambda *given: idle.append(server.is_idle()) or assess(*given)
    )
    server.model.script = lambda prompt, reply: "x" * (100 if prompt == "long" else 1)
    server.model.step_seconds = 0.002
    body = {"prompt": ["short", "long"], "regex": "x+", "confidence": True}
    assert server.http.post("/v1/completions", json=body).is_success
    assert idle == [True, True]
