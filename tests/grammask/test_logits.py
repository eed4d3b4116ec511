import numpy as np
import pytest

import grammask


def packed(allowed, words):
    mask = sum(1 << token for token in allowed)
    return np.frombuffer(mask.to_bytes(4 * words, "little"), "<i4")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [41, 64, 200])
def test_only_allowed_tokens_keep_their_logits(dtype, width):
    rows = [[0, 31, 32, 40], [7]]
    whole = np.random.default_rng(0).normal(size=(2, 3, width)).astype(dtype)
    expected = whole.copy()
    for row, allowed in enumerate(rows):
        expected[row, -1, [token for token in range(width) if token not in allowed]] = -np.inf
    grammask.apply_bitmask(whole[:, -1], np.stack([packed(allowed, 2) for allowed in rows]))
    assert np.array_equal(whole, expected)


@pytest.mark.parametrize(
    ("logits", "bitmask", "error", "cause"),
    [
        (np.zeros(40), packed([1, 40], 2), ValueError, "past the 40"),
        (np.zeros((2, 32)), packed([1], 1), ValueError, "a row each"),
        (np.zeros(32), np.ones(32, bool), TypeError, "int32"),
        (np.zeros(32, int), packed([1], 1), TypeError, "floats"),
        ([0.0] * 32, packed([1], 1), TypeError, "floats"),
    ],
)
def test_what_does_not_fit_is_refused(logits, bitmask, error, cause):
    with pytest.raises(error, match=cause):
        grammask.apply_bitmask(logits, bitmask)
