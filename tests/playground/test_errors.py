"""A refusal is shown at the place that caused it."""

import json

import pytest
from playwright.sync_api import expect

from tests.server.test_check import check

REMOTE = '"$ref": "other.json"'
TOOL = '{"type": "function", "function": {"name": "%s", "strict": %s, "parameters": %s}}'
CLOSED = '"type": "object", "properties": {"name": {}, "city": {}}, "additionalProperties": false'
UNENFORCEABLE = f'{{"type": "object", "properties": {{"a/b~": {{{REMOTE}}}}}}}'


def assert_placed(playground, marked, control="source", **settings):
    """`marked` is the control's text, with the place to be shown between « and »."""
    before, fault, after = marked.replace("»", "«").split("«")
    playground.run(**settings, **{control: before + fault + after})
    assert playground.selection() == (control, before, fault)
    assert playground.note(f"{control}[aria-invalid]", "mark") == fault.split("\n")[0]
    line, column = before.count("\n") + 1, len(before.split("\n")[-1]) + 1
    assert playground.text(".error b") == f"Error at line {line}, column {column}"


def test_byte_offsets(playground):
    assert_placed(playground, r"é中😀(a)«\»1", tab="regex")
    assert_placed(playground, 'root ::= "é😀" more\nmore ::= "中" «a»bsent', tab="grammar")
    assert_placed(playground, "\ufeffroot ::= «a»bsent")
    assert_placed(playground, '\ufeffstart: "é😀" more\nmore: "中" «a»bsent', tab="lark")


def test_a_trigger_is_told_from_its_constraint(playground):
    assert_placed(playground, r"😀(a)«\»1", "trigger", tab="triggers", triggerKind="pattern")
    assert playground.text(".error p").startswith("triggers[0]: ")
    for token in ("99999", "go"):
        playground.run(triggerKind="token", trigger=token)
        assert playground.note("trigger[aria-invalid]").startswith("triggers[0]")
    assert_placed(playground, r"é(a)«\»1", triggerKind="pattern", trigger="go")


def test_json_pointers(playground):
    schema = UNENFORCEABLE.replace(REMOTE, f"\n  «{REMOTE}»")
    assert_placed(playground, schema)
    assert_placed(playground, f'{{"name": "envelope", "schema": {schema}}}')
    assert_placed(playground, f'{{"title": "😀", "anyOf": [{{"type": "null"}}, {{«{REMOTE}»}}]}}')
    tools = [TOOL % ("f", "true", "{}"), TOOL % ("g", "true", schema)]
    assert_placed(playground, f"[{', '.join(tools)}]", tab="tools")


@pytest.mark.parametrize(
    ("language", "marked"),
    [
        ("grammar", 'root ::= a b\na ::= «"»x\nb ::= "y"'),
        ("grammar", "root ::= a b\na ::= «[»a-z+\nb ::= [0-9]"),
        ("grammar", 'root ::= a b\na ::= «(»"x" | "y"\nb ::= "z"'),
        ("schema", '{"properties": {\n  "name": {},\n  «"city": "string"»\n}}'),
        ("schema", '{"json_schema": {"schema": {\n  «"type": "str"»}}}'),
        ("schema", f'{{{CLOSED},\n  "required": [\n    "name",\n    «"cty"»\n  ]\n}}'),
    ],
)
def test_the_page_and_the_check_command_agree(playground, language, marked):
    assert_placed(playground, marked, tab=language)
    before, rest = marked.replace("»", "").split("«")
    _, (verdict, line, caret) = check(f"--{language}", before + rest)
    assert verdict.partition(": ")[2] == playground.note("source").partition(": ")[2]
    assert line.startswith(f"  {len(before.splitlines())} | ")
    assert line[caret.index("^") :] == rest.splitlines()[0]


def test_fields_of_a_tool(playground):
    assert_placed(playground, '[{"function": {«"name": 7»}}]', tab="tools")
    assert_placed(playground, '[{«"function": {\n"description": "no name"}»}]')


def test_json_that_does_not_parse(playground, server):
    for marked in [
        '{"type": "object",\n«}»',
        '{"pattern": "«\\»d+"}',
        "{«'»type': 'object'}",
        '{"strict": «T»rue}',
        '{"enum": [1, 2«»',
        "\ufeff{} «{»}",
        "«»",
    ]:
        assert_placed(playground, marked)
    assert not server.model.prompts


def test_null_is_refused_rather_than_read_as_no_constraint(playground):
    for tab in ("schema", "tools"):
        assert playground.run(tab, source="null") == ""
        expect(playground.page.locator("#editor + .error")).to_be_visible()


def test_a_relaxed_keyword_is_a_warning_at_its_place(playground, server):
    call = {"name": "f", "arguments": {"a/b~": "<b>"}}
    server.model.script = f"<tool_call>[{json.dumps(call)}]</tool_call>"
    playground.run("tools", source=f"[{TOOL % ('f', 'false', UNENFORCEABLE)}]")
    assert playground.text("#editor + .warning mark") == REMOTE
    assert playground.texts("#calls li") == ['f{"a/b~": "<b>"}']
