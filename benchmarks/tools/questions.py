"""BFCL's questions, and what counts as right.

An answer gives each argument a list of right values, and so does an object among those values.
`""` in the list lets the argument be left out.

The rules are those of BFCL's own checker, but for numbers: here 5 and 5.0 are equal, as in JSON
Schema, where BFCL tells Python's int from its float.
"""

import json
import lzma
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator

from benchmarks.serving.client import Body

CATEGORIES = ("simple", "multiple", "parallel", "irrelevance")
MAX_TOKENS = 384  # enough for the longest right reply
THINKING_TOKENS = 1024

_IGNORED = re.compile(r"[ ,./\-_*^]")


class Call(NamedTuple):
    name: str
    arguments: Any


class Question(NamedTuple):
    id: str
    category: str
    body: Body
    answers: list[Call]  # none, if no tool suits the question

    def is_right(self, calls: Sequence[Call]) -> bool:
        return _pair_up(calls, self.answers) and all(map(self._is_well_typed, calls))

    def parameters(self, name: str) -> Any:
        functions = (tool["function"] for tool in self.body["tools"])
        return next(each["parameters"] for each in functions if each["name"] == name)

    def _is_well_typed(self, call: Call) -> bool:
        """BFCL holds a call to its tool's `required` and types, and to nothing else there."""
        schema = self.parameters(call.name)
        types = {
            name: {"type": parameter["type"]}
            for name, parameter in schema["properties"].items()
            if "type" in parameter
        }
        return Draft202012Validator(schema | {"properties": types}).is_valid(call.arguments)


def read_questions(path: Path, thinking: bool) -> list[Question]:
    """The file is shuffled, so any stretch of it is a fair sample."""
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        return [question(json.loads(line), thinking) for line in lines]


def question(row: dict[str, Any], thinking: bool = False) -> Question:
    body = {
        "messages": row["messages"],
        "tools": row["tools"],
        "parallel_tool_calls": True,
        "temperature": 0,
        "max_tokens": MAX_TOKENS + (THINKING_TOKENS if thinking else 0),
        "chat_template_kwargs": {"enable_thinking": thinking},
    }
    if thinking:
        body["reasoning_budget_tokens"] = THINKING_TOKENS
    answers = [Call(*item) for answer in row["answers"] for item in answer.items()]
    return Question(row["id"], row["category"].removesuffix("_python"), body, answers)


def _pair_up(calls: Sequence[Call], answers: Sequence[Call]) -> bool:
    """Whether each call has an answer of its own, in any order, and no answer is left."""
    if not calls:
        return not answers
    call, *rest = calls
    return any(
        call.name == answer.name
        and _same(call.arguments, answer.arguments)
        and _pair_up(rest, [*answers[:index], *answers[index + 1 :]])
        for index, answer in enumerate(answers)
    )


def _same(value: Any, right: Any) -> bool:
    match value, right:
        case dict(), dict():
            return value.keys() <= right.keys() and all(
                any(_same(value[key], each) for each in values) if key in value else "" in values
                for key, values in right.items()
            )
        case list(), list():
            return len(value) == len(right) and all(map(_same, value, right))
        case [], "":
            return True
        case str(), str():
            return _plain(value) == _plain(right)
    return value == right and isinstance(value, bool) == isinstance(right, bool)


def _plain(text: str) -> str:
    return _IGNORED.sub("", text).lower().replace("'", '"')
