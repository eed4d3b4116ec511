"""Which file is the model, under the names that real repositories use."""

import pytest

from gramserve.models import ModelError, resolve_model
from gramserve.models.choice import choose_gguf
from tests.server.models.checkpoints import refusal, write_checkpoint, write_gguf

pytestmark = pytest.mark.usefixtures("home")

COMPANIONS = [
    "mmproj-m-Q8_0.gguf",
    "m.mmproj-Q8_0.gguf",
    "imatrix.gguf",
    "imatrix_unsloth.gguf",
    "m.imatrix.gguf",
    "m-BF16-imatrix.gguf",
    "mtp-m-Q8_0.gguf",
    "m-mtp-Q8_0.gguf",
    "m-Q8_0-MTP.gguf",
    "MTP/m-Q8_0.gguf",
    "m-draft-Q8_0.gguf",
    "eagle3-m-Q8_0.gguf",
    "m-EAGLE3-Q8_0.gguf",
    "dflash2-m-Q8_0.gguf",
    "dflash2/m-DFlash2-Q8_0.gguf",
    "m-dspark-Q8_0.gguf",
    "m-assistant.Q8_0.gguf",
    "m-LoRA-Q8_0.gguf",
    "vocoder-m-Q8_0.gguf",
]


@pytest.mark.parametrize("companion", COMPANIONS)
def test_a_companion_is_not_chosen_even_if_it_alone_has_the_quantization(companion):
    names = ["m-Q2_K.gguf", companion]
    assert choose_gguf(names, None, "r") == "m-Q2_K.gguf"
    with pytest.raises(ModelError, match=r"has no Q8_0 file|looks like a draft head"):
        choose_gguf(names, "Q8_0", "r")


@pytest.mark.parametrize(
    "pattern",
    [
        "m-{}-imatrix.gguf",
        "m-NEO-Imatrix-{}.gguf",
        "m-MTP-{}.gguf",
        "m-{}-mtp.gguf",
        "Eagle-7B-{}.gguf",
        "m-DRAFT-0.6B-{}.gguf",
        "Drafting-Assistant.{}.gguf",
    ],
)
def test_a_model_may_have_a_companions_word_in_its_name(pattern):
    heads = ["mtp-m-Q4_K_M.gguf", "draft/" + pattern.format("Q4_K_M")]
    names = [*map(pattern.format, ("Q4_K_M", "IQ2_M")), *heads, "m.imatrix.gguf"]
    assert choose_gguf(names, None, "r") == names[0]
    assert choose_gguf(names, "IQ2_M", "r") == names[1]


@pytest.mark.parametrize(
    ("names", "quant"),
    [
        (["m-Q4_K_M.gguf", "m-MTP-Q4_K_M.gguf"], None),
        (["m-MTP-Q4_K_M.gguf", "m-Q4_K_M.gguf"], "MTP-Q4_K_M"),
        (["m-MTP-Q4_K_M.gguf", "m-Q4_K_M.gguf"], "m-MTP-Q4_K_M.gguf"),
        (["m-MTP-Q5_K_M.gguf", "m-DFlash-Q8_0.gguf"], None),
        (["m-Q4_K_M.gguf", "m-Q4_K_M-imatrix.gguf", "m-UD-Q4_K_M.gguf"], None),
        (["m-Q4_K_M.gguf", "m-noMTP-Q4_K_M.gguf"], None),
        (["m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf"], "UD-Q4_K_M"),
        (["m-Q8_0.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf"], "Q8_0"),
        (["m-Q8_0.gguf", "old/m-Q8_0.gguf"], "m-Q8_0.gguf"),
        (["old/m-Q8_0.gguf", "m-Q8_0.gguf"], "old/m-Q8_0.gguf"),
        (["F16/m-00001-of-00002.gguf", "m-Q8_0.gguf"], "m-00002-of-00002.gguf"),
    ],
)
def test_the_first_of_these_is_meant(names, quant):
    assert choose_gguf(names, quant, "r") == choose_gguf(names[::-1], quant, "r") == names[0]


def test_files_of_one_name_are_listed_with_their_folders():
    with pytest.raises(ModelError, match=r"name one of a/m\.gguf, b/m\.gguf$"):
        choose_gguf(["a/m.gguf", "b/m.gguf"], None, "r")


def test_a_folders_quantizations_may_be_in_subfolders(folder):
    write_gguf(folder / "m-mtp-Q8_0.gguf")
    write_gguf(folder / ".cache" / "m-Q4_K_M.gguf")
    large, _ = write_gguf(folder / "UD-Q4_K_XL" / "m.gguf", parts=2)
    assert resolve_model(str(folder)) == large
    usual, _ = write_gguf(folder / "Q4_K_M" / "m.gguf", parts=2)
    assert resolve_model(str(folder)) == usual
    assert resolve_model(str(large.parent)) == large


def test_other_subfolders_count_only_if_the_folder_has_no_model(folder):
    [below] = write_gguf(folder / "old" / "m-Q4_K_M.gguf")
    assert resolve_model(str(folder)) == below
    write_checkpoint(folder)
    assert resolve_model(str(folder)).name == "tiny-Q8_0.gguf"
    [own] = write_gguf(folder / "m-Q8_0.gguf")
    assert resolve_model(str(folder)) == own


def test_a_folder_of_companions(folder):
    write_gguf(folder / "mmproj-F16.gguf")
    assert refusal(folder) == f"{folder} holds no model, only what goes with one: mmproj-F16.gguf"


@pytest.mark.parametrize(
    ("header", "kind"),
    [
        ({"architecture": "gemma4-assistant"}, "a draft head"),
        ({"architecture": "eagle3"}, "a draft head"),
        ({"architecture": "clip"}, "a projector"),
        ({"settings": {"general.type": "adapter"}}, "an adapter"),
        ({"settings": {"llama.nextn_predict_layers": 1}, "first_layer": 40}, "a draft head"),
    ],
)
def test_the_header_gives_away_a_companion_whose_name_does_not(folder, header, kind):
    [file] = write_gguf(folder / "m-Q8_0.gguf", **header)
    assert refusal(folder).startswith(f"{file} is {kind}")


def test_a_model_with_its_head_built_in_is_a_model(folder):
    settings = {"general.type": "model", "llama.nextn_predict_layers": 1}
    first, _ = write_gguf(folder / "m-MTP.gguf", parts=2, settings=settings)
    assert resolve_model(str(folder)) == first
