import json

import pytest

from tests.server.api.samples import AGE, UNENFORCEABLE, record, schema_format
from tests.server.live import events, refusal

AGE_TEXT = json.dumps(AGE)
TAG = {
    "type": "structural_tag",
    "structures": [{"begin": "<a>", "schema": AGE, "end": "</a>"}],
    "triggers": ["<a"],
}


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": schema_format(AGE)},
        {"response_format": schema_format(AGE_TEXT, strict=None, description=None)},
        {"response_format": {"type": "json_schema", "schema": AGE}},
        {"response_format": {"type": "json_schema", "json_schema": AGE}},
        {"response_format": {"type": "json_object", "schema": AGE}},
        {"response_format": {"json_schema": {"schema": AGE}}},
        {"response_format": AGE},
        {"response_format": AGE_TEXT},
        {"response_format": {"type": "text"}, "json_schema": AGE},
        {"json_schema": "\ufeff" + AGE_TEXT},
        {"json_schema": {"name": "age", "schema": AGE, "strict": True}},
        {"guided_json": AGE},
        {"structured_outputs": {"json": AGE_TEXT, "regex": None}},
    ],
)
def test_every_spelling_of_a_schema_is_enforced(server, fields):
    assert server.say(**fields) == '{"age": 1}'


@pytest.mark.parametrize(
    "fields",
    [
        {"regex": "gr[e]{2}n"},
        {"guided_regex": "green"},
        {"structured_outputs": {"regex": "green"}},
        {"choice": ["green"]},
        {"guided_choice": ["green"]},
        {"structured_outputs": {"choice": ["green"]}},
        {"grammar": '\ufeffroot ::= "gr" rest\r\n# the rest\r\nrest ::= "een"\r\n'},
        {"ebnf": 'root ::= "green"'},
        {"guided_grammar": 'root ::= "green"'},
        {"structured_outputs": {"grammar": 'root ::= "green"'}},
        {"guided_grammar": '# note: GBNF\nroot ::= "green" | "~:"{0} "green"'},
        {"lark": '\ufeffstart: "gr" REST\r\n// the rest\r\nREST: /e{2}n/\r\n'},
        {"guided_grammar": '\ufeff\n  // not ::=\n  ?start: "green" "::="~0'},
        {"structured_outputs": {"grammar": '%import common.WS\nstart: "green"'}},
        {
            "choice": ["green"],
            "grammar_lazy": False,
            "grammar_triggers": [{"type": 1, "value": "x"}],
        },
    ],
)
def test_every_spelling_of_a_text_constraint_is_enforced(server, fields):
    assert server.say(**fields) == "green"


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": TAG},
        {"structural_tag": TAG},
        {"structured_outputs": {"structural_tag": json.dumps(TAG)}},
    ],
)
def test_every_spelling_of_a_structural_tag_is_enforced(server, fields):
    server.model.script = "one <a>no"
    assert server.say(**fields).startswith('one <a>{"age": 1}</a>')


@pytest.mark.parametrize(
    "fields",
    [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}],
)
def test_json_object_is_an_object(server, fields):
    server.model.script = "[1]"
    assert server.say(**fields) == "{}"


@pytest.mark.parametrize(
    "fields",
    [
        {"regex": " blue", "triggers": [{"word": "is"}]},
        {"regex": "is blue", "triggers": [{"word": "is", "include": True}]},
        {"regex": "s blue", "triggers": [{"pattern": "t i(s)"}]},
        {
            "regex": "is blue",
            "grammar_lazy": True,
            "grammar_triggers": [{"type": 1, "value": "is"}],
        },
        {
            "regex": "is blue",
            "grammar_lazy": True,
            "grammar_triggers": [{"type": 2, "value": "i[s]"}],
        },
        {
            "regex": "is blue",
            "grammar_lazy": True,
            "grammar_triggers": [{"type": 3, "value": ".* (is)"}],
        },
    ],
)
def test_a_trigger_starts_the_constraint(server, fields):
    server.model.script = "it is red"
    assert server.say(**fields) == "it is blue"
    server.model.script = "no match"
    assert server.say(**fields) == "no match"


