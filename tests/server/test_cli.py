import json
import logging
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import httpx2
import pytest
import typer
from typer.testing import CliRunner

from gramserve import cli
from gramserve.cli import app
from gramserve.errors import LoadError
from gramserve.http.server import listen
from gramserve.runtime import Runtime
from gramserve.settings import Settings


def run(*arguments, **variables):
    return CliRunner().invoke(app, arguments, env=variables)


@contextmanager
def process(*flags):
    command = [sys.executable, "-m", "tests.server.scripted_serve", "serve", "--port", "0", *flags]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as child:
        try:
            serving = next(line for line in child.stderr if "Serving" in line)
            url = re.search(r"http://127\.0\.0\.1:\d+", serving)[0]
            with httpx2.Client(base_url=url, timeout=20, trust_env=False) as http:
                yield child, http
        finally:
            child.kill()


def last_event(lines):
    *_, last = (line for line in lines if line.startswith("data: {"))
    return json.loads(last.removeprefix("data: "))


def unfinished_upload(http):
    upload = socket.create_connection((http.base_url.host, http.base_url.port), timeout=20)
    upload.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{")
    return upload


def answer_to(connection):
    head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)["error"]["code"]


def test_version():
    assert run("--version").output == f"gramserve {version('gramserve')}\n"


def test_every_setting_is_a_flag_and_is_documented():
    flags = {option.name for option in typer.main.get_command(app).commands["serve"].params}
    assert flags == Settings.model_fields.keys()
    manual = (Path(__file__).parents[2] / "docs/api.md").read_text()
    assert [flag for flag in flags if f"`--{flag.replace('_', '-')}" not in manual] == []


def test_a_flag_wins_over_its_variable(monkeypatch):
    seen = []
    monkeypatch.setattr(cli, "_serve", seen.append)
    variables = {"GRAMSERVE_PORT": "1", "GRAMSERVE_GPU_LAYERS": "3", "GRAMSERVE_THREADS": ""}
    run("serve", "--port", "2", GRAMSERVE_ALLOW_ORIGIN="http://a,http://b/", **variables)
    [settings] = seen
    assert (settings.host, settings.port) == ("127.0.0.1", 2)
    assert (settings.gpu_layers, settings.threads) == (3, None)
    assert settings.allow_origin == ["http://a", "http://b"]


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--model", "/no/such.gguf"], {}, "/no/such.gguf"),
        (["--model", __file__], {}, "GGUF"),
        (["--chat-template", "/no/such.jinja"], {}, "/no/such.jinja"),
        (["--tool-dialect", "klingon"], {}, "hermes"),
        (["--parallel", "0"], {}, "--parallel"),
        (["--api-key", ""], {}, "--api-key"),
        (["--kv-type", "q3"], {}, "q8_0"),
        (["--cache-ram", "-1"], {}, "--cache-ram"),
        ([], {"GRAMSERVE_CONTEXT": "many"}, "GRAMSERVE_CONTEXT"),
    ],
)
def test_a_bad_start_is_one_line(flags, variables, words):
    result = run("serve", "--port", "0", *flags, GRAMSERVE_MODEL="/no/model.gguf", **variables)
    [line] = result.stderr.splitlines()
    assert result.exit_code != 0
    assert words in line


def test_a_busy_port_is_reported_before_the_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        result = run("serve", "--port", port, "--model", "/no/such.gguf")
    assert f"cannot listen on 127.0.0.1:{port}" in result.stderr


@pytest.mark.parametrize(
    ("flags", "warns"),
    [([], False), (["--host", "0.0.0.0"], True), (["--host", "0.0.0.0", "--api-key", "k"], False)],
)
def test_a_wide_address_without_a_key_is_warned_of(flags, warns, caplog, monkeypatch):
    monkeypatch.setattr(socket.socket, "listen", lambda _: None)  # so that nobody could connect
    with caplog.at_level(logging.WARNING):
        run("serve", "--port", "0", "--model", "/no/such.gguf", *flags)
    assert ("--api-key" in caplog.text) == warns


def test_sigterm_drains_up_to_the_deadline():
    with process("--drain-seconds", "2") as (child, http):
        body = {"prompt": "a", "stream": True}
        with (
            unfinished_upload(http) as upload,
            http.stream("POST", "/v1/completions", json=body) as endless,
            http.stream("POST", "/v1/completions", json=body | {"max_tokens": 30}) as short,
        ):
            child.send_signal(signal.SIGTERM)
            assert last_event(short.iter_lines())["choices"][0]["finish_reason"] == "length"
            assert last_event(endless.iter_lines())["error"]["code"] == "unavailable"
            assert answer_to(upload) == (503, "unavailable")
        assert child.wait(20) == 0
        assert "Traceback" not in child.stderr.read()


def test_a_dead_engine_shows_in_health_and_ends_the_process():
    with process() as (child, http):
        assert http.get("/health").json() == {"status": "ok"}
        assert http.post("/v1/completions", json={"prompt": "die"}).status_code == 500
        health = http.get("/health")
        assert (health.status_code, health.json()) == (503, {"status": "dead"})
        assert child.wait(20) == 1


def test_short_flags(monkeypatch):
    seen = []
    monkeypatch.setattr(cli, "_serve", seen.append)
    run("serve", "-m", "a.gguf")
    assert [settings.model for settings in seen] == ["a.gguf"]
    for command in ([], ["serve"], ["check"]):
        assert "Usage" in run(*command, "-h").stdout


def test_the_log_level(monkeypatch):
    levels, logger = [], logging.getLogger("gramserve")
    monkeypatch.setattr(cli, "_serve", lambda _: levels.append(logger.level))
    run("serve", "--log-level", "WARNING")
    run("serve")
    assert levels == [logging.WARNING, logging.INFO]
    assert "--log-level" in run("serve", "--log-level", "loud").stderr


def test_variables_from_a_crlf_file_mean_the_same(monkeypatch):
    clean = {"API_KEY": "key", "HOST": "::1", "TOOL_DIALECT": "hermes", "PORT": "1", "THREADS": ""}
    seen = []
    monkeypatch.setattr(cli, "_serve", seen.append)
    for end in ("", "\r", "\n"):
        run("serve", **{f"GRAMSERVE_{name}": value + end for name, value in clean.items()})
    assert seen == [seen[0]] * 3
    assert seen[1].api_key.get_secret_value() == "key"
    assert "GRAMSERVE_API_KEY" in run("serve", GRAMSERVE_API_KEY=" ").stderr  # not an open server


def test_the_port_is_held_while_the_model_loads(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def load_while_a_second_server_starts(settings):
        listen(settings).close()
        raise LoadError("the second server got the port")

    monkeypatch.setattr(Runtime, "load", load_while_a_second_server_starts)
    assert f"cannot listen on 127.0.0.1:{port}" in run("serve", "--port", str(port)).stderr


def test_a_second_ctrl_c_ends_streams_and_uploads_now_with_an_error():
    with process("--drain-seconds", "600") as (child, http):
        with (
            unfinished_upload(http) as upload,
            http.stream("POST", "/v1/completions", json={"prompt": "a", "stream": True}) as endless,
        ):
            child.send_signal(signal.SIGINT)
            next(line for line in child.stderr if "Stopping" in line)
            child.send_signal(signal.SIGINT)
            assert last_event(endless.iter_lines())["error"]["code"] == "unavailable"
            assert answer_to(upload) == (503, "unavailable")
        assert child.wait(20) == 0
        assert "Traceback" not in child.stderr.read()
