"""A small coding agent on the tool runner of Anthropic's SDK. Its argument is the task."""

import sys
from pathlib import Path

import anthropic


@anthropic.beta_tool
def read(path: str) -> str:
    """Read a file."""
    return in_project(path).read_text()


@anthropic.beta_tool
def write(path: str, text: str) -> str:
    """Replace the text of a file."""
    in_project(path).write_text(text)
    return "Written."


def in_project(path):
    return Path(Path(path).name)


runner = anthropic.Anthropic(max_retries=0).beta.messages.tool_runner(
    model="local",
    max_tokens=1024,
    messages=[{"role": "user", "content": sys.argv[1]}],
    tools=[read, write],
    max_iterations=5,
    stream=True,
)
print(runner.until_done().content[-1].text)
