"""How the encoder and the other replies' steps share the engine's thread, on a pretend clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from gramserve.engine import image_encoder

NODES, NODE_SECONDS = 500, 0.02


@pytest.mark.parametrize("step_seconds", [0.01, 0.15, 0.45])
def test_each_gets_half_of_the_time(monkeypatch, step_seconds):
    spent = {"encoder": 0, "steps": 0}

    def encode(tile, meanwhile):
        for _ in range(NODES):
            spent["encoder"] += NODE_SECONDS
            assert meanwhile()
        return np.zeros(1)

    def step():
        spent["steps"] += step_seconds
        return True

    clock = SimpleNamespace(monotonic=lambda: sum(spent.values()))
    monkeypatch.setattr(image_encoder, "time", clock)
    waiting = SimpleNamespace(awaited_tile=SimpleNamespace(key=(b"", 0)))
    encoder = image_encoder.ImageEncoder(SimpleNamespace(encode=encode), [waiting])
    encoder.encode_next(lambda: True, step)
    assert spent["steps"] == pytest.approx(spent["encoder"], rel=0.05)
