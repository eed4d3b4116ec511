"""What the router costs: a model served alone, and the same one as the first of several.

The two servers take turns, request by request. Exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles

from benchmarks.reliability.server import SMALL_MODEL
from benchmarks.serving.client import Client
from benchmarks.serving.server import command, started
from gramserve.backend.cores import usable_cores
from gramserve.models import resolve_model

MOST_MILLISECONDS = 2
MOST_PERCENT = 2
STREAM_TOKENS = 64
QUESTION = {"messages": [{"role": "user", "content": "Tell me a story."}]}


def first_token(client: Client) -> float:
    """The prompt is cached, so that little but the servers' own work is left."""
    return client.chat(QUESTION | {"max_tokens": 1}).first_text_seconds


def stream(client: Client) -> float:
    started = time.perf_counter()
    client.chat(QUESTION | {"max_tokens": STREAM_TOKENS, "ignore_eos": True})
    return time.perf_counter() - started


def in_turns(
    measure: Callable[[Client], float], alone: Client, routed: Client, count: int
) -> list[tuple[float, float]]:
    pairs = []
    for turn in range(count + 2):
        seconds = {each: measure(each) for each in (alone, routed)[:: 1 if turn % 2 else -1]}
        pairs.append((seconds[alone], seconds[routed]))
    return pairs[2:]  # those warmed up


def report(name: str, pairs: list[tuple[float, float]], costs: list[float], unit: str) -> float:
    alone, routed = (1000 * median(each) for each in zip(*pairs, strict=True))
    low, middle, high = quantiles(costs)
    print(
        f"{name}: {alone:.1f} ms alone, {routed:.1f} ms behind the router."
        f" Cost: {middle:+.2f}{unit} (quartiles {low:+.2f} and {high:+.2f}, {len(pairs)} pairs)"
    )
    return middle


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default=SMALL_MODEL)
    arguments.add_argument("--threads", type=int, default=usable_cores())
    arguments.add_argument("--streams", type=int, default=40)
    options = arguments.parse_args()
    model = resolve_model(options.model)
    one = command(model, options.threads)
    with tempfile.TemporaryDirectory() as folder:
        (unused := Path(folder, "unused.gguf")).symlink_to(model)
        several = [*one, "--model", str(unused)]
        with started("alone", one) as direct, started("router", several) as router:
            clients = Client(direct.url), Client(router.url)
            firsts = in_turns(first_token, *clients, 5 * options.streams)
            streams = in_turns(stream, *clients, options.streams)
    added = report("First token", firsts, [1000 * (b - a) for a, b in firsts], " ms")
    slower = report(
        f"{STREAM_TOKENS} tokens", streams, [100 * (b / a - 1) for a, b in streams], "%"
    )
    sys.exit(added >= MOST_MILLISECONDS or slower >= MOST_PERCENT)


if __name__ == "__main__":
    main()
