"""--cache-ram and --cache-dir, from the settings down to llama.cpp."""

import random
from contextlib import closing

import pytest

import gramserve
from gramserve.runtime import Runtime
from gramserve.runtime.prompt_caches import MIB, choose_cache_bytes
from gramserve.settings import Settings
from tests.server.api.test_operations import samples
from tests.server.backend.tiny import write_model
from tests.server.live import LiveServer
from tests.server.scripted import ScriptedModel

AGENTS = ["".join(random.Random(seed).choices("abcdefgh", k=300)) for seed in range(2)]


@pytest.fixture
def tiny(tmp_path):
    return write_model(tmp_path / "tiny.gguf", "llama")


def cached_tokens(path, **settings):
    with gramserve.load(path, threads=1, **settings) as model:
        return model.chat(AGENTS[0], max_tokens=1).usage["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("asked", "spare", "chosen"), [(None, 1000, 500), (None, 10**6, 8192), (0, 1000, 0), (9, 1, 9)]
)
def test_the_memory_for_saved_prompts(asked, spare, chosen):
    backend = ScriptedModel("").backend._replace(spare_bytes=spare * MIB)
    assert choose_cache_bytes(Settings(cache_ram=asked), backend) == chosen * MIB


def test_a_file_serves_only_the_same_weights_and_kv_type(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GRAMSERVE_CACHE_DIR", "~/saved prompts")
    assert cached_tokens(tiny) == 0
    assert cached_tokens(tiny.rename(tmp_path / "moved.gguf"), context=1024) > 256
    assert cached_tokens(tmp_path / "moved.gguf", kv_type="Q8_0") == 0

    tuned = bytearray((tmp_path / "moved.gguf").read_bytes())
    tuned[-4] ^= 1  # the last bit of one weight
    tiny.write_bytes(tuned)
    assert cached_tokens(tiny) == 0
    assert len(list(tmp_path.glob("saved prompts/*/*"))) == 3


def test_a_folder_that_cannot_be_made_is_named(tiny):
    with pytest.raises(gramserve.LoadError, match=r"--cache-dir: cannot use .*tiny\.gguf"):
        gramserve.load(tiny, threads=1, cache_dir=tiny)


def test_metrics_show_what_is_saved_and_restored(tiny):
    settings = Settings(model=str(tiny), threads=1)
    with closing(LiveServer(Runtime.load(settings), settings)) as server:
        *_, back = (server.chat(each, max_tokens=1).json() for each in (*AGENTS, AGENTS[0]))
        counts = samples(server)
    cached = back["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert 256 < counts["restored_tokens_total", "ram"] <= cached
    assert (counts["saved_prefixes", "ram"], counts["saved_prefixes", "disk"]) == (2, 0)
    assert counts["saved_bytes", "ram"] > 0
    assert counts["copy_seconds_total",] > 0
