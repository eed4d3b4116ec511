import threading

import pytest
from huggingface_hub import constants

from tests.server.models.stand_in_hub import StandInHub


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty Hugging Face home, for this process and its children, with the hub out of reach."""
    home = tmp_path / "home"
    for name, value in {"HF_HOME": home, "HF_HUB_CACHE": home / "hub"}.items():
        monkeypatch.setattr(constants, name, str(value))
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return home


@pytest.fixture
def hub(home, tmp_path, monkeypatch):
    """A hub on loopback that serves `hub.root/OWNER/REPO`."""
    with StandInHub(tmp_path / "served") as hub:
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


@pytest.fixture
def folder(home, tmp_path):
    return tmp_path / "tiny"
