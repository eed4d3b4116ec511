"""The llama-cpp-python example in docs/engines.md."""

import json
from functools import partial

import jsonschema
import llama_cpp

from gramserve.models import resolve_model
from tests.engines.examples import run_example
from tests.server.conftest import SMALL_MODEL


def test_the_example_obeys_its_schema(tmp_path, monkeypatch, capsys):
    (tmp_path / "model.gguf").symlink_to(resolve_model(SMALL_MODEL))
    monkeypatch.chdir(tmp_path)
    on_one_core = partial(llama_cpp.Llama, n_threads=1, n_threads_batch=1, seed=0)
    monkeypatch.setattr(llama_cpp, "Llama", on_one_core)
    example = run_example("llama-cpp-python")
    example["llm"].close()
    jsonschema.validate(json.loads(capsys.readouterr().out), example["schema"])
