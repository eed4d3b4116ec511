import errno
import json
import logging
import os
import re
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import anyio
import openai.types.chat
import openai.types.responses
import pytest
from PIL import Image
from typer.testing import CliRunner

from gramserve import cli, process, run
from gramserve.backend import BackendError
from gramserve.run import output, tasks
from tests.server import pictures
from tests.server.scripted import END, ScriptedModel, WouldAbort
from tests.server.scripted_run import echo, use_models
from tests.server.scripted_vision import SeeingModel

SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
ANY_TEXT = '{"type": "string"}'


class Desk:
    """A folder, and the command in it."""

    def __init__(self):
        self.script = echo
        self.before_decode = None
        self.metadata = {}
        self.kind = ScriptedModel
        self.models = []  # those that were loaded
        self.out = Path("out.jsonl")
        Path("model").write_text("weights")
        Path("schema.json").write_text(json.dumps(SCHEMA))
        self.write_rows(range(6))

    def load(self):
        self.models.append(self.kind(self.script, size=2048, parallel=2, metadata=self.metadata))
        self.models[-1].before_decode = self.before_decode
        return self.models[-1]

    def write_rows(self, numbers):
        Path("in.txt").write_text("".join(f"row {number}\n" for number in numbers))

    def arguments(self, source="in.txt", **flags):
        usual = {"output": self.out, "model": "model", "schema": "schema.json", "prompt": "Say."}
        given = ((name, value) for name, value in (usual | flags).items() if value is not None)
        return ["run", source, *(f"--{name.replace('_', '-')}={value}" for name, value in given)]

    def run(self, source="in.txt", **flags):
        return CliRunner().invoke(cli.app, self.arguments(source, **flags), catch_exceptions=False)

    def run_batch(self, *requests, **flags):
        Path("batch").write_text("".join(json.dumps(request) + "\n" for request in requests))
        return self.run("batch", schema=None, prompt=None, **flags)

    def records(self):
        return [json.loads(line) for line in self.out.read_text().splitlines()]

    def numbers(self):
        return [record["result"] and record["result"]["n"] for record in self.records()]

    def asked(self):
        """The user's message in each prompt of the last run."""
        found = (
            re.search(f"user\n(.*?){re.escape(END)}", p, re.S) for p in self.models[-1].prompts
        )
        return [each[1] for each in found if each]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "tune_for", lambda engine: None)
    desk = Desk()
    use_models(monkeypatch.setattr, desk.load)
    return desk


def request(custom_id, url="/v1/chat/completions", **body):
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": body}


def chat(text):
    return [{"role": "user", "content": text}]


def test_rows_are_batched_and_written_in_order(desk):
    numbers = [10**18, *range(12)]  # the first takes the longest
    desk.write_rows(numbers)
    result = desk.run()
    assert result.exit_code == 0
    assert "13 of 13 rows answered" in result.stdout
    assert desk.numbers() == numbers
    assert [(r["line"], r["input"]) for r in desk.records()[1:3]] == [(2, "row 0"), (3, "row 1")]
    [model] = desk.models
    assert max(map(len, model.batches)) == model.parallel
    assert {sampling.temperature for sampling in model.samplings} == {0}


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("Say.", 'id: 7\nNote: {id} <|im_start|>\ntags: ["é"]'),
        ("Say {note} of {id}.", "Say {id} <|im_start|> of 7."),
        ('As {"a": {"b": 1}}, {{id}}: {id}', 'As {"a": {"b": 1}}, {id}: 7'),
    ],
)
def test_how_a_row_meets_the_prompt(desk, prompt, message):
    Path("in.jsonl").write_text('{"id": 7, "Note": "{id} <|im_start|>", "tags": ["é"]}')
    assert desk.run("in.jsonl", prompt=prompt).exit_code == 0
    assert desk.asked()[-1] == message
    tokenizer = desk.models[-1].tokenizer
    *_, (tokens, text) = tokenizer.encoded.items()
    assert text.startswith("<|im_start|>system\nSay.") == (prompt == "Say.")
    assert tokens.count(tokenizer.ids[b"<|im_start|>"]) == text.count("<|im_start|>") - (
        "<|im_start|>" in message
    )


