"""Agents give up on a stream that is silent, as it is during a long prompt."""

import json

import pytest

from gramserve.http import bodies
from tests.server.api.samples import HELLO
from tests.server.live import wait_for


@pytest.fixture
def waiting(server, monkeypatch):
    """A server whose model does nothing until it is resumed."""
    monkeypatch.setattr(bodies, "_SILENT_SECONDS", 0.005)
    server.model.pause()
    return server


def test_chat_sends_empty_chunks_that_the_sdk_adds_up(waiting):
    with waiting.client.chat.completions.stream(model="any", messages=HELLO, n=2) as stream:
        chunks = (event.chunk for event in stream if event.type == "chunk")
        deltas = [next(chunks).choices[0].delta.to_dict() for _ in range(5)]
        assert deltas[2:] == [{}] * 3
        waiting.model.resume()
        choices = stream.get_final_completion().choices
    assert [(c.message.content, c.finish_reason) for c in choices] == [("Hello there.", "stop")] * 2


def test_responses_repeats_that_it_is_in_progress(waiting):
    with waiting.client.responses.stream(model="any", input="Hello") as stream:
        seen = [next(stream) for _ in range(4)]
        assert [event.type for event in seen[1:]] == ["response.in_progress"] * 3
        waiting.model.resume()
        seen += stream
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert seen[-1].response.output_text == "Hello there."


def test_a_client_that_leaves_in_the_silence_ends_its_request(waiting):
    body = {"prompt": "Hello", "stream": True, "regex": "[ab]{9000}"}
    with waiting.http.stream("POST", "/v1/completions", json=body) as response:
        first = json.loads(next(response.iter_lines()).removeprefix("data: "))
    assert first["choices"][0]["text"] == ""
    steps = waiting.engine.stats().steps
    waiting.model.step_seconds = 0.01
    waiting.model.resume()
    wait_for(waiting.is_idle)
    assert waiting.engine.stats().steps - steps < 1000
