"""`--lora` on llama.cpp. The oracle is a model whose weights have the adapter added in."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import gguf
import numpy as np
import pytest
from typer.testing import CliRunner

import gramserve
from gramserve import process
from gramserve.cli import app
from gramserve.engine import planner
from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.backend.tiny import write_adapter, write_model
from tests.server.engine.harness import Rig, read
from tests.server.live import LiveServer

SMALL = {"threads": 1, "context": 1024, "parallel": 2}
ASK = {"choice": ["ab", "abcd", "e", "fg"], "confidence": True, "temperature": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    base = write_model(folder / "base.gguf", "llama")
    for seed, name in enumerate("ab"):
        changes = write_adapter(folder / f"{name}.lora.gguf", seed)
        for tensor in gguf.GGUFReader(shutil.copy(base, folder / f"{name}.gguf"), "r+").tensors:
            tensor.data[...] += changes.get(tensor.name, 0)
    return folder


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr(process, "tune_for", lambda engine: None)
    monkeypatch.setattr(process, "set_up_logging", lambda level: None)
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def load(folder, names="ab", **settings):
    lora = {name: folder / f"{name}.lora.gguf" for name in names}
    return gramserve.load(folder / "base.gguf", lora=lora, **SMALL, **settings)


def odds(model, name="", text="cd" * 300):
    """Of each option. Scoring them takes further batches, which must have the adapter too."""
    reply = model.chat(text, model=name, **ASK)
    return np.log(list(reply.confidence[0]["options"].values()))


@pytest.fixture(scope="module")
def merged(folder):
    expected = {}
    for name in ("base", "a", "b"):
        with gramserve.load(folder / f"{name}.gguf", **SMALL) as model:
            expected[name] = pytest.approx(odds(model, name), abs=0.02)
    assert all(expected[x].expected != expected[y] for x, y in ["ab", ("a", "base"), ("b", "base")])
    return expected


def test_each_name_gets_its_own_weights_whatever_is_cached_or_running(folder, merged, monkeypatch):
    monkeypatch.setattr(planner, "ADAPTER_SECONDS", 0)
    names = ["a", "base", "b", "b", "base", "a"] * 3
    with load(folder) as model, ThreadPoolExecutor(6) as pool:
        alone = [odds(model, name) for name in names[:6]]
        crowded = list(pool.map(lambda name: odds(model, name), names[6:]))
        assert (
            model.chat("cd" * 300, model="a", **ASK).usage["prompt_tokens_details"]["cached_tokens"]
            > 300
        )
    assert alone + crowded == [merged[name] for name in names]


def test_saved_prompts_serve_only_their_own_adapter(folder, merged, tmp_path):
    for order in ("ab", "ab", "ba"):
        with load(folder, order, cache_dir=tmp_path) as model:
            assert {name: odds(model, name) for name in merged} == merged
    assert len(list(tmp_path.rglob("*.prefix"))) == 6


@pytest.mark.parametrize(("seconds", "turns"), [(0, [1, 2, 0] * 2), (60, [0, 0, 1, 1, 2, 2])])
def test_adapters_take_turns_and_never_share_a_batch(monkeypatch, seconds, turns):
    monkeypatch.setattr(planner, "ADAPTER_SECONDS", seconds)
    rig, batches = Rig("a long reply"), []
    rig.model.before_decode = lambda spans: batches.append((rig.model.adapter, len(spans)))
    with closing(rig.engine):
        with rig.engine._changed:  # so that all arrive in one step
            streams = [rig.submit(adapter=number, max_tokens=2) for number in range(3)]
        assert [read(stream)[0].usage.cached_tokens for stream in streams] == [0, 0, 0]
    assert batches == [(number, 1) for number in turns]


def test_reproducible_replies_hold_under_an_adapter(folder):
    with load(folder, reproducible=True) as model, ThreadPoolExecutor(3) as pool:
        names = ["a", "b", "a", "a"]
        alone = [odds(model, name, "cd" * 20).tolist() for name in names]
        assert list(pool.map(lambda name: odds(model, name, "cd" * 20).tolist(), names)) == alone


def test_adapters_are_listed_and_named_in_replies(folder, monkeypatch):
    monkeypatch.setenv("GRAMSERVE_LORA", f"a={folder}/a.lora.gguf, org/b = {folder}/b.lora.gguf\r")
    settings = Settings(model=str(folder / "base.gguf"), **SMALL)
    with closing(LiveServer(Runtime.load(settings), settings)) as server:
        assert [each.id for each in server.client.models.list()] == ["base.gguf", "a", "org/b"]
        assert server.client.models.retrieve("org/b").id == "org/b"
        for asked, served in ("a", "a"), ("gpt-5", "base.gguf"):
            assert server.chat(model=asked, max_tokens=1).json()["model"] == served
            assert server.respond(model=asked, max_output_tokens=1).json()["model"] == served


def test_rows_under_a_schema_get_the_one_adapter(folder, tmp_path, command):
    def result(model, *flags):
        output = tmp_path / f"{model}{len(flags)}.jsonl"
        task = ["--schema", '{"enum": ["ab", "e"]}', "--prompt", "Hi", "--threads", "1"]
        result = command("run", rows, "-o", output, "-m", folder / f"{model}.gguf", *task, *flags)
        assert result.exit_code == 0
        return json.loads(output.read_text().splitlines()[-1])["confidence"][0]["options"]

    (rows := tmp_path / "rows.txt").write_text("abc\n")
    adapted = pytest.approx(result("base", "--lora", f"a={folder}/a.lora.gguf"), rel=0.02)
    assert result("a") == adapted != result("base")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["a.lora.gguf"], "write NAME=FILE"),
        (["a=a.lora.gguf", "a=b.lora.gguf"], "the same name"),
        (["base.gguf=a.lora.gguf"], "another name than the model's"),
        (["a=missing.gguf"], "no file missing.gguf"),
        (["a=."], "convert_lora_to_gguf.py"),
        (["a=a.gguf"], "to be 'adapter'"),
        (["a=narrow.gguf"], "wrong base model"),
        (["a=gemma.gguf"], "arch mismatch"),
    ],
)
def test_what_is_no_adapter_of_this_model_is_refused(folder, monkeypatch, command, flags, cause):
    monkeypatch.chdir(folder)
    write_adapter("narrow.gguf", 0, width=32)
    write_adapter("gemma.gguf", 0, "gemma2")
    adapters = [f"--lora={each}" for each in flags]
    result = command("serve", "-m", "base.gguf", "--port", 0, *adapters)
    assert result.exit_code
    assert cause in result.output