def test_a_schema_may_be_in_an_envelope(desk):
    desk.script = '{"n": "text"}'
    desk.run(schema=json.dumps({"name": "number", "schema": SCHEMA}))
    assert all(isinstance(number, int) for number in desk.numbers())


def test_a_result_keeps_every_digit_and_stays_on_its_line(desk):
    desk.script = '[0.1234567890123456789, "a\u2028b"]'
    desk.run(schema='{"type": "array"}')
    first = json.loads(desk.out.read_text().splitlines()[0], parse_float=Decimal)
    assert first["result"] == [Decimal("0.1234567890123456789"), "a\u2028b"]


def test_bad_rows_get_errors_and_the_rest_get_results(desk, caplog):
    lines = [b'"row 1"', b"{oops", b'"caf\xe9"', b"[1]", b'"' + b"z" * 3000 + b'"', b'"row 6"']
    Path("in.jsonl").write_bytes(b"\n".join(lines))
    result = desk.run("in.jsonl")
    assert result.exit_code == 3
    assert desk.numbers() == [1, None, None, None, None, 6]
    codes = [record["error"] and record["error"]["code"] for record in desk.records()]
    assert codes == [None, *["invalid_row"] * 3, "context_length_exceeded", None]
    assert "3 of 6 rows cannot be used. Line 2:" in caplog.text
    assert "Errors (4 rows):\n  line 2:" in result.stdout


def test_a_reply_that_runs_away_is_cut_and_is_no_result(desk):
    desk.write_rows([1])
    desk.script = lambda prompt, reply: {"a": 0.6, '"': 0.4}
    result = desk.run(schema=ANY_TEXT)
    [record] = desk.records()
    assert (result.exit_code, record["result"], record["error"]["code"]) == (3, None, "cut_short")
    assert record["error"]["text"] == '"' + "a" * 1023
    assert "Cut short (1 row)" in result.stdout


def test_the_models_sampling_defaults_are_followed(desk):
    desk.metadata = {"general.sampling.temp": "0.5", "general.sampling.top_k": "20"}
    desk.run_batch(request("silent", messages=chat("Hi")))
    assert [(each.temperature, each.top_k) for each in desk.models[-1].samplings] == [(0.5, 20)]


def test_batch_format(desk):
    desk.script = "Hello there."
    result = desk.run_batch(
        request("chat", messages=chat("Hi"), temperature=0),
        request("text", "/v1/completions", prompt="Hi", regex="yes"),
        request("response", "/v1/responses", input="Hi", temperature=0),
        request("own limit", messages=chat("Hi"), regex="z{20}", max_tokens=20),
        request("our limit", messages=chat("Hi"), regex="z{20}"),
        request("cut response", "/v1/responses", input="Hi", regex="z{20}"),
        request("url", "/v1/embeddings", input="Hi"),
        request("field", messages=chat("Hi"), regexp="a"),
        request("stream", messages=chat("Hi"), stream=True),
        "not a request",
        max_tokens=8,
    )
    records = {record["custom_id"]: record for record in desk.records()}
    body = {name: record["response"]["body"] for name, record in records.items()}
    reply = openai.types.chat.ChatCompletion.model_validate(body["chat"])
    assert reply.choices[0].message.content == "Hello there."
    assert body["text"]["choices"][0]["text"] == "yes"
    assert openai.types.responses.Response.model_validate(body["response"]).output_text == (
        "Hello there."
    )
    assert body["own limit"]["choices"][0]["finish_reason"] == "stop"
    assert body["our limit"]["choices"][0]["finish_reason"] == "length"
    assert [r["response"]["status_code"] for r in records.values()] == [200] * 6 + [400] * 4
    assert [r["error"]["code"] for r in records.values() if r["error"]] == [
        *("unknown_route", "unknown_parameter", "invalid_value", "invalid_row")
    ]
    assert "Cut short (2 rows):\n  line 5 (our limit)\n  line 6 (cut response)" in result.stdout
    assert result.exit_code == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"schema": "missing.json"}, "cannot read missing.json"),
        ({"schema": '{"type": '}, "not valid JSON"),
        ({"schema": '{"$ref": "other.json"}'}, "cannot be enforced"),
        ({"schema": None}, "both --schema and --prompt"),
        ({"prompt": " "}, "--prompt is empty"),
        ({"prompt": "Say {note}"}, "{note}, and the row has only ['text']"),
        ({"source": "missing.csv"}, "cannot read missing.csv"),
        ({"source": "."}, "holds no PNG"),
        ({"source": "schema.json"}, "--format"),
        ({"source": ".", "format": "csv"}, "not a regular file"),
        ({"source": "empty.csv"}, "has no rows"),
        ({"source": "requests.jsonl"}, "batch format"),
        ({"source": "schema.json", "schema": None, "prompt": None}, "give --schema and --prompt"),
        ({"output": "no/out.jsonl"}, "cannot write no/out.jsonl"),
        ({"output": "."}, "not a regular file"),
        ({"parallel": 0}, "--parallel"),
    ],
)
def test_a_bad_start_is_one_line_before_the_model_loads(desk, flags, words):
    Path("empty.csv").write_text("a,b\n")
    Path("requests.jsonl").write_text(json.dumps(request("a", messages=chat("Hi"))))
    result = desk.run(**flags)
    [line] = result.stderr.splitlines()
    assert words in line
    assert (result.exit_code, desk.models, desk.out.exists()) == (2, [], False)


