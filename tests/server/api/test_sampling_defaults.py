"""A model's own sampling settings apply where a request is silent."""

import logging
from dataclasses import replace

import pytest

import gramserve
from gramserve.backend import Sampling
from gramserve.runtime import Runtime
from gramserve.runtime.sampling_defaults import sampling_defaults
from tests.server.live import events
from tests.server.scripted import ScriptedModel

PUBLISHED = Sampling(temperature=0.6, top_p=0.95, top_k=20, min_p=0.05, repetition_penalty=1.1)
NEUTRAL = {"temperature": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
ROUTES = {
    "/v1/chat/completions": {"messages": [{"role": "user", "content": "Hi"}]},
    "/v1/completions": {"prompt": "Hi"},
    "/v1/responses": {"input": "Hi"},
}


def metadata(**settings):
    return {f"general.sampling.{key}": str(value) for key, value in settings.items()}


@pytest.fixture
def model():
    settings = metadata(temp="0.600000", top_p=0.95, top_k=20, min_p=0.05, penalty_repeat=1.1)
    return ScriptedModel("Hi.", metadata=settings)


def test_every_route_follows_the_model_where_the_request_is_silent(own_server, model):
    server = own_server(model)
    for route, body in ROUTES.items():
        for fields, expected in [
            ({}, PUBLISHED),
            (dict.fromkeys(NEUTRAL), PUBLISHED),
            (NEUTRAL, Sampling()),
            ({"repeat_penalty": 1}, replace(PUBLISHED, repetition_penalty=1)),
            *(({name: v}, replace(PUBLISHED, **{name: v})) for name, v in NEUTRAL.items()),
            ({"temperature": 0}, replace(PUBLISHED, temperature=0)),
        ]:
            server.http.post(route, json=body | fields).raise_for_status()
            assert model.samplings[-1] == expected


def test_a_response_echoes_the_values_that_were_used(own_server, model):
    server = own_server(model)
    whole = server.client.responses.create(model="m", input="Hi", top_p=1)
    assert (whole.temperature, whole.top_p) == (0.6, 1)
    stream = events(server.http.post("/v1/responses", json={"input": "Hi", "stream": True}))
    responses = [event["response"] for event in stream if "response" in event]
    assert {(each["temperature"], each["top_p"]) for each in responses} == {(0.6, 0.95)}


def test_the_python_api_follows_the_model(model):
    with gramserve.Model(Runtime("scripted", model.backend)) as loaded:
        loaded.chat("Hi", temperature=None, top_k=0)
    assert model.samplings == [replace(PUBLISHED, top_k=0)]


@pytest.mark.parametrize("bad", ["nan", "inf", "1000.5", "true", "", "hot\nand cold"])
def test_a_bad_value_is_left_out_with_a_warning(bad, caplog):
    keys = ("temp", "top_p", "top_k", "min_p", "penalty_repeat")
    assert sampling_defaults(metadata(**dict.fromkeys(keys, bad))) == Sampling()
    warnings = [line for line in caplog.messages if line.startswith("Ignoring")]
    assert len(warnings) == len(keys)
    assert "\n" not in "".join(warnings)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"temp": -1, "top_k": -1}, Sampling(temperature=0)),
        ({"penalty_repeat": 0, "top_p": 0.5}, Sampling(top_p=0.5)),
        ({"penalty_repeat": 1.1, "penalty_last_n": 0}, Sampling()),
        ({"penalty_repeat": 1.1, "penalty_last_n": 64}, Sampling(repetition_penalty=1.1)),
    ],
)
def test_values_mean_what_they_do_to_llama_cpp(settings, expected):
    assert sampling_defaults(metadata(**settings)) == expected


def test_the_log_says_what_is_followed_and_what_cannot_be(caplog):
    caplog.set_level(logging.INFO)
    off = {"xtc_probability": "0.000000", "xtc_threshold": 0.1}
    sampling_defaults(metadata(temp="0.600000", top_k=20, mirostat=2, sequence="top_k;xtc", **off))
    assert caplog.messages == [
        "Sampling: temperature 0.6, top_k 20 (the model's own, where a request is silent)",
        "gramserve has no sampler for the model's mirostat 2, sequence 'top_k;xtc'",
    ]
