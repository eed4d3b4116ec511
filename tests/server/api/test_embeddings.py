"""Embeddings and rerank over HTTP, on tiny models whose right answers NumPy works out."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jsonschema
import numpy as np
import pytest
from numpy.testing import assert_allclose

from gramserve import limits
from gramserve.backend import BackendError
from gramserve.backend.pooling import PoolingContext
from gramserve.runtime import load_model
from gramserve.settings import Settings
from tests.server.backend.tiny_encoders import CLS, CONTEXT, SEP, score, spell, vector, write_bert
from tests.server.live import LiveServer, refusal, wait_for
from tests.shared import shared_path

TEXTS = ["a red kettle", "x", "the quick brown fox", "42 blue bottles"]
QUERY = "which kettle"
ROOM = CONTEXT - 2  # beside [CLS] and [SEP]
CLOSE = {"atol": 2e-3}  # attention is in half floats


def serve(path, **settings):
    settings = Settings(model=str(path), threads=1, **settings)
    return closing(LiveServer(load_model(settings), settings))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("models") / "embedder.gguf", "MEAN")


@pytest.fixture(scope="module")
def embedder(path):
    with serve(path, max_queue=4) as server:
        yield server


@pytest.fixture(scope="module")
def reranker(path):
    with serve(write_bert(path.with_name("reranker.gguf"), labels=1)) as server:
        yield server


class Gate:
    """Holds each batch until it is opened, and notes the lengths of the batch's inputs."""

    def __init__(self, monkeypatch):
        self.batches, self.opened = [], threading.Event()
        pool = PoolingContext.pool

        def held(context, inputs):
            self.batches.append(list(map(len, inputs)))
            assert self.opened.wait(20)
            return pool(context, inputs)

        monkeypatch.setattr(PoolingContext, "pool", held)


def embed(server, texts, **fields):
    return server.http.post("/v1/embeddings", json={"input": texts, **fields})


def rank(server, documents, path="/v1/rerank", **fields):
    return server.http.post(path, json={"query": QUERY, "documents": documents, **fields})


def vectors(response):
    assert response.status_code == 200, response.text
    return [item["embedding"] for item in response.json()["data"]]


def best_score(response):
    assert response.status_code == 200, response.text
    return response.json()["results"][0]["relevance_score"]


@pytest.mark.parametrize("fields", [{}, {"encoding_format": "float"}, {"dimensions": 8}])
def test_the_sdk_gets_the_models_vectors(embedder, fields):
    client = embedder.client.with_options(_extra_kwargs={"_strict_response_validation": False})
    reply = client.embeddings.create(model="any", input=TEXTS, user="u", **fields)
    expected = [vector(text, dimensions=fields.get("dimensions")) for text in TEXTS]
    assert_allclose([item.embedding for item in reply.data], expected, **CLOSE)
    assert [item.index for item in reply.data] == [0, 1, 2, 3]
    assert reply.usage.prompt_tokens == sum(len(spell(text)) + 2 for text in TEXTS)
    assert (reply.model, reply.model_extra) == ("embedder.gguf", {})


def test_many_texts_keep_their_order_across_batches(embedder):
    texts = [f"{n} " * (n % 9) for n in range(300)]
    assert_allclose(vectors(embed(embedder, texts)), list(map(vector, texts)), **CLOSE)


def test_special_tokens_stay_text_and_half_a_character_is_dropped(embedder, reranker):
    assert_allclose(vectors(embed(embedder, "a [SEP]")), [vector("a [ sep ]")], **CLOSE)
    body = json.dumps({"query": "a \ud83d", "documents": ["[SEP]\ud83d"]})
    found = best_score(reranker.http.post("/rerank", content=body))
    assert found == pytest.approx(score("a", "[ sep ]"), abs=0.01)


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"input": [9906, 1917]}, "input", "check_embedding_ctx_length=False"),
        ({"input": [[9906], [1917]]}, "input", "check_embedding_ctx_length=False"),
        ({"input": []}, "input", "empty"),
        ({"input": ["a", 1]}, "input[1]", "string"),
        ({"input": ["a"] * (limits.INPUTS + 1)}, "input", "2048"),
        ({"input": ["a", "b" * (ROOM + 1)]}, "input[1]", f"has {CONTEXT + 1} tokens"),
        ({"input": "b " * 2**20}, "input", "at least"),
        ({"dimensions": 65}, "dimensions", "have 64"),
        ({"dimensions": 0}, "dimensions", "greater than 0"),
        ({"dimension": 8}, "dimension", "did you mean dimensions"),
        ({"encoding_format": "int8"}, "encoding_format", "base64"),
        ({"truncate_prompt_tokens": 2}, "truncate_prompt_tokens", "no room"),
    ],
)
def test_a_refusal_names_its_field(embedder, fields, param, words):
    error = refusal(embed(embedder, "a", **fields))
    assert error["param"] == param and words in error["message"]