def test_a_prompt_that_fills_the_context_is_not_each_rows_error(desk):
    result = desk.run(prompt="z" * 3000)
    assert (result.exit_code, desk.records()) == (2, [])
    assert "too long" in result.stderr


def test_a_run_resumes_from_wherever_its_output_was_cut(desk):
    desk.write_rows(range(3))
    desk.run()
    whole = desk.out.read_bytes()
    first = whole.index(b"\n") + 1
    for kept in [whole[:size] for size in (0, 5, 40, first - 1, first, first + 1, -1)] + [
        whole[:first] + bytes(99)
    ]:
        desk.out.write_bytes(kept)
        assert desk.run().exit_code == 0
        assert desk.out.read_bytes() == whole
        assert sum("row" in message for message in desk.asked()) == 3 - kept.count(b"\n")


def test_a_finished_run_needs_no_model_and_sums_up_the_same(desk):
    Path("in.txt").write_bytes(b"row 1\n\xff\n")
    first, again = desk.run(), desk.run()
    assert (again.exit_code, again.stdout, len(desk.models)) == (3, first.stdout, 1)


def test_what_does_not_change_a_row_does_not_hinder_resuming(desk):
    desk.run()
    Path("model").rename("moved")
    Path("schema.json").write_text(json.dumps(SCHEMA, indent=2))
    Path("more.txt").write_text("".join(f"row {number}\r\n" for number in range(8)))
    assert desk.run("more.txt", model="moved", max_tokens=99, parallel=1).exit_code == 0
    assert desk.numbers() == list(range(8))


