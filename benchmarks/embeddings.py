"""Embeddings and rerank beside llama-server: the same numbers, and how many texts a second.

It exits with 1 if a target is missed. Run it with `make bench-embeddings`.
"""

import argparse
import base64
import json
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.serving import server

DATA = Path(__file__).parent / "serving/data"
CONTEXT = 512  # the models' own
TEXTS, CLIENTS, QUERIES, DOCUMENTS = 256, 16, 8, 32
LEAST_COSINE, LARGEST_GAP = 0.9999, 0.001
OURS = "gramserve"
# llama-server batches only as many texts as it has slots.
PEERS = {"defaults": [], "16 slots": ["--parallel", "16", "--kv-unified"]}

Servers = dict[str, str]  # URLs, by name


def passages(count: int) -> list[str]:
    """Of one to four sentences each, and all different."""
    files = (DATA / "tickets.txt", DATA / "questions.txt")
    lines = [line for file in files for line in file.read_text().splitlines()]
    draw = random.Random(0)
    return [f"{n}. {' '.join(draw.sample(lines, draw.randint(1, 4)))}" for n in range(count)]


def post(url: str, path: str, bodies: Sequence[dict[str, Any]]) -> list[Any]:
    """One after the other. The client shares the servers' cores, so it is the lightest there is."""
    replies = []
    with closing(HTTPConnection(url.removeprefix("http://"))) as connection:
        for body in bodies:
            connection.request("POST", path, json.dumps(body).encode())
            response = connection.getresponse()
            replies.append(json.loads(response.read()))
            assert response.status == 200, replies[-1]
    return replies


def embed(url: str, inputs: Sequence[str | list[str]]) -> np.ndarray:
    bodies = [{"input": each, "encoding_format": "base64"} for each in inputs]  # as the SDK asks
    items = [item for reply in post(url, "/v1/embeddings", bodies) for item in reply["data"]]
    return np.array([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in items])


def in_one_request(url: str) -> np.ndarray:
    return embed(url, [passages(TEXTS)])


def from_many_clients(url: str) -> np.ndarray:
    texts, share = passages(TEXTS), TEXTS // CLIENTS
    shares = [texts[start : start + share] for start in range(0, TEXTS, share)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        return np.vstack(list(pool.map(lambda each: embed(url, each), shares)))


def rerank(url: str) -> np.ndarray:
    """For each query, the documents' indexes and scores, best first."""
    queries = (DATA / "questions.txt").read_text().splitlines()[:QUERIES]
    bodies = [{"query": query, "documents": passages(DOCUMENTS)} for query in queries]
    rankings = [reply["results"] for reply in post(url, "/v1/rerank", bodies)]
    return np.array([[(r["index"], r["relevance_score"]) for r in each] for each in rankings])


@contextmanager
def lineup(model: Path, peer: Path, flag: str, threads: int) -> Iterator[Servers]:
    commands = {OURS: server.command(model, threads, context=CONTEXT)}
    for name, flags in PEERS.items():
        commands[name] = [*server.command(model, threads, peer), flag, *flags]
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(server.started(name, command)).url
            for name, command in commands.items()
        }


def race(
    name: str, servers: Servers, work: Callable[[str], np.ndarray], rounds: int
) -> tuple[float, list[np.ndarray]]:
    """Prints a row. Returns the speed-up on the faster peer, and each server's results."""
    results = list(map(work, servers.values()))  # which also warms them up
    rates: dict[str, list[float]] = {side: [] for side in servers}
    for number in range(rounds):
        for side in reversed(servers) if number % 2 else servers:
            started = time.perf_counter()
            work(servers[side])
            rates[side].append(TEXTS / (time.perf_counter() - started))
    peer = max(PEERS, key=lambda side: median(rates[side]))
    ratios = [ours / theirs for ours, theirs in zip(rates[OURS], rates[peer], strict=True)]
    print(
        f"{name}: {median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f}). Texts a second:",
        ", ".join(f"{side} {median(each):.0f}" for side, each in rates.items()),
    )
    return median(ratios), results


def check_vectors(ours: np.ndarray, theirs: np.ndarray) -> bool:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    least = ((ours * theirs).sum(axis=1) / lengths).min()
    print(f"  least cosine with llama-server's vectors: {least:.6f}")
    return bool(least >= LEAST_COSINE)


def check_rankings(name: str, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Rounding depends on the batch, so documents that all but tie may change places."""
    order = ours[..., 0].astype(int)
    by_document = np.take_along_axis(theirs[..., 1], theirs[..., 0].argsort(), axis=1)
    in_our_order = np.take_along_axis(by_document, order, axis=1)
    gap = abs(ours[..., 1] - in_our_order).max()
    swapped = (in_our_order - np.minimum.accumulate(in_our_order, axis=1)).max()
    same = (order == theirs[..., 0]).all(axis=1).sum()
    print(
        f"  {name} against the defaults: scores within {gap:.5f}; the same order for {same} of"
        f" {QUERIES} queries, and elsewhere but for scores within {swapped:.5f} of each other"
    )
    return bool(max(gap, swapped) <= LARGEST_GAP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embedder", type=Path)
    parser.add_argument("reranker", type=Path)
    parser.add_argument("--peer", type=Path, required=True, help="the llama-server program")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    met = []
    with lineup(options.embedder, options.peer, "--embeddings", options.threads) as servers:
        for name, work in (
            (f"One request of {TEXTS}", in_one_request),
            (f"{CLIENTS} clients, a text a request", from_many_clients),
        ):
            ratio, (ours, theirs, _) = race(name, servers, work, options.rounds)
            met += [ratio >= 1, check_vectors(ours, theirs)]
    with lineup(options.reranker, options.peer, "--reranking", options.threads) as servers:
        name = f"Rerank, {DOCUMENTS} documents a request"
        _, (ours, theirs, with_slots) = race(name, servers, rerank, options.rounds)
        met.append(check_rankings(OURS, ours, theirs))
        check_rankings("llama-server with 16 slots", with_slots, theirs)
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
