"""The soak's requests. Each knows what a finished reply to it has to be."""

import json
import random
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.reliability.server import CHAT, Body
from tests.corpus import maskbench
from tests.oracle import violation
from tests.server.api.samples import HELLO, WEATHER, record, schema_format, tool
from tests.shared import SHARED

Check = Callable[[str], str | None]  # says what is wrong with a text

QUESTIONS = ["Name a colour.", "Weather in Oslo?", "Give an example.", "¿Qué día es? 🦦", "a\0b"]
REGEXES = [r"[0-9]{4}-[0-9]{2}", r"(yes|no), [a-z]{1,8}\.", r"[é中🦦]{1,3}", r"[^\n]{1,12}"]
GRAMMAR = 'root ::= pair ("," pair)?\r\npair ::= "(" [a-z]{1,3} ")"\r\n'
TOOLS = [
    WEATHER,
    tool("dice", record(sides={"type": "integer", "minimum": 2, "maximum": 20})),
    tool("lamp", record(on={"type": "boolean"}, colour={"enum": ["red", "blue"]})),
]
BAD_FIELDS: list[Body] = [
    {"messages": []},
    {"regex": "\ud800"},
    {"messages": [{"role": "user", "content": "a" * 200_000}]},
    {"temperature": float("nan")},
    {"logit_bias": {"99999999": 1}},
    {"logit_bias": {"4294967301": 1}},
    {"regex": r"(a)\1"},
    {"grammar": "root ::= missing"},
    {"json_schema": {"type": "integer", "minimum": 2, "maximum": 1}},
    {"json_schema": "[" * 10_000},
    {"json_schema": {"$ref": "#/nowhere"}},
    {"chat_template": "{{ 1 }}"},
    {"n": 1000},
]


class Case(NamedTuple):
    kind: str
    body: Body
    check: Check | None = None  # of the content
    path: str = CHAT
    leaves_after: float | None = None  # seconds


def _matching(pattern: str) -> Check:
    return lambda text: None if re.fullmatch(pattern, text) else f"no match for {pattern}"


def _valid_under(schema: Any) -> Check:
    return lambda text: violation(schema, text)


class Traffic:
    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        corpus = maskbench(SHARED / "corpus/maskbench.jsonl.xz")
        # The schemas with short instances, so that many replies finish.
        self._schemas = [
            case["schema"]
            for case in corpus
            if any(test["valid"] and len(json.dumps(test["data"])) < 80 for test in case["tests"])
        ]

    def case(self) -> Case:
        kinds = {
            self._schema: 20,
            self._tools: 8,
            self._regex: 20,
            self._grammar: 6,
            self._lazy: 4,
            self._plain: 12,
            self._disconnect: 12,
            self._bad: 18,
        }
        [make] = self._rng.choices(list(kinds), list(kinds.values()))
        return make()

    def _chat(self, max_tokens: int, **fields: Any) -> Body:
        return {
            "messages": [{"role": "user", "content": self._rng.choice(QUESTIONS)}],
            "temperature": 1,
            "seed": self._rng.getrandbits(31),
            "max_tokens": max_tokens,
            "stream": self._rng.random() < 0.5,
            "n": self._rng.choice([1] * 15 + [3]),
        } | fields

    def _schema(self) -> Case:
        schema, on_limit = self._rng.choice(self._schemas), self._rng.choice(["truncate", "close"])
        body = self._chat(20, response_format=schema_format(schema), on_limit=on_limit)
        return Case("corpus schema", body | {"describe_schema": False}, _valid_under(schema))

    def _tools(self) -> Case:
        choice = self._rng.choice(["required", "required", "auto"])
        length = 8 if choice == "auto" else 36
        body = self._chat(length, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
        return Case("tools", body, None if choice == "auto" else _matching(""))

    def _regex(self) -> Case:
        pattern = self._rng.choice(REGEXES)
        body = self._chat(12, regex=pattern)
        if self._rng.random() < 0.5:
            return Case("regex", body | {"logprobs": True, "trace": True}, _matching(pattern))
        body["input"] = body.pop("messages")
        body["max_output_tokens"] = body.pop("max_tokens")
        del body["n"]
        return Case("regex", body, _matching(pattern), "/v1/responses")

    def _grammar(self) -> Case:
        body = self._chat(12, grammar=GRAMMAR, stop=["a", ","])
        return Case("grammar", body, _matching(r"\([a-z]{1,3}\)(,\([a-z]{1,3}\))?"))

    def _lazy(self) -> Case:
        body = self._chat(8, choice=["!1", "!2"], triggers=[{"word": "e"}])
        return Case("trigger", body, _matching("[^e]*(e![12])?"))

    def _plain(self) -> Case:
        body = self._chat(4, stop=".")
        body["prompt"] = body.pop("messages")[0]["content"]
        return Case("plain", body, _matching("[^.]*"), "/v1/completions")

    def _disconnect(self) -> Case:
        """If the request outlived its client, it would hold a slot for many minutes."""
        body = self._chat(-1, regex="[a-z ]{30000}")
        return Case("disconnect", body, leaves_after=self._rng.uniform(0.001, 4))

    def _bad(self) -> Case:
        return Case("bad", {"messages": HELLO} | self._rng.choice(BAD_FIELDS))
