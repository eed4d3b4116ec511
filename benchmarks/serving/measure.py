"""Takes the measurements. The two servers never work at the same time."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from benchmarks.serving import workloads
from benchmarks.serving.client import Body, Client, Reply
from benchmarks.serving.server import decode_seconds
from benchmarks.serving.workloads import ORDERS, PER_ROUND, ROUNDS, Workload

SHORT_REPLY = 50  # tokens


@dataclass
class Side:
    """One server's part in a comparison."""

    seconds: list[float] = field(default_factory=list)  # for one request, in each round
    replies: list[Reply] = field(default_factory=list)


@dataclass
class Comparison:
    name: str
    ours: Side = field(default_factory=Side)
    peer: Side = field(default_factory=Side)
    overhead: float | None = None  # the share of our time outside llama_decode

    @property
    def speedups(self) -> list[float]:
        return [
            peer / ours for ours, peer in zip(self.ours.seconds, self.peer.seconds, strict=True)
        ]


class Servers(NamedTuple):
    ours: Client
    peer: Client

    def turns(self, comparison: Comparison) -> list[tuple[Client, Side, slice]]:
        """Who works next, and on which prompts. The lead changes in each round."""
        pair = [(self.ours, comparison.ours), (self.peer, comparison.peer)]
        return [
            (client, side, slice(number * PER_ROUND, (number + 1) * PER_ROUND))
            for number in range(ROUNDS)
            for client, side in (pair[::-1] if number % 2 else pair)
        ]


def throughput(servers: Servers, workload: Workload) -> Comparison:
    comparison = Comparison(workload.name)
    for client in servers:
        client.chat(workload.warm_up)
    decoded = decode_seconds(servers.ours)
    with ThreadPoolExecutor(workload.clients) as pool:
        for client, side, prompts in servers.turns(comparison):
            started = time.perf_counter()
            side.replies += pool.map(client.chat, workload.bodies[prompts])
            side.seconds.append((time.perf_counter() - started) / PER_ROUND)
    decoded = decode_seconds(servers.ours) - decoded
    comparison.overhead = 1 - decoded / (PER_ROUND * sum(comparison.ours.seconds))
    return comparison


def second_turn(servers: Servers) -> Comparison:
    comparison = Comparison("Second turn, first token")
    for client, side, prompts in servers.turns(comparison):
        for order in ORDERS[prompts]:
            answer = client.chat(workloads.first_turn(order)).text
            side.replies.append(client.chat(workloads.second_turn(order, answer)))
        side.seconds.append(median(reply.first_text_seconds for reply in side.replies[prompts]))
    return comparison


def accuracy(replies: list[Reply]) -> dict[str, float]:
    """For each field, the share of the extraction replies that have it right."""
    correct: Counter[str] = Counter()
    for reply, order in zip(replies, ORDERS, strict=True):
        correct.update(workloads.correct_fields(reply.text, order["labels"]))
    return {key: correct[key] / len(ORDERS) for key in ORDERS[0]["labels"]}


def cost_by_length(ours: Client) -> dict[int, float]:
    """Our own seconds for each token, by the length of the reply."""
    ours.chat(workloads.endless_list("novels", SHORT_REPLY))
    return {
        tokens: median(
            _cost_per_token(ours, workloads.endless_list(topic, tokens))
            for topic in ("inventions", "famous paintings", "films")
        )
        for tokens in (SHORT_REPLY, 10 * SHORT_REPLY)
    }


def _cost_per_token(ours: Client, body: Body) -> float:
    decoded = decode_seconds(ours)
    started = time.perf_counter()
    tokens = ours.chat(body).completion_tokens
    seconds = time.perf_counter() - started
    return (seconds - (decode_seconds(ours) - decoded)) / tokens
