"""The default context, the memory that a pool takes, and the KV cache's type."""

import logging
import mmap
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from gramserve.backend import BackendError, memory, sizing
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from gramserve.backend.memory import HOST, MIB
from tests.server.backend import tiny

CELL_BYTES = 2 * 2 * tiny.WIDTH * 2  # layers, keys and values, half floats

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("architecture", "trained", "free_mib", "cells", "reason"),
    [
        ("llama", 20_000, 1000, 20_000, "the model's own"),
        ("llama", 10**6, 1000, 65_536, "the largest default; --context raises it"),
        ("llama", 10**6, 20, 18_432, "what fits in half of"),
        ("gemma2", 10**6, 20, 18_432, "what fits in half of"),  # two caches, of one layer each
        ("llama", 10**6, 1, 4096, "memory is short"),
        ("mamba", 10**6, 1, 65_536, "the largest default"),  # its state does not grow
    ],
)
def test_the_default_context(
    tmp_path, monkeypatch, caplog, architecture, trained, free_mib, cells, reason
):
    monkeypatch.setattr(sizing, "free_bytes", lambda _: free_mib * MIB)
    path = tiny.write_model(tmp_path / "tiny.gguf", architecture, trained)
    with caplog.at_level(logging.INFO, "gramserve"), closing(load_backend(path, threads=1)) as got:
        assert got.context.size == pytest.approx(cells, abs=1024 * ("half" in reason))
    [line] = (message for message in caplog.messages if message.startswith("Context"))
    assert reason in line


def test_a_draft_model_counts_against_the_memory(tmp_path, monkeypatch):
    def sizes(**settings):
        with closing(load_backend(path, threads=1, **settings)) as backend:
            return backend.context.size, backend.spare_bytes

    monkeypatch.setattr(sizing, "free_bytes", lambda _: 30 * MIB)
    path, cells = tiny.write_model(tmp_path / "tiny.gguf", "llama", 10**6), 8192
    assert sizes(draft=path)[0] <= sizes()[0] / 2
    assert sizes(context=cells, draft=path)[1] <= sizes(context=cells)[1] - cells * CELL_BYTES


@on_linux
@pytest.mark.parametrize(
    ("membership", "groups", "free"),
    [
        ("0::/", {}, 8000 * 1024),
        ("0::/a/b", {"a/b": "max", "a": "5000"}, 4300),
        ("0::/as/the/host/sees/it", {"": "5000"}, 4300),
        ("4:memory:/a\n1:cpu:/\n0::/", {"memory/a": "5000", "memory": str(2**63)}, 4300),
    ],
)
def test_a_cgroups_limit_counts(tmp_path, monkeypatch, membership, groups, free):
    files = {"meminfo": "MemFree: 1 kB\nMemAvailable: 8000 kB", "self/cgroup": membership}
    for group, limit in groups.items():
        if group.startswith("memory"):
            own = {"limit_in_bytes": limit, "usage_in_bytes": "1000"}
            own["stat"] = "active_file 1\ntotal_active_file 100\ntotal_inactive_file 200"
        else:
            own = {"max": limit, "current": "1000", "stat": "active_file 100\ninactive_file 200"}
        files |= {f"./{group}/memory.{name}": text for name, text in own.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "PROC", tmp_path)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.free_bytes(HOST) == free


def test_ggml_names_a_devices_memory(tiny_path, monkeypatch):
    load_backend(tiny_path, threads=1).close()
    monkeypatch.setattr(sys, "platform", "darwin")
    assert memory.free_bytes(memory.device_of("CPU_Mapped")) > 100 * MIB
    assert memory.device_of("CUDA_Host") == HOST


@on_linux
def test_an_empty_pool_is_not_resident(tiny_path):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    cells, before = 2**17, resident()
    with closing(load_backend(tiny_path, threads=1, context=cells, kv_type="f32")):
        assert resident() - before < cells * CELL_BYTES  # half of the pool


@pytest.mark.parametrize(("kv_type", "share", "error"), [("q8_0", 0.56, 0.1), ("q4_0", 0.32, 1.5)])
def test_a_quantized_cache_is_smaller_and_close(tiny_path, kv_type, share, error):
    def evaluate(kind):
        with closing(load_backend(tiny_path, threads=1, kv_type=kind)) as backend:
            context = backend.context
            context.decode([Span(0, 0, range(10, 50), 1)])
            return context.logits(39).copy(), context.state_size(0), context.state_format()

    (logits, size, form), (exact, full_size, other_form) = evaluate(kv_type), evaluate("f16")
    np.testing.assert_allclose(logits, exact, atol=error)
    assert size < share * full_size
    assert form != other_form


def test_a_type_that_the_model_cannot_take_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tiny, "HEADS", 4)  # of 16 values, and a block has 32
    with pytest.raises(BackendError, match=r"--kv-type q8_0: .* block size 32 does not divide"):
        load_backend(tiny.write_model(tmp_path / "tiny.gguf", "llama"), threads=1, kv_type="q8_0")