def test_a_token_may_be_the_trigger(server):
    server.model.script = "it is red"
    token = server.model.tokenizer.ids[b" is"]
    assert server.say(regex=" blue", triggers=[{"token": token}]) == "it is blue"
    theirs = [{"type": 0, "value": " is", "token": token}]
    fields = {"grammar_lazy": True, "grammar_triggers": theirs, "preserved_tokens": [" is"]}
    assert server.say(regex=" is blue", **fields) == "it is blue"


def test_json_options_widen_the_servers_defaults(server):
    schema = {"type": "object", "properties": {"a": {"const": 1}, "b": {"const": 2}}}
    for option, text in [
        ({"whitespace": "flexible"}, '{\n  "a": 1\n}'),
        ({"whitespace": "compact"}, '{"a":1}'),
        ({"extra_keys": "allow"}, '{"a": 1, "c": 3}'),
    ]:
        server.model.script = text
        assert server.say(json_schema=schema, json_options=option) == text
        assert server.say(json_schema=schema) != text


@pytest.mark.parametrize(
    ("required", "options", "keys"),
    [
        ([], {}, "ba"),
        (["b"], {}, "ba"),
        (["a", "b"], {}, "ab"),
        ([], {"key_order": "declared"}, "b"),
        (["a", "b"], {"key_order": "any"}, "ba"),
    ],
)
def test_only_required_keys_keep_their_order_unless_told(server, required, options, keys):
    schema = record(a={"const": 1}, b={"const": 2}) | {"required": required}
    server.model.script = '{"b": 2, "a": 1}'
    assert "".join(json.loads(server.say(json_schema=schema, json_options=options))) == keys


def test_the_grammar_cache_tells_apart_schemas_that_compare_equal(server):
    one, two = {"const": 1}, {"const": 2}
    for properties, text in [
        ({"a": one, "b": two}, '{"a": 1, "b": 2}'),
        ({"b": two, "a": one}, '{"b": 2, "a": 1}'),
        ({"a": {"const": True}, "b": two}, '{"a": true, "b": 2}'),
    ]:
        assert server.say(json_schema=record(**properties) | {"required": ["a", "b"]}) == text


@pytest.mark.parametrize("number", ["0.1", "0.10000000000000000000001", "1234567890123456789.5"])
def test_decimals_are_enforced_as_written(server, number):
    schema = f'{{"type": "number", "minimum": {number}, "maximum": {number}}}'
    server.model.script = number
    for given in (schema, json.dumps(schema)):
        body = f'{{"prompt": "a", "json_schema": {given}}}'
        assert (
            server.http.post("/v1/completions", content=body).json()["choices"][0]["text"] == number
        )


def test_on_limit_close_ends_in_valid_json(server):
    server.model.script = json.dumps({"name": "one two three " * 20})
    fields = {"json_schema": record(name={"type": "string"}), "on_limit": "close"}
    [choice] = server.chat(**fields, max_tokens=12).json()["choices"]
    assert choice["finish_reason"] == "length"
    assert json.loads(choice["message"]["content"])["name"].startswith("one two")

    error = refusal(server.chat(**fields, max_completion_tokens=2))
    assert (error["code"], error["param"]) == ("limit_too_small", "max_completion_tokens")


def test_only_an_explicit_strict_false_relaxes_a_keyword(server):
    schema = record(code=UNENFORCEABLE)
    error = refusal(server.chat(response_format=schema_format(schema)))
    assert (error["param"], error["location"]) == ("response_format", "/properties/code/pattern")

    relaxed = schema_format(schema, strict=False)
    [warning] = server.chat(response_format=relaxed).json()["warnings"]
    assert (warning["param"], warning["location"]) == (error["param"], error["location"])
    first, *rest = events(server.chat(response_format=relaxed, stream=True))
    assert first["warnings"] == [warning]
    assert not any("warnings" in chunk for chunk in rest)


def test_a_described_schema_is_shown_to_the_model_unless_turned_off(server):
    described = schema_format(record(age={"type": "integer", "description": "in moons"}))
    server.say(response_format=described)
    assert "in moons" in server.model.prompts[-1]
    server.say(response_format=described, describe_schema=False)
    assert "in moons" not in server.model.prompts[-1]
    server.say(response_format=schema_format(AGE, description="a pet's age"))
    assert "a pet's age" in server.model.prompts[-1]


