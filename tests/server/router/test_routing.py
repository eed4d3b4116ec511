"""Requests through the router, to real child processes. They share one server, to save loads."""

import stat

import pytest
from numpy.testing import assert_allclose

from tests.server.api.samples import HELLO
from tests.server.backend.tiny_encoders import spell, vector
from tests.server.live import events, refusal, wait_for
from tests.server.pictures import part, plain
from tests.server.router.rig import routed

KEY = {"Authorization": "Bearer unused"}  # what the SDK sends
CRASH = [{"role": "user", "content": "crash"}]


@pytest.fixture(scope="module")
def server(folder):
    names, lora = ("vectors", "first", "second", "third", "seer"), {"tuned": folder / "first"}
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        routed(monkeypatch, folder, *names, lora=lora, api_key="unused") as server,
    ):
        server.http.headers.update(KEY)
        yield server


def test_a_name_picks_its_model_and_only_what_is_used_loads(server):
    for name, said, replier in [
        ("second", "I am second.", "second"),
        ("gpt-5", "I am first.", "first"),
        ("tuned", "I am first.", "tuned"),
    ]:
        reply = server.client.chat.completions.create(model=name, messages=HELLO)
        assert (reply.choices[0].message.content, reply.model) == (said, replier)
    listed = {model.id: model for model in server.client.models.list()}
    assert list(listed) == ["vectors", "first", "tuned", "second", "third", "seer"]
    assert [name for name, model in listed.items() if model.images] == ["seer"]
    assert (listed["second"].status, listed["second"].max_model_len) == ("loaded", 32768)
    assert (listed["third"].status, listed["third"].max_model_len) == ("unloaded", None)
    assert server.statuses() == {name: model.status for name, model in listed.items()}
    assert [server.client.models.retrieve(name).id for name in ("third", "x")] == ["third", "first"]


def test_each_kind_of_request_finds_its_kind_of_model(server):
    reply = server.http.post("/v1/embeddings", json={"model": "ada", "input": "a kettle"}).json()
    assert reply["model"] == "vectors"
    assert_allclose(reply["data"][0]["embedding"], vector("a kettle"), atol=2e-3)
    tokens = server.http.post("/tokenize", json={"model": "vectors", "content": "ab"}).json()
    assert tokens["tokens"] == spell("ab")
    assert "Hello" in server.http.post("/apply-template", json={"messages": HELLO}).json()["prompt"]
    assert refusal(server.chat(model="vectors"))["code"] == "wrong_model_kind"
    ranking = server.http.post("/v2/rerank", json={"query": "a", "documents": ["b"]})
    assert refusal(ranking)["code"] == "wrong_model_kind"


def test_an_image_finds_the_model_that_sees(server):
    reply = server.chat([part(plain())], regex="[a-f]", model="gpt-5").json()
    assert reply["model"] == "seer"
    assert reply["choices"][0]["message"]["content"] in set("abcdef")
    shown = [{"role": "user", "content": [{"type": "input_image", "image_url": plain()}]}]
    counted = server.http.post("/v1/responses/input_tokens", json={"input": shown}).json()
    assert counted["input_tokens"] == reply["usage"]["prompt_tokens"]
    first = server.respond(input=shown, regex="a").json()
    assert server.respond(previous_response_id=first["id"], regex="a").json()["model"] == "seer"
    assert "cannot see" in refusal(server.chat([part(plain())], model="first"))["message"]


def test_a_constraint_and_all_that_comes_back_cross_unchanged(server):
    exact = "0.1000000000000000000001"
    fields = '"logprobs": true, "top_logprobs": 2, "trace": true, "confidence": true'
    body = f'{{"prompt": "a", "json_schema": {{"const": {exact}}}, "max_tokens": 40}}'
    assert server.http.post("/v1/completions", content=body).json()["choices"][0]["text"] == exact
    body = f'{{"messages": [{{"role": "user", "content": "a"}}], "choice": ["I", "u"], {fields}}}'
    [choice] = server.http.post("/v1/chat/completions", content=body).json()["choices"]
    assert choice["confidence"][0]["options"].keys() == {"I", "u"}
    assert choice["logprobs"]["content"][0]["token"] == choice["trace"][0]["token"] == "I"


