"""`gramserve serve` on a scripted model that never ends a reply, and dies of the prompt "die"."""

from gramserve import cli, startup
from tests.server.scripted import ScriptedModel, WouldAbort


def script(prompt, reply):
    if prompt == "die":
        raise WouldAbort
    return {"a": 1}


if __name__ == "__main__":
    startup.resolve_model = lambda spec: spec
    startup.load_backend = lambda path, **_: ScriptedModel(script, step_seconds=0.01).backend
    cli.app()
