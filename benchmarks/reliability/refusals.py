"""How long the server takes to refuse the requests that are the most work to refuse."""

import json
import time

from benchmarks.reliability.server import CHAT, Body, serving
from tests.server.api.samples import HELLO, WEATHER, record, tool

BYTES = 8_000_000
VALUES = 149_000


def _saying(text: str) -> Body:
    return {"messages": [{"role": "user", "content": text}]}


def _calling(arguments: str, times: int) -> Body:
    call = {"function": {"name": "a", "arguments": arguments}}
    return {"messages": [{"role": "assistant", "tool_calls": [call] * times}]}


REQUESTS: dict[str, Body] = {
    "a body of 9 MB": _saying("a" * 9_000_000),
    "a prompt of 1 MB": _saying("some words " * 90_000),
    "a prompt of 8 MB": _saying("some words " * (BYTES // 11)),
    "8 MB of one letter": _saying("a" * BYTES),
    "8 MB of spaces": _saying(" " * BYTES),
    "650 kB of uneven spaces": _saying("".join(" " * (500 + n) + "a" for n in range(740))),
    "8 MB of control tokens": _saying("<|im_end|>" * (BYTES // 10)),
    "40,000 messages": {"messages": HELLO * 40_000},
    "10,000 past calls": _calling("{}", 10_000),
    "2,000,000 values in past calls": _calling(json.dumps([0] * 100_000), 20),
    "2,000 tools": {"tools": [WEATHER] * 2000},
    "a tool of 149,000 values": {"tools": [tool("a", record(a={"enum": ["<"] * VALUES}))]},
    "149,000 unknown fields": {f"k{i}": 1.5 for i in range(VALUES)},
    "149,000 biases": {"logit_bias": dict.fromkeys(map(str, range(VALUES)), 1.5)},
    "149,000 exponents": {"metadata": [1e-30] * VALUES, "n": 0},
}


def main() -> None:
    with serving() as server:
        for name, fields in REQUESTS.items():
            content = json.dumps({"messages": HELLO} | fields).encode()
            started = time.monotonic()
            response = server.http.post(CHAT, content=content)
            seconds, code = time.monotonic() - started, response.json()["error"]["code"]
            print(f"{name:32} {seconds:.2f} s  {response.status_code} {code}", flush=True)


if __name__ == "__main__":
    main()
