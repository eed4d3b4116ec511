"""The longest pause in one client's stream, while other clients send the costliest requests.

It prints figures and passes no verdict, since they depend on the machine.
"""

import argparse
import itertools
import json
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2

from benchmarks.reliability.server import CHAT, SMALL_MODEL, Body, Server, events, serving
from tests.server.api.samples import HELLO, record

CLIENTS = 6

# SALT becomes a number that makes each constraint new to the server's cache.
_EXPLODING = r"(?s).*[aeiou].{30}\d{SALT}"
_FIELD = {"type": "string", "maxLength": 30}
_WIDE = record(**{f"p{i}": _FIELD | {"pattern": f"^aSALT_{i}[a-z]+$"} for i in range(4000)})
_TRIGGERS = [{"pattern": f"[a-z]{{{i % 9 + 3}}}.{{{i % 13}}}x{i}"} for i in range(256)]
_OFF_STEPS = [{"not": {"multipleOf": 10**390 + i}} for i in range(1500)]
LOADS: dict[str, Body] = {
    "none": {"max_tokens": 16},
    "compile": {"json_schema": _WIDE, "max_tokens": 2},
    "regex": {"regex": _EXPLODING},
    "grammar": {"grammar": 'root ::= x "0"{SALT}\nx ::= [aeiou] x "0" | [^0] x | "1"'},
    "choices": {"regex": _EXPLODING, "n": 16},
    "stops": {
        "regex": "(ab){4SALT}",
        "stop": ["ab" * 500 + "c", *("ab" * count for count in range(1, 64))],
        "max_tokens": 2000,
    },
    "triggers": {"regex": r"\d{SALT}", "triggers": _TRIGGERS, "max_tokens": 30},
    "numbers": {"json_schema": {"type": "integer", "title": "SALT", "allOf": _OFF_STEPS}},
    "bodies": {"logit_bias": dict.fromkeys(map(str, range(149_000)), 1.5)},
}
_salts = itertools.count(100)


def _press(server: Server, request: str, stop: threading.Event) -> Counter[str]:
    """One costly request after another. Returns how those ended that it did not abandon."""
    endings: Counter[str] = Counter()
    while not stop.is_set():
        content = request.replace("SALT", str(next(_salts)))
        with suppress(httpx2.ReadTimeout):
            reply = server.http.post(CHAT, content=content, timeout=10).json()
            endings[reply["error"]["code"] if "error" in reply else "answered"] += 1
    return endings


def measure(server: Server, load: str, seconds: float) -> str:
    # Written beforehand, or this process's own GIL would add to the pauses.
    request = json.dumps({"messages": HELLO, "max_tokens": 8} | LOADS[load])
    stop, arrivals = threading.Event(), []
    body = {"messages": HELLO, "regex": "[a-z ]{30000}", "stream": True}
    with ThreadPoolExecutor(CLIENTS) as pool, server.http.stream("POST", CHAT, json=body) as reply:
        stream = events(reply)
        next(event for event in stream if event["choices"][0]["delta"].get("content"))
        arrivals.append(time.monotonic())
        clients = [pool.submit(_press, server, request, stop) for _ in range(CLIENTS)]
        try:
            while arrivals[-1] < arrivals[0] + seconds:
                assert "error" not in next(stream)
                arrivals.append(time.monotonic())
        finally:
            stop.set()
    endings = dict(sum((client.result() for client in clients), Counter()))
    pauses = [later - earlier for earlier, later in itertools.pairwise(arrivals)]
    return f"longest {max(pauses):.2f} s, median {statistics.median(pauses):.3f} s, {endings}"


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--only", nargs="+", choices=LOADS, default=LOADS)
    arguments.add_argument("--seconds", type=float, default=8, help="for each load")
    arguments.add_argument("--model", default=SMALL_MODEL)
    options = arguments.parse_args()
    with serving(options.model) as server:
        for load in options.only:
            print(f"{load:8}", measure(server, load, options.seconds), flush=True)
            assert server.becomes_idle()


if __name__ == "__main__":
    main()
