"""Reads MaskBench and the JSON Schema Test Suite."""

import json
import lzma
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any


def maskbench(path: Path, count: int | None = None) -> Iterator[dict[str, Any]]:
    """Each is `{name, schema, tests: [{valid, data}]}`. Any prefix is a fair sample."""
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, islice(lines, count))


def official_suite(folder: Path) -> Iterator[dict[str, Any]]:
    """In MaskBench's shape. `format.json` is left out: it asks that formats be ignored."""
    for file in sorted(set(folder.glob("*.json")) - {folder / "format.json"}):
        for group in json.loads(file.read_bytes()):
            yield {"name": f"{file.stem}: {group['description']}", **group}


def written(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)
