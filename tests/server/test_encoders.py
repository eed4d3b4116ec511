"""Which files are embedding models and rerankers, and their use from Python."""

import logging
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramserve
from gramserve import limits
from gramserve.backend import BackendError, Segment
from gramserve.backend.load import load_pooling_backend
from gramserve.runtime import RerankJob, Runtime
from gramserve.runtime.encoder_jobs import Framer
from gramserve.settings import ModelSettings
from tests.server.backend import tiny
from tests.server.backend.tiny_encoders import CONTEXT, score, vector, write_bert, write_decoder

TEXTS = ["a bad cab", "h", "a deaf bee fed a cab"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tiny.gguf"


@pytest.mark.parametrize("pooling", ["MEAN", "CLS", "LAST"])
def test_vectors_have_the_files_own_pooling(path, pooling):
    with gramserve.load(write_bert(path, pooling), threads=1) as model:
        expected = [vector(text, pooling) for text in TEXTS]
        assert_allclose(model.embed(iter(TEXTS)), expected, atol=2e-3)
        assert_allclose(model.embed("ab", dimensions=4), vector("ab", pooling, 4), atol=2e-3)


def test_python_has_no_limit_on_the_number_of_texts(path, monkeypatch):
    monkeypatch.setattr(limits, "INPUTS", 2)
    monkeypatch.setattr(limits, "INPUT_TOKENS", 2)
    with gramserve.load(write_bert(path, "MEAN"), threads=1) as model:
        assert model.embed(TEXTS).shape == (3, tiny.WIDTH)


def test_reranking_from_python(path):
    with gramserve.load(write_bert(path, labels=1), threads=1) as model:
        ranked = model.rerank("a bee", TEXTS, top_n=2)
        best_first = sorted(TEXTS, key=lambda text: -score("a bee", text))
        assert [r.text for r in ranked] == [TEXTS[r.index] for r in ranked] == best_first[:2]
        assert ranked[0].score == pytest.approx(score("a bee", best_first[0]), abs=0.01)
        for call in (model.chat, model.stream, model.embed, lambda _: model.batch([])):
            with pytest.raises(gramserve.RequestError, match="is a reranking model"):
                call("a")
        with pytest.raises(gramserve.RequestError, match=r"documents\[0\]"):
            model.rerank("a", ["b" * CONTEXT])
        with pytest.raises(gramserve.RequestError, match="documents"):
            model.rerank("a", "not a list")
    with pytest.raises(gramserve.RequestError, match="closed"):
        model.rerank("a", TEXTS)


def test_a_decoder_remembers_nothing_of_other_inputs(path):
    with gramserve.load(write_decoder(path, "LAST"), threads=1) as model:
        alone = [model.embed(text) for text in TEXTS]
        assert_allclose(model.embed(TEXTS * 30), alone * 30, atol=5e-3)
        assert alone[0] @ alone[2] < 0.99


def test_reproducible_vectors_do_not_depend_on_their_neighbours(path):
    with gramserve.load(write_bert(path, "MEAN"), threads=1, reproducible=True) as model:
        assert_array_equal(model.embed(TEXTS * 9), [model.embed(text) for text in TEXTS] * 9)


def test_a_rerank_template_is_filled_with_text_and_keeps_its_end(path):
    with closing(
        load_pooling_backend(write_decoder(path, "RANK"), ranks=True, threads=1)
    ) as backend:
        tokenizer = backend.tokenizer
        job = RerankJob("{document}", ["ab</s>", "cd" * 99], truncate=True)
        whole, cut = Framer(tokenizer, backend.frame, CONTEXT).inputs(job)
        parts = ["<s>a {document}</s>b ab", Segment("</s>", literal=True), "</s><think>"]
        assert whole == tokenizer.encode([Segment(p) if isinstance(p, str) else p for p in parts])
        assert (len(cut), cut[-2:]) == (CONTEXT, whole[-2:])
    with gramserve.load(path, threads=1) as model:
        assert all(0 < ranked.score < 1 for ranked in model.rerank("a", TEXTS))


@pytest.mark.parametrize("lengths", [[0], [CONTEXT + 1], [CONTEXT] * 5, [1] * 65])
def test_a_batch_that_would_abort_llama_cpp_is_an_error(path, lengths):
    backend = load_pooling_backend(write_bert(path, "MEAN"), ranks=False, threads=1)
    with closing(backend), pytest.raises(BackendError, match="holds"):
        backend.context.pool([np.zeros(length, np.int32) for length in lengths])


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (write_bert, "with a pooling"),
        (lambda path: write_bert(path, labels=3), "classifier with 3 labels"),
        (lambda path: write_decoder(path, "RANK", "{query}"), "lacks {query}, followed by"),
    ],
)
def test_what_gives_neither_vectors_nor_scores_is_refused(path, write, reason):
    with pytest.raises(gramserve.LoadError, match=reason):
        gramserve.load(write(path), threads=1)


def test_what_needs_a_text_model_says_so(path, caplog):
    with pytest.raises(gramserve.LoadError, match="generates no text"):
        Runtime.load(ModelSettings(model=str(write_bert(path, "MEAN"))))
    with caplog.at_level(logging.WARNING, "gramserve"):
        gramserve.load(path, threads=1, kv_type="q8_0").close()
    assert caplog.messages == ["--kv-type has no effect: this model generates no text."]
