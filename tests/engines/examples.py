"""The code blocks of docs/engines.md."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs/engines.md").read_text(encoding="utf-8")
_BLOCKS = dict(re.findall(r"^#+ ([^\n]+).*?```python\n(.*?)```", _PAGE, re.M | re.S))


def run_example(heading):
    """Returns the example's variables."""
    variables = {}
    exec(_BLOCKS["Other engines"] + _BLOCKS[heading], variables)
    return variables
