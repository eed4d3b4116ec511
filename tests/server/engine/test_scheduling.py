"""Batching, the prefix cache and a full pool."""

import random
import zlib

import pytest

from gramserve.backend import Sampling
from tests.server.engine.harness import read, wait_until

SYSTEM = "You are the assistant. " * 20
MEMORIES = ["full", "recurrent", 8]


def chaotic(prompt, reply):
    """Depends on every byte that the slot holds, yet repeats enough to be drafted."""
    digest = zlib.crc32((prompt + reply).encode())
    return {"xyz"[len(reply) % 3] if digest % 8 else "pqw"[digest % 3]: 1.0}


def test_concurrent_requests_share_batches(start):
    rig = start(lambda prompt, reply: prompt.lower() * 9)
    rig.model.pause()
    streams = [rig.submit(prompt=prompt) for prompt in "QWXYZJ"]
    rig.model.resume()
    assert [read(stream)[0].text for stream in streams] == [letter * 9 for letter in "qwxyzj"]
    assert max(map(len, rig.model.batches)) == rig.model.parallel


def test_a_shared_prefix_is_evaluated_once(start):
    rig = start("yes")
    assert rig.run(prompt=SYSTEM + "1").usage.cached_tokens == 0
    for prompt, fresh in [(SYSTEM + "2", 1), (SYSTEM + "1", 1), (SYSTEM + "2yes??", 2)]:
        before = rig.model.evaluated
        usage = rig.run(prompt=prompt).usage
        assert usage.cached_tokens == usage.prompt_tokens - fresh
        assert rig.model.evaluated - before == fresh + 1


@pytest.mark.parametrize("memory", MEMORIES)
def test_choices_evaluate_their_prompt_once(start, memory):
    rig = start("yes", memory=memory, max_batch=32)
    results = read(rig.submit(prompt=SYSTEM, n=4))
    assert [result.text for result in results] == ["yes"] * 4
    assert rig.model.evaluated < 1.2 * results[0].usage.prompt_tokens


def test_the_least_recently_used_prefix_goes_first(start):
    rig = start("yes", parallel=1, slots=3)
    prompts = ["p" * 20, "q" * 20, "p" * 20, "w" * 20, "z" * 20, "p" * 20, "q" * 20]
    cached = [rig.run(prompt=prompt).usage.cached_tokens for prompt in prompts]
    assert cached == [0, 0, 19, 0, 0, 19, 0]


def test_a_long_prompt_does_not_hold_up_a_stream(start):
    rig = start(chaotic, max_batch=32, step_seconds=0.001)
    flowing = rig.submit()
    wait_until(lambda: rig.model.batches)
    rig.run(prompt="q" * 600, max_tokens=1)
    flowing.cancel()
    chunks = [b for b in rig.model.batches if any(not span.outputs for span in b)]
    assert len(chunks) >= 600 // 32
    assert all(any(span.outputs for span in batch) for batch in chunks)


def test_prompts_that_cannot_share_the_pool_take_turns(start):
    rig = start("yes", size=128, max_batch=16)
    for stream in [rig.submit(prompt=letter * 100) for letter in "pqwz"]:
        assert read(stream)[0].text == "yes"
    assert rig.engine.stats().preemptions == 0


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("seed", range(4))
def test_reuse_and_preemption_never_change_a_reply(start, memory, seed):
    rng = random.Random(seed)
    rig = start(chaotic, memory=memory, size=96, max_batch=rng.choice([3, 16, 64]), slots=5)
    jobs = []
    for _ in range(20):
        # Upper case, so that no prompt is another's prompt and part of its reply.
        prompt = "".join(rng.choices(["P" * 9, "Q" * 5, "W"], k=rng.randrange(1, 6))) + "."
        limit, n = rng.choice([None, 1, 30]), rng.randrange(1, 3)
        stream = rig.submit(prompt=prompt, max_tokens=limit, n=n, sampling=Sampling())
        jobs.append((prompt, limit or 96 - len(prompt), n, stream))
    for prompt, length, n, stream in jobs:
        expected = ""
        while len(expected) < length:
            expected += next(iter(chaotic(prompt, expected)))
        assert [result.outcome for result in read(stream)] == [(expected, "length")] * n
    stats = rig.engine.stats()
    assert min(stats.preemptions, stats.evictions, stats.cached_tokens) > 0


def test_cancelling_a_request_that_does_not_fit_lets_those_behind_it_start(start):
    rig = start(lambda prompt, reply: "yes" if prompt == "small" else {"x": 1}, size=4096)
    rig.model.step_seconds = 0.01  # half a minute to fill the pool
    running = rig.submit(prompt="p" * 500)
    wait_until(lambda: rig.engine.stats().running)
    too_large, small = rig.submit(prompt="q" * 4000), rig.submit(prompt="small")
    steps = rig.engine.stats().steps
    wait_until(lambda: rig.engine.stats().steps > steps + 5)
    assert rig.engine.stats().waiting == 2  # a large request is not starved by small ones
    too_large.cancel()
    assert read(small)[0].text == "yes"
    assert not running.ended


def test_short_requests_do_not_starve_a_long_one_of_a_small_batch(start):
    rig = start("yes", max_batch=2)
    with rig.engine._changed:  # so that all arrive in one step
        streams = [rig.submit(prompt=prompt) for prompt in ("q" * 40, *"WXYZ")]
    assert [read(stream)[0].text for stream in streams] == ["yes"] * 5
    assert all(rig.ids[b"q"] in {s.tokens[0] for s in spans} for spans in rig.model.batches[:20])
