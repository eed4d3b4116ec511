"""`gramserve pull`, `list` and `rm`, checked against the disk and Hugging Face's own scan."""

import hashlib
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from rich.filesize import decimal
from typer.testing import CliRunner

from gramserve.cli import app
from gramserve.models import find_projector, resolve_model
from tests.server.models.checkpoints import write_checkpoint, write_gguf

REPO = "acme/tiny"


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def listed():
    """Each name, as a shell reads it, with the rest of its row."""
    rows = [re.split(r"  +", line) for line in run("list").splitlines()[1:]]
    return {shlex.split(name)[0]: rest for name, *rest in rows}


def contents(root):
    """Every file that takes room, without the hub client's markers."""
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    markers = ("CACHEDIR.TAG", ".huggingface-shared-blobs")
    return {f: f.read_bytes() for f in files if f.suffix != ".lock" and f.name not in markers}


def size(root):
    return sum(map(len, contents(root).values()))


def publish(hub, name="m-Q4_K_M.gguf", parts=1, repo=REPO):
    return write_gguf(hub.root / repo / name, parts)


def test_pull_gives_sizes_and_the_model_then_needs_no_hub(hub):
    parts = publish(hub, parts=2)
    output = run("pull", REPO)
    hub.requests.clear()
    for part in parts:
        assert f"Fetching from {REPO}: {part.name} ({part.stat().st_size} bytes)\n" in output
    ready = f"{REPO} is ready ({decimal(size(hub.root))}): {resolve_model(REPO)}\n"
    assert ready in output
    assert run("pull", REPO) == ready
    assert hub.requests == []
    assert run("pull", "acme/none", status=1).startswith("Error: acme/none is neither")


def test_every_listed_name_loads_offline_and_rm_frees_what_it_says(hub, home, tmp_path):
    assert "No models" in run("list")
    assert not home.exists()
    folder = tmp_path / "my 模型 v1.5"
    write_checkpoint(folder)
    write_checkpoint(hub.root / "acme/raw", shards=2)
    publish(hub)
    publish(hub, "Q8_0/m.gguf", parts=2)
    publish(hub, "old/n-Q2_K.gguf")
    specs = ["acme/raw", REPO, f"{REPO}:q8_0", f"{REPO}:old/n-Q2_K.gguf", str(folder)]
    run("pull", *specs)
    files, own = {resolve_model(spec) for spec in specs}, contents(folder)
    hub.requests.clear()

    rows = listed()
    assert {name.lower() for name in rows} == {spec.lower() for spec in specs}
    assert {resolve_model(name) for name in rows} == files
    assert rows["acme/raw"][0] == decimal(resolve_model("acme/raw").stat().st_size)
    for name, (_, removable, _) in rows.items():
        resolve_model(name)  # the earlier removals spared it
        before = size(home)
        assert run("rm", name) == f"Removed {name}, and freed {removable}.\n"
        assert removable == decimal(before - size(home))
    assert hub.requests == []
    assert contents(home) == {}
    assert list(home.glob("gramserve/v1/*")) == list(home.glob("hub/models--*")) == []
    assert contents(folder) == own


@pytest.mark.parametrize(
    "name",
    [REPO, f"{REPO}:q4_k_m", f" hf.co/{REPO}/ ", REPO.upper(), f"{REPO}:m-Q4_K_M.gguf", None],
)
def test_one_file_under_several_names_is_one_model(hub, home, name):
    publish(hub)
    run("pull", f"{REPO}:Q4_K_M", REPO)
    assert list(listed()) == [REPO]
    assert run("rm", name or resolve_model(REPO), REPO).count("Removed") == 1
    assert contents(home) == {}


def test_a_cache_from_before_receipts_opens_unchanged(hub, home, folder, monkeypatch):
    """The files as commit b1f6af3 wrote them, made here without any of today's cache code."""

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    write_checkpoint(folder)
    stats = [(file.name, file.stat()) for file in sorted(folder.iterdir())]
    state = "".join(f"{name} {stat.st_size} {stat.st_mtime_ns}\n" for name, stat in stats)
    v1 = home / "gramserve/v1"
    [local] = write_gguf(v1 / "folders" / digest(str(folder)) / digest(state) / "tiny-Q8_0.gguf")
    [converted] = write_gguf(v1 / "hub/acme/raw/raw-Q8_0.gguf")
    shutil.copytree(folder, hub.root / "acme/raw")
    hf_hub_download("acme/raw", "model.safetensors", revision=hub.commit)
    publish(hub)
    download = Path(hf_hub_download(REPO, "m-Q4_K_M.gguf", revision=hub.commit))
    record = v1 / "hub/acme/tiny/Q4_K_M.path"
    record.parent.mkdir()
    record.write_text(f"models--acme--tiny/snapshots/{hub.commit}/m-Q4_K_M.gguf")
    for file in (local, converted, record):
        file.with_suffix(".lock").touch()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    before, downloads = contents(home), contents(home / "hub")

    expected = {str(local): local, "acme/raw": converted, f"{REPO}:Q4_K_M": download}
    assert {name: resolve_model(name) for name in listed()} == expected
    assert resolve_model(str(folder)) == local
    run("pull", *expected, folder)
    assert contents(home) == before

    # Nothing says who fetched these downloads, so they stay.
    output = run("rm", folder, "acme/raw", f"{REPO}:Q4_K_M")
    assert contents(home) == downloads
    for file in (folder / "model.safetensors", download):
        assert f"Kept {decimal(file.stat().st_size)} that gramserve has no record of" in output


