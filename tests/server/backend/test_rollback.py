"""A recurrent state that has dropped tokens is the state that never saw them."""

import random

import numpy as np
import pytest

from gramserve.backend import BackendError
from gramserve.backend.interface import Span
from gramserve.backend.load import load_backend
from tests.server.backend.tiny import write_model

SLOTS = range(5)


def walk(context, oracle, steps):
    """Random batches, rollbacks, shares and saves. Every batch is checked against `oracle`."""
    held, rng, rollbacks = {slot: [] for slot in SLOTS}, random.Random(0), 0

    def decode(lengths):
        spans = [
            Span(slot, len(held[slot]), rng.choices(range(3, 128), k=length), 1)
            for slot, length in lengths.items()
        ]
        assert context.decode(spans)
        row = -1
        for slot, _, tokens, *_ in spans:
            held[slot] += tokens
            row += len(tokens)
            oracle.truncate(0, 0)
            assert oracle.decode([Span(0, 0, held[slot], 1)])
            expected = oracle.logits(len(held[slot]) - 1)
            np.testing.assert_allclose(context.logits(row), expected, atol=0.04)

    def truncate(slot, length):
        context.truncate(slot, length)
        del held[slot][length:]

    for _ in range(steps):
        slots = rng.sample(SLOTS, rng.choice([1, 1, 1, 2, 3]))
        for slot in slots:
            if len(held[slot]) > 20:
                truncate(slot, 0)
        decode({slot: rng.randint(1, min(context.rollback + 2, 6)) for slot in slots})
        for slot in slots:
            if lengths := [n for n in range(1, len(held[slot])) if context.reusable(slot, n)]:
                truncate(slot, rng.choice(lengths))
                rollbacks += 1
        source, target = slots[0], rng.choice([slot for slot in SLOTS if slot != slots[0]])
        if way := rng.choice(["share", "save", None, None]):
            truncate(target, 0)
            if way == "share":
                context.share(source, target, len(held[source]))
            else:
                assert context.restore(target, context.save(source))
            held[target] = list(held[source])
    assert rollbacks > steps / 4


@pytest.fixture
def open_context(tmp_path):
    opened = []

    def open_context(architecture="lfm2", **settings):
        path = write_model(tmp_path / f"{len(opened)}.gguf", architecture)
        opened.append(load_backend(path, threads=1, context=256, parallel=3, **settings))
        return opened[-1].context

    yield open_context
    for backend in opened:
        backend.close()


def test_logits_after_rollbacks_are_those_of_a_fresh_evaluation(open_context):
    walk(open_context(), open_context(), steps=150)


def test_it_reaches_back_into_the_last_span(open_context):
    context = open_context()
    longest = 1 + context.rollback
    assert context.decode([Span(0, 0, [5] * 4, 1)])
    assert context.decode([Span(0, 4, [6] * longest, 1)])
    assert [n for n in range(1, 40) if context.reusable(0, n)] == list(range(5, 5 + longest))
    with pytest.raises(BackendError, match="cannot give"):
        context.share(0, 1, 5)


@pytest.mark.parametrize(
    "afterwards",
    [
        lambda context: context.truncate(0, 3),
        lambda context: context.share(0, 1, 4),
        lambda context: context.decode([Span(1, 0, [5], 1)]),
        lambda context: context.decode([Span(0, 4, [5] * (context.rollback + 2), 1)]),
        lambda context: context.decode([Span(0, 4, [5, 5], 1), Span(1, 0, [5] * 3, 1)]),
    ],
)
def test_what_ends_the_chance_to_roll_back(open_context, afterwards):
    context = open_context()
    assert context.decode([Span(0, 0, [5] * 4, 1)])
    afterwards(context)
    [held] = [length for length in range(1, 40) if context.reusable(0, length)]
    with pytest.raises(BackendError, match="cannot be rewound"):
        context.truncate(0, held - 1)


def test_where_there_is_none(open_context, tiny_path):
    assert not open_context("mamba").rollback
    assert not open_context(reproducible=True).rollback
    with pytest.raises(BackendError, match="cannot take a guess back"):
        open_context("deepseek4", draft=tiny_path)
