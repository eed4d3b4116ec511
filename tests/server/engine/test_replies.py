"""Sampling, limits, forced tokens, logprobs and traces."""

import json
import math

import jsonschema
import pytest

from grammask import Choice, JsonSchema, Lazy, Matcher, Regex, TooComplex, Word
from gramserve.backend import Sampling
from gramserve.errors import JobError
from tests.server.engine.harness import read
from tests.server.scripted import END

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "tags": {"type": "array", "items": {"type": "string", "minLength": 2}, "minItems": 2},
        "age": {"type": "integer"},
    },
    "required": ["name", "tags", "age"],
    "additionalProperties": False,
}
ADA = '{"name": "Ada 🙂 of Paris", "tags": ["one", "two", "three"], "age": 36}'


def coin(prompt, reply):
    return {"x": 0.5, "y": 0.5}


def test_a_reply_streams_and_is_counted(start):
    result = start("Hello there world").run()
    assert [delta.text for delta in result.deltas] == ["Hello", " there", " world"]
    assert result.finish.reason == "stop"
    assert (result.usage.prompt_tokens, result.usage.completion_tokens) == (3, 3)
    assert result.tokens == []
    assert result.finish.timings.prompt_seconds > 0


@pytest.mark.parametrize(("max_tokens", "length"), [(0, 0), (5, 5), (None, 29), (10**30, 29)])
def test_a_reply_stops_at_the_limit_or_the_context(start, max_tokens, length):
    assert start("x" * 99, size=32).run(max_tokens=max_tokens).outcome == ("x" * length, "length")


def test_a_value_that_the_model_wants_to_end_does_not_run_away(start):
    rig = start(lambda prompt, reply: {'"': 0.6, "x": 0.3, "@": 0.06, ".": 0.04})
    email = JsonSchema({"type": "string", "format": "email"}, "compact")
    assert rig.run(email, max_tokens=40).outcome == ('"x@x.x"', "stop")

    no_at_sign = Sampling(temperature=0, logit_bias={rig.ids[b"@"]: -100})
    assert rig.run(email, max_tokens=9, sampling=no_at_sign).outcome == ('"xxxxxxxx', "length")


def test_seeds(start):
    rig = start(coin)

    def texts(seed):
        stream = rig.submit(n=3, max_tokens=40, sampling=Sampling(seed=seed))
        return [result.text for result in read(stream)]

    assert texts(-(2**70)) == texts(-(2**70))
    assert len({*texts(None), *texts(None), *texts(0), *texts(1)}) == 12


def test_forced_tokens_are_not_sampled(start):
    rig = start(ADA)
    result = rig.run(JsonSchema(PERSON, whitespace="single_line"))
    assert result.outcome == (ADA, "stop")
    assert result.usage.forced_tokens >= 8
    assert len(rig.model.batches) <= result.usage.sampled_tokens + 1


def test_a_wholly_forced_reply_needs_no_decode(start):
    rig = start()
    assert rig.run(Choice(("Hello world",)), max_tokens=2).outcome == ("Hello world", "stop")
    assert rig.model.batches == []


def test_a_forced_ending_needs_no_decode(start):
    rig = start("no")
    assert rig.run(Regex("(yes|no), that is the answer")).text == "no, that is the answer"
    assert len(rig.model.batches) == 1


def test_a_long_forced_run_is_spread_over_steps(start):
    rig = start()
    result = rig.run(Regex("x{1000}"))
    assert result.outcome == ("x" * 1000, "stop")
    assert result.usage.sampled_tokens == 0
    assert max(len(delta.text) for delta in result.deltas) < 300


def test_a_banned_token_is_not_forced(start):
    rig = start()
    sampling = Sampling(logit_bias={rig.ids[b"Hello"]: -math.inf})
    result = rig.run(Choice(("Hello",)), sampling=sampling, trace=True)
    assert result.text == "Hello"
    assert len(result.ids) > 1


@pytest.mark.parametrize("memory", ["full", "recurrent"])
def test_logprobs_are_the_models_own_for_forced_tokens_too(start, memory):
    def script(prompt, reply):
        return {"x": 0.1 + 0.01 * len(reply), "y": 0.2, END: 0.7 - 0.01 * len(reply)}

    rig = start(script, memory=memory)
    result = rig.run(Regex("x{12}[yz]x"), logprobs=2)
    assert result.outcome == ("x" * 12 + "yx", "stop")
    expected = [0.1 + 0.01 * at for at in range(12)] + [0.2, 0.23]
    assert [math.exp(token.logprob) for token in result.tokens] == pytest.approx(expected, 1e-4)
    assert [candidate.piece for candidate in result.tokens[0].top] == [END.encode(), b"y"]
    assert result.usage.forced_tokens == 13
    assert len(rig.model.batches) <= 3


def test_a_trace_shows_what_the_constraint_did(start):
    def script(prompt, reply):
        return {"no": 0.9, "7": 0.1} if "!" in reply else "Hello!"

    result = start(script).run(Lazy(Regex(r"\d;"), (Word("!"),)), trace=True)
    assert [(token.piece, token.kind, token.trigger) for token in result.tokens] == [
        (b"Hello", "free", False),
        (b"!", "free", True),
        (b"7", "sampled", False),
        (b";", "forced", False),
    ]
    wanted = [token.wanted for token in result.tokens if token.wanted]
    assert [(w.piece, round(math.exp(w.logprob), 3)) for w in wanted] == [(b"no", 0.9)]


@pytest.mark.parametrize("logprobs", [None, 0])
def test_closing_gives_a_valid_reply_at_every_limit(start, logprobs):
    rig = start(ADA)
    schema = JsonSchema(PERSON, whitespace="single_line")
    full = rig.run(schema).usage.completion_tokens
    with pytest.raises(JobError, match=r"needs \d+ tokens") as refusal:
        rig.run(schema, on_limit="close", max_tokens=3)
    needed = int(refusal.value.message.split()[5])
    with pytest.raises(JobError):
        rig.run(schema, on_limit="close", max_tokens=needed - 1)
    for limit in range(needed, full + 3):
        result = rig.run(schema, on_limit="close", max_tokens=limit, logprobs=logprobs)
        jsonschema.validate(json.loads(result.text), PERSON)
        assert result.usage.completion_tokens <= limit
        assert (result.finish.reason == "stop") == (result.text == ADA)
    assert result.text == ADA


def test_closing_respects_the_context(start):
    result = start('"' + "x" * 99, size=16).run(JsonSchema({"type": "string"}), on_limit="close")
    assert result.outcome == ('"' + "x" * 11 + '"', "length")


def test_a_mended_token_is_drawn_at_the_requests_temperature(start):
    def lone_space(prompt, reply):
        return {" ": 0.98, " red": 0.01, " blue": 0.01} if not reply else {END: 1}

    rig, choice = start(lone_space), Choice([" red", " blue"])
    results = read(rig.submit(choice, n=60, sampling=Sampling(seed=0), trace=True))
    assert {len(result.tokens) for result in results} == {1}
    assert 15 < sum(result.text == " red" for result in results) < 45


def test_mending_that_is_too_costly_is_given_up(start, monkeypatch):
    calls = []

    def too_costly(*_):
        calls.append(1)
        raise TooComplex("too complex")

    monkeypatch.setattr(Matcher, "mend", too_costly)
    assert start("one two").run(Regex("[a-z ]+")).outcome == ("one two", "stop")
    assert calls == [1]
