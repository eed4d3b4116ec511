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
            http.stream("POST", "/v1/completions", json=body) as endless,
            http.stream("POST", "/v1/completions", json=body | {"max_tokens": 30}) as short,
        ):
            child.send_signal(signal.SIGTERM)
            assert last_event(short.iter_lines())["choices"][0]["finish_reason"] == "length"
            assert last_event(endless.iter_lines())["error"]["code"] == "unavailable"
        assert child.wait(20) == 0
        assert "Traceback" not in child.stderr.read()


def test_a_dead_engine_shows_in_health_and_ends_the_process():
    with process() as (child, http):
        assert http.get("/health").json() == {"status": "ok"}
        assert http.post("/v1/completions", json={"prompt": "die"}).status_code == 500
        health = http.get("/health")
        assert (health.status_code, health.json()) == (503, {"status": "dead"})
        assert child.wait(20) == 1
