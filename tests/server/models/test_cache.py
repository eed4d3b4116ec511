import hashlib
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

from huggingface_hub import constants

from gramserve.models import resolve_model
from gramserve.models.convert import Checkpoint
from tests.server.models.checkpoints import refusal, write_checkpoint, write_gguf


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


def files_under(root):
    files = [path for path in root.rglob("*") if path.is_file() and path.suffix != ".lock"]
    return sorted(path.relative_to(root).as_posix() for path in files)


def test_version_1_layout_and_bytes(hub, home, folder):
    """Users have this on disk. A file may be added; if one must change, raise cache.VERSION."""
    write_checkpoint(hub.root / "acme/tiny")
    write_gguf(hub.root / "acme/built" / "m-Q4_K_M.gguf")
    write_checkpoint(folder)
    for spec in ("acme/tiny", "acme/built", "acme/built:q4_k_m", str(folder)):
        resolve_model(spec)

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    stats = [(file.name, file.stat()) for file in sorted(folder.iterdir())]
    state = "".join(f"{name} {stat.st_size} {stat.st_mtime_ns}\n" for name, stat in stats)
    sources = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert files_under(home / "gramserve") == [
        f"v1/folders/{digest(str(folder))}/{digest(state)}/tiny-Q8_0.gguf",
        f"v1/folders/{digest(str(folder))}/{digest(state)}/tiny-Q8_0.source",
        "v1/hub/acme/built/Q4_K_M.path",
        "v1/hub/acme/built/default.path",
        f"v1/hub/acme/built/fetched/{hub.commit}/m-Q4_K_M.gguf.receipt",
        *(f"v1/hub/acme/tiny/fetched/{hub.commit}/{name}.receipt" for name in sources),
        "v1/hub/acme/tiny/tiny-Q8_0.gguf",
    ]
    record = (home / "gramserve/v1/hub/acme/built/default.path").read_text()
    assert record == f"models--acme--built/snapshots/{hub.commit}/m-Q4_K_M.gguf"
    status = resolve_model("acme/built").stat()
    receipt = next(home.rglob("*.gguf.receipt")).read_text()
    assert receipt == f"{status.st_size} {status.st_mtime_ns}"
    assert next(home.rglob("*.source")).read_text() == str(folder)
    converted = (home / "gramserve/v1/hub/acme/tiny/tiny-Q8_0.gguf").read_bytes()
    assert hashlib.sha256(converted).hexdigest()[:16] == "af3e3eab64e756fd"


def test_the_cache_can_be_moved(hub, home, tmp_path, monkeypatch):
    write_gguf(hub.root / "acme/built" / "m.gguf")
    place = resolve_model("acme/built").relative_to(home)
    moved = home.rename(tmp_path / "moved")
    monkeypatch.setattr(constants, "HF_HOME", str(moved))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(moved / "hub"))
    hub.requests.clear()
    assert resolve_model("acme/built") == moved / place
    assert hub.requests == []


def test_a_folder_is_converted_again_only_when_its_model_changes(folder, home):
    write_checkpoint(folder)
    first = resolve_model(str(folder))
    (folder / "notes.txt").write_text("not part of the model")
    assert resolve_model(str(folder)) == first
    write_checkpoint(folder, num_hidden_layers=1)
    second = resolve_model(str(folder))
    assert second != first
    assert list(home.rglob("*.gguf")) == [second]


def test_a_killed_conversion_leaves_no_model_and_the_next_start_recovers(folder, home):
    write_checkpoint(folder)
    killed = run_python(
        "import gguf, os, signal; from gramserve.models import resolve_model\n"
        "gguf.quantize = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
        f"resolve_model({str(folder)!r})"
    )
    assert killed.returncode == -signal.SIGKILL
    leftover, source = files_under(home)
    assert leftover.endswith(".partial")
    converted = resolve_model(str(folder))
    assert files_under(home) == [converted.relative_to(home).as_posix(), source]


def test_simultaneous_starts_convert_once(folder, monkeypatch):
    write_checkpoint(folder)
    write, written = Checkpoint.write_gguf, []
    monkeypatch.setattr(Checkpoint, "write_gguf", lambda *args: written.append(write(*args)))
    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(resolve_model, [str(folder)] * 4))
    assert len(results) == len(written) == 1


def test_a_start_from_the_cache_loads_no_converter_or_hub_client(folder):
    write_checkpoint(folder)
    resolve_model(str(folder))
    loaded = run_python(
        "import sys; from gramserve.models import resolve_model\n"
        f"resolve_model({str(folder)!r}); print(*sys.modules)"
    ).stdout.split()
    assert "gramserve.models.cache" in loaded
    assert not {"gramserve.models.convert", "safetensors", "huggingface_hub.hf_api"} & set(loaded)


def test_conversion_never_holds_a_whole_tensor(folder):
    weights = write_checkpoint(folder, num_hidden_layers=1, intermediate_size=1 << 17)
    largest = max(array.nbytes for array in weights.values())
    tracemalloc.start()
    try:
        resolve_model(str(folder))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < largest


def test_a_cache_that_cannot_be_written_is_one_line(folder, home):
    write_checkpoint(folder)
    home.write_text("a file where a folder should be")
    assert str(home) in refusal(folder)