def test_the_first_version_of_the_output_still_resumes(desk):
    """The line is as that version wrote it. Never edit it: add one for a new version."""
    desk.out.write_text(
        '{"gramserve": "1:e7e6889d:5d1c469d:ce0f8766:1b1ac6c6", "line": 1, "input": "row 0",'
        ' "result": {"n": 77}, "confidence": null, "error": null}\n'
    )
    assert desk.run().exit_code == 0
    assert desk.numbers() == [77, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("file", "change", "flags", "words"),
    [
        ("in.txt", lambda old: old.replace("row 2", "row 9"), {}, "its row 3 is not line 3"),
        ("in.txt", lambda old: "row 0\n", {}, "shorter"),
        ("schema.json", lambda old: old.replace("integer", "number"), {}, "another schema"),
        ("model", str.upper, {}, "another model"),
        ("model", str, {"tool_dialect": "hermes"}, "another model"),
        ("model", str, {"prompt": "Tell."}, "another prompt"),
        ("model", str, {"output": "in.txt"}, "the input itself"),
        ("model", str, {"output": "link"}, "the input itself"),
        ("out.jsonl", lambda old: "My notes, with no line end", {}, "did not write"),
        ("out.jsonl", lambda old: '{"line": 1}\n', {}, "did not write"),
        ("out.jsonl", lambda old: old.replace('"1:', '"2:'), {}, "later release"),
        ("out.jsonl", lambda old: old.replace("null}", "", 1), {}, "damaged at line 1"),
        ("out.jsonl", lambda old: old.split("\n", 1)[1], {}, "its row 1"),
    ],
)
def test_resuming_something_else_is_refused_and_harms_nothing(desk, file, change, flags, words):
    desk.run()
    desk.out.write_bytes(desk.out.read_bytes()[:-9])
    Path("link").hardlink_to("in.txt")
    Path(file).write_text(change(Path(file).read_text()))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = desk.run(**flags)
    assert (result.exit_code, len(desk.models)) == (2, 1)
    assert words in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_signals_and_a_second_run(desk, monkeypatch):
    """One process is killed, the next is interrupted, and a third run finishes."""
    desk.write_rows(range(2000))
    command = [sys.executable, "-m", "tests.server.scripted_run", *desk.arguments()]
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    for number in (signal.SIGKILL, signal.SIGINT):
        size = desk.out.stat().st_size if desk.out.exists() else 0
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
            try:
                while not (desk.out.exists() and desk.out.stat().st_size > size):
                    assert child.poll() is None, child.stdout.read()
                    time.sleep(0.01)
                assert "another run is writing" in desk.run().stderr
                child.send_signal(number)
                said = child.communicate(timeout=30)[0].decode()
            finally:
                child.kill()
    assert child.returncode == 130
    assert f"Stopped: {len(desk.records())} of 2,000 rows" in said
    assert "same command" in said and "Traceback" not in said
    numbers = list(range(len(desk.records()) + 3))
    desk.write_rows(numbers)  # rows that are not done yet may change
    assert desk.run().exit_code == 0
    assert desk.numbers() == numbers


@pytest.mark.parametrize("fault", [WouldAbort(), BackendError("the device is lost")])
def test_an_engine_that_fails_leaves_its_rows_for_the_next_run(desk, fault):
    def fail_midway(spans):
        if desk.out.stat().st_size:
            raise fault

    desk.write_rows(range(12))
    desk.before_decode = fail_midway
    result = desk.run()
    assert result.exit_code == 1
    assert "same command" in result.stdout
    assert desk.numbers() == list(range(len(desk.numbers()))) != list(range(12))
    desk.before_decode = None
    assert desk.run().exit_code == 0
    assert desk.numbers() == list(range(12))


@pytest.mark.parametrize(("failures", "answer"), [(1, 2), (99, None)])
def test_a_failure_is_the_rows_own_only_if_it_always_comes_back(desk, failures, answer):
    left = iter(range(1, failures + 1))

    def script(prompt, reply):
        if "row 2" in prompt and next(left, None):
            raise BackendError("no")
        return echo(prompt, reply)

    desk.script = script
    desk.run()
    assert desk.numbers() == [0, 1, answer, 3, 4, 5]


def test_a_full_disk_loses_no_row(desk, monkeypatch):
    def write(self, line, write=output.Output.write):
        if self.summary.rows == 2:
            self._file.write(line[:50])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, line)

    with monkeypatch.context() as patch:
        patch.setattr(output.Output, "write", write)
        result = desk.run()
    assert result.exit_code == 1
    assert "cannot write out.jsonl: No space left" in result.stderr
    assert desk.run().exit_code == 0
    assert desk.numbers() == list(range(6))


@pytest.mark.parametrize(("limit", "most"), [("_WINDOW_ROWS_PER_SLOT", 3), ("_WINDOW_BYTES", 600)])
def test_rows_do_not_pile_up_behind_a_slow_one(desk, monkeypatch, limit, most):
    started, ahead = [], []

    async def answer(self, row, runtime):
        started.append(row.line)
        if row.line == 1:
            await anyio.wait_all_tasks_blocked()
            ahead.append(len(started))
        return tasks.RequestError("no")

    monkeypatch.setattr(run, limit, most)
    monkeypatch.setattr(run.Run, "_answer", answer)
    desk.write_rows(range(100))
    desk.run()
    assert 4 < ahead[0] <= 10  # the window, and those under way
    assert [record["line"] for record in desk.records()] == list(range(1, 101))


