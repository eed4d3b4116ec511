"""The examples in docs/clients.md, run by the real clients against the default model.

`make test-clients` installs the clients, in an environment of their own, and runs this.
"""

import re
import subprocess
from pathlib import Path

import pytest

from gramserve.protocols.fields import GenerationFields
from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.server.live import LiveServer

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/clients.md").read_text(encoding="utf-8")
VARIABLES = dict(re.findall(r"^export (\w+)=(.*)$", PAGE, re.M))
(_, COMMON), *EXAMPLES = re.findall(r"^#+ ([^\n]+).*?```python\n(.*?)```", PAGE, re.M | re.S)


@pytest.fixture(scope="module")
def server():
    # The clients send no seed, and sample at temperature 1. This makes their runs repeatable.
    sampling = GenerationFields.sampling
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            GenerationFields, "sampling", lambda f: sampling(f.model_copy(update={"seed": 0}))
        )
        settings = Settings(context=2048)
        server = LiveServer(Runtime.load(settings), settings)
        yield server
        server.close()


@pytest.mark.parametrize("example", [pytest.param(code, id=name) for name, code in EXAMPLES])
def test_an_extraction_and_a_tool_loop(server, example):
    run = subprocess.run(
        [ROOT / ".venv-clients/bin/python", "-c", COMMON + example],
        env=VARIABLES | {"OPENAI_BASE_URL": f"{server.url}/v1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert run.returncode == 0, run.stderr
    person, call, answer = run.stdout.split("\n", 2)
    assert person == "name='Ada' age=36"
    assert call.startswith("Looking up Porto")
    assert "19" in answer
