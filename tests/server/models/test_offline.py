"""Files that another program put in Hugging Face's cache, with the hub out of reach."""

import pytest
from huggingface_hub import constants, hf_hub_download

from gramserve.models import resolve_model
from tests.server.models.checkpoints import refusal, write_gguf

REPO = "acme/tiny"


def fetch(hub, name, parts=1, **options):
    """Publish a model, and download it with Hugging Face's own client."""
    files = write_gguf(hub.root / REPO / name, parts)
    names = [file.relative_to(hub.root / REPO).as_posix() for file in files]
    return [hf_hub_download(REPO, name, **options) for name in names]


@pytest.mark.parametrize("how", ["offline", "down", "failing", "gated"])
def test_a_cached_model_is_found(hub, monkeypatch, capsys, how):
    [whole] = fetch(hub, "m-Q8_0.gguf")
    split, _ = fetch(hub, "UD-Q4_K_XL/m.gguf", parts=2)
    fetch(hub, "MTP/m-Q4_K_M-MTP.gguf")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", how == "offline")
    hub.refusal = {"failing": (503, "Unavailable"), "gated": (403, "GatedRepo")}.get(how)
    if how == "down":
        hub.shutdown()
        hub.server_close()
    assert str(resolve_model(REPO)) == str(resolve_model(REPO.upper())) == whole
    assert str(resolve_model(f"{REPO}:UD-Q4_K_XL")) == split
    assert "Using m-Q8_0.gguf from Hugging Face's cache" in capsys.readouterr().err


def test_what_is_not_cached_in_full_is_not_offered(hub, home):
    fetch(hub, "m-Q2_K.gguf")
    fetch(hub, "m-Q4_K_M.gguf", parts=2)
    next(home.rglob("*-00002-of-00002.gguf")).resolve().unlink()  # its link stays
    hub.refusal = (503, "Unavailable")
    assert resolve_model(REPO).name == "m-Q2_K.gguf"
    assert refusal(f"{REPO}:Q4_K_M") == (
        f"cannot download {REPO}: the hub answered 503."
        " Hugging Face's cache has no Q4_K_M file; it has m-Q2_K.gguf"
    )


def test_every_commit_is_searched_and_the_main_branch_wins(hub):
    [main] = fetch(hub, "m-Q4_K_M.gguf")
    hub.commit = "2" * 40
    fetch(hub, "m-Q4_K_M.gguf", revision="trial")
    [other] = fetch(hub, "m-Q8_0.gguf", revision="trial")
    hub.refusal = (503, "Unavailable")
    assert [str(resolve_model(spec)) for spec in (REPO, f"{REPO}:Q8_0")] == [main, other]


def test_a_choice_made_offline_does_not_outlast_it(hub):
    fetch(hub, "m-Q2_K.gguf")
    write_gguf(hub.root / REPO / "m-Q4_K_M.gguf")
    hub.refusal = (503, "Unavailable")
    assert resolve_model(REPO).name == "m-Q2_K.gguf"
    hub.refusal = None
    assert resolve_model(REPO).name == "m-Q4_K_M.gguf"