def test_a_log_shows_progress_and_the_time_left(desk, monkeypatch, caplog):
    for name in ("_TICK_SECONDS", "_FIRST_LOG_SECONDS", "_LOG_SECONDS"):
        monkeypatch.setattr(run, name, 0)
    with caplog.at_level(logging.INFO):
        result = desk.run()
    assert re.search(r"\d of 6 rows, 0 unanswered, \d\d:\d\d left", caplog.text)
    assert "\r" not in result.stderr


def test_the_summary_has_overruled_and_doubtful_values_from_before_a_resume(desk):
    def script(prompt, reply):
        if reply:
            return {END: 1}
        if "row 2" in prompt:
            return {"-": 0.9, "2": 0.1}
        return {"4": 0.6, "5": 0.4} if "row 4" in prompt else {"1": 1}

    desk.script = script
    schema = '{"type": "integer", "minimum": 0}'
    desk.run(schema=schema)
    desk.write_rows(range(9))
    result = desk.run(schema=schema)
    values = [value for record in desk.records() for value in record["confidence"]]
    assert [value["overruled"] for value in values] == [n == 2 for n in range(9)]
    assert values[4]["probability"] == pytest.approx(0.6, abs=0.01)
    overruled, lowest = result.stdout.split("Lowest confidence:\n")
    assert overruled.startswith("Overruled (1 row):\n  line 3: the model wanted '-")
    assert lowest.startswith("  line 5: the reply, 0.60\n")
    assert (lowest.count("line"), result.exit_code) == (5, 0)


def test_in_batch_format_each_body_asks_for_its_own_confidence(desk):
    desk.script = lambda prompt, reply: {END: 1} if reply else {"yes": 0.7, "no": 0.3}
    fields = {"choice": ["yes", "no"], "temperature": 0}
    result = desk.run_batch(
        request("a", messages=chat("Hi"), **fields),
        request("b", messages=chat("Hi"), confidence=True, **fields),
        request("c", "/v1/responses", input="Hi", confidence=True, **fields),
    )
    assert sorted(re.findall(r"\((.)\): the reply, 0.70", result.stdout)) == ["b", "c"]


def test_the_summary_is_bounded_and_prints_text_as_text(desk):
    result = desk.run_batch(*(request(f"\x1b[2J\n{n}" + "x" * 999) for n in range(9)))
    lines = result.stdout.splitlines()
    assert lines[0] == "Errors (9 rows; the first 5):"
    assert lines[1].startswith(r"  line 1 (\x1b[2J\n0x")
    assert len(lines) == 7
    assert all(line.isprintable() and len(line) < 250 for line in lines)


def test_a_folder_of_images(desk):
    def save(name, red, format="PNG"):
        Path("scans", name).write_bytes(
            pictures.saved(Image.new("RGB", (8, 8), (red, 0, 0)), format)
        )

    Path("scans/c").mkdir(parents=True)
    save("b.PNG", 2)
    save("a.gif", 1, "GIF")
    save("c/d.png", 3)
    save("c/e.tiff", 4, "TIFF")
    save("._b.png", 5)
    Path("scans/notes.txt").write_text("These are from March.")
    desk.out = Path("scans/out.jsonl")
    assert "cannot see images" in desk.run("scans").output
    assert "--schema and --prompt" in desk.run("scans", schema=None, prompt=None).output

    desk.kind = SeeingModel
    desk.script = lambda prompt, _: json.dumps({"n": int([*re.findall(r"#(..)", prompt), 0][0])})
    result = desk.run("scans")
    assert result.exit_code == 3 and "image 4 (c/e.tiff)" in result.output
    assert [each["input"]["file"] for each in desk.records()][:3] == ["a.gif", "b.PNG", "c/d.png"]
    save("f.png", 6)
    desk.run("scans")
    assert desk.numbers() == [1, 2, 3, None, 6]
    assert len(desk.models[-1].encoded) == 2
    save("b.PNG", 7)
    assert "another input" in desk.run("scans").output
