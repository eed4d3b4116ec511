"""The examples in docs/clients.md, run by the real clients against the default model.

`make test-clients` installs the clients, in an environment of their own, and runs this.
"""

import re
import subprocess

import pytest

from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.clients.page import ROOT, section, variables
from tests.server.live import LiveServer

FRAMEWORKS = section("OpenAI's SDK and Python frameworks")
(_, COMMON), *EXAMPLES = re.findall(r"^#+ ([^\n]+).*?```python\n(.*?)```", FRAMEWORKS, re.M | re.S)


@pytest.fixture(scope="module")
def server():
    settings = Settings(context=2048)
    server = LiveServer(Runtime.load(settings), settings)
    yield server
    server.close()


@pytest.mark.parametrize("example", [pytest.param(code, id=name) for name, code in EXAMPLES])
def test_an_extraction_and_a_tool_loop(server, example):
    run = subprocess.run(
        [ROOT / ".venv-clients/bin/python", "-c", COMMON + example],
        env=variables(FRAMEWORKS) | {"OPENAI_BASE_URL": f"{server.url}/v1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    person, call, answer = run.stdout.split("\n", 2)
    assert person == "name='Ada' age=36"
    assert call.startswith("Looking up Porto")
    assert "19" in answer
