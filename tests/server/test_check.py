import json
import re

import jsonschema
import pytest
from rich.cells import cell_len
from typer.testing import CliRunner

from gramserve.cli import app
from tests.server.scripted import CHATML
from tests.shared import shared_path

SCHEMA = {
    "type": "object",
    "properties": {"città": {"type": "string"}, "n": {"type": "integer", "maximum": 25}},
    "required": ["città", "n"],
}


def check(*arguments):
    result = CliRunner().invoke(app, ["check", *map(str, arguments)])
    assert result.exception is None or isinstance(result.exception, SystemExit)
    return result.exit_code, result.output.splitlines()


def samples(lines):
    found = [line.removeprefix("Sample: ") for line in lines if line.startswith("Sample: ")]
    assert found
    return found


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_file_gives_valid_samples(tmp_path, encoding):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps(SCHEMA, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    status, lines = check("--schema", file)
    assert (status, lines[0]) == (0, "It can be enforced.")
    for sample in samples(lines):
        jsonschema.validate(json.loads(sample), SCHEMA)


def test_a_regex_gives_matching_samples():
    _, lines = check("--regex", r"\d{4}-(ab|c+)", "--samples", 10)
    assert all(re.fullmatch(r"\d{4}-(ab|c+)", sample) for sample in samples(lines))


def test_the_first_refused_byte_is_shown_with_what_was_expected():
    status, lines = check("--schema", json.dumps(SCHEMA), "--text", '{"città": "中", "n": 26}')
    assert status == 1
    assert lines[-4:] == [
        "The text is refused at byte 24:",
        '  {"città": "中", "n": 26}',
        "                        ^",
        "Expected '\\t', '\\n', '\\r', ' ', ',', '0' to '5', '}'.",
    ]


def test_a_text_that_is_cut_short_or_whole():
    assert check("--regex", "ab", "--text", "a")[1][-4] == "The text ends too early at byte 1:"
    status, lines = check("--regex", "ab", "--text", "ab")
    assert (status, lines[-1]) == (0, "The text is allowed.")


def test_a_grammar_may_name_tokens(tmp_path):
    file = tmp_path / "think.gbnf"
    file.write_bytes(b'\xef\xbb\xbfroot ::= <think> "a" <[7]>?\r\n')
    status, lines = check("--grammar", file, "--text", "<think>ab")
    assert check("--grammar", file, "--text", "<think>a<[7]>")[0] == 0
    assert status == 1 and lines[-1] == "Expected <[7]>, the end of the text."
    assert set(samples(lines)) <= {"<think>a", "<think>a<[7]>"}


def test_a_lark_grammar_gets_samples_and_a_verdict():
    status, lines = check("--lark", 'start: start "+" N | N\nN: /[0-9]+/', "--text", "1+22+")
    assert status == 1 and lines[-1] == "Expected '0' to '9'."
    assert samples(lines) and all(all(map(str.isdigit, s.split("+"))) for s in samples(lines))


def test_a_refused_constraint_is_pointed_at():
    assert check("--regex", r"é(a)\1") == (
        1,
        [
            "It cannot be enforced: backreferences are not supported (at offset 5)",
            r"  é(a)\1",
            "      ^",
        ],
    )


@pytest.mark.parametrize(
    ("flag", "source", "shown"),
    [
        ("--grammar", '\ufeffroot ::= b\r\nb ::= "中" "x\r\nc ::= "y"', '2 | b ::= "中" «"x'),
        ("--lark", '\ufeffstart: b\r\nb: "中" /x(/\r\n', '2 | b: "中" /x«(/'),
        (
            "--schema",
            '{"title": "\\"}", "properties": {\n\t"a/b": "string"\n}}',
            '2 | «"a/b": "string"',
        ),
        ("--schema", '{"anyOf": [],\n"anyOf": [{"a": [1]},\n {}, 1e5]}', "3 | {}, «1e5]}"),
        ("--schema", '{"json_schema": {"schema":\n{"type": "str"}}}', '2 | {«"type": "str"}}}'),
        ("--schema", "false", "«false"),
    ],
)
def test_the_line_at_fault_is_shown(tmp_path, flag, source, shown):
    file = tmp_path / "constraint"
    file.write_bytes(source.encode())
    status, lines = check(flag, file)
    before, after = shown.split("«")
    assert (status, lines[1:]) == (1, [f"  {before}{after}", f"  {' ' * cell_len(before)}^"])


def test_a_constraint_with_no_short_text_can_still_be_enforced():
    status, lines = check("--regex", "(a{1000}){1000}")
    assert status == 0 and lines[1].startswith("No samples")


def test_terminal_controls_stay_text():
    assert check("--regex", r"\x1b\[2J\n")[1][1] == r"Sample: \x1b[2J\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "exactly one"),
        (["--regex", "a", "--schema", "{}"], "exactly one"),
        (["--schema", "{}", "--dot"], "need --regex"),
        (["--grammar", 'root ::= "a"', "--against", ""], "need --regex"),
        (["--regex", "a", "--dot", "--text", ""], "only the graph"),
        (["--regex", "a", "--dot", "--against", "b"], "only the graph"),
        (["--schema", "missing.json"], "cannot read"),
        (["--schema", "{'type': 'string'}"], "not valid JSON"),
    ],
)
def test_bad_arguments(arguments, cause):
    status, lines = check(*arguments)
    assert status == 2 and cause in "".join(lines)


