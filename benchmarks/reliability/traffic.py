"""The soak's requests. Each knows what a finished reply to it has to be."""

import json
import random
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks.reliability.models import ADAPTER, EMBEDDER, RERANKER, VISION
from benchmarks.reliability.server import CHAT, SMALL_MODEL, Body
from tests.corpus import maskbench
from tests.oracle import violation
from tests.server import pictures
from tests.server.api.samples import HELLO, WEATHER, record, schema_format, tool
from tests.server.backend.tiny_encoders import score, vector
from tests.shared import SHARED

Check = Callable[[str], str | None]  # says what is wrong with a text

QUESTIONS = ["Name a colour.", "Weather in Oslo?", "Give an example.", "¿Qué día es? 🦦", "a\0b"]
REGEXES = [r"[0-9]{4}-[0-9]{2}", r"(yes|no), [a-z]{1,8}\.", r"[é中🦦]{1,3}", r"[^\n]{1,12}"]
WORDS = ["a", "red", "kettle", "42", "bottles", "which"]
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
    check: Check | None = None  # of the content, or of an encoder's whole reply
    path: str = CHAT
    leaves_after: float | None = None  # seconds
    calls: bool = False  # the reply must be one tool call
    model: str = SMALL_MODEL  # whose name the reply must carry
    image: str = ""  # the data URL that is its whole prompt


def _matching(pattern: str) -> Check:
    return lambda text: None if re.fullmatch(pattern, text) else f"no match for {pattern}"


def _valid_under(schema: Any) -> Check:
    return lambda text: violation(schema, text)


def _close_to(expected: list[Any], items: str, field: str) -> Check:
    """NumPy has worked out the right answer, from the same weights."""

    def check(text: str) -> str | None:
        rows = [row[field] for row in sorted(json.loads(text)[items], key=lambda row: row["index"])]
        is_close = len(rows) == len(expected) and np.allclose(rows, expected, atol=5e-3)
        return None if is_close else f"expected {expected}"

    return check


def _asking(part: Body) -> list[Body]:
    return [{"role": "user", "content": [part]}]


def _for_responses(case: Case) -> Case:
    body = dict(case.body)
    body["input"], body["max_output_tokens"] = body.pop("messages"), body.pop("max_tokens")
    if case.image:
        body["input"] = _asking({"type": "input_image", "image_url": case.image})
    if "response_format" in body:
        envelope = body.pop("response_format")["json_schema"]
        body["text"] = {"format": {"type": "json_schema", **envelope}}
    if "tools" in body:
        body["tools"] = [{"type": "function", **each["function"]} for each in body["tools"]]
    return case._replace(body=body, path="/v1/responses")


def _for_messages(case: Case) -> Case:
    body = dict(case.body)
    if case.image:
        media_type, data = case.image.removeprefix("data:").split(";base64,")
        source = {"type": "base64", "media_type": media_type, "data": data}
        body["messages"] = _asking({"type": "image", "source": source})
    if "response_format" in body:
        schema = body.pop("response_format")["json_schema"]["schema"]
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    if "tools" in body:
        functions = [each["function"] for each in body["tools"]]
        body["tools"] = [{"name": f["name"], "input_schema": f["parameters"]} for f in functions]
        body["tool_choice"] = {
            "type": "any" if body["tool_choice"] == "required" else "auto",
            "disable_parallel_tool_use": not body.pop("parallel_tool_calls"),
        }
    return case._replace(body=body, path="/v1/messages")


class Traffic:
    """With `several`, it is also for the models that only a router serves beside the first."""

    def __init__(self, seed: int, several: bool = False) -> None:
        self._several = several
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
        if self._several:
            kinds |= {self._embeddings: 8, self._rerank: 4, self._image: 8}
        [make] = self._rng.choices(list(kinds), list(kinds.values()))
        case = make()
        if case.model == SMALL_MODEL and self._rng.random() < 0.2:
            case = case._replace(body=case.body | {"model": ADAPTER}, model=ADAPTER)
        return case

    def _in_any_protocol(self, case: Case) -> Case:
        translate = self._rng.choice([None, None, _for_responses, _for_messages])
        if translate is None:
            return case
        del case.body["n"]
        return translate(case)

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
        body["describe_schema"] = False
        return self._in_any_protocol(Case("corpus schema", body, _valid_under(schema)))

    def _tools(self) -> Case:
        choice = self._rng.choice(["required", "required", "auto"])
        length = 8 if choice == "auto" else 36
        body = self._chat(length, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False)
        check = None if choice == "auto" else _matching("")
        return self._in_any_protocol(Case("tools", body, check, calls=choice == "required"))

    def _regex(self) -> Case:
        pattern = self._rng.choice(REGEXES)
        body = self._chat(12, regex=pattern)
        if self._rng.random() < 0.3:
            return Case("regex", body | {"logprobs": True, "trace": True}, _matching(pattern))
        return self._in_any_protocol(Case("regex", body, _matching(pattern)))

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

    def _texts(self) -> list[str]:
        count = self._rng.randint(1, 20)
        return [" ".join(self._rng.sample(WORDS, 3)) for _ in range(count)]

    def _embeddings(self) -> Case:
        texts = self._texts()
        check = _close_to(list(map(vector, texts)), "data", "embedding")
        return Case("embeddings", {"input": texts}, check, "/v1/embeddings", model=EMBEDDER)

    def _rerank(self) -> Case:
        query, texts = self._rng.choice(WORDS), self._texts()
        check = _close_to([score(query, text) for text in texts], "results", "relevance_score")
        body = {"query": query, "documents": texts}
        return Case("rerank", body, check, "/v2/rerank", model=RERANKER)

    def _image(self) -> Case:
        """It names no model, and there are few images, so that some are found in the cache."""
        image = Image.new("RGB", (64, 48), self._rng.choice(["red", "blue", "green", "white"]))
        kind = self._rng.choice(["png", "jpeg", "webp", "gif"])
        url = pictures.url_of(pictures.saved(image, kind), f"image/{kind}")
        body = self._chat(12, regex="[a-f]{2,8}", messages=_asking(pictures.part(url)))
        case = Case("image", body, _matching("[a-f]{2,8}"), model=VISION, image=url)
        return self._in_any_protocol(case)
