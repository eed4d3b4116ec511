import logging
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gramserve import limits
from gramserve.backend import BackendError
from gramserve.chat import Chat
from tests.server.api.samples import HELLO, WEATHER
from tests.server.live import events, refusal, wait_for
from tests.server.scripted import ScriptedModel

REQUESTS = {
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/completions": {"prompt": ["one", "two"]},
    "/v1/responses": {"input": "Hello"},
}


def endless(prompt, reply):
    return {"a": 1}


def fail(*_):
    raise BackendError("the model broke")


def samples(server):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {
        (sample.name.removeprefix("gramserve_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", REQUESTS)
def test_generation_stops_when_the_client_leaves(server, path, stream):
    server.model.script, server.model.step_seconds = endless, 0.01  # minutes to fill the context
    with server.send(path, REQUESTS[path] | {"stream": stream}):
        wait_for(lambda: server.engine.stats().running)
    wait_for(server.is_idle, seconds=5)


def test_a_client_that_stops_reading_loses_its_request(server, monkeypatch, caplog):
    monkeypatch.setattr(limits, "STALLED_SECONDS", 0.1)
    server.model.script, server.model.step_seconds = endless, 0.01
    echoed = {"padding": "a" * 7_000_000}  # twice over, it fills the socket's buffers
    body = {"input": "Hello", "metadata": echoed, "stream": True}
    with caplog.at_level(logging.INFO, "gramserve"), server.send("/v1/responses", body):
        wait_for(lambda: "/v1/responses 499" in caplog.text)
        wait_for(server.is_idle, seconds=5)


def test_a_full_queue_is_a_429_until_a_waiting_client_leaves(own_server):
    server = own_server(ScriptedModel(endless, parallel=1, step_seconds=0.01), max_queue=1)
    with server.send("/v1/responses", {"input": "running"}):
        wait_for(lambda: server.engine.stats().running)
        with server.send("/v1/responses", {"input": "waiting"}):
            wait_for(lambda: server.engine.stats().waiting)
            response = server.chat(stream=True)
            assert refusal(response, 429)["type"] == "rate_limit_error"
            assert response.headers["retry-after"] == "1"
        wait_for(lambda: not server.engine.stats().waiting, seconds=5)
    wait_for(server.is_idle, seconds=5)
    assert server.say(max_tokens=1) == "a"
    assert samples(server)["requests_total", "/v1/responses", "499"] == 2


def test_requests_cannot_pile_up_before_the_engine(server, monkeypatch):
    prepare, others = Chat.prepare, []

    def prepare_while_another_arrives(chat, conversation):
        others.append(server.http.post("/v1/completions", json={"prompt": "a"}).status_code)
        return prepare(chat, conversation)

    monkeypatch.setattr(limits, "PREPARING", 1)
    monkeypatch.setattr(Chat, "prepare", prepare_while_another_arrives)
    assert [server.say(), server.say()] == ["Hello there."] * 2
    assert others == [429, 429]


def test_a_failure_in_mid_stream_is_an_error_event(server):
    there = server.model.tokenizer.ids[b" there"]
    server.model.before_sample = lambda prompt, token: fail() if token == there else None
    *chunks, last = events(server.chat(stream=True))
    assert chunks[-1]["choices"][0]["delta"] == {"content": "Hello"}
    assert last["error"]["code"] == "internal_error"
    with pytest.raises(openai.APIError):
        list(server.client.chat.completions.create(model="m", messages=HELLO, stream=True))
    assert refusal(server.chat(), 500)["type"] == "server_error"


def test_a_bug_is_a_500_that_keeps_its_details_in_the_log(server, monkeypatch, caplog):
    monkeypatch.setattr(Chat, "prepare", fail)
    assert "broke" not in refusal(server.chat(), 500)["message"]
    assert "the model broke" in caplog.text


def test_a_template_that_raises_is_a_400(own_server):
    template = (
        "{% for m in messages %}{{ m.content }}"
        "{% if m.content == 'bad' %}{{ raise_exception('no such turn') }}{% endif %}{% endfor %}"
    )
    server = own_server(ScriptedModel(chat_template=template))
    assert "no such turn" in refusal(server.chat("bad"))["message"]


def test_a_drain_finishes_running_requests_and_refuses_new_ones(own_server):
    server = own_server()
    server.model.pause()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.say)
        wait_for(lambda: server.engine.stats().running)
        server.engine.drain(30)
        health = server.http.get("/health")
        assert (health.status_code, health.json()) == (503, {"status": "draining"})
        assert refusal(server.chat(), 503)["code"] == "unavailable"
        server.model.resume()
        assert running.result() == "Hello there."


def test_metrics_count_what_happened(own_server):
    server = own_server()
    for _ in range(2):
        server.say(regex="[Hh]ello!!!")
    server.chat(regex="(")
    server.http.get("/no/such/path")
    counts = samples(server)
    assert counts["requests_total", "/v1/chat/completions", "200"] == 2
    assert counts["requests_total", "other", "404"] == 1
    assert counts["errors_total", "invalid_constraint"] == 1
    assert [counts["grammar_cache_total", result] for result in ("hit", "miss")] == [1, 2]
    assert counts["first_token_seconds_count",] == counts["compile_seconds_count",] == 2
    assert (counts["tokens_total", "forced"], counts["tokens_total", "sampled"]) == (6, 2)
    assert counts["mask_seconds_total",] > 0
    assert counts["waiting",] == 0


def test_each_request_logs_one_line_with_its_id(server, caplog):
    with caplog.at_level(logging.INFO, "gramserve"):
        ids = [server.chat(**f).headers["x-request-id"] for f in ({"stream": True}, {"n": 0})]
        wait_for(lambda: all(id in caplog.text for id in ids))
    [good], [bad] = ([line for line in caplog.messages if id in line] for id in ids)
    assert "POST /v1/chat/completions 200" in good
    assert good.endswith("completion_tokens=3")
    assert " 400 " in bad
    assert bad.endswith("error=invalid_value")


def test_requests_and_replies_fit_the_openapi_document(server):
    document = server.http.get("/openapi.json").json()

    def check(value, place):
        schema = place["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})

    extras = {"regex": "(red|blue)", "logit_bias": {"5": 1}, "user": "u", "stop": None}
    for path, body, status in [
        *((path, body | extras, "200") for path, body in REQUESTS.items()),
        ("/v1/chat/completions", {"messages": HELLO, "logprobs": True, "trace": True}, "200"),
        ("/v1/chat/completions", {"messages": HELLO, "tools": [WEATHER], "n_predict": 9}, "200"),
        ("/v1/chat/completions", {"messages": HELLO, "regex": "("}, "4XX"),
        ("/tokenize", {"content": "ñ a", "with_pieces": True}, "200"),
    ]:
        operation = document["paths"][path]["post"]
        assert "422" not in operation["responses"]
        check(body, operation["requestBody"])
        check(server.http.post(path, json=body).json(), operation["responses"][status])

    chat = document["paths"]["/v1/chat/completions"]["post"]["requestBody"]
    for refused in ({"n": 0}, {"min_tokens": 5}, {"logit_bias": {"a": 1}}):
        with pytest.raises(jsonschema.ValidationError):
            check({"messages": HELLO} | refused, chat)


@pytest.mark.parametrize("path", ["/health", "/metrics", "/v1/models", "/v1/models/any", "/"])
def test_what_answers_get_answers_head(server, path):
    head, get = server.http.head(path), server.http.get(path)
    assert (head.status_code, head.content) == (200, b"")
    assert head.headers["content-type"] == get.headers["content-type"]


def test_the_list_of_models_may_end_in_a_slash(server):
    assert server.http.get("/v1/models/").json() == server.http.get("/v1/models").json()