def test_errors_keep_their_shape(server):
    error = refusal(server.chat(regex=r"(a)\1"))
    assert (error["param"], error["code"], error["location"]) == ("regex", "invalid_constraint", 3)
    body = {"messages": [{"role": "user", "content": "x" * 40_000}]}
    envelope = server.http.post("/v1/messages", json=body).json()
    assert envelope["type"] == "error"
    assert envelope["error"]["message"].startswith("prompt is too long")
    assert (
        refusal(server.http.post("/detokenize", json={"tokens": [10**6]}))["param"] == "tokens[0]"
    )


def test_what_is_refused_at_the_door_loads_nothing(server):
    body = {"model": "third", "messages": HELLO}
    for headers, status in [({"Authorization": ""}, 401), ({"Origin": "http://a.test"}, 403)]:
        refusal(server.http.post("/v1/chat/completions", json=body, headers=headers), status)
    refusal(server.chat(model="third", temperature="hot"))
    assert server.statuses()["third"] == "unloaded"


def test_a_child_is_in_a_folder_that_only_this_user_can_enter(server):
    server.say()
    for child in server.runtime._loaded():
        assert stat.S_IMODE(child._address.parent.stat().st_mode) == 0o700


def test_a_client_that_leaves_ends_the_childs_work(server):
    body = {"prompt": "endless", "max_tokens": -1}
    for stream in (True, False):
        with server.send("/v1/completions", body | {"stream": stream}, KEY):
            wait_for(lambda: server.metric("gramserve_running", model="first") == 1)
        wait_for(lambda: server.metric("gramserve_running", model="first") == 0, seconds=5)


def test_the_metrics_tell_models_apart(server):
    def counts():
        labels = {"route": "/v1/chat/completions", "status": "200"}
        return [
            (
                server.metric("gramserve_requests_total", model=name, **labels) or 0,
                server.metric("gramserve_steps_total", model=name) or 0,
            )
            for name in ("first", "second")
        ]

    first, second = counts()
    server.say(model="second")
    wait_for(lambda: counts()[1][0] == second[0] + 1)
    assert counts()[0] == first
    assert counts()[1][1] > second[1]
    assert [server.metric("gramserve_loaded", model=name) for name in ("second", "third")] == [1, 0]


def test_a_death_fails_only_that_models_requests_and_the_next_brings_it_back(server):
    stored = server.respond(model="second").json()
    bodies = {
        "/v1/chat/completions": {"messages": [{"role": "user", "content": "endless"}]},
        "/v1/messages": {"messages": [{"role": "user", "content": "endless"}]},
        "/v1/responses": {"input": "endless"},
    }
    with server.endless("first") as bystander:
        streams = [
            server.http.send(
                server.http.build_request(
                    "POST", path, json=body | {"model": "second", "stream": True}
                ),
                stream=True,
            )
            for path, body in bodies.items()
        ]
        assert refusal(server.chat(model="second", messages=CRASH), 503)["code"] == "unavailable"
        for stream in streams:
            stream.read()
        chat, message, response = map(events, streams)
        assert chat[-1]["error"]["code"] == "unavailable"
        assert (message[-1]["type"], message[-1]["error"]["type"]) == ("error", "overloaded_error")
        assert [event["type"] for event in response[-2:]] == ["error", "response.failed"]
        wait_for(lambda: server.statuses()["second"] == "failed")
        assert server.http.get("/health").status_code == 200
        assert all("error" not in next(bystander) for _ in range(20))

    # What the dead model stored is still there, and for any model.
    assert server.http.get(f"/v1/responses/{stored['id']}").json() == stored
    later = server.respond(model="first", previous_response_id=stored["id"]).json()
    assert later["usage"]["input_tokens"] > stored["usage"]["total_tokens"]
    assert server.say(model="second") == "I am second."
    assert server.metric("gramserve_failures_total", model="second") == 1
