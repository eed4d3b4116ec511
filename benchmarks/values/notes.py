"""The notes, and what counts as right. Notes and labels are model-labelled.

A task is a schema with its instruction. Its notes have either `values`, the right reply, or
`forced`, the path of a value that the schema does not allow. In a label, `|` parts alternatives.

Never tune on the held-out half: every note of a task marked `held_out`, and every third note of
the others.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.serving.client import Body
from benchmarks.serving.workloads import message

DATA = Path(__file__).parent / "data"
HALVES = ("held-out", "tuning")
MAX_TOKENS = 128  # twice what the longest right reply needs

_SCHEME = re.compile("^https?://")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\dT")


class Note(NamedTuple):
    task: str
    kind: str
    half: str
    body: Body
    labels: dict[str, Any]  # by JSON Pointer
    forced: str | None

    def verdicts(self, text: str) -> dict[str, bool]:
        """Whether each value that a reply has, or should have, is right."""
        try:
            values = dict(_scalars(json.loads(text)))
        except ValueError:
            values = {}
        return {
            path: path in values and path in self.labels and _same(values[path], self.labels[path])
            for path in self.labels | values
        }

    def is_right(self, text: str) -> bool:
        return all(self.verdicts(text).values())


def read_notes() -> list[Note]:
    tasks = json.loads((DATA / "tasks.json").read_text(encoding="utf-8"))
    seen: Counter[str] = Counter()
    notes = []
    for line in (DATA / "notes.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        name, task = row["task"], tasks[row["task"]]
        seen[name] += 1
        half = "held-out" if task.get("held_out") or seen[name] % 3 == 0 else "tuning"
        labels = dict(_scalars(row.get("values", {})))
        body = _request(task, row["note"])
        notes.append(Note(name, task["kind"], half, body, labels, row.get("forced")))
    return notes


def _request(task: dict[str, Any], note: str) -> Body:
    system = [message("system", task["system"])] if "system" in task else []
    envelope = {"name": "reply", "schema": task["schema"]}
    return {
        "messages": [*system, message("user", task.get("ask", "") + note)],
        "response_format": {"type": "json_schema", "json_schema": envelope},
        "temperature": 0,
        "max_tokens": MAX_TOKENS,
        "chat_template_kwargs": {"enable_thinking": False},
    }


def _scalars(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _scalars(item, f"{path}/{key}")
    else:
        yield path, value


def _same(value: Any, label: Any) -> bool:
    """Equal but for case, a leading "the", a URL's scheme and last slash, or an instant's zone."""
    if not (isinstance(value, str) and isinstance(label, str)):
        return bool(value == label)
    if _INSTANT.match(label):
        with suppress(ValueError):  # JSON Schema allows a year 0 and a 60th second
            return datetime.fromisoformat(value.upper()) == datetime.fromisoformat(label)
    if _SCHEME.match(value):
        value = _SCHEME.sub("", value).removesuffix("/")
    return value.lower().removeprefix("the ") in label.lower().split("|")
