"""`gramserve run` on a scripted model that answers "row 7" with {"n": 7}."""

import json
import re
from pathlib import Path

from gramserve import cli, run
from gramserve.runtime import runtime
from tests.server.scripted import ScriptedModel


def echo(prompt, reply):
    found = re.search(r"row (\d+)", prompt)
    return json.dumps({"n": int(found[1]) if found else 0})


def use_models(set_attribute, load):
    """The model's file is any file, and its weights are `load()`."""
    set_attribute(run, "resolve_model", Path)
    set_attribute(runtime, "resolve_model", Path)
    set_attribute(runtime, "model_kind", lambda path: "text")
    set_attribute(runtime, "load_backend", lambda path, **_: load().backend)


if __name__ == "__main__":
    use_models(setattr, lambda: ScriptedModel(echo, step_seconds=0.02))
    cli.app()
