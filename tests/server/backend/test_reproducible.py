"""On llama.cpp, for each kind of memory: a crowd must not change one bit of a logprob."""

import math
import random
from contextlib import closing
from unittest.mock import patch

import pytest

import grammask
import gramserve
from gramserve.backend import Sampling
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from gramserve.backend.reproducible import TRIAL_SIZES, OrderedContext
from gramserve.engine import Engine, Request, grammar_threads
from tests.server.api.samples import WEATHER
from tests.server.backend.tiny import LAYERS, write_adapter, write_model
from tests.server.engine.harness import read

END = 2
BIAS = {END: -math.inf, 261: 9.0, 262: 7.0}  # few likely tokens, so that replies get drafts


def mixed_requests(vocabulary, count):
    """Long enough to overflow the pool together, and with prefixes in common."""
    rng = random.Random(0)
    openings = [rng.choices(range(4, 270), k=length) for length in (0, 20, 70)]
    grammars = [None, grammask.compile(grammask.Regex("([ab]{1,4}cdefg)+"), vocabulary)]
    for _ in range(count):
        yield Request(
            (*rng.choice(openings), *rng.choices(range(4, 270), k=rng.randint(1, 40))),
            vocabulary,
            rng.choice(grammars),
            Sampling(temperature=rng.choice([0, 1]), seed=rng.randrange(9), logit_bias=BIAS),
            n=rng.choice([1, 1, 2]),
            max_tokens=rng.randint(1, 24),
            logprobs=0,
        )


def differing(path, count, reproducible=True, patience=60):
    """How many replies differ between being alone and in a crowd, and the engine's totals."""

    def outcome(stream):
        return [(each.outcome, [(t.id, t.logprob) for t in each.tokens]) for each in read(stream)]

    backend = load_backend(path, threads=1, context=256, parallel=4, reproducible=reproducible)
    with closing(backend), closing(Engine(backend, cache_bytes=2**24, max_queue=512)) as engine:
        requests = list(mixed_requests(engine.tokenizer.vocabulary(), count))
        alone = [outcome(engine.submit(request)) for request in requests]
        with patch.object(grammar_threads, "PATIENCE_SECONDS", patience):
            streams = [engine.submit(request) for request in reversed(requests)]
            crowded = [outcome(stream) for stream in streams][::-1]
        assert all(end in ("stop", "length") for each in crowded for (_, end), _ in each)
        return sum(a != b for a, b in zip(alone, crowded, strict=True)), engine.stats()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf", "llama", quantized=True)


def test_two_hundred_replies_are_the_same_alone_and_in_a_crowd(llama):
    count, stats = differing(llama, 200)
    assert count == 0
    assert min(stats.cached_tokens, stats.drafted_tokens, stats.rejected_drafts) > 0
    assert min(stats.preemptions, stats.evictions, stats.forced_tokens) > 0


def test_weights_that_hide_no_rounding_differ_only_without_the_flag(tmp_path):
    """Quantized kernels round their inputs, so most small differences never reach the logits."""
    path = write_model(tmp_path / "tiny.gguf", "llama")
    assert differing(path, 12, reproducible=False)[0] > 0
    assert differing(path, 12)[0] == 0


@pytest.mark.parametrize("architecture", sorted(LAYERS.keys() - {"llama"}))
def test_other_kinds_of_memory(tmp_path, architecture):
    assert differing(write_model(tmp_path / "tiny.gguf", architecture, quantized=True), 12)[0] == 0


@pytest.mark.parametrize("passes_trial", [True, False])
def test_late_masks_change_no_reply(tmp_path, monkeypatch, passes_trial):
    if not passes_trial:
        monkeypatch.setattr(OrderedContext, "_largest_exact_batch", lambda *_: 0)
    # Floats hide no rounding, but only a quantized model that passes has batches to change.
    path = write_model(tmp_path / "tiny.gguf", "llama", quantized=passes_trial)
    assert differing(path, 12, patience=0)[0] == 0


@pytest.mark.parametrize(
    ("architecture", "adapted", "has_floats"),
    [
        ("llama", False, False),
        ("lfm2", False, False),
        ("llama", True, True),
        ("mamba", False, True),
    ],
)
def test_float_matrices_go_token_by_token_however_lucky_the_trial(
    tmp_path, monkeypatch, architecture, adapted, has_floats
):
    monkeypatch.setattr(OrderedContext, "_trial", lambda *_: [])
    path = write_model(tmp_path / "tiny.gguf", architecture, quantized=True)
    write_adapter(adapter := tmp_path / "lora.gguf", seed=0)
    backend = load_backend(path, threads=1, reproducible=True, adapters=[adapter] * adapted)
    with closing(backend):
        assert backend.context.max_batch == (1 if has_floats else TRIAL_SIZES[-1])


@pytest.fixture
def crowded(tmp_path):
    """A hybrid pool, full of dropped tokens, in which slot 1 awaits its copy of slot 0."""
    path = write_model(tmp_path / "tiny.gguf", "lfm2", quantized=True)
    with closing(load_backend(path, threads=1, context=256, reproducible=True)) as backend:
        context = backend.context
        feed(context, 0, 0, range(10, 30))
        feed(context, 2, 0, [5] * (context.cells - 20))
        context.truncate(2, 0)
        context.share(0, 1, 20)
        yield context


def feed(context, slot, position, tokens):
    for at, token in enumerate(tokens, position):
        assert context.decode([Span(slot, at, [token], 1)])
    return context.logits(0).tobytes()


def test_a_restore_that_compacts_the_pool_keeps_a_new_copy(crowded):
    assert crowded.restore(2, crowded.save(0))
    assert len({feed(crowded, slot, 20, range(30, 40)) for slot in range(3)}) == 1


def test_a_copy_can_fill_the_pool_once_its_source_is_dropped(crowded):
    crowded.truncate(0, 0)
    feed(crowded, 1, 20, [5] * (crowded.cells - 20))


def test_kernels_that_fail_the_trial_serve_one_reply_at_a_time(llama, monkeypatch, caplog):
    monkeypatch.setattr(OrderedContext, "_largest_exact_batch", lambda *_: 0)
    count, stats = differing(llama, 12)
    assert (count, stats.parallel, stats.cached_tokens, stats.rejected_drafts) == (0, 1, 0, 0)
    assert "one reply at a time" in caplog.text


def test_a_request_with_no_seed_gets_the_same_text_and_call_ids(tmp_path):
    path = write_model(tmp_path / "tiny.gguf", "llama", trained=1024, quantized=True)
    call = {"tools": [WEATHER], "tool_choice": "required", "on_limit": "close", "max_tokens": 120}
    with gramserve.load(path, threads=1, reproducible=True) as model:
        texts = [model.chat("Hi", max_tokens=8, seed=seed).text for seed in (None, None, 1)]
        calls = [model.chat(text, **call).tool_calls[0] for text in ("Hi", "Hi", "Ho")]
    assert texts[0] == texts[1] != texts[2]
    assert calls[0] == calls[1]
    assert calls[0].id != calls[2].id
