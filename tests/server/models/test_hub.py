import shutil

import pytest
from huggingface_hub import constants

from gramserve.models import resolve_model
from tests.server.models.checkpoints import refusal, write_checkpoint, write_gguf, write_json

REPO = "acme/tiny"


def publish(hub, *names):
    for name in names:
        write_gguf(hub.root / REPO / name)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (REPO, "m-Q4_K_M.gguf"),
        (f"{REPO}:q6_k", "m-Q6_K.gguf"),
        (f"{REPO}:Q6_K_L", "m-Q6_K_L.gguf"),
        (f"{REPO}:F16", "m.f16.gguf"),
        (f"{REPO}:UD-Q4_K_XL", "m-UD-Q4_K_XL.gguf"),
        (f"{REPO}:m-BF16.gguf", "m-BF16.gguf"),
        (f"hf.co/{REPO}:Q8_0", "m-Q8_0.gguf"),
        (f"https://huggingface.co/{REPO}/", "m-Q4_K_M.gguf"),
    ],
)
def test_only_the_named_quantization_and_its_projector_are_downloaded(hub, spec, expected):
    publish(hub, "m-Q4_K_M.gguf", "m-Q6_K.gguf", "m-Q6_K_L.gguf", "m-Q8_0.gguf", "m.f16.gguf")
    publish(hub, "m-BF16.gguf", "m-UD-Q4_K_XL.gguf", "mmproj-m-F16.gguf", "mtp-m-Q8_0.gguf")
    assert resolve_model(spec).read_bytes() == (hub.root / REPO / expected).read_bytes()
    assert hub.downloads == [expected, "mmproj-m-F16.gguf"]


@pytest.mark.parametrize("others", [["mmproj-F16.gguf", "imatrix.gguf"], ["m-F16.gguf"]])
def test_the_default_without_q4_k_m(hub, others):
    publish(hub, "m-Q8_0.gguf", *others)
    assert resolve_model(REPO).name == "m-Q8_0.gguf"


def test_an_unknown_or_ambiguous_quantization_lists_the_choices(hub):
    publish(hub, "a-Q2_K.gguf", "b-Q2_K.gguf", "b-F16.gguf")
    assert refusal(f"{REPO}:Q5_0").endswith("it has a-Q2_K.gguf, b-F16.gguf, b-Q2_K.gguf")
    assert refusal(f"{REPO}:Q2_K").endswith("name one of a-Q2_K.gguf, b-Q2_K.gguf")
    assert "several models" in refusal(REPO)
    assert hub.downloads == []


def test_a_whole_file_name_wins_over_one_that_ends_with_it(hub):
    publish(hub, "m-Q8_0.gguf", "tuned-m-Q8_0.gguf")
    assert resolve_model(f"{REPO}:m-q8_0.gguf").name == "m-Q8_0.gguf"


def test_a_model_offered_whole_and_split_is_one_choice(hub):
    publish(hub, "m-Q4_K_M.gguf")
    write_gguf(hub.root / REPO / "m-Q4_K_M.gguf", parts=2)
    assert resolve_model(REPO).name == "m-Q4_K_M.gguf"


def test_an_interrupted_split_download_is_no_model_and_is_completed_later(hub, monkeypatch):
    parts = write_gguf(hub.root / REPO / "Q8_0" / "m-Q8_0.gguf", parts=3)
    hub.cut_short = {parts[1].name}
    assert refusal(REPO).startswith(f"cannot download {REPO}")
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert refusal(REPO).startswith(f"cannot download {REPO}")

    hub.cut_short, hub.downloads = set(), []
    first = resolve_model(REPO)
    assert first.name == parts[0].name
    assert [first.with_name(p.name).read_bytes() for p in parts] == [p.read_bytes() for p in parts]
    assert hub.downloads == [parts[1].name, parts[2].name]


def test_finished_downloads_start_without_the_hub_even_from_different_commits(hub):
    publish(hub, "m-Q4_K_M.gguf", "m-Q8_0.gguf")
    older = resolve_model(REPO)
    hub.commit = "2" * 40
    newer = resolve_model(f"{REPO}:Q8_0")
    hub.requests.clear()
    assert (resolve_model(REPO), resolve_model(f"{REPO}:q8_0")) == (older, newer)
    assert hub.requests == []


def test_a_deleted_download_is_fetched_again(hub, home):
    publish(hub, "m.gguf")
    file = resolve_model(REPO)
    shutil.rmtree(home / "hub")
    assert resolve_model(REPO) == file
    assert hub.downloads == ["m.gguf", "m.gguf"]


