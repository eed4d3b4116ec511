"""Runs Schemathesis on the OpenAPI document, against a scripted model. Arguments go to it."""

import subprocess
import sys
from pathlib import Path

from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.live import LiveServer
from tests.server.scripted import ScriptedModel

# The document cannot say that a regex must parse, so a request that fits it may get a 400. And
# the server takes forms that the document leaves out, such as a message with no `type`.
UNCHECKED = "positive_data_acceptance,negative_data_rejection"


def main() -> None:
    model = ScriptedModel("Hello there.", size=1024)
    server = LiveServer(Runtime("scripted", model.backend), Settings())
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    flags = ["--checks=all", f"--exclude-checks={UNCHECKED}", "--continue-on-failure", "--seed=0"]
    Path("build").mkdir(exist_ok=True)
    try:
        status = subprocess.call([*command, *flags, *sys.argv[1:]], cwd="build")
    finally:
        server.close()
    sys.exit(status)


if __name__ == "__main__":
    main()