def test_the_tokens_of_a_request_are_limited(reranker, monkeypatch):
    monkeypatch.setattr(limits, "INPUT_TOKENS", 100)
    assert "100 tokens" in refusal(rank(reranker, [""] * 8))["message"]


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"truncate": True}, ROOM),
        ({"truncation": True}, ROOM),
        ({"truncate_prompt_tokens": -1}, ROOM),
        ({"truncate_prompt_tokens": 9999}, ROOM),
        ({"truncate_prompt_tokens": 5}, 3),
    ],
)
def test_truncation_keeps_the_beginning_and_the_models_own_tokens(embedder, fields, kept):
    text = " " * 40_000 + "a b c " * 9999
    expected = vector(" ".join(text.split()[:kept]))
    assert_allclose(vectors(embed(embedder, text, **fields)), [expected], **CLOSE)


def test_an_unknown_field_is_warned_of(embedder):
    [warning] = embed(embedder, "a" * ROOM, input_type="query").json()["warnings"]
    assert warning["param"] == "input_type"


@pytest.mark.parametrize("route", ["/v1/rerank", "/rerank", "/v2/rerank"])
def test_documents_come_best_first(reranker, route):
    expected = sorted(((score(QUERY, text), text) for text in TEXTS), reverse=True)[:3]
    results = rank(reranker, [{"text": TEXTS[0]}, *TEXTS[1:]], route, top_n=3).json()["results"]
    for result, (value, text) in zip(results, expected, strict=True):
        assert TEXTS[result["index"]] == text
        assert result["relevance_score"] == pytest.approx(value, abs=0.01)
        assert result.get("document") == (None if "v2" in route else {"text": text})
    assert rank(reranker, [], route).json()["results"] == []


def test_a_pair_that_is_too_long_is_refused_or_the_longer_text_is_cut(reranker):
    long, room = "abc" * 30, ROOM - 1
    assert refusal(rank(reranker, ["a", long[:55]]))["param"] == "documents[1]"
    error = refusal(rank(reranker, ["a"], query=long))
    assert (error["param"], error["code"]) == ("query", "context_length_exceeded")
    assert refusal(rank(reranker, ["a"], rank_fields=["title"]))["param"] == "rank_fields[0]"
    for query, document, fields, kept in [
        ("q", long, {"truncate": True}, (1, room - 1)),
        (long, "d", {"truncate": True}, (room - 1, 1)),
        (long, long, {"truncate": True}, (31, 30)),
        ("q", long, {"max_tokens_per_doc": 4}, (1, 4)),
        (long, "d", {"max_tokens_per_doc": 4096}, (room - 1, 1)),
    ]:
        found = best_score(rank(reranker, [document], query=query, **fields))
        assert found == pytest.approx(score(query[: kept[0]], document[: kept[1]]), abs=0.003)


def test_what_real_clients_sent(embedder, reranker):
    cases = json.loads(shared_path("cases/agent-requests.json").read_bytes())
    servers = {"/v1/embeddings": embedder, "/v1/rerank": reranker, "/v2/rerank": reranker}
    sent = [case for case in cases if case["path"] in servers]
    assert len(sent) >= 4
    for case in sent:
        response = servers[case["path"]].http.post(case["path"], json=case["body"])
        assert response.status_code == (400 if "token ids" in case["job"] else 200)
        assert "warnings" not in response.json()


def test_every_route_of_another_kind_names_both_kinds(server, embedder, reranker):
    servers = {"a text": server, "an embedding": embedder, "a reranking": reranker}
    paths = {kind: each.http.get("/openapi.json").json()["paths"] for kind, each in servers.items()}
    for kind, loaded in servers.items():
        for needed in servers:
            for path in paths[needed].keys() - paths[kind].keys():
                for method in paths[needed][path]:
                    response = loaded.http.request(method, path.removeprefix("/v1"), json={})
                    assert response.status_code == 400, path
                    assert f"is {kind} model, and this request needs {needed}" in response.text
    assert refusal(embedder.chat())["code"] == "wrong_model_kind"