def test_a_cache_behind_a_symbolic_link(hub, home, tmp_path):
    (tmp_path / "disk").mkdir()
    home.symlink_to(tmp_path / "disk")
    publish(hub, "m.gguf")
    assert resolve_model(REPO).samefile(resolve_model(REPO))


def test_safetensors_are_converted_once_and_then_need_neither_hub_nor_download(hub, home, capsys):
    write_checkpoint(hub.root / REPO, shards=2)
    (hub.root / REPO / "consolidated.safetensors").write_bytes(b"a second copy")
    converted = resolve_model(REPO)
    assert "consolidated.safetensors" not in hub.downloads
    progress = capsys.readouterr().err
    assert "model-00002-of-00002.safetensors" in progress
    assert "Converting tiny: 100%" in progress

    shutil.rmtree(home / "hub")
    hub.requests.clear()
    assert resolve_model(REPO) == resolve_model(f"{REPO}:Q8_0") == converted
    assert hub.requests == []
    assert "converts only to Q8_0" in refusal(f"{REPO}:Q4_K_M")


def remove(name):
    return lambda folder: (folder / name).unlink()


def rename_weights(name):
    return lambda folder: (folder / "model.safetensors").rename(folder / name)


def add_scales(folder):
    names = [*write_checkpoint(folder), "lm_head.scales"]
    rename_weights("all.safetensors")(folder)
    places = dict.fromkeys(names, "all.safetensors")
    write_json(folder / "model.safetensors.index.json", {"weight_map": places})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda folder: write_checkpoint(folder, model_type="qwen3"), "a qwen3 model"),
        (lambda folder: write_checkpoint(folder, quantization_config={"bits": 4}), "quantized"),
        (lambda folder: write_checkpoint(folder, hidden_act="gelu"), "hidden_act"),
        (remove("config.json"), "has no config.json"),
        (remove("tokenizer.json"), "has no tokenizer.json"),
        (rename_weights("consolidated.safetensors"), "has no model.safetensors"),
        (rename_weights("pytorch_model.bin"), "neither GGUF nor safetensors"),
        (add_scales, "has the tensor lm_head.scales"),
    ],
)
def test_what_cannot_be_converted_gets_advice_before_its_weights(hub, home, change, cause):
    folder = hub.root / REPO
    write_checkpoint(folder)
    change(folder)
    for spec, source in [(REPO, REPO), (f"{REPO}:Q4_K_M", REPO), (folder, str(folder))]:
        message = refusal(spec)
        assert message.startswith(source)
        assert cause in message
        assert "--model a GGUF build" in message
        assert "convert_hf_to_gguf.py" in message
        assert (f"base_model:quantized:{REPO})" in message) == (source == REPO)
    assert all(name.endswith(".json") for name in hub.downloads)


def test_an_adapter_is_explained(hub):
    publish(hub, "adapter_model.safetensors", "adapter_config.json")
    assert "give that to --lora" in refusal(REPO)
    assert hub.downloads == []


def test_a_quantization_in_a_subfolder(hub):
    for quant in ("Q4_K_M", "UD-Q4_K_XL"):
        write_gguf(hub.root / REPO / quant / "m.gguf", parts=2)
    publish(hub, "MTP/m-Q4_K_M-MTP.gguf")
    first = "m-00001-of-00002.gguf"
    assert resolve_model(REPO).parts[-2:] == ("Q4_K_M", first)
    assert hub.downloads == [first, "m-00002-of-00002.gguf"]
    for quant in ("UD-Q4_K_XL", "q4_k_xl", f"UD-Q4_K_XL/{first}") * 2:  # again from its record
        assert resolve_model(f"{REPO}:{quant}").parts[-2:] == ("UD-Q4_K_XL", first)


def test_a_repository_without_a_whole_model(hub):
    _, second = write_gguf(hub.root / REPO / "m.gguf", parts=2)
    second.unlink()
    assert refusal(REPO) == f"{REPO} is incomplete: it has no {second.name}"
    (hub.root / "acme/empty").mkdir()
    assert "neither GGUF nor safetensors" in refusal("acme/empty")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, "RepoNotFound"), "neither a local path nor a repository"),
        ((403, "GatedRepo"), "is gated"),
        ((403, "Forbidden"), "the hub answered 403"),
    ],
)
def test_the_hub_refuses(hub, reply, cause):
    hub.refusal = reply
    assert cause in refusal(REPO)


def test_the_hub_is_down(hub):
    hub.shutdown()
    hub.server_close()
    assert refusal(REPO).startswith(f"cannot download {REPO}")
