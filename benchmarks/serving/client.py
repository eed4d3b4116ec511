"""One way to talk to both servers."""

import json
import time
from typing import Any, NamedTuple

import httpx2

Body = dict[str, Any]


class Reply(NamedTuple):
    text: str
    first_text_seconds: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class Client:
    def __init__(self, url: str, model: str) -> None:
        root = url.rstrip("/").removesuffix("/v1")
        self.http = httpx2.Client(base_url=root, timeout=600, trust_env=False)
        self._model = model

    def chat(self, body: Body) -> Reply:
        """Stream a greedy reply to its end."""
        body = body | {
            "model": self._model,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        pieces, arrivals, usage = [], [], {}
        started = time.perf_counter()
        with self.http.stream("POST", "/v1/chat/completions", json=body) as response:
            response.raise_for_status()
            for line in response.iter_lines():
                if not line.startswith("data: {"):
                    continue
                chunk = json.loads(line.removeprefix("data: "))
                if "error" in chunk:
                    raise RuntimeError(f"{self.http.base_url}: {chunk['error']}")
                usage = chunk.get("usage") or usage
                for choice in chunk["choices"]:
                    if piece := choice["delta"].get("content"):
                        pieces.append(piece)
                        arrivals.append(time.perf_counter())
        return Reply(
            text="".join(pieces),
            first_text_seconds=min(arrivals, default=time.perf_counter()) - started,
            prompt_tokens=usage.get("prompt_tokens", 0),
            cached_tokens=(usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0),
            completion_tokens=usage.get("completion_tokens", 0),
        )
