"""Stored responses, as the OpenAI SDK and the AI SDK use them."""

import logging
import sqlite3

import openai
import pytest

from gramserve import limits
from gramserve.http.store import Store
from tests.server.api.samples import CITY, THOUGHT, hermes
from tests.server.live import events, refusal, wait_for

TOOLS = [{"type": "function", "name": "weather", "parameters": CITY}]


def user(text):
    return {"role": "user", "content": text}


def test_three_ways_to_go_on_give_one_prompt(thinker):
    thinker.model.script = THOUGHT + "Hello\n" + hermes(("weather", '{"city": "Paris"}'))
    first = thinker.respond(input="Hi", instructions="Be brief.", tools=TOOLS).json()
    output = first["output"]
    result = {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "rain"}
    references = [{"type": "item_reference", "id": item["id"]} for item in output]
    prompts = set()
    for history in (
        {"input": [user("Hi"), *output, result]},
        {"input": [user("Hi"), *references, result]},
        {"input": [result], "previous_response_id": first["id"]},
    ):
        assert thinker.respond(**history, tools=TOOLS, max_output_tokens=1).is_success
        prompts.add(thinker.last_prompt())
    [prompt] = prompts
    assert "it is red" in prompt and "rain" in prompt and "Be brief" not in prompt


def test_what_is_retrieved_is_what_was_returned(server):
    whole = server.respond(metadata={"run": "7"}, top_logprobs=1).json()
    streamed = events(server.respond(stream=True))[-1]["response"]
    for response in (whole, streamed):
        assert response["store"] is True
        assert server.http.get(f"/v1/responses/{response['id']}").json() == response
    assert server.client.responses.retrieve(whole["id"]).output_text == "Hello there."
    assert server.http.head(f"/responses/{whole['id']}").is_success


def test_input_items_are_listed_in_pages(server):
    responses = server.client.responses
    first = responses.create(model="m", input="one")
    more = [user("two") | {"id": "mine"}, user("three") | {"id": "mine"}]
    id = responses.create(model="m", input=more, previous_response_id=first.id).id

    def texts(**query):
        return [item.content[0].text for item in responses.input_items.list(id, **query)]

    assert texts(limit=1, order="asc") == ["one", "Hello there.", "two", "three"]
    assert texts(limit=3) == ["three", "two", "Hello there.", "one"]
    assert texts(after=first.output[0].id) == ["one"]
    path = f"/v1/responses/{id}/input_items"
    assert refusal(server.http.get(path, params={"limit": 101}))["param"] == "limit"
    assert refusal(server.http.get(path, params={"after": "nothing"}), 404)["param"] == "after"

    listed = server.http.get(path, params={"order": "asc"}).json()["data"]
    prompt = server.last_prompt()
    assert server.respond(input=listed).is_success and server.last_prompt() == prompt


@pytest.mark.parametrize("store", [True, False])
def test_an_id_that_has_gone_gets_openais_errors(server, store):
    responses = server.client.responses
    gone = responses.create(model="m", input="Hi", store=store)
    if store:
        deleted = server.http.delete(f"/v1/responses/{gone.id}").json()
        assert deleted == {"id": gone.id, "object": "response", "deleted": True}
    for ask in (responses.retrieve, responses.delete, responses.input_items.list):
        with pytest.raises(openai.NotFoundError, match="not found"):
            ask(gone.id)
    error = refusal(server.respond(previous_response_id=gone.id, stream=True))
    assert (error["param"], error["code"]) == (
        "previous_response_id",
        "previous_response_not_found",
    )
    id = gone.output[0].id
    error = refusal(server.respond(input=[user("Hi"), {"id": id}]), 404)
    assert (error["param"], error["message"]) == ("input[1]", f"Item with id '{id}' not found.")


def test_a_conversation_outlives_its_first_response(server):
    first = server.respond(input="The beginning").json()["id"]
    second = server.respond(previous_response_id=first).json()["id"]
    server.client.responses.delete(first)
    assert server.respond(previous_response_id=second).is_success
    assert "The beginning" in server.last_prompt()


def test_an_id_that_a_client_chose_finds_nothing(server):
    assert server.respond(input=[user("A secret") | {"id": "msg_1"}]).is_success
    assert refusal(server.respond(input=[{"id": "msg_1"}]), 404)


def test_ids_are_never_logged(server, caplog):
    with caplog.at_level(logging.DEBUG, "gramserve"):
        reply = server.respond()
        id, item = reply.json()["id"], reply.json()["output"][0]["id"]
        server.http.get(f"/v1/responses/{id}/input_items", params={"after": item})
        server.http.get(f"/v1/response/{id}")
        server.http.delete(f"/responses/{id}")
        wait_for(lambda: "DELETE" in caplog.text)
    logged = [r.getMessage() for r in caplog.records if r.name.startswith("gramserve")]
    public = "".join(logged) + server.http.get("/metrics").text
    assert reply.headers["x-request-id"] in public
    assert id[-16:] not in public and item[-16:] not in public


def test_references_count_against_the_limit_on_a_body(server, monkeypatch):
    [item] = server.respond().json()["output"]
    monkeypatch.setattr(limits, "BODY_BYTES", 1000)
    error = refusal(server.respond(input=[{"id": item["id"]}] * 9))
    assert (error["param"], error["code"]) == ("input", "context_length_exceeded")


def test_a_response_that_could_not_be_stored_is_not_acknowledged(server, monkeypatch):
    async def full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(Store, "save", full)
    assert refusal(server.respond(), 500)["code"] == "internal_error"
    kinds = [event["type"] for event in events(server.respond(stream=True))]
    assert kinds[-1] == "response.failed" and "response.completed" not in kinds
    assert server.respond(store=False).is_success
