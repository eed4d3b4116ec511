import pytest

from gramserve.models import find_projector

GEMMA, QWEN = "gemma-3-4b-it-Q4_K_M.gguf", "Qwen3-VL-2B-Instruct-UD-Q4_K_XL.gguf"


@pytest.mark.parametrize(
    ("model", "others", "wanted"),
    [
        (GEMMA, ["mmproj-model-f16.gguf", "gemma-3-4b-it-Q8_0.gguf"], 0),
        (QWEN, ["mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"], 1),
        (GEMMA, ["mmproj-google_gemma-3-4b-it-f16.gguf"], 0),
        (GEMMA, [QWEN, "gemma-3-4b-it.mmproj-Q8_0.gguf", "mmproj-F16.gguf"], 1),
        (QWEN, [GEMMA, "mmproj-gemma-3-4b-it-f16.gguf", "mmproj-Qwen3VL-2B-Instruct-Q8_0.gguf"], 2),
        ("Q8_0/m-Q8_0-00001-of-00002.gguf", ["mmproj-F16.gguf", "m-Q2_K.gguf"], 0),
        ("m-Q8_0/m-Q8_0-00001-of-00002.gguf", ["mmproj-m-f16.gguf", "m-Q2_K.gguf"], 0),
        ("b_q4_0.gguf", ["a_q4_0.gguf", "mmproj_a_f16.gguf", "mmproj_b_f16.gguf"], 2),
        ("m_q4_0.gguf", ["m_mmproj_bf16.gguf", "m_mmproj_f16.gguf"], 1),
        # It could be the other model's.
        (GEMMA, [QWEN, "mmproj-F16.gguf"], None),
        (GEMMA, [QWEN, "mmproj-Qwen3-VL-2B-Instruct-F16.gguf"], None),
        (GEMMA, ["mmproj-a-F16.gguf", "mmproj-b-F16.gguf"], None),
        ("gemma-Q8_0/m-Q8_0.gguf", ["mmproj-F16.gguf"], None),
        ("b_q4_0.gguf", ["a_q4_0.gguf", "mmproj-F16.gguf"], None),
        (GEMMA, ["._mmproj-F16.gguf"], None),
    ],
)
def test_the_projector_beside_a_model(tmp_path, model, others, wanted):
    for name in model, *others:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = find_projector(tmp_path / model, None)
    assert found == (None if wanted is None else tmp_path / others[wanted])
