"""`gramserve serve` on a scripted model that never ends a reply, and dies of the prompt "die"."""

from pathlib import Path

from gramserve import cli
from gramserve.runtime import runtime
from tests.server.scripted import ScriptedModel, WouldAbort


def script(prompt, reply):
    if prompt == "die":
        raise WouldAbort
    return {"a": 1}


if __name__ == "__main__":
    runtime.resolve_model = Path
    runtime.find_projector = lambda *_: None
    runtime.model_kind = lambda path: "text"
    # A recurrent model gets no drafts, with which a reply would soon fill the context.
    model = ScriptedModel(script, step_seconds=0.01, memory="recurrent")
    runtime.load_backend = lambda path, **_: model.backend
    cli.app()
