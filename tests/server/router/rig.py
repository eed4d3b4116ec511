"""The router in a thread of the test process, with real children."""

import shutil
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from gramserve.router import Router, child
from gramserve.settings import Settings
from tests.server.backend.tiny import write_model
from tests.server.backend.tiny_encoders import write_bert
from tests.server.backend.tiny_vision import write_model as write_seer
from tests.server.backend.tiny_vision import write_projector
from tests.server.live import LiveServer

ROOT = Path(__file__).parents[3]
SCRIPTED = (sys.executable, str(Path(__file__).with_name("scripted_child.py")))


def write_models(folder):
    write_bert(folder / "vectors", "MEAN")
    write_bert(folder / "scores", labels=1)
    for name in ("second", "third"):
        shutil.copy(write_model(folder / "first", "llama"), folder / name)
    write_seer(folder / "seer", "qwen2vl")
    write_projector(folder / "mmproj-seer.gguf", "qwen2vl")
    return folder


class Routed(LiveServer):
    def close_models(self):
        assert not self.runtime._children

    def statuses(self):
        return self.http.get("/health").json()["models"]

    def metric(self, name, **labels):
        """None if there is no such sample."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), None)

    def process(self, name):
        [found] = (each for each in self.runtime._loaded() if each.entry.name == name)
        return found._process

    @contextmanager
    def endless(self, model):
        """The lines of a stream that has begun."""
        body = {"model": model, "prompt": "endless", "stream": True, "max_tokens": -1}
        with self.http.stream("POST", "/v1/completions", json=body) as response:
            lines = filter(None, response.iter_lines())
            next(lines)
            yield lines


@contextmanager
def routed(monkeypatch, folder, *names, **settings):
    monkeypatch.setattr(child, "COMMAND", SCRIPTED)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    settings = Settings(model=[str(folder / name) for name in names], threads=1, **settings)
    with closing(Routed(Router(settings), settings)) as server:
        yield server
