"""llama.cpp's chain with our mask in it, against the same arithmetic in NumPy."""

import math

import numpy as np
import pytest

from gramserve.backend import BackendError, Sampling
from gramserve.backend.interface import NoTokenAllowed, Span
from gramserve.backend.sampler import ChainSampler


@pytest.fixture
def logits(backend):
    backend.context.decode([Span(0, 0, [1, 261, 262], 1)])
    return backend.context.logits(2).copy()


@pytest.fixture
def draw(backend, logits):
    def draw(count, allowed=None, seed=1, accepted=(), **settings):
        mask = None
        if allowed is not None:
            bits = np.isin(np.arange(-len(logits) // 32 * -32), allowed)
            mask = np.packbits(bits, bitorder="little").view(np.int32)
        sampler = backend.context.sampler(Sampling(**settings), seed)
        try:
            for token in accepted:
                sampler.accept(token)
            return [sampler.sample(2, mask) for _ in range(count)]
        finally:
            sampler.close()

    return draw


@pytest.mark.parametrize("kept", [3, 250])
@pytest.mark.parametrize(
    "settings",
    [{"temperature": 0}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-40}],
)
def test_the_mask_comes_before_truncation(draw, logits, kept, settings):
    worst = np.argsort(logits)[:kept]
    assert set(draw(10, worst, **settings)) == {worst[-1]}


@pytest.mark.parametrize("kept", [5, 200])
def test_draws_follow_the_masked_biased_tempered_distribution(draw, logits, kept):
    allowed = np.arange(10, 10 + kept)
    logits[12] += 2
    expected = np.exp(logits[allowed] / 0.7)
    expected /= expected.sum()
    tokens = draw(4000, allowed, temperature=0.7, logit_bias={12: 2.0, 3: 50.0})
    assert set(tokens) <= set(allowed)
    seen = np.bincount(tokens, minlength=len(logits))[allowed] / len(tokens)
    assert abs(seen.cumsum() - expected.cumsum()).max() < 0.03  # Kolmogorov-Smirnov, p = 0.001


def test_penalties_count_sampled_and_forced_tokens_but_not_the_prompt(draw, logits):
    counts = np.zeros(len(logits))
    counts[logits.argmax()] = 1
    expected = []
    for _ in range(30):
        scaled = np.where(counts > 0, np.where(logits > 0, logits / 1.1, logits * 1.1), logits)
        expected.append((scaled - 0.2 * counts - 0.3 * (counts > 0)).argmax())
        counts[expected[-1]] += 1
    penalties = {"frequency_penalty": 0.2, "presence_penalty": 0.3, "repetition_penalty": 1.1}
    assert draw(30, temperature=0, accepted=[int(logits.argmax())], **penalties) == expected


def test_a_seed_fixes_the_draws(draw):
    assert draw(20, seed=7) == draw(20, seed=7) != draw(20, seed=8)


def test_bans(draw, logits):
    best, second = np.argsort(-logits)[:2].tolist()
    assert draw(1, temperature=0, logit_bias={best: -math.inf}) == [second]
    with pytest.raises(NoTokenAllowed):
        draw(1, [best], logit_bias={best: -math.inf})


def test_extreme_settings_stay_inside_the_mask(draw):
    bias = {5: 1e300, 6: -1e300}
    assert set(draw(20, [6, 7], logit_bias=bias, top_k=2**40, temperature=1e-5)) == {7}


def test_an_error_in_the_callback_is_not_swallowed(draw, monkeypatch):
    monkeypatch.setattr(ChainSampler, "_restrict", lambda self, array: 1 / 0)
    with pytest.raises(BackendError, match="ZeroDivisionError"):
        draw(1, [5])
