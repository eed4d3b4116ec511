"""Mixed requests from many clients at once, on real weights. Exits with 1 on any fault."""

import argparse
import json
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2

from benchmarks.reliability.server import LOG, Body, Server, events, serving
from benchmarks.reliability.traffic import TOOLS, Case, Traffic
from tests.oracle import violation

# What a request with a schema from the corpus may be told.
FAIR_REFUSALS = {
    "invalid_constraint",
    "constraint_unsatisfiable",
    "constraint_too_complex",
    "limit_too_small",
}
PARAMETERS = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
MEMORY_SAMPLES = 10
MOST_GROWTH = 1.03  # over the second half, by which time the caches are full


class Fault(Exception):
    pass


@dataclass
class Choice:
    text: str = ""
    calls: list[Body] = field(default_factory=list)
    finish_reason: str | None = None


def _choices(replies: Iterable[Body]) -> list[Choice]:
    """Joins a reply, or a stream's events, from any of the three endpoints."""
    choices: dict[int, Choice] = defaultdict(Choice)
    for reply in replies:
        if reply.get("error"):
            raise Fault(f"an error in mid-reply: {reply['error']}")
        response = reply.get("response", reply)
        if reason := {"completed": "stop", "incomplete": "length"}.get(response.get("status")):
            text = "".join(part["text"] for item in response["output"] for part in item["content"])
            choices[0] = Choice(text, [], reason)
        for part in reply.get("choices", ()):
            choice, message = choices[part["index"]], part.get("message") or part.get("delta") or {}
            choice.text += part.get("text") or message.get("content") or ""
            choice.finish_reason = part["finish_reason"]
            for call in message.get("tool_calls") or ():
                if "name" in call["function"]:
                    choice.calls.append({"name": call["function"]["name"], "arguments": ""})
                choice.calls[-1]["arguments"] += call["function"].get("arguments", "")
    return list(choices.values())


def _judge(case: Case, choice: Choice) -> str:
    if choice.finish_reason is None:
        raise Fault("the reply has no finish reason")
    if choice.finish_reason == "length" and case.body.get("on_limit") != "close":
        return "cut at the limit"
    problems = [violation(PARAMETERS[call["name"]], call["arguments"]) for call in choice.calls]
    if case.body.get("tool_choice") == "required" and len(choice.calls) != 1:
        problems.append("there should be one call")
    if problem := next(filter(None, problems), case.check and case.check(choice.text)):
        raise Fault(f"{choice} is invalid: {problem}")
    return f"valid, {choice.finish_reason}"


def _outcomes(server: Server, case: Case) -> list[str]:
    content = json.dumps(case.body)
    if case.leaves_after is not None:
        with (
            suppress(httpx2.TimeoutException),
            server.http.stream("POST", case.path, content=content, timeout=case.leaves_after) as r,
        ):
            r.raise_for_status()
            next((event for event in events(r) if event["choices"][0]["delta"].get("content")), 0)
        return ["left"]
    response = server.http.post(case.path, content=content)
    if response.status_code == 400:
        code = response.json()["error"]["code"]
        if case.kind == "bad" or (case.kind == "corpus schema" and code in FAIR_REFUSALS):
            return [f"400 {code}"]
    if response.status_code != 200 or case.kind == "bad":
        raise Fault(f"status {response.status_code}: {response.text:.300}")
    choices = _choices(events(response) if case.body["stream"] else [response.json()])
    if len(choices) != case.body.get("n", 1):
        raise Fault(f"{len(choices)} choices")
    return [_judge(case, choice) for choice in choices]


def _send(server: Server, case: Case) -> list[str]:
    try:
        return _outcomes(server, case)
    except Exception as error:  # a hang is a timeout, and broken JSON fails in the oracle
        print(f"{error!r}\n  {case.path} {json.dumps(case.body):.3000}", flush=True)
        return ["FAULT"]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--requests", type=int, default=2000)
    arguments.add_argument("--clients", type=int, default=32)
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    traffic = Traffic(options.seed)
    cases = [traffic.case() for _ in range(options.requests)]

    counts: Counter[tuple[str, str]] = Counter()
    memory = []
    with serving() as server, ThreadPoolExecutor(options.clients) as clients:
        started = time.monotonic()
        results = clients.map(lambda case: _send(server, case), cases)
        for done, (case, outcomes) in enumerate(zip(cases, results, strict=True), 1):
            counts.update((case.kind, outcome) for outcome in outcomes)
            if done % max(1, len(cases) // MEMORY_SAMPLES) == 0:
                memory.append(server.metrics()["process_resident_memory_bytes"] / 2**20)
                seconds = time.monotonic() - started
                print(f"{done} requests, {seconds:.0f} s, {memory[-1]:.0f} MiB", flush=True)
        checks = {
            "no 5xx, no hang and no invalid reply": all(each != "FAULT" for _, each in counts),
            "every slot is free": server.becomes_idle(),
            "memory is flat": memory[-1] <= MOST_GROWTH * memory[(len(memory) - 1) // 2],
        }
    checks["SIGTERM ends the server with 0"] = server.process.returncode == 0
    checks["no traceback in its log"] = b"Traceback" not in LOG.read_bytes()

    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind:14} {outcome:32} {count:5}")
    for name, holds in checks.items():
        print("ok    " if holds else "FAILED", name)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
