"""docs/clients.md, which the tests take each client's set-up from."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/clients.md").read_text(encoding="utf-8")


def section(title):
    """From its heading to the next of the same level or above."""
    heading = re.search(rf"^(#+) {re.escape(title)}$", PAGE, re.M)
    rest = re.split(rf"^#{{1,{len(heading[1])}}} ", PAGE[heading.end() :], flags=re.M)[0]
    return heading[0] + rest


def variables(text):
    return dict(re.findall(r"^export (\w+)=(.*)$", text, re.M))


def home_files(text):
    """The content of each file, by its path in the home folder."""
    return dict(re.findall(r"^In `~/(\S+)`:\n\n```\w+\n(.*?)```", text, re.M | re.S))
