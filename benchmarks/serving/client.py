"""One way to talk to every server."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.reliability.server import CHAT, events

Body = dict[str, Any]


class Reply(NamedTuple):
    text: str
    first_text_seconds: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class Client:
    def __init__(self, url: str) -> None:
        root = url.rstrip("/").removesuffix("/v1")
        # A connection would idle while the other servers work, and be closed as it is reused.
        no_reuse = httpx2.Limits(max_keepalive_connections=0)
        self.http = httpx2.Client(base_url=root, timeout=600, limits=no_reuse, trust_env=False)
        self._model = self.http.get("/v1/models").raise_for_status().json()["data"][0]["id"]

    def stream(self, body: Body) -> Iterator[Body]:
        """A reply's chunks. It is greedy, with no thinking, unless `body` says otherwise."""
        defaults = {
            "model": self._model,
            "temperature": 0,
            "chat_template_kwargs": {"enable_thinking": False},
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        with self.http.stream("POST", CHAT, json=defaults | body) as response:
            if response.is_error:
                raise RuntimeError(f"{self.http.base_url}: {response.read().decode()}")
            for chunk in events(response):
                if "error" in chunk:
                    raise RuntimeError(f"{self.http.base_url}: {chunk['error']}")
                yield chunk

    def chat(self, body: Body) -> Reply:
        pieces, arrivals, usage = [], [], {}
        started = time.perf_counter()
        for chunk in self.stream(body):
            usage = chunk.get("usage") or usage
            if piece := content(chunk):
                pieces.append(piece)
                arrivals.append(time.perf_counter())
        return Reply(
            text="".join(pieces),
            first_text_seconds=min(arrivals, default=time.perf_counter()) - started,
            prompt_tokens=usage.get("prompt_tokens", 0),
            cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0),
            completion_tokens=usage.get("completion_tokens", 0),
        )

    def cut(self, text: str, tokens: int) -> str:
        """The first `tokens` of a text, in the model's own vocabulary."""
        whole = self.http.post("/tokenize", json={"content": text}).json()["tokens"]
        if len(whole) < tokens:
            raise ValueError(f"the text has {len(whole)} tokens, not {tokens}")
        return self.http.post("/detokenize", json={"tokens": whole[:tokens]}).json()["content"]

    def metric(self, name: str) -> float:
        """One of gramserve's."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        (family,) = (family for family in families if family.name == f"gramserve_{name}")
        return family.samples[0].value


def content(chunk: Body) -> str:
    return "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
