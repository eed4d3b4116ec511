"""`--draft-model self`. `make test-heads` compares the guesses themselves with llama-server's."""

from contextlib import closing

import numpy as np
import pytest

import gramserve
from gramserve.backend import BackendError
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from gramserve.engine.draft_head import DraftHead
from tests.server.backend import tiny
from tests.server.engine.harness import free_drafts

TEXT = list(range(10, 22))


@pytest.fixture
def path(tmp_path):
    return tiny.write_model(tmp_path / "tiny.gguf", "qwen35")


@pytest.fixture
def context(path):
    with closing(load_backend(path, threads=1, context=256, parallel=2, draft="self")) as backend:
        yield backend.context


def two_guesses(head, slot):
    return [head.guess({slot: token})[slot] for token in (30, 31)]


def test_guesses_depend_on_a_slots_tokens_and_not_on_how_it_came_by_them(context):
    assert context.decode([Span(0, 0, TEXT, 0)])
    expected = two_guesses(context, 0)

    assert context.decode([Span(1, 0, TEXT[:9], 0), Span(2, 0, TEXT[:3], 0)])
    two_guesses(context, 1)
    assert context.decode([Span(1, 9, [*TEXT[9:], 99], 4)])
    context.truncate(1, len(TEXT))
    two_guesses(context, 1)
    context.share(1, 3, len(TEXT))
    assert context.decode([Span(4, 0, TEXT[::-1], 0), Span(2, 3, TEXT[3:], 0)])
    for slot in (1, 2, 3):
        np.testing.assert_allclose(two_guesses(context, slot), expected, atol=0.02)
    assert not np.allclose(two_guesses(context, 4), expected, atol=0.2)


def test_a_restored_slot_gets_guesses_and_a_full_pool_none(context):
    assert context.decode([Span(0, 0, TEXT, 0)])
    assert context.restore(1, context.save(0))
    assert context.decode([Span(1, len(TEXT), [5], 1)])
    assert np.isfinite(two_guesses(context, 1)).all()
    context.truncate(1, 0)
    assert context.decode([Span(0, len(TEXT), [5] * (context.cells - len(TEXT)), 0)])
    assert context.guess({0: 5}) == {}


def test_the_engine_gets_the_heads_own_guesses_and_the_same_reply(path, context, monkeypatch):
    def reply(**settings):
        with gramserve.load(path, threads=1, context=256, **settings) as model:
            return model.chat("Hi", regex="([a-h]{3};){5}", temperature=0).text

    def predict(self, questions, known):
        answers = real_predict(self, questions, known)
        seen.extend(
            (questions[run][:], len(run.slot.tokens), each) for run, each in answers.items()
        )
        return answers

    seen, real_predict = [], DraftHead.predict
    monkeypatch.setattr(DraftHead, "predict", predict)
    with free_drafts():
        assert reply(draft_model="self") == reply()
    assert any(len(tokens) > held + 1 for tokens, held, _ in seen)
    for tokens, held, logits in seen:
        context.truncate(0, 0)
        assert context.decode([Span(0, 0, tokens[:held], 0)])
        expected = [context.guess({0: token})[0] for token in tokens[held:]]
        np.testing.assert_allclose(logits, expected[-1], atol=0.02)


@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_a_model_with_no_head_is_refused(tmp_path, monkeypatch, architecture):
    monkeypatch.setattr(tiny, "QWEN35", tiny.QWEN35[:2])  # its header still declares one
    path = tiny.write_model(tmp_path / "tiny.gguf", architecture)
    with pytest.raises(BackendError, match="has no multi-token head"):
        load_backend(path, threads=1, draft="self")


def test_it_is_not_used_unless_asked_for_nor_with_reproducible(path):
    with closing(load_backend(path, threads=1)) as backend:
        assert (backend.head, backend.context.rollback) == (None, 0)
    with pytest.raises(BackendError, match="--reproducible"):
        load_backend(path, threads=1, draft="self", reproducible=True)
