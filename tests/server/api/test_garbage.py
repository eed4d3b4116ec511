"""However a request ends, its body and its grammar go, though the collector has frozen them."""

import gc
import weakref

import pytest

import grammask
from grammask.arena import Arena
from gramserve import limits
from gramserve.runtime import Job
from tests.server.api.samples import AGE, HELLO, WEATHER
from tests.server.live import events, refusal, wait_for

CALL = '<tool_call>[{"name": "weather", "arguments": {"city": "Oslo"}}]</tool_call>'


def answered(server):
    assert server.say(json_schema=AGE, n=2, logprobs=True)
    assert server.http.post("/v1/completions", json={"prompt": ["a", "b"], "regex": "a"}).is_success
    assert events(server.http.post("/v1/responses", json={"input": "a", "stream": True}))


def calling(server):
    server.model.script = CALL
    assert events(server.chat(tools=[WEATHER], stream=True))
    assert server.chat(tools=[WEATHER], max_tokens=50).is_success


def refused(server):
    refusal(server.chat(n=0))
    refusal(server.chat("~" * 20_000))
    refusal(server.chat(json_schema={"$ref": "#/nowhere"}))
    refusal(server.chat(regex="a{99}b", max_tokens=1, on_limit="close"))


def failing(server):
    def too_complex(*_):
        raise grammask.TooComplex("too complex")

    server.model.before_sample = too_complex
    refusal(server.chat(regex="[a-z]+"))
    assert "error" in events(server.chat(regex="[a-z]+", stream=True))[-1]


def abandoned(server):
    server.model.step_seconds, server.model.script = 0.01, CALL.replace("Oslo", "~" * 5000)
    for stream in (False, True):
        body = {"messages": HELLO, "stream": stream, "tools": [WEATHER]}
        steps = server.engine.stats().steps + 30
        with server.send("/v1/chat/completions", body):
            wait_for(lambda steps=steps: server.engine.stats().steps > steps)
        wait_for(server.is_idle)


@pytest.fixture
def made(monkeypatch, server):
    """Weak references to each new job and arena. All is frozen as they are made and used."""
    references = []

    def watch(kind):
        def init(self, *arguments, original=kind.__init__, **fields):
            original(self, *arguments, **fields)
            references.append(weakref.ref(self))
            gc.freeze()

        monkeypatch.setattr(kind, "__init__", init)

    watch(Job)
    watch(Arena)
    monkeypatch.setattr(limits, "CACHED_GRAMMAR_BYTES", 0)
    server.model.before_decode = lambda *_: gc.freeze()
    yield references
    gc.unfreeze()


@pytest.mark.parametrize("traffic", [answered, calling, refused, failing, abandoned])
def test_a_request_leaves_nothing_large_behind(server, made, traffic):
    def all_are_gone():
        gc.collect()
        return not any(reference() for reference in made)

    traffic(server)
    assert made
    wait_for(all_are_gone)
