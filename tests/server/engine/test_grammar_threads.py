"""A reply whose grammar is slow holds up no other, and comes out as if it had been quick."""

import os
import sys
import threading
import time

import pytest

from grammask import Matcher, Regex
from gramserve.backend import cores
from gramserve.engine import grammar_threads
from tests.server.engine.harness import read, wait_until

SENTENCE = "one two three, one two three, one two three."
WORDS = Regex(r"[a-z, ]+\.")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(grammar_threads, "PATIENCE_SECONDS", 0.001)


def before_each(monkeypatch, name, delay):
    method = getattr(Matcher, name)

    def delayed(matcher, *arguments):
        delay()
        return method(matcher, *arguments)

    monkeypatch.setattr(Matcher, name, delayed)


# `must_end` is first called as the reply starts, `advance` for a token, and `is_free` for a draft.
@pytest.mark.parametrize("method", ["must_end", "fill_bitmask", "advance", "is_free"])
def test_others_finish_while_a_grammar_is_at_work(start, monkeypatch, method):
    rig, entered, released = start(SENTENCE), threading.Event(), threading.Event()
    before_each(monkeypatch, method, lambda: (entered.set(), released.wait(40)))
    slow = rig.submit(WORDS, n=2)
    try:
        assert entered.wait(10)
        assert rig.run(prompt="Other:").outcome == (SENTENCE, "stop")
    finally:
        released.set()
    assert [result.outcome for result in read(slow)] == [(SENTENCE, "stop")] * 2


@pytest.mark.parametrize("memory", ["full", "recurrent"])
@pytest.mark.parametrize("fields", [{}, {"on_limit": "close", "max_tokens": 5, "logprobs": 1}])
def test_a_late_reply_is_the_same_reply(start, monkeypatch, memory, fields):
    rig = start(SENTENCE, memory=memory)
    with monkeypatch.context() as patient:
        patient.setattr(grammar_threads, "PATIENCE_SECONDS", 60)
        quick = rig.run(WORDS, **fields)
    before_each(monkeypatch, "advance", lambda: time.sleep(0.003))
    late = rig.run(WORDS, **fields)
    assert (late.outcome, late.tokens) == (quick.outcome, quick.tokens)


def test_a_reply_that_is_cancelled_at_work_is_freed_after_it(start, monkeypatch):
    rig, entered, released = start(SENTENCE), threading.Event(), threading.Event()
    before_each(monkeypatch, "advance", lambda: (entered.set(), released.wait(40)))
    slow = rig.submit(WORDS)
    assert entered.wait(10)
    slow.cancel()
    rig.run(prompt="Other:")
    assert rig.model.open_samplers == 1
    released.set()
    wait_until(lambda: not rig.model.open_samplers)


def test_a_reply_that_is_always_late_still_streams(start, monkeypatch):
    before_each(monkeypatch, "advance", lambda: time.sleep(0.02))
    assert len(start("a b c d e.").run(WORDS).deltas) > 3


@pytest.mark.skipif(sys.platform != "linux", reason="only there has a thread its own priority")
def test_grammars_give_way_to_the_model(start, monkeypatch):
    rig, grammar, model = start(SENTENCE), set(), set()
    before_each(monkeypatch, "advance", lambda: grammar.add(os.nice(0)))
    rig.model.before_decode = lambda *_: model.add(os.nice(0))
    rig.run(WORDS)
    assert model == {os.nice(0)}
    assert grammar == {min(os.nice(0) + cores.NICENESS, 19)}


def test_late_grammars_share_a_budget_and_the_largest_goes(start, monkeypatch):
    monkeypatch.setattr(grammar_threads, "MAX_LATE_BYTES", 0)
    rig, released = start(SENTENCE), threading.Event()
    before_each(monkeypatch, "must_end", lambda: released.wait(40))
    small, large = rig.submit(WORDS), rig.submit(Regex("(ab|c)" * 200))
    try:
        assert read(large)[0].outcome == ("", "constraint_too_complex")
    finally:
        released.set()
    assert read(small)[0].outcome == (SENTENCE, "stop")
