"""A child whose text models are scripted, by their name and the prompt, unless they see images."""

import os
import sys
import time
from pathlib import Path

from gramserve.backend import BackendError, load
from gramserve.router import child_main
from gramserve.runtime import runtime
from tests.server.scripted import ScriptedModel, WouldAbort

LETTERS = dict.fromkeys("abcdefghij", 0.1)  # no draft guesses them, so a reply takes its time


def script(prompt, reply):
    if "crash" in prompt and len(reply) >= 3:
        os._exit(134)
    if "die" in prompt:
        raise WouldAbort
    return LETTERS if "endless" in prompt or "crash" in prompt else f"I am {sys.argv[1]}."


def load_backend(path, **options):
    if options["projector"]:
        return load.load_backend(path, **options)
    if (fault := Path(f"{path}.fault")).exists():
        cause = fault.read_text()
        fault.unlink()
        if cause == "slow":
            time.sleep(600)
        raise BackendError(cause)
    return ScriptedModel(script, size=32768, step_seconds=0.005).backend


if __name__ == "__main__":
    runtime.load_backend = load_backend
    child_main.main()
