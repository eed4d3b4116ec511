"""Asks a server the questions, and reads the calls in its replies."""

import json
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx2
from tqdm import tqdm

from benchmarks.tools.questions import Call, Question
from benchmarks.values.replies import CLIENTS, Choice, Replies, ask

_TAGGED = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.S)


class ToolReplies(Replies):
    def ask_all(self, url: str, questions: Sequence[Question]) -> None:
        """An error status is saved too: a server may give one for a call that it cannot parse."""
        self._path.parent.mkdir(parents=True, exist_ok=True)

        def ask_one(question: Question) -> None:
            try:
                reply = ask(url, question.body)
            except httpx2.HTTPStatusError as error:
                reply = {"choices": [{"finish_reason": "error", "error": error.response.text}]}
            self._save(question.body, reply)

        with ThreadPoolExecutor(CLIENTS) as clients:
            list(tqdm(clients.map(ask_one, questions), self._path.stem, len(questions)))


def calls(choice: Choice) -> list[Call]:
    """Those that a client gets."""
    functions = (call["function"] for call in choice["message"].get("tool_calls") or ())
    return [Call(function["name"], _parsed(function["arguments"])) for function in functions]


def calls_in_content(choice: Choice) -> list[Call]:
    """Those that the model wrote in Hermes's tags, and that the server left as text."""
    bodies = map(_parsed, _TAGGED.findall(choice["message"].get("content") or ""))
    objects = (body if isinstance(body, dict) else {} for body in bodies)
    return [Call(each.get("name", ""), each.get("arguments")) for each in objects]


def _parsed(text: str) -> Any:
    """A call that is broken or cut short still counts as a call, and matches no answer."""
    try:
        return json.loads(text)
    except ValueError:
        return None
