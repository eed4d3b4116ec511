"""Drafts for a recurrent state that can drop a few tokens, once, after a batch of its own."""

import random
import re

import pytest

from grammask import Regex
from tests.server.engine.harness import read
from tests.server.scripted import gpu

ORIGINAL = "".join(random.Random(0).choices("pqwxyz", k=200))
EDITED = re.sub("(.{18}).", r"\1-", ORIGINAL)


@pytest.fixture
def rig(start):
    return start(EDITED, memory="recurrent", rollback=5, cost=gpu)


@pytest.mark.parametrize("constraint", [None, Regex("([a-z]{18}-){10}[a-z]+")])
def test_wrong_guesses_are_dropped_and_nothing_is_evaluated_again(rig, constraint):
    result = rig.run(constraint, prompt=ORIGINAL + ":")
    assert result.text == EDITED
    assert result.usage.drafted_tokens > len(EDITED) / 2
    assert max(len(span.tokens) for [span] in rig.model.batches if span.outputs > 1) == 6
    assert [span.position for [span] in rig.model.batches].count(0) == 1
    assert rig.engine.stats().rejected_drafts


def test_replies_that_share_a_batch_get_none(rig):
    results = read(rig.submit(prompt=ORIGINAL + ":", n=3))
    assert [result.text for result in results] == [EDITED] * 3
    shared = [span for batch in rig.model.batches if len(batch) > 1 for span in batch]
    assert {span.outputs for span in shared} == {1}


def test_later_turns_find_the_checkpoint_or_the_whole_reply(rig):
    rig.model.script = ORIGINAL[:43]
    first = rig.run(prompt=ORIGINAL + ":")
    assert first.usage.drafted_tokens
    assert rig.run(prompt=f"{ORIGINAL}:{first.text}!").usage.cached_tokens == len(ORIGINAL) + 44
    assert rig.run(prompt=ORIGINAL + "?").usage.cached_tokens == len(ORIGINAL) - 5


def test_a_prompt_that_branches_inside_the_last_draft_is_not_shared(rig):
    first = rig.run(prompt=ORIGINAL + ":", max_tokens=13)
    assert rig.model.batches[-1][0].outputs > 2
    branch = rig.run(prompt=f"{ORIGINAL}:{first.text[:-2]}!!")
    assert branch.outcome == (EDITED, "stop")
