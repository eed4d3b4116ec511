"""What is learnt about a machine, and the batches that are planned by it."""

import random
import string

import pytest

from gramserve.backend.interface import Span
from gramserve.engine.batch_costs import BatchCosts, Load
from gramserve.engine.planner import ONE_TILE_SECONDS
from tests.server.engine.harness import read, wait_until
from tests.server.scripted import cpu, gpu

TILE = 64


def tiled(spans, slowness=1):
    """As SmolLM2-360M on two cores: attention is four times as fast from a whole tile on."""
    tokens = sum(len(span.tokens) for span in spans)
    pairs = sum(len(span.tokens) * span.position for span in spans)
    attention = 14e-6 * sum(span.position for span in spans)
    attention += pairs * (1.6e-6 if tokens >= TILE else 7e-6)
    return slowness * (0.017 + 0.006 * tokens + attention)


def in_fours(spans):
    return 0.01 + 0.02 * -(-sum(len(span.tokens) for span in spans) // 4)


def batch(size, position):
    return [Span(0, position, [0] * size, 1)]


@pytest.mark.parametrize("machine", [cpu, gpu, tiled, in_fours])
def test_costs_are_learnt_through_noise(machine):
    rng, costs = random.Random(0), BatchCosts(TILE)
    sizes, positions = (1, 2, 4, 5, 8, 64, 256), (50, 2000)
    for _ in range(400):
        spans = batch(rng.choice(sizes), rng.choice(positions))
        costs.record(spans, machine(spans) * rng.choice([1, 1, 1.05, 1.05, 5]))
    for spans in (batch(size, position) for size in sizes for position in positions):
        assert costs.seconds(Load.of(spans)) == pytest.approx(machine(spans), rel=0.2)


def test_a_size_that_was_timed_in_a_bad_moment_is_forgotten():
    costs = BatchCosts(0)
    for size, slowness, count in [(64, 1, 8), (4, 10, 8), (1, 1, 4500)]:
        for _ in range(count):
            costs.record(batch(size, 0), slowness * cpu(batch(size, 0)))
    assert costs.seconds(Load.of(batch(4, 0))) < 1.3 * cpu(batch(4, 0))


@pytest.mark.parametrize(("slowness", "in_tiles"), [(0.7, True), (1.5, True), (4, False)])
def test_a_prompt_beside_a_stream_goes_in_whole_tiles_unless_they_are_slow(
    start, slowness, in_tiles
):
    def machine(spans):
        return tiled(spans, slowness)

    def script(prompt, reply):
        if len(reply) >= 100 and not prompts:  # on the engine's thread, so the stream waits
            prompts.append(rig.submit(prompt="-" * 1500, max_tokens=1))
        return {"x": 1}

    prompts = []
    rig = start(script, cost=machine, tile=TILE, size=8192)
    stream = rig.submit()
    wait_until(lambda: prompts)
    read(prompts[0])
    stream.cancel()
    shared = [spans for spans in rig.model.batches if len(spans) == 2][1:-1]
    assert len(shared) > 10
    assert max(map(machine, shared)) < 1.1 * ONE_TILE_SECONDS
    sizes = {sum(len(span.tokens) for span in spans) for spans in shared}
    assert {size % TILE == 0 for size in sizes} == {in_tiles}
    assert (max(sizes) > TILE) == (slowness < 1)


def test_a_short_turn_deep_in_a_context_is_padded_to_a_tile(start):
    rig = start("Done.", cost=tiled, tile=TILE)
    for prompt, size in [("-" * 40, 40), ("=" * 3000, None), ("=" * 3000 + "-" * 40, TILE)]:
        before = len(rig.model.batches)
        [result] = read(rig.submit(prompt=prompt))
        assert result.outcome == ("Done.", "stop")
        assert size in (None, len(rig.model.batches[before][0].tokens))


@pytest.mark.parametrize(("second_pass", "size"), [(0.03, 8), (0, 6)])
def test_a_batch_is_padded_to_whole_groups_where_that_is_quicker(start, second_pass, size):
    def machine(spans):
        tokens = sum(len(span.tokens) for span in spans)
        return 0.02 + 0.005 * tokens + second_pass * (tokens > 4 and tokens % 4 > 0)

    rig = start("Done.", cost=machine, tile=TILE)
    for letter, length in zip(string.ascii_letters, [5, 8, 12, 7, 6] * 6, strict=False):
        before = len(rig.model.batches)
        assert rig.run(prompt=letter * length).outcome == ("Done.", "stop")
    assert len(rig.model.batches[before][0].tokens) == size


def test_all_that_was_timed_on_a_busy_machine_is_dropped_once_it_is_free():
    costs = BatchCosts(0)
    for size, waiting in [(1, 0.5), (4, 0.5), (64, 0.5)] * 8 + [(64, 0)]:
        costs.record(batch(size, 0), waiting + cpu(batch(size, 0)))
    assert costs.seconds(Load.of(batch(4, 0))) < 2 * cpu(batch(4, 0))
