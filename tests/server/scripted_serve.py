"""`gramserve serve` on a scripted model that never ends a reply, and dies of the prompt "die"."""

from gramserve import cli
from gramserve.runtime import runtime
from tests.server.scripted import ScriptedModel, WouldAbort


def script(prompt, reply):
    if prompt == "die":
        raise WouldAbort
    return {"a": 1}


if __name__ == "__main__":
    runtime.resolve_model = lambda spec: spec
    runtime.model_kind = lambda path: "text"
    runtime.load_backend = lambda path, **_: ScriptedModel(script, step_seconds=0.01).backend
    cli.app()
