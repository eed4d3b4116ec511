"""Sends mixed requests one at a time, then again in a crowd, and counts the replies that differ.

The crowd comes in another order, to the same server, so it finds the cache warm. The KV pool is
small enough for it to be preempted. The exit status is 1 if any reply differs.
"""

import argparse
import random
import shlex
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from typing import NamedTuple

from benchmarks.reliability.server import SMALL_MODEL
from benchmarks.serving import workloads
from benchmarks.serving.client import Body, Client, Reply
from benchmarks.serving.lineup import REPRODUCIBLE, Lineup
from benchmarks.serving.workloads import EDITS, ORDERS, QUESTIONS, TICKETS
from gramserve.models import resolve_model

CONTEXT = 1024
CLIENTS = 12  # more than the server's slots
BRIEF_TOKENS = 600  # past 512 cells, llama.cpp splits a step's attention among its threads
LONG_REPLY = 192


class Request(NamedTuple):
    kind: str
    body: Body


def mixed(count: int, brief: str) -> list[Request]:
    """The kinds take turns. There is an odd number of them, so each is both greedy and seeded."""
    rng = random.Random(0)
    requests: list[Request] = []
    while len(requests) < count:
        note, question = rng.choice(ORDERS)["note"], rng.choice(QUESTIONS)
        kinds = {
            "long prose": workloads.prose(question) | {"max_tokens": LONG_REPLY},
            "extraction": workloads.extract(note),
            "copying": workloads.edit(rng.choice(EDITS)),
            "shared prefix": workloads.about(brief, f"{note} What should we do?", 48),
            "regex": workloads.prose(question) | {"regex": r"([A-Z][a-z ,]+\. ){4}"},
            "classification": workloads.classify(rng.choice(TICKETS)),
            "short prose": workloads.prose(rng.choice(QUESTIONS)) | {"max_tokens": 16},
        }
        for kind, body in kinds.items():
            if len(requests) % 2:
                seeded = {"temperature": 0.8, "seed": len(requests)}
                requests.append(Request(f"{kind}, seeded", body | seeded))
            else:
                requests.append(Request(f"{kind}, greedy", body))
    return requests[:count]


def in_a_crowd(ours: Client, requests: Sequence[Request]) -> list[Reply]:
    """The replies, in the order of `requests`."""
    order = random.Random(0).sample(range(len(requests)), len(requests))
    with ThreadPoolExecutor(CLIENTS) as pool:
        replies = {index: pool.submit(ours.chat, requests[index].body) for index in order}
    return [replies[index].result() for index in range(len(requests))]


def differences(
    requests: Sequence[Request], alone: Sequence[Reply], crowded: Sequence[Reply]
) -> Counter[str]:
    """Prints where each pair of replies parts, and returns their number by kind."""
    kinds: Counter[str] = Counter()
    for index, (request, one, other) in enumerate(zip(requests, alone, crowded, strict=True)):
        if one.text != other.text:
            kinds[request.kind] += 1
            at = next(i for i, (a, b) in enumerate(zip_longest(one.text, other.text)) if a != b)
            parts = (repr(reply.text[at : at + 24]) for reply in (one, other))
            print(f"{index} ({request.kind}), after {at} characters: {' or '.join(parts)}")
    return kinds


def main() -> None:
    parser = argparse.ArgumentParser(prog="make repeatability", description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=200, help="how many requests")
    add("--flags", type=shlex.split, default=[], help="for gramserve, as --flags='--parallel 4'")
    add("--control", action="store_true", help=f"without {REPRODUCIBLE}: replies should differ")
    add("--model", default=SMALL_MODEL)
    add("--threads", type=int, default=2)
    options = parser.parse_args()

    model = resolve_model(options.model)
    flags = options.flags if options.control else [REPRODUCIBLE, *options.flags]
    with Lineup(model, options.threads, flags=flags, context=CONTEXT).alone() as server:
        ours = Client(server.url)
        requests = mixed(options.count, ours.cut(workloads.ledger("Give advice."), BRIEF_TOKENS))
        alone = [ours.chat(request.body) for request in requests]
        crowded = in_a_crowd(ours, requests)
        preemptions = ours.metric("preemptions")

    differing = differences(requests, alone, crowded)
    cached = [sum(reply.cached_tokens for reply in replies) for replies in (alone, crowded)]
    print(f"{differing.total()} of {len(requests)} replies differ.", dict(differing) or "")
    print("Prompt tokens from the cache: {:,} alone, {:,} in the crowd.".format(*cached))
    print(f"Preemptions: {preemptions:.0f}." if preemptions else "Preemption went untested.")
    raise SystemExit(1 if differing else 0)


if __name__ == "__main__":
    main()
