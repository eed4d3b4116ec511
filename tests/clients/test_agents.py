"""Real agents, set up as docs/clients.md says, each in a home folder of its own.

`make test-clients` installs them and runs this. No small model can be relied on to edit a file, so
the scripted one does that, and granite answers a greeting.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest

from gramserve.runtime import Runtime
from gramserve.settings import Settings
from tests.clients.page import ROOT, home_files, section, variables
from tests.server.api.conftest import THINKING_TEMPLATE, start
from tests.server.api.samples import hermes
from tests.server.live import LiveServer
from tests.server.scripted import ScriptedModel

PATH = [ROOT / "build/agents/node_modules/.bin", ROOT / "build/node/bin", os.defpath]
SECONDS = 1200  # a first prompt can take minutes on a small CPU

FILE, BEFORE, AFTER = "menu.txt", 'Caffé "noir"', 'Café "noir"'
PATCH = f"*** Begin Patch\n*** Update File: {FILE}\n@@\n-{BEFORE}\n+{AFTER}\n*** End Patch\n"
CAT = ("exec_command", {"cmd": f"cat {FILE}"})
READ, WRITE = ("read", {"path": FILE}), ("write", {"path": FILE, "text": f"{AFTER}\n"})


@dataclass
class Agent:
    title: str  # of its section of the page
    command: list  # which takes the task, and prints the answer
    read: tuple  # the call that reads the file
    edit: tuple  # and the one that mends it


CODEX = ["codex", "exec", "--skip-git-repo-check", "--sandbox", "workspace-write"]
AGENTS = {
    "codex": Agent("Codex CLI", CODEX, CAT, ("apply_patch", {"input": PATCH})),
    "opencode": Agent(
        "opencode",
        ["opencode", "run"],
        ("read", {"filePath": FILE}),
        ("edit", {"filePath": FILE, "oldString": BEFORE, "newString": AFTER}),
    ),
    "ai-sdk": Agent("AI SDK", ["node", ROOT / "build/agents/ai_sdk_agent.mjs"], READ, WRITE),
    "anthropic-sdk": Agent(
        "Anthropic's SDK", [sys.executable, ROOT / "tests/clients/anthropic_agent.py"], READ, WRITE
    ),
}
# Under other names for the model, Codex offers other tools.
CODEX_MODES = {
    "codex-unknown-model": Agent(
        "Codex CLI",
        [*CODEX, "--model", "local"],
        CAT,
        ("exec_command", {"cmd": f"echo '{AFTER}' > {FILE}"}),
    ),
    "codex-code-mode": Agent(
        "Codex CLI",
        [*CODEX, "--model", "gpt-6.2-sol"],
        ("exec", {"input": f"text((await tools.exec_command({json.dumps(CAT[1])})).output)"}),
        ("exec", {"input": f"await tools.apply_patch({json.dumps(PATCH)})"}),
    ),
}


def each(agents):
    return pytest.mark.parametrize("agent", agents.values(), ids=agents)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def ask(agent, project, tmp_path, proxy):
    """Gives the agent a task, and returns its finished process."""

    def ask(server, task):
        set_up = section(agent.title).replace("http://127.0.0.1:8000", server.url)
        set_up = set_up.replace("65536", str(server.engine.context_size))
        for name, content in home_files(set_up).items():
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(content)
        environment = {
            "HOME": tmp_path,
            "PATH": os.pathsep.join(map(str, PATH)),
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "NO_PROXY": "127.0.0.1",
            "NODE_USE_ENV_PROXY": "1",
            "npm_config_offline": "true",  # opencode fetches its package for plugins as it starts
            "OPENCODE_PERMISSION": '{"bash": "deny", "webfetch": "deny"}',  # it has no sandbox
        }
        run = subprocess.run(
            [*agent.command, task],
            cwd=project,
            env=environment | variables(set_up),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SECONDS,
        )
        print(run.stderr, run.stdout)
        assert run.returncode == 0
        return run

    return ask


@pytest.fixture
def scripted():
    model = ScriptedModel(
        size=2**17,  # its tokens are mostly single bytes
        chat_template=THINKING_TEMPLATE,
        user_defined=("<think>", "</think>"),
    )
    server = start(model)
    yield server
    server.close()


@pytest.fixture(scope="module")
def granite():
    settings = Settings(model=os.environ["GRANITE"], context=32768)
    server = LiveServer(Runtime.load(settings), settings)
    yield server
    server.close()


@each(AGENTS | CODEX_MODES)
def test_it_edits_a_file(agent, ask, project, scripted):
    read, edit = (hermes((name, json.dumps(input))) for name, input in (agent.read, agent.edit))
    turns = [f"I will read it.\n{read}", f"I will mend it.\n{edit}", "It is mended."]

    def script(prompt, _):
        if agent.edit[0] not in prompt.partition("<|im_end|>")[0]:  # where the tools are
            return "A title"
        thought = "One step at a time.\n</think>\n\n" if prompt.endswith("<think>\n") else ""
        return thought + turns[prompt.count("<|im_start|>tool")]

    scripted.model.script = script
    (project / FILE).write_text(f"{BEFORE}\n")

    assert ask(scripted, "Mend the menu.").stdout.endswith("It is mended.\n")
    assert (project / FILE).read_text() == f"{AFTER}\n"
    history = f"Mend the menu.*I will read it.*{BEFORE}.*I will mend it"
    assert re.search(history, max(scripted.model.prompts, key=len), re.S)


@each(AGENTS)
def test_granite_answers_it(ask, granite):
    run = ask(granite, "Say hello, in one short sentence.")
    # It may answer with a call. If that reaches outside the project, opencode ends the turn.
    assert run.stdout.strip() or "permission requested: external_directory" in run.stderr
    assert not re.search(r"<\|\w+\|>|</?tool_call>", run.stdout)
