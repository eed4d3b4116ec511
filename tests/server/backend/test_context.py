"""Calls that would make llama.cpp abort are errors, and leave the context usable."""

import numpy as np
import pytest

from gramserve.backend import BackendError, Sampling
from gramserve.backend.interface import Span


@pytest.mark.parametrize(
    "call",
    [
        lambda context: context.decode([]),
        lambda context: context.decode([Span(1, 0, [5] * (context.max_batch + 1), 1)]),
        lambda context: context.decode([Span(context.slots, 0, [5], 1)]),
        lambda context: context.decode([Span(1, 0, [2**32 + 5], 1)]),
        lambda context: context.decode([Span(1, 0, [-1], 1)]),
        lambda context: context.decode([Span(0, 9, [5], 1)]),
        lambda context: context.logits(0),
        lambda context: context.logits(7),
        lambda context: context.sampler(Sampling(), 0).sample(0, None),
        lambda context: context.truncate(999, 0),
        lambda context: context.reusable(-1, 0),
        lambda context: context.share(0, 999, 1),
    ],
)
def test_fatal_calls_are_errors(backend, call):
    context = backend.context
    assert context.decode([Span(0, 0, [5, 6], 1)])
    with pytest.raises(BackendError):
        call(context)
    assert context.decode([Span(0, 2, [7], 1)])


def test_a_full_pool_changes_nothing_and_shared_cells_are_free(backend):
    context = backend.context
    assert context.decode([Span(0, 0, [5] * 200, 0)])
    assert not context.decode([Span(1, 0, [5] * 200, 1)])
    context.share(0, 1, 199)
    assert context.decode([Span(0, 200, [6], 1), Span(1, 199, [5, 6], 1)])
    np.testing.assert_allclose(context.logits(0), context.logits(2), atol=0.01)
