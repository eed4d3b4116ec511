"""Loading, unloading and stopping. Each load is a new Python, so these are `make test-router`."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from PIL import Image

from gramserve import limits
from gramserve.router import router
from tests.server.backend.tiny_vision import write_projector
from tests.server.live import refusal, wait_for
from tests.server.pictures import part, plain, saved, url_of
from tests.server.router.rig import ROOT, SCRIPTED, routed

MODELS = ("first", "second", "third")
ENDLESS = {"prompt": "endless", "stream": True, "max_tokens": -1}


def room_for(monkeypatch, count):
    """Memory that holds so many models."""

    def free_bytes(self):
        return (count - len(self._loaded())) * 2**30 + router.RESERVE_BYTES

    monkeypatch.setattr(router.Router, "_free_bytes", free_bytes)


def loaded(server):
    return [name for name, status in server.statuses().items() if status == "loaded"]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


def last_event(lines):
    *_, last = (line for line in lines if line.startswith("data: {"))
    return json.loads(last.removeprefix("data: "))


def test_an_idle_model_unloads_but_not_in_mid_reply(monkeypatch, folder):
    with routed(monkeypatch, folder, *MODELS, idle_seconds=0.2) as server:
        with server.endless("first") as lines:
            pid = server.process("first").pid
            assert all("error" not in next(lines) for _ in range(200))
            assert loaded(server) == ["first"]
        wait_for(lambda: server.metric("gramserve_loaded", model="first") == 0)  # no use of it
        wait_for(lambda: not is_running(pid))
        assert server.statuses()["first"] == "unloaded"
        assert server.say() == "I am first."
        assert server.metric("gramserve_loads_total", model="first") == 2


def test_the_least_recently_used_makes_room(monkeypatch, folder):
    room_for(monkeypatch, 2)
    with routed(monkeypatch, folder, *MODELS) as server:
        for name in ("first", "second", "first", "third"):
            assert server.say(model=name) == f"I am {name}."
        assert loaded(server) == ["first", "third"]
        room_for(monkeypatch, 0)  # as when caches have grown
        wait_for(lambda: loaded(server) == ["third"])


def test_a_busy_model_finishes_before_it_makes_room(monkeypatch, folder):
    room_for(monkeypatch, 1)
    with routed(monkeypatch, folder, *MODELS) as server, ThreadPoolExecutor() as pool:
        with server.endless("first") as lines:
            second = pool.submit(server.say, model="second")
            wait_for(lambda: server.statuses()["second"] == "loading")
            first = pool.submit(server.say, model="first")  # it may not keep the other waiting
            assert all("error" not in next(lines) for _ in range(300))
            assert not (first.done() or second.done())
        assert (second.result(), first.result()) == ("I am second.", "I am first.")
        assert loaded(server) == ["first"]


def test_a_failed_load_costs_others_their_place_only_if_memory_was_the_cause(monkeypatch, folder):
    with routed(monkeypatch, folder, *MODELS) as server:
        server.say()
        (folder / "second.fault").write_text("unknown architecture")
        assert "second did not load" in refusal(server.chat(model="second"), 500)["message"]
        assert server.statuses() == {"first": "loaded", "second": "failed", "third": "unloaded"}
        (folder / "second.fault").write_text("cudaMalloc failed: out of memory")
        assert server.say(model="second") == "I am second."
        assert loaded(server) == ["second"]


def test_a_request_that_a_dying_child_never_read_goes_to_the_next(monkeypatch, folder):
    with routed(monkeypatch, folder, *MODELS) as server, ThreadPoolExecutor() as pool:
        server.say()
        [child] = server.runtime._loaded()
        os.kill(pid := server.process("first").pid, signal.SIGSTOP)
        reply = pool.submit(server.say)
        wait_for(lambda: child.requests)
        os.kill(pid, signal.SIGKILL)
        assert reply.result() == "I am first."
        assert not child._address.parent.exists()


def test_a_child_whose_engine_dies_is_replaced(monkeypatch, folder):
    with routed(monkeypatch, folder, *MODELS) as server:
        refusal(server.chat("die"), 500)
        wait_for(lambda: server.statuses()["first"] == "failed")
        assert server.say() == "I am first."


def test_a_model_whose_projector_does_not_load_gets_no_more_images(monkeypatch, folder, tmp_path):
    (tmp_path / "misfit").symlink_to(folder / "seer")
    write_projector(tmp_path / "mmproj-misfit.gguf", "qwen2vl", width=32)
    with routed(monkeypatch, folder, tmp_path / "misfit", "seer") as server:
        assert server.chat(max_tokens=1).json()["model"] == "misfit"
        assert [model.images for model in server.client.models.list()] == [False, True]
        assert server.chat([part(plain())], max_tokens=1).json()["model"] == "seer"


def test_only_images_may_make_a_body_so_large(monkeypatch, folder):
    photo = url_of(saved(Image.new("RGB", (2500, 2500)), compress_level=0))
    assert 2 * limits.TEXT_BYTES < len(photo) < limits.BODY_BYTES
    with routed(monkeypatch, folder, "first", "seer") as server:
        assert server.chat([part(photo)], max_tokens=1).json()["model"] == "seer"
        assert refusal(server.chat("a" * len(photo)), 413)["code"] == "request_too_large"
        assert loaded(server) == ["seer"]


@contextmanager
def command(folder, temporary, *flags):
    """`gramserve serve`, in a process group of its own, as a shell starts it."""
    program = f"from gramserve import cli, router; router.child.COMMAND = {SCRIPTED}; cli.app()"
    models = [f"--model={folder / name}" for name in MODELS]
    paths = os.pathsep.join([str(ROOT), *sys.path])
    log = temporary.with_suffix(".log")
    with (
        log.open("w") as file,
        subprocess.Popen(
            [sys.executable, "-c", program, "serve", "--port=0", *models, *flags],
            env=os.environ | {"PYTHONPATH": paths, "TMPDIR": str(temporary)},
            stderr=file,
            start_new_session=True,
        ) as process,
    ):
        try:
            wait_for(lambda: "Serving" in log.read_text())
            url = re.search(r"http://\S+", log.read_text())[0]
            with httpx2.Client(base_url=url, timeout=20, trust_env=False) as http:
                yield process, http, log
        finally:
            process.kill()
    assert "Traceback" not in log.read_text()


def children(log):
    return list(map(int, re.findall(r"in process (\d+)", log.read_text())))


@pytest.fixture
def temporary(tmp_path_factory):
    return tmp_path_factory.mktemp("t")  # a socket's path is short


@pytest.mark.parametrize("how", ["SIGTERM", "Ctrl-C", "SIGTERM to every process"])
def test_a_stop_drains_up_to_the_deadline(folder, temporary, how):
    with command(folder, temporary, "--drain-seconds=3") as (process, http, log):
        short = ENDLESS | {"model": "second", "max_tokens": 100}
        with (
            http.stream("POST", "/v1/completions", json=ENDLESS) as endless,
            http.stream("POST", "/v1/completions", json=short) as ending,
        ):
            os.killpg(process.pid, signal.SIGINT if how == "Ctrl-C" else signal.SIGTERM)
            for pid in children(log) if "every" in how else ():
                os.kill(pid, signal.SIGTERM)
            assert last_event(ending.iter_lines())["choices"][0]["finish_reason"] == "length"
            assert "shut down" in last_event(endless.iter_lines())["error"]["message"]
        assert process.wait(20) == 0
        assert list(map(is_running, children(log))) == [False, False]
        assert not list(temporary.iterdir())


def test_a_stop_answers_those_who_wait_for_a_load(folder, temporary):
    (folder / "first.fault").write_text("slow")
    with (
        command(folder, temporary, "--drain-seconds=0") as (process, http, _),
        ThreadPoolExecutor() as pool,
    ):
        waiting = [
            pool.submit(http.post, "/v1/completions", json={"model": "first", "prompt": "a"})
        ]
        wait_for(lambda: not (folder / "first.fault").exists())
        waiting.append(pool.submit(http.post, "/tokenize", json={"model": "third", "content": ""}))
        wait_for(lambda: http.get("/health").json()["models"]["third"] == "loading")
        process.terminate()
        assert [refusal(each.result(), 503)["code"] for each in waiting] == ["unavailable"] * 2
        assert process.wait(20) == 0


def test_sigkill_leaves_no_child_whether_it_is_idle_busy_or_loading(folder, temporary):
    (folder / "third.fault").write_text("slow")
    with command(folder, temporary) as (process, http, log), ThreadPoolExecutor() as pool:
        http.post("/v1/completions", json={"model": "second", "prompt": "a"}).raise_for_status()
        with http.stream("POST", "/v1/completions", json=ENDLESS):
            pool.submit(http.post, "/v1/completions", json={"model": "third", "prompt": "a"})
            wait_for(lambda: not (folder / "third.fault").exists())
            assert list(map(is_running, children(log))) == [True] * 3
            process.kill()
        wait_for(lambda: not any(map(is_running, children(log))), seconds=10)
        assert not list(temporary.iterdir())
