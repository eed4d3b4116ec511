import pytest

from tests.server.engine.harness import Rig


@pytest.fixture
def start():
    """Starts engines, and checks at the end that each is alive and has leaked nothing."""
    rigs = []

    def start(script="", **settings):
        rigs.append(Rig(script, **settings))
        return rigs[-1]

    yield start
    for rig in rigs:
        rig.model.resume()
        rig.engine.close()
        stats = rig.engine.stats()
        assert rig.engine.health() == "closed"
        assert (stats.running, stats.waiting, rig.model.open_samplers) == (0, 0, 0)
