import pytest

from tests.server.router.rig import write_models


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_models(tmp_path_factory.mktemp("several"))