@pytest.mark.parametrize(
    ("fields", "shown"),
    [({}, ["age"]), ({"describe_schema": True}, ["age", "150"]), ({"describe_schema": False}, [])],
)
def test_how_much_of_a_plain_schema_is_shown(server, fields, shown):
    server.say(json_schema=record(age={"type": "integer", "maximum": 150}), **fields)
    assert [word for word in ("age", "150") if word in server.model.prompts[-1]] == shown


def test_a_refused_regex_gives_its_offset(server):
    error = refusal(server.chat(guided_regex=r"é(a)\1"))
    assert (error["param"], error["code"]) == ("guided_regex", "invalid_constraint")
    assert error["location"] == 5


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"regex": "a", "choice": ["a"]}, "choice"),
        ({"regex": "", "response_format": {"type": "json_object"}}, "regex"),
        ({"grammar": 'root ::= "a"', "guided_json": AGE}, "guided_json"),
        ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs.choice"),
        (
            {"structured_outputs": {"whitespace_pattern": " *"}},
            "structured_outputs.whitespace_pattern",
        ),
        ({"regexp": "a"}, "regexp"),
        ({"choice": []}, "choice"),
        ({"grammar": ""}, "grammar"),
        ({"grammar": 'start: "a"'}, "grammar"),
        ({"lark": 'root ::= "a"'}, "lark"),
        ({"lark": 'start: "a"', "grammar": 'root ::= "a"'}, "lark"),
        ({"json_schema": False}, "json_schema"),
        ({"json_schema": "{"}, "json_schema"),
        ({"json_schema": [1]}, "json_schema"),
        ({"json_schema": {"$ref": "other.json"}}, "json_schema"),
        ({"response_format": {"type": "json"}}, "response_format"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"response_format": {"type": "text", "schema": AGE}}, "response_format.schema"),
        ({"json_schema": {"name": "a", "shema": AGE}}, "json_schema.schema"),
        ({"json_schema": {"strict": True, "shema": AGE}}, "json_schema.schema"),
        ({"json_options": {"whitespace": "wide"}}, "json_options.whitespace"),
        ({"triggers": [{"word": "a"}]}, "triggers"),
        ({"regex": "a", "triggers": [{"word": "a", "token": 5}]}, "triggers[0]"),
        ({"regex": "a", "triggers": [{"word": "("}, {"pattern": "("}]}, "triggers[1]"),
        ({"regex": "a", "triggers": [{"token": 10**6}]}, "triggers[0]"),
        ({"regex": "a", "triggers": [{"word": "b", "include": True}]}, "triggers"),
        (
            {"regex": "a", "grammar_lazy": True, "grammar_triggers": [{"type": 2, "value": "("}]},
            "grammar_triggers[0]",
        ),
        ({"regex": "a", "grammar_lazy": True}, "grammar_triggers"),
        ({"regex": "a", "grammar_triggers": [{"type": 1, "value": "a"}]}, "grammar_lazy"),
        ({"grammar_lazy": True, "grammar_triggers": [{"type": 0}]}, "grammar_triggers[0].token"),
        ({"preserved_tokens": ["<|im_start|>"]}, "preserved_tokens"),
    ],
)
def test_a_constraint_is_refused_rather_than_dropped(server, fields, param):
    steps = len(server.model.batches)
    error = refusal(server.chat(**fields, stream=True))
    assert error["param"] == param
    assert error["message"].startswith(f"{param}: ")
    assert len(server.model.batches) == steps


@pytest.mark.parametrize(
    "response_format",
    [
        {"type": "json_object", "schema": {"name": "reply", "schema": AGE}},
        {"type": "json_schema", "json_schema": {"schema": {"name": "reply", "schema": AGE}}},
        {
            "type": "structural_tag",
            "format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": AGE}},
        },
    ],
)
def test_an_envelope_where_a_bare_schema_belongs_does_not_allow_anything(server, response_format):
    server.model.script = "5"
    assert json.loads(server.say(response_format=response_format)).keys() == {"age"}