def test_replies_fit_the_openapi_document(embedder, reranker):
    for server, response in ((embedder, embed(embedder, TEXTS)), (reranker, rank(reranker, TEXTS))):
        document = server.http.get("/openapi.json").json()
        described = document["paths"][response.url.path]["post"]["responses"]["200"]
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(response.json(), schema | {"components": document["components"]})


def test_the_routes_that_every_model_has(embedder):
    http = embedder.http
    assert http.get("/health").json() == {"status": "ok"}
    assert http.get("/v1/models").json()["data"][0]["max_model_len"] == CONTEXT
    content = "".join(f"[CLS]{n}" for n in range(2100))  # more texts than are tokenized apart
    expected = [token for n in range(2100) for token in (CLS, *spell(str(n)))]
    assert http.post("/tokenize", json={"content": content}).json()["tokens"] == expected
    framed = http.post("/tokenize", json={"content": "a", "add_special": True}).json()
    assert framed["tokens"] == [CLS, *spell("a"), SEP]

    def counted():
        line = 'gramserve_tokens_total{kind="prompt"} '
        return float(http.get("/metrics").text.partition(line)[2].split()[0])

    before = counted()
    assert embed(embedder, TEXTS).json()["usage"]["total_tokens"] == counted() - before


def test_requests_share_batches_and_take_turns_and_the_queue_is_bounded(embedder, monkeypatch):
    gate, stats = Gate(monkeypatch), embedder.engine.stats
    with ThreadPoolExecutor() as pool:
        corpus = pool.submit(embed, embedder, ["a" * 30] * 80)
        wait_for(lambda: gate.batches)
        queries = [pool.submit(embed, embedder, "b" * length) for length in (1, 2, 3)]
        wait_for(lambda: stats().waiting + stats().running == 83)
        assert refusal(embed(embedder, "a"), 429)["code"] == "queue_full"
        gate.opened.set()
    assert {3, 4, 5, 32} == set(gate.batches[1])
    for length, query in enumerate(queries, 1):
        assert_allclose(vectors(query.result()), [vector("b" * length)], **CLOSE)
    assert_allclose(vectors(corpus.result()), [vector("a" * 30)] * 80, **CLOSE)


def test_a_client_that_leaves_takes_its_inputs_along(embedder, monkeypatch):
    gate = Gate(monkeypatch)
    with embedder.send("/v1/embeddings", {"input": ["a" * 30] * 80}):
        wait_for(lambda: gate.batches)
    wait_for(lambda: 'status="499"' in embedder.http.get("/metrics").text)
    gate.opened.set()
    wait_for(embedder.is_idle)
    assert len(gate.batches) == 1


@pytest.mark.parametrize("outcome", [BackendError("no memory"), np.nan])
def test_a_failed_batch_is_a_500_and_the_next_is_served(embedder, monkeypatch, outcome):
    def failing(context, inputs):
        if isinstance(outcome, Exception):
            raise outcome
        return np.full((len(inputs), context.width), outcome)

    monkeypatch.setattr(PoolingContext, "pool", failing)
    assert refusal(embed(embedder, TEXTS), 500)["code"] == "internal_error"
    monkeypatch.undo()
    assert_allclose(vectors(embed(embedder, "a")), [vector("a")], **CLOSE)


@pytest.mark.parametrize(("seconds", "status"), [(20, 200), (0, 503)])
def test_draining_behind_a_key(path, monkeypatch, seconds, status):
    with serve(path, api_key="k") as server, ThreadPoolExecutor() as pool:
        assert refusal(embed(server, "a"), 401)["code"] == "invalid_api_key"
        server.http.headers["authorization"] = "Bearer k"
        gate = Gate(monkeypatch)
        running = pool.submit(embed, server, ["a" * 30] * 20)
        wait_for(lambda: gate.batches)
        server.engine.drain(seconds)
        assert server.http.get("/health").json() == {"status": "draining"}
        assert refusal(embed(server, "a"), 503)["code"] == "unavailable"
        gate.opened.set()
        assert running.result().status_code == status
