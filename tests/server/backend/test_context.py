"""Calls that would make llama.cpp abort are errors, and leave the context usable."""

import llama_cpp
import numpy as np
import pytest

from gramserve.backend import BackendError, Sampling
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from tests.server.backend.tiny import LAYERS, write_model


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
        lambda context: context.share(0, 1, 3),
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


@pytest.mark.parametrize("architecture", LAYERS)
@pytest.mark.parametrize("emptied", [0, 1])
def test_a_slot_may_be_emptied_straight_after_a_share(tmp_path, architecture, emptied):
    """Neither the slot that is kept, nor the next tokens in the other, may show it."""
    path = write_model(tmp_path / "tiny.gguf", architecture)
    context = load_backend(path, threads=1, context=256, parallel=1).context
    first, second = list(range(10, 32)), list(range(40, 50))

    def logits(slot, position, tokens):
        assert context.decode([Span(slot, position, tokens, 1)])
        return context.logits(len(tokens) - 1).copy()

    expected = [logits(2, 0, [*first, 5]), logits(3, 0, second)]
    logits(0, 0, first)
    context.share(0, 1, len(first))
    context.truncate(emptied, 0)
    found = [logits(1 - emptied, len(first), [5]), logits(emptied, 0, second)]
    np.testing.assert_allclose(found, expected, atol=0.02)
    context.close()


def test_memory_that_refuses_to_rewind_is_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(llama_cpp, "llama_model_is_hybrid", lambda _: False)
    context = load_backend(write_model(tmp_path / "tiny.gguf", "deepseek4"), threads=1).context
    assert not context.rewinds
    context.close()
