"""LangChain's embeddings and Cohere's rerank, on tiny models whose answers NumPy works out."""

import json
import subprocess
from contextlib import closing

import pytest
from numpy.testing import assert_allclose

from gramserve.runtime import load_model
from gramserve.settings import Settings
from tests.clients.page import ROOT
from tests.server.backend.tiny_encoders import score, vector, write_bert
from tests.server.live import LiveServer

QUERY, TEXTS = "which kettle", ["a red kettle", "the quick brown fox", "42 blue bottles"]
CLOSE = {"atol": 2e-3}  # attention is in half floats

EMBED = """
from langchain_openai import OpenAIEmbeddings

client = OpenAIEmbeddings(base_url=f"{url}/v1", api_key="unused", check_embedding_ctx_length=False)
result = [client.embed_query(query), *client.embed_documents(texts)]
"""
RERANK = """
import cohere

client = cohere.{client}(base_url=url, api_key="unused")
ranking = client.rerank(model="rerank-v3.5", query=query, documents=texts, top_n=2)
result = [(each.index, each.relevance_score) for each in ranking.results]
"""


def result_of(code, model):
    settings = Settings(model=str(model), threads=1)
    with closing(LiveServer(load_model(settings), settings)) as server:
        given = f"import json\nurl, query, texts = {server.url, QUERY, TEXTS}"
        script = f"{given}{code}print(json.dumps(result))"
        python = ROOT / ".venv-clients/bin/python"
        return json.loads(subprocess.check_output([python, "-c", script], env={}, timeout=120))


def test_langchain_embeds(tmp_path):
    vectors = result_of(EMBED, write_bert(tmp_path / "embedder.gguf", "MEAN"))
    assert_allclose(vectors, [vector(text) for text in (QUERY, *TEXTS)], **CLOSE)


@pytest.mark.parametrize("client", ["Client", "ClientV2"])
def test_cohere_reranks(client, tmp_path):
    best = result_of(RERANK.format(client=client), write_bert(tmp_path / "ranker.gguf", labels=1))
    ranking = sorted(enumerate(score(QUERY, text) for text in TEXTS), key=lambda each: -each[1])
    assert_allclose(best, ranking[:2], **CLOSE)
