"""The engine on llama.cpp, for each kind of memory: reuse must not change a logprob."""

import math
import random
import re

import numpy as np
import pytest

import grammask
from gramserve.backend import Sampling
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from gramserve.engine import Engine, PrefixFiles, Request, saved_prefixes
from tests.server.backend.tiny import LAYERS, write_model
from tests.server.engine.harness import read, wait_until

END = 2


@pytest.fixture(params=LAYERS)
def rig(request, tmp_path, monkeypatch):
    for name in ("MIN_GAIN", "MIN_OWN", "MIN_FILE_GAIN"):  # so that short prompts are saved too
        monkeypatch.setattr(saved_prefixes, name, 8)
    path = write_model(tmp_path / "tiny.gguf", request.param)
    backend = load_backend(path, threads=1, context=256, parallel=4)
    engine = Engine(backend, cache_bytes=2**24, files=PrefixFiles(tmp_path, bytes(32), 2**24))
    oracle = load_backend(path, threads=1, context=256).context

    def generate(prompts, **settings):
        """Each choice of each prompt, checked against one evaluation from an empty context."""
        # Few likely tokens, so that replies repeat themselves and get drafts.
        bias = {END: -math.inf, 261: 9.0, 262: 7.0}
        sampling = Sampling(logit_bias=bias, seed=1)
        vocabulary = engine.tokenizer.vocabulary()
        streams = [
            engine.submit(Request(prompt, vocabulary, sampling=sampling, logprobs=0, **settings))
            for prompt in prompts
        ]
        results = []
        for prompt, stream in zip(prompts, streams, strict=True):
            for result in read(stream):
                oracle.truncate(0, 0)
                oracle.decode([Span(0, 0, [*prompt, *result.ids], len(result.ids) + 1)])
                for row, token in enumerate(result.tokens, len(prompt) - 1):
                    logits = oracle.logits(row)
                    expected = logits[token.id] - np.logaddexp.reduce(logits)
                    assert token.logprob == pytest.approx(expected, abs=0.05)
                results.append(result)
        return results

    yield engine, generate
    engine.close()
    oracle.close()


def prompt_of(length, seed):
    return tuple(random.Random(seed).choices(range(4, 270), k=length))


def test_turns_branches_and_choices(rig):
    _, generate = rig
    prompt = prompt_of(60, 0)
    first, *siblings = generate([prompt], n=3, max_tokens=20)
    assert all(sibling.usage.cached_tokens >= 54 for sibling in siblings)
    (turn,) = generate([(*prompt, *first.ids, 9, 9)], max_tokens=20)
    assert turn.usage.cached_tokens >= 54
    generate([prompt[:30] + prompt_of(10, 1), prompt], max_tokens=20)


@pytest.mark.parametrize("tier", ["ram", "disk"])
def test_prompts_come_back_from_outside_the_pool(rig, monkeypatch, tier):
    engine, generate = rig
    other_tier = "persist" if tier == "ram" else "offer"
    monkeypatch.setattr(saved_prefixes.SavedPrefixes, other_tier, lambda *_, **__: None)
    prompts = [prompt_of(70, seed) for seed in range(9)]  # more than the cells and the slots hold
    generate(prompts, max_tokens=2)
    wait_until(lambda: tier == "ram" or engine.stats().disk_prefixes >= len(prompts))
    turns = generate([(*prompt[:-2], 9, 9, 9) for prompt in prompts[:3]], max_tokens=4)
    assert all(turn.usage.cached_tokens >= 64 for turn in turns)
    assert getattr(engine.stats(), f"{tier}_tokens") >= 64


def test_forced_and_masked_tokens(rig):
    engine, generate = rig
    pattern = "(abcd [a-h]{2,5}é;){3}"
    grammar = grammask.compile(grammask.Regex(pattern), engine.tokenizer.vocabulary())
    for result in generate([prompt_of(30, 0)], grammar=grammar, n=2):
        assert re.fullmatch(pattern, result.text)
        assert result.usage.forced_tokens > 6


def test_a_crowded_pool_loses_no_request(rig, request):
    engine, generate = rig
    shared = prompt_of(20, 0)
    results = generate([shared + prompt_of(20, seed) for seed in range(1, 7)], max_tokens=100)
    assert [len(result.ids) for result in results] == [100] * 6
    has_pool = request.node.callspec.params["rig"] not in ("mamba", "deepseek4")
    assert bool(engine.stats().preemptions) == has_pool


def test_the_scores_of_forced_tokens_and_of_a_follow_up(rig):
    engine, generate = rig
    vocabulary, prompt = engine.tokenizer.vocabulary(), prompt_of(30, 0)
    grammar = grammask.compile(grammask.Regex("(abcd [a-h]{2}é;){2}"), vocabulary)
    [checked] = generate([prompt], grammar=grammar)
    expected = pytest.approx([token.logprob for token in checked.tokens], abs=0.05)
    whole, count = (*prompt, *checked.ids), len(checked.ids)
    [follow_up] = read(engine.submit(Request(whole, vocabulary, max_tokens=0, scored_prompt=count)))
    assert [math.log(score.taken) for score in follow_up.finish.scores[:-1]] == expected

    forced = grammask.compile(grammask.Choice([checked.text]), vocabulary)
    [with_logprobs] = generate([prompt], grammar=forced)
    [scored] = read(engine.submit(Request(prompt, vocabulary, forced, scores=True)))
    logprobs = [math.log(score.taken) for score in scored.finish.scores[:-1]]
    assert logprobs == pytest.approx([token.logprob for token in with_logprobs.tokens], abs=0.05)
