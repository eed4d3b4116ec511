"""Mixed requests from many clients at once, on real weights. Exits with 1 on any fault.

First one model is served alone. Then several are, which unload when idle and are killed in turn.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import httpx2

from benchmarks.reliability.killer import Killer, children, parent_of
from benchmarks.reliability.models import ADAPTER, adapter_flag, other_model_flags
from benchmarks.reliability.replies import Fault, judge
from benchmarks.reliability.server import LOG, SMALL_MODEL, Server, events, serving
from benchmarks.reliability.traffic import Case, Traffic

# What a request with a schema from the corpus may be told.
FAIR_REFUSALS = {
    "invalid_constraint",
    "constraint_unsatisfiable",
    "constraint_too_complex",
    "limit_too_small",
}
MEMORY_SAMPLES = 10
MOST_GROWTH = 1.03  # over the second half, by which time the caches are full
IDLE_SECONDS = 2


class Failure(Fault):
    """The server said that it had failed, which is fair only if the model was killed."""


def _leave(server: Server, case: Case) -> None:
    content = json.dumps(case.body)
    with (
        suppress(httpx2.TimeoutException),
        server.http.stream("POST", case.path, content=content, timeout=case.leaves_after) as reply,
    ):
        if reply.is_error:
            raise (Failure if reply.is_server_error else Fault)(f"status {reply.status_code}")
        for event in events(reply):
            if "error" in event:
                raise Failure(event)
            if event["choices"][0]["delta"].get("content"):
                return


def _outcomes(server: Server, case: Case) -> list[str]:
    if case.leaves_after is not None:
        _leave(server, case)
        return ["left"]
    response = server.http.post(case.path, content=json.dumps(case.body))
    if response.status_code == 400:
        code = response.json()["error"]["code"]
        if case.kind == "bad" or (case.kind == "corpus schema" and code in FAIR_REFUSALS):
            return [f"400 {code}"]
    if response.is_server_error:
        raise Failure(response.json()["error"])
    if response.status_code != 200 or case.kind == "bad":
        raise Fault(f"status {response.status_code}: {response.text:.300}")
    parts = list(events(response)) if case.body.get("stream") else [response.json()]
    for part in parts:
        if part.get("error"):
            raise Failure(part["error"])
    if case.path == "/v1/responses":
        sent = parts[-1].get("response", parts[-1])
        if server.http.get(f"/v1/responses/{sent['id']}").json() != sent:
            raise Fault("another response was stored")
    return judge(case, parts)


def _send(server: Server, killer: Killer, case: Case) -> list[str]:
    started = time.monotonic()
    try:
        return _outcomes(server, case)
    except Exception as error:  # a hang is a timeout, and broken JSON fails in the oracle
        model = SMALL_MODEL if case.model == ADAPTER else case.model
        if isinstance(error, Failure) and killer.has_hit(model, started):
            return ["failed with its killed model"]
        print(f"{error!r}\n  {case.path} {json.dumps(case.body):.3000}", flush=True)
        return ["FAULT"]


def _soak(options: argparse.Namespace, folder: Path, several: bool) -> bool:
    print("Several models" if several else "One model")
    traffic = Traffic(options.seed, several)
    cases = [traffic.case() for _ in range(options.requests)]
    flags = [adapter_flag(folder)]
    if several:
        flags += [*other_model_flags(folder), f"--idle-seconds={IDLE_SECONDS}"]

    counts: Counter[tuple[str, str]] = Counter()
    memory = []
    with serving(SMALL_MODEL, *flags) as server, ThreadPoolExecutor(options.clients) as clients:
        started, killer = time.monotonic(), Killer(server)
        with killer.every(options.kill_seconds) if several else nullcontext():
            results = clients.map(lambda case: _send(server, killer, case), cases)
            for done, (case, outcomes) in enumerate(zip(cases, results, strict=True), 1):
                counts.update((case.kind, outcome) for outcome in outcomes)
                if done % max(1, len(cases) // MEMORY_SAMPLES) == 0:
                    memory.append(server.resident_bytes() / 2**20)
                    seconds = time.monotonic() - started
                    print(f"{done} requests, {seconds:.0f} s, {memory[-1]:.0f} MiB", flush=True)
        unloads = LOG.read_bytes().count(b"Unloaded ")
        checks = {
            "no hang, no invalid reply, no failure but of a killed model": all(
                each != "FAULT" for _, each in counts
            ),
            "every slot is free": server.becomes_idle(),
            "memory is flat": memory[-1] <= MOST_GROWTH * memory[(len(memory) - 1) // 2],
        }
    checks["SIGTERM ends the server with 0"] = server.process.returncode == 0
    checks["no traceback in its log"] = b"Traceback" not in LOG.read_bytes()
    if several:
        kills, pids = len(killer.kills), [pid for _, pid in children()]
        checks[f"models were killed ({kills}) and unloaded ({unloads})"] = bool(kills and unloads)
        checks[f"none of {len(pids)} children is left"] = not any(map(parent_of, pids))

    for (kind, outcome), count in sorted(counts.items()):
        print(f"{kind:14} {outcome:32} {count:5}")
    for name, holds in checks.items():
        print("ok    " if holds else "FAILED", name)
    return all(checks.values())


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--requests", type=int, default=2000, help="to each server")
    arguments.add_argument("--clients", type=int, default=32)
    arguments.add_argument("--seed", type=int, default=0)
    arguments.add_argument("--kill-seconds", type=float, default=10)
    arguments.add_argument("--only", choices=["one", "several"])
    options = arguments.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        servers = [options.only] if options.only else ["one", "several"]
        sys.exit(not all(_soak(options, Path(folder), each == "several") for each in servers))


if __name__ == "__main__":
    main()
