"""Copied code is run, in a real shell and a real interpreter."""

import json
import os
import subprocess
import sys

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.playground.driver import AWKWARD
from tests.server.pictures import saved

EXACT = "0.1000000000000000000001"
SCHEMA = f"""{{"type": "object", "required": ["b", "1"], "properties": {{
    "b": {{"const": {json.dumps([AWKWARD, True, False, None])}}}, "1": {{"const": {EXACT}}}}}}}"""
VALID = {"b": [AWKWARD, True, False, None], "1": EXACT}


@pytest.fixture(params=["curl", "Python"])
def execute(request, tmp_path):
    """Copies the page's request, runs it, and returns the reply's content or its calls."""
    language = request.param

    def execute(playground, **variables):
        script = tmp_path / "copied"
        script.write_text(playground.copy(language), encoding="utf-8")
        files = set(tmp_path.iterdir())
        output = subprocess.check_output(
            ["sh" if language == "curl" else sys.executable, script],
            cwd=tmp_path,
            env={"PATH": os.environ["PATH"], "PYTHONUTF8": "1", **variables},
            encoding="utf-8",
            timeout=60,
        )
        assert set(tmp_path.iterdir()) == files
        if language == "Python":
            return output.removesuffix("\n")
        message = json.loads(output)["choices"][0]["message"]
        return message["content"] or repr(message["tool_calls"])

    return execute


def test_awkward_text_arrives_unchanged(playground, server, execute):
    playground.set(prompt=AWKWARD, source=SCHEMA)
    reply = json.loads(execute(playground), parse_float=str)
    assert list(reply.items()) == list(VALID.items())
    assert f"user\n{AWKWARD}<|im_end|>" in server.model.prompts[-1]


def test_triggers_and_settings_are_copied(playground, server, execute):
    server.model.script = "Hello $(a) one two three"
    playground.set(
        "triggers",
        triggerKind="pattern",
        trigger=r"\$\(a\)",
        source=r"\\'[a-z ]{30}",
        maxTokens="12",
    )
    reply = playground.run()
    assert reply.startswith("Hello $(a)\\'")
    assert playground.text("#status").startswith("Cut off")
    assert execute(playground) == reply


def test_tools_are_copied(playground, execute):
    schema = f'{{"properties": {{"x": {{"const": {EXACT}}}}}, "required": ["x"]}}'
    tool = f'{{"type": "function", "function": {{"name": "exact", "parameters": {schema}}}}}'
    playground.set("tools", source=f"[{tool}]")
    assert f'{{"x": {EXACT}}}' in execute(playground)


def test_an_image_is_read_from_its_file(visit, seeing_server, execute, tmp_path):
    file = tmp_path / '-it\'s $(touch ran) "é".png'
    file.write_bytes(saved(Image.new("RGB", (64, 64), "blue")))  # over one line of base64
    playground = visit(seeing_server.url)
    playground.choose_file(file.read_bytes(), file.name)
    playground.set("regex", prompt=AWKWARD, source="#[0-9a-f]{6}")
    assert execute(playground) == "#0000ff"
    assert f"{AWKWARD}<|im_end|>" in "".join(seeing_server.model.prompts)


def test_the_key_comes_from_the_environment(visit, locked_server, execute):
    playground = visit(locked_server.url)
    playground.set("regex", source="yes|no", key=locked_server.key)
    playground.page.keyboard.press("Tab")
    expect(playground.page.locator("#model")).to_contain_text("scripted")
    assert execute(playground, GRAMSERVE_API_KEY=locked_server.key) == "yes"
    assert locked_server.key not in playground.text("#code")


def test_without_a_clipboard_the_code_is_selected(playground):
    playground.page.evaluate("delete Navigator.prototype.clipboard")
    playground.page.click("#curl")
    expect(playground.page.locator("#copied")).to_have_text("Press Ctrl+C to copy")
    assert playground.page.evaluate("getSelection().toString()").startswith("curl ")