@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "reply", "strict": True, "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}},
        {"type": "json_schema", "name": "reply", "schema": SCHEMA},
        {"json_schema": SCHEMA},
    ],
)
def test_a_schema_in_an_envelope_is_read_as_the_server_reads_it(wrapped):
    assert check("--schema", json.dumps(wrapped), "--text", "5")[0] == 1
    assert check("--schema", json.dumps(wrapped)) == check("--schema", json.dumps(SCHEMA))


def test_what_a_schema_that_is_not_strict_gives_up_is_listed():
    relaxed = {"strict": False, "schema": {"type": "string", "pattern": r"(a)\1"}}
    status, lines = check("--schema", json.dumps(relaxed))
    assert status == 0
    assert lines[1].startswith("Warning: not enforced") and "/pattern" in lines[1]


def test_a_chat_template_shows_what_was_learnt():
    status, lines = check("--chat-template", shared_path("more-templates/MiniMax-M3.jinja"))
    assert (status, lines[1]) == (0, "Round trip: holds")
    assert '<invoke name="get_weather">' in lines[2]
    assert "Reasoning: <mm:think>...</mm:think>" in lines
    assert any('off with thinking_mode="disabled"' in line for line in lines)


def test_a_chat_template_may_leave_the_end_of_a_turn_to_the_model():
    path = shared_path("more-templates/Mistral-Small-3.2-24B-Instruct-2506.jinja")
    status, lines = check("--chat-template", path)
    assert (status, lines[0]) == (0, "Dialect: mistral-small (as the template writes calls)")


@pytest.mark.parametrize("source", ["{% break %}{{ 1 }}", "{{ " + "(" * 500], ids=["loop", "deep"])
def test_a_chat_template_that_cannot_be_compiled_is_refused(tmp_path, source):
    (path := tmp_path / "t.jinja").write_text(source)
    status, [line] = check("--chat-template", path)
    assert status == 2
    assert "not valid Jinja" in line


def test_a_gguf_file_of_any_name_shows_its_own_template(tmp_path):
    (blob := tmp_path / "sha256-1f0c").symlink_to(shared_path("vocab/qwen2.gguf"))
    status, lines = check("--chat-template", blob)
    assert (status, lines[0]) == (0, "Dialect: generic (the template shows no calls)")
    assert lines[-1] == "Answer: ..."  # the vocabulary knows <|im_end|> as the end of text


def test_a_chat_template_whose_round_trip_fails_says_why(tmp_path):
    calls = "{% for c in message.tool_calls %}{{ c.function.arguments | list }}{% endfor %}"
    (path := tmp_path / "t.jinja").write_text(CHATML.replace("<|im_end|>", calls + "<|im_end|>"))
    status, lines = check("--chat-template", path)
    assert (status, lines[1]) == (1, "Round trip: fails")
    assert "name and then its value" in lines[0]


def test_a_chat_template_that_refuses_everything_is_not_passed(tmp_path):
    (path := tmp_path / "t.jinja").write_text("{{ persona.name }}" + CHATML)
    status, [line] = check("--chat-template", path)
    assert status == 2
    assert "'persona' is undefined" in line


@pytest.mark.parametrize("name", ["absent.jinja", "absent.gguf"])
def test_a_missing_chat_template_is_named(tmp_path, name):
    status, [line] = check("--chat-template", tmp_path / name)
    assert status == 2
    assert name in line


@pytest.mark.parametrize(
    ("kind", "source", "start", "end"),
    [
        ("--regex", r"\w+ [\d.]\b\w", r"\w, \d, \b are ASCII", "(?u)."),
        ("--regex", r"(?u:\w)\D", r"\D is ASCII", "(?u)."),
        ("--schema", {"properties": {"enum": {"pattern": r"\w"}}}, r"\w is", "/enum/pattern)"),
        ("--schema", {"patternProperties": {r"\d": {"pattern": r"\w"}}}, r"\d, \w", "and 1 more)"),
    ],
)
def test_ascii_escapes_are_noted(kind, source, start, end):
    _, lines = check(kind, source if kind == "--regex" else json.dumps(source))
    (note,) = (line for line in lines if "(?u)" in line)
    assert note.startswith(f"Note: {start}") and note.endswith(end)


@pytest.mark.parametrize(
    "arguments",
    [
        *(("--regex", pattern) for pattern in (r"(?u)\w", r"(?a)\d", r"\\w[\b]\s")),
        ("--schema", json.dumps({"const": {"pattern": r"\w"}})),
    ],
)
def test_there_is_no_note_where_no_escape_is_left_ascii(arguments):
    status, lines = check(*arguments)
    assert status == 0 and not any(line.startswith("Note") for line in lines)
