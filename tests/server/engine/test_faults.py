"""Bad requests, failures, slow readers and shutdown."""

import math

import pytest

from grammask import Regex, TooComplex
from gramserve.backend import BackendError, Sampling
from gramserve.engine import events, scheduler
from gramserve.errors import JobError
from tests.server.engine.harness import Rig, read, wait_until


def endless(prompt, reply):
    return {"x": 1.0}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": []}, "prompt"),
        ({"prompt": [5, 2**32 + 5]}, "prompt"),
        ({"prompt": [-1]}, "prompt"),
        ({"n": 0}, "n"),
        ({"n": 10**9}, "n"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"logprobs": 10**6}, "logprobs"),
        ({"stop": ("\ud800",)}, "stop"),
        ({"sampling": Sampling(temperature=math.nan)}, "temperature"),
        ({"sampling": Sampling(frequency_penalty=math.inf)}, "frequency_penalty"),
        ({"sampling": Sampling(repetition_penalty=0)}, "repetition_penalty"),
        ({"sampling": Sampling(logit_bias={2**32: 1})}, "logit_bias"),
        ({"sampling": Sampling(logit_bias={5: math.nan})}, "logit_bias"),
    ],
)
def test_a_bad_request_is_refused_by_field(start, fields, param):
    with pytest.raises(JobError) as refusal:
        start().submit(**fields)
    assert (refusal.value.code, refusal.value.part) == ("invalid_value", param)


def test_a_prompt_over_the_context_is_refused_with_both_sizes(start):
    with pytest.raises(JobError, match=r"prompt is too long.* 70 .*maximum context length is 64"):
        start(size=64).submit(prompt="q" * 70)


def test_a_bias_that_bans_every_allowed_token_fails_the_request(start):
    rig = start()
    sampling = Sampling(logit_bias={rig.ids[b"x"]: -math.inf, rig.ids[b"y"]: -math.inf})
    assert rig.run(Regex("[xy]"), sampling=sampling).outcome == ("", "no_token_allowed")


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (RuntimeError("callback"), "internal_error"),
        (TooComplex("too much work"), "constraint_too_complex"),
        (b"!", "internal_error"),  # as when a mask is not applied
        (b"<|im_end|>", "internal_error"),
    ],
)
def test_a_fault_in_sampling_fails_that_request_alone(start, fault, code):
    rig = start("xyz")

    def before_sample(prompt, token):
        if prompt == "bad" and isinstance(fault, Exception):
            raise fault
        return rig.ids[fault] if prompt == "bad" else None

    rig.model.before_sample = before_sample
    streams = [rig.submit(Regex("[xyz]{3}"), prompt=prompt) for prompt in ("one", "bad", "two")]
    outcomes = [read(stream)[0].outcome for stream in streams]
    assert outcomes == [("xyz", "stop"), ("", code), ("xyz", "stop")]


def test_a_failed_batch_fails_only_the_request_that_causes_it(start):
    rig = start("x" * 30)
    sizes = []

    def before_decode(spans):
        if any(rig.ids[b"!"] in span.tokens for span in spans):
            sizes.append(len(spans))
            raise BackendError("compute failed")

    rig.model.before_decode = before_decode
    rig.model.pause()
    streams = [rig.submit(prompt=prompt) for prompt in ("one", "!", "two")]
    rig.model.resume()
    outcomes = [read(stream)[0].outcome for stream in streams]
    assert outcomes == [("x" * 30, "stop"), ("", "internal_error"), ("x" * 30, "stop")]
    assert sizes[0] > 1


def test_the_queue_is_bounded_and_cancelling_frees_it(start):
    rig = start(endless, parallel=1, max_queue=2, step_seconds=0.005)
    streams = [rig.submit() for _ in range(3)]
    with pytest.raises(JobError) as refusal:
        rig.submit()
    assert refusal.value.code == "queue_full"
    streams[2].cancel()
    wait_until(lambda: rig.engine.stats().waiting == 1)
    streams[0].cancel()
    streams[1].cancel()
    assert rig.run(max_tokens=2).text == "xx"
    assert rig.engine.stats().steps < 200


def test_a_reader_that_stalls_gives_up_its_slot_and_loses_nothing(start, monkeypatch):
    monkeypatch.setattr(events, "MAX_BACKLOG", 4)
    rig = start(endless, parallel=1)
    stalled = rig.submit(max_tokens=200)
    assert rig.run(prompt="other", max_tokens=2).text == "xx"
    stats = rig.engine.stats()
    assert (stats.running, stats.waiting) == (0, 1)
    assert stats.sampled_tokens + stats.drafted_tokens < 50
    assert read(stalled)[0].outcome == ("x" * 200, "length")


def test_a_reader_that_never_returns_is_dropped(start, monkeypatch):
    monkeypatch.setattr(events, "MAX_BACKLOG", 4)
    monkeypatch.setattr(scheduler, "MAX_UNREAD_SECONDS", 0.05)
    abandoned = start(endless).submit()
    wait_until(lambda: abandoned.ended)
    assert read(abandoned)[0].failure.code == "client_too_slow"


def test_draining_finishes_what_it_can_by_the_deadline(start):
    rig = start(endless, step_seconds=0.01)
    short, long = rig.submit(max_tokens=3), rig.submit()
    rig.engine.drain(0.5)
    assert rig.engine.health() == "draining"
    with pytest.raises(JobError, match="shutting down"):
        rig.submit()
    assert read(short)[0].outcome == ("xxx", "length")
    assert read(long)[0].failure.code == "unavailable"
    rig.engine.close()
    assert rig.model.closed


def test_the_death_of_the_thread_is_visible():
    rig = Rig(endless, parallel=1)
    rig.model.before_decode = lambda spans: 1 / 0
    rig.model.pause()
    streams = [rig.submit(), rig.submit()]
    rig.model.resume()
    assert [read(stream)[0].failure.code for stream in streams] == ["internal_error"] * 2
    assert rig.engine.health() == "dead"
    with pytest.raises(JobError):
        rig.submit()
    rig.engine.close()
    assert rig.engine.health() == "dead"
