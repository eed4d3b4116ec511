"""Asks a server about the notes, and keeps its raw replies, so that no report needs a model."""

import json
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any

import httpx2
from tqdm import tqdm

from benchmarks.serving.client import Body
from benchmarks.values.notes import Note

CLIENTS = 4  # both servers' default number of slots

Choice = dict[str, Any]


def ask(url: str, body: Body) -> Any:
    response = httpx2.post(f"{url}/v1/chat/completions", json=body, timeout=None, trust_env=False)
    return response.raise_for_status().json()


class Replies:
    """One server's replies with one model, in a JSONL file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._saved = {json.dumps(row["request"]): row["reply"] for row in map(json.loads, lines)}

    def to(self, note: Note) -> Choice | None:
        reply = self._saved.get(json.dumps(note.body))
        return reply and reply["choices"][0]

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)
        self._saved.clear()

    def collect(self, url: str, notes: Sequence[Note], extra: Body) -> None:
        """Each client takes a task at a time, so that the start of its prompts stays cached."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        progress = tqdm(desc=self._path.stem, total=len(notes))

        def ask_in_turn(task: list[Note]) -> None:
            for note in task:
                self._save(note.body, ask(url, note.body | extra))
                progress.update()

        tasks = [list(task) for _, task in groupby(notes, lambda note: note.task)]
        with progress, ThreadPoolExecutor(CLIENTS) as clients:
            list(clients.map(ask_in_turn, tasks))

    def _save(self, request: Body, reply: Any) -> None:
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            print(json.dumps({"request": request, "reply": reply}), file=file)
            self._saved[json.dumps(request)] = reply
