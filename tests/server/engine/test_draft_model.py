import random
from contextlib import closing

import pytest

from grammask import Regex
from gramserve.backend import BackendError, Sampling
from gramserve.backend.load import load_backend
from gramserve.engine.draft_model import DraftModel
from tests.server.backend.tiny import write_model
from tests.server.engine.harness import read
from tests.server.scripted import END, ScriptedModel, cpu

TEXT = "".join(random.Random(0).choices("0123456789pqwxyzPQWXYZ", k=120))  # nothing to copy


def small(script, **settings):
    return ScriptedModel(script, cost=lambda spans: cpu(spans) / 12, **settings)


@pytest.mark.parametrize("steps", [(0, 0, 0), (0, 0, 2), (0, 1, 3)], ids=str)
@pytest.mark.parametrize("memory", ["full", "recurrent", 8])
def test_its_guesses_save_steps_and_it_reads_little_twice(start, memory, steps):
    draft = small(TEXT, memory=memory)
    rig = start(TEXT, draft=draft)
    streams = rig.submit_in_steps([f"{number}{'-' * 300}:" for number in range(3)], steps)
    results = [result for stream in streams for result in read(stream)]
    assert [result.text for result in results] == [TEXT] * 3
    assert all(result.usage.drafted_tokens > len(TEXT) / 2 for result in results)
    assert draft.evaluated < 1.4 * rig.model.evaluated


def test_its_guesses_go_through_the_mask(start):
    def prefers_a_dash(prompt, reply):
        return {"-": 0.9, TEXT[len(reply) : len(reply) + 1] or END: 0.1}

    rig = start(TEXT, draft=small(prefers_a_dash))
    assert rig.run(Regex(r"\w+")).usage.drafted_tokens > len(TEXT) / 2
    assert rig.ids[b"-"] not in {token for [span] in rig.model.batches for token in span.tokens}


def test_one_that_is_always_wrong_is_rarely_asked(start):
    draft = small(lambda prompt, reply: {"-": 1})
    rig = start(TEXT, draft=draft)
    assert rig.run().text == TEXT
    assert 0 < len(draft.batches) < len(TEXT) / 4


def test_it_does_not_change_a_seeded_reply(start):
    def odds(prompt, reply):
        return {"x": 0.8, "y": 0.2} if len(reply) % 3 else {"z": 0.7, "y": 0.3}

    replies = [
        start(odds, draft=draft).run(sampling=Sampling(seed=3), max_tokens=80)
        for draft in (None, small(odds))
    ]
    assert replies[0].text == replies[1].text
    assert replies[0].usage.drafted_tokens < replies[1].usage.drafted_tokens


def test_its_failure_or_its_short_context_costs_only_guesses(start):
    def fail(spans):
        raise BackendError("broken")

    broken = small(TEXT)
    broken.before_decode = fail
    for draft in (broken, small(TEXT, size=40)):
        assert start(TEXT, draft=draft).run().outcome == (TEXT, "stop")


def test_it_reads_past_a_token_that_it_lacks(tmp_path):
    with closing(load_backend(write_model(tmp_path / "tiny.gguf", "llama"), threads=1)) as backend:
        lacking = backend.tokenizer.size
        draft = DraftModel(backend, vocab_size=lacking + 1)
        tokens = [5, lacking, *[6] * backend.context.max_batch]
        answers = [draft.predict({"one": tokens}, {"one": len(tokens)}) for _ in range(2)]
    assert list(map(len, answers)) == [0, 1]
