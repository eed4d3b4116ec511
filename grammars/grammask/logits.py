"""A matcher's bitmask, applied to an engine's logits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def apply_bitmask(logits: Any, bitmask: NDArray[np.int32]) -> None:
    """Sets to -inf, in place, the logit of each token that `bitmask` does not allow.

    `logits` is a NumPy array, or a torch tensor on any device. Its last axis is the tokens, and
    `bitmask` has a row for each of its rows. Logits past the end of the bitmask are not allowed.
    """
    if not isinstance(bitmask, np.ndarray) or bitmask.dtype != np.int32:
        raise TypeError("the bitmask must be a NumPy array of int32, as `fill_bitmask` takes")
    if "float" not in str(getattr(logits, "dtype", "")):
        raise TypeError("the logits must be an array or a tensor of floats")
    *rows, width = logits.shape
    if tuple(rows) != bitmask.shape[:-1]:
        raise ValueError(f"logits {tuple(logits.shape)} need a row each, not {bitmask.shape}")
    packed = np.ascontiguousarray(bitmask, "<i4").view(np.uint8)
    allowed = np.unpackbits(packed, axis=-1, count=width, bitorder="little")
    if np.bitwise_count(packed).sum() != np.count_nonzero(allowed):
        raise ValueError(f"the bitmask allows tokens past the {width:,} that have logits")
    logits[allowed == 0] = -np.inf  # torch takes a NumPy index, and moves it to the device