@pytest.mark.parametrize("revision", ["main", "1" * 40])
def test_what_another_program_fetched_stays(hub, home, revision):
    publish(hub)
    publish(hub, "m-Q8_0.gguf")
    write_checkpoint(hub.root / "acme/raw")
    hf_hub_download(REPO, "m-Q4_K_M.gguf", revision=revision)
    hf_hub_download("acme/raw", "model.safetensors", revision=revision)
    theirs = contents(home)
    run("pull", REPO, f"{REPO}:Q8_0", "acme/raw")
    assert f"hf cache rm model/{REPO}" in run("rm", *listed())
    assert contents(home) == theirs
    scan = scan_cache_dir(home / "hub")
    assert (scan.warnings, [repo.nb_files for repo in scan.repos]) == ([], [1, 1])


@pytest.mark.parametrize("they_were_first", [True, False])
def test_a_blob_that_another_commit_uses_stays(hub, home, they_were_first):
    [served] = publish(hub)
    steps = [lambda: run("pull", REPO), lambda: hf_hub_download(REPO, served.name)]
    for digit, step in enumerate(steps[::-1] if they_were_first else steps):
        hub.commit = str(digit) * 40
        step()
    assert "that other downloads share" in run("rm", REPO)
    assert Path(hf_hub_download(REPO, served.name, local_files_only=True)).exists()
    assert scan_cache_dir(home / "hub").warnings == []


def test_a_blob_that_repositories_share_goes_with_the_last(hub, home):
    """With Xet, the hub's client moves each blob to one store, and links to it."""
    [served] = publish(hub)
    publish(hub, repo="acme/twin")
    for repo in (REPO, "acme/twin"):
        blob = resolve_model(repo).resolve()
        os.utime(blob, ns=(0, 0))
        length = blob.stat().st_size
        next(home.glob(f"*/v1/hub/{repo}/**/*.receipt")).write_text(f"{length} 0")
        assert publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash="a" * 64, cache_dir=home / "hub", expected_size=length
        )
    assert "that other downloads share" in run("rm", REPO)
    assert resolve_model("acme/twin").read_bytes() == served.read_bytes()
    assert "Kept" not in run("rm", "acme/twin")
    assert contents(home) == {}


