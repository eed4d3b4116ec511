"""What a long collection leaves is frozen, and collected once that harms no stream."""

import gc
import weakref
from types import SimpleNamespace

import pytest

from gramserve import process
from gramserve.engine import Stats


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def stats():
    return Stats()


@pytest.fixture
def watching(stats):
    yield process.Collector(SimpleNamespace(stats=lambda: stats))
    gc.unfreeze()


def garbage_after_a_collection(watching):
    """A cycle that is alive at one collection, and garbage at the next."""
    gc.freeze()  # which keeps the test quick
    cycle = Cycle()
    gc.callbacks.append(watching.on_collection)
    gc.collect()
    gc.callbacks.remove(watching.on_collection)
    reference = weakref.ref(cycle)
    del cycle
    gc.collect()
    return reference


def test_a_short_collection_freezes_nothing(watching, monkeypatch):
    monkeypatch.setattr(process, "LONG_SECONDS", 60)
    assert not garbage_after_a_collection(watching)()


def test_frozen_garbage_waits_for_a_lull(watching, stats, monkeypatch):
    monkeypatch.setattr(process, "LONG_SECONDS", -1)
    garbage = garbage_after_a_collection(watching)
    for stats.running, stats.waiting, stats.steps in [(1, 0, 0), (0, 1, 0), (0, 0, 5)]:
        watching.collect_if_due()
        assert garbage()
    watching.collect_if_due()
    assert not garbage()


def test_a_server_with_no_lull_collects_when_its_heap_is_large(watching, stats, monkeypatch):
    monkeypatch.setattr(process, "LONG_SECONDS", -1)
    monkeypatch.setattr(process.sys, "getallocatedblocks", lambda: process.MANY_BLOCKS + 1)
    stats.running = 1
    first = garbage_after_a_collection(watching)
    watching.collect_if_due()
    second = garbage_after_a_collection(watching)
    watching.collect_if_due()
    assert not first() and second()
