import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def rare_collections():
    """These tests keep hundreds of templates, which the collector would search again and again."""
    before = gc.get_threshold()
    gc.set_threshold(500_000)
    yield
    gc.set_threshold(*before)