def test_a_disk_without_links(hub, home, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    publish(hub)
    assert not resolve_model(REPO).is_symlink()
    run("rm", REPO)
    assert contents(home) == {}


def test_a_receipt_does_not_cover_a_later_file_of_the_same_name(hub, home):
    publish(hub)
    file = resolve_model(REPO)
    shutil.rmtree(home / "hub")
    assert listed()[REPO][-1] == "(incomplete)"
    hf_hub_download(REPO, file.name)
    os.utime(file, (0, file.stat().st_mtime + 1))  # a file system's clock may be coarse
    run("rm", REPO)
    assert file.exists()


def test_what_an_interrupted_pull_left_is_listed_and_removed(hub, home):
    first, second = publish(hub, parts=2)
    hub.cut_short = {second.name}
    write_checkpoint(hub.root / "acme/qwen", model_type="qwen3")
    for name in (REPO, "acme/qwen"):
        run("pull", name, status=1)
    write_gguf(home / "gramserve/v1/hub/acme/killed/killed-Q8_0.partial")
    names = ["acme/killed", "acme/qwen", f"{REPO}:{first.name}"]
    assert {name: row[-1] for name, row in listed().items()} == dict.fromkeys(names, "(incomplete)")

    hub.cut_short = set()
    run("pull", names[-1])
    assert listed()[names[-1].replace(first.name, first.name.upper())][-1] == first.name
    run("rm", *names)
    assert contents(home) == {}


def test_a_conversion_outlives_its_folder(folder, home):
    write_checkpoint(folder)
    file = resolve_model(str(folder))
    shutil.rmtree(folder)
    assert list(listed()) == [str(file)]
    run("rm", folder)
    assert contents(home) == {}


def test_a_name_that_is_not_listed_deletes_nothing(hub, home, tmp_path, monkeypatch):
    publish(hub)
    run("pull", f"{REPO}:Q4_K_M")
    [own] = write_gguf(tmp_path / "mine/m.gguf")
    (tmp_path / "link.gguf").symlink_to(resolve_model(f"{REPO}:Q4_K_M"))
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    assert run("rm", REPO, status=1) == f"Error: the cache has no {REPO}; it has {REPO}:Q4_K_M\n"
    assert "so it stays" in run("rm", own, status=1)
    paths = [own.parent, "link.gguf", home, home / "gramserve/v1/hub/acme", ".", "..", "/"]
    names = ["", "*", "acme", "acme/..", "../../../../mine", f"{REPO}/../tiny", f"{REPO}:../Q4_K_M"]
    for name in paths + names:
        assert run("rm", f"{REPO}:Q4_K_M", name, status=1).count("\n") == 1
    assert contents(tmp_path) == before


def test_a_users_files_inside_the_cache_stay(hub, home, tmp_path):
    publish(hub)
    file = resolve_model(REPO)
    ours = home / "gramserve/v1/hub" / REPO
    own = [write_gguf(place / "mine.gguf")[0] for place in (ours, file.parent, tmp_path)]
    (ours / "F16.path").write_text("../../mine.gguf")
    run("rm", REPO, f"{REPO}:F16")
    assert contents(home).keys() | {own[-1]} == set(own)
    assert own[-1].exists()


@pytest.mark.parametrize(
    "place",
    [
        "gramserve/v1/hub/acme",
        "gramserve/v1/hub/acme/tiny/tiny-Q8_0.gguf",
        "gramserve/v1/hub/acme/tiny/fetched",
        "hub/models--acme--tiny",
        "hub/models--acme--tiny/blobs",
        "hub/models--acme--tiny/snapshots/*/model.safetensors",
    ],
)
def test_nothing_is_deleted_through_a_link(hub, home, tmp_path, place):
    write_checkpoint(hub.root / REPO)
    resolve_model(REPO)
    [link], mine = home.glob(place), tmp_path / "mine"
    mine.mkdir()
    target = link.resolve().rename(mine / "kept")
    link.unlink(missing_ok=True)
    link.symlink_to(target)
    before = contents(mine)
    is_refused = place.startswith("gramserve")
    output = run("rm", REPO, status=int(is_refused))
    assert ("is a link, or lies behind one" if is_refused else "Kept") in output
    assert contents(mine) == before != {}


def test_the_whole_cache_may_be_moved_behind_a_link(hub, home, tmp_path):
    publish(hub)
    run("pull", REPO)
    home.symlink_to(home.rename(tmp_path / "disk"))
    run("rm", REPO)
    assert contents(tmp_path / "disk") == {}


def test_a_failed_deletion_is_one_line_and_can_be_repeated(hub, home, monkeypatch):
    def refuse(path, missing_ok):
        raise PermissionError(13, "Permission denied", str(path))

    publish(hub)
    run("pull", REPO)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        assert run("rm", REPO, status=1).startswith(f"Error: cannot remove {REPO}: ")
    run("rm", REPO)
    assert contents(home) == {}


def test_a_projector_comes_with_its_models_and_goes_with_the_last(hub, home):
    names = "m-Q4_K_M.gguf", "Q8_0/m-Q8_0.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"
    for padding, name in enumerate(names):  # so that no two share a blob
        [file] = publish(hub, name)
        file.write_bytes(file.read_bytes() + bytes(padding))
    run("pull", REPO, f"{REPO}:Q8_0")
    assert sorted(hub.downloads) == ["m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf"]
    assert {name: row[-1] for name, row in listed().items()} == {
        REPO: "m-Q4_K_M.gguf + mmproj-F16.gguf",
        f"{REPO}:Q8_0": "m-Q8_0.gguf + mmproj-F16.gguf",
    }
    run("rm", REPO)
    assert find_projector(resolve_model(f"{REPO}:Q8_0"), None).name == "mmproj-F16.gguf"
    run("rm", f"{REPO}:Q8_0")
    assert size(home) == 0


@pytest.mark.parametrize(
    "names",
    [
        ("m-Q8_0.gguf", "vision/mmproj-F16.gguf"),
        ("builds/m-Q8_0.gguf", "mmproj-F16.gguf"),
        ("b/model-Q8_0.gguf", "b/mmproj-F16.gguf", "a/model-Q2_K.gguf", "a/mmproj-F16.gguf"),
    ],
)
def test_a_projector_is_found_wherever_its_repository_has_it(hub, home, names):
    for name in names:
        publish(hub, name)
    assert find_projector(resolve_model(REPO), None).match(names[1])
    assert list(listed()) == [REPO]
    run("rm", REPO)
    assert size(home) == 0
