"""Times several servers on the same requests. No two of them work at the same time."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from statistics import mean, median

from benchmarks.serving import workloads
from benchmarks.serving.client import Body, Client, Reply
from benchmarks.serving.lineup import OURS, Servers
from benchmarks.serving.workloads import ORDERS, Size, Workload


@dataclass
class Side:
    """One server's part in a comparison."""

    seconds: list[float] = field(default_factory=list)  # for one request, in each round
    replies: list[Reply] = field(default_factory=list)


@dataclass
class Comparison:
    name: str
    sides: dict[str, Side]
    overhead: float | None = None  # the share of our time outside llama_decode

    @classmethod
    def of(cls, name: str, servers: Servers) -> "Comparison":
        return cls(name, {server: Side() for server in servers})

    @property
    def ours(self) -> Side:
        return self.sides[OURS]

    @property
    def peers(self) -> list[str]:
        """The fastest first: the one against which our speed-up is least."""
        names = (name for name in self.sides if name != OURS)
        return sorted(names, key=lambda name: median(self._over(name)))

    @property
    def peer(self) -> Side:
        return self.sides[self.peers[0]]

    @property
    def speedups(self) -> list[float]:
        return self._over(self.peers[0])

    def _over(self, name: str) -> list[float]:
        pairs = zip(self.ours.seconds, self.sides[name].seconds, strict=True)
        return [peer / ours for ours, peer in pairs]


def turns(servers: Servers, rounds: int) -> Iterator[tuple[int, str, Client]]:
    """The round, and who works next. The order is reversed in each round."""
    for number in range(rounds):
        for name in reversed(servers) if number % 2 else servers:
            yield number, name, servers[name]


def throughput(servers: Servers, name: str, workload: Workload, size: Size) -> Comparison:
    comparison = Comparison.of(name, servers)
    rounds = workload.rounds(size)
    for client in servers.values():
        client.chat(workload.warm_up)
    decoded = servers[OURS].metric("decode_seconds")
    with ThreadPoolExecutor(workload.clients) as pool:
        for number, server, client in turns(servers, len(rounds)):
            side = comparison.sides[server]
            started = time.perf_counter()
            side.replies += pool.map(client.chat, rounds[number])
            side.seconds.append((time.perf_counter() - started) / len(rounds[number]))
    decoded = servers[OURS].metric("decode_seconds") - decoded
    comparison.overhead = 1 - decoded / (len(rounds[0]) * sum(comparison.ours.seconds))
    return comparison


def agents(servers: Servers, prompt_tokens: int) -> list[Comparison]:
    """The whole of three conversations, and their turns after the first."""
    timed = Comparison.of("", servers)
    briefs = [servers[OURS].cut(brief, prompt_tokens) for brief in workloads.agent_briefs()]
    for client in servers.values():
        client.chat(workloads.PROSE_WARM_UP)
    for _, server, client in turns(servers, workloads.AGENT_TURNS):
        side = timed.sides[server]
        started = time.perf_counter()
        for agent, brief in enumerate(briefs):
            answers = [reply.text for reply in side.replies[agent :: len(briefs)]]
            side.replies.append(client.chat(workloads.agent_turn(agent, brief, answers)))
        side.seconds.append((time.perf_counter() - started) / len(briefs))
    sides = timed.sides.items()
    whole = {name: Side([mean(side.seconds)], side.replies) for name, side in sides}
    later = {name: Side(side.seconds[1:], side.replies[len(briefs) :]) for name, side in sides}
    return [
        Comparison("Three agents take turns", whole),
        Comparison("Three agents, after the first turn", later),
    ]


def second_turn(servers: Servers, size: Size) -> Comparison:
    comparison = Comparison.of("Second turn, first token", servers)
    count = size.of(4)
    for number, server, client in turns(servers, size.rounds):
        side = comparison.sides[server]
        for order in ORDERS[number * count : (number + 1) * count]:
            answer = client.chat(workloads.first_turn(order)).text
            side.replies.append(client.chat(workloads.second_turn(order, answer)))
        side.seconds.append(median(reply.first_text_seconds for reply in side.replies[-count:]))
    return comparison


def accuracy(bodies: Sequence[Body], replies: Sequence[Reply]) -> dict[str, float]:
    """For each field, the share of the extraction replies that have it right."""
    labels = {order["note"]: order["labels"] for order in ORDERS}
    correct: Counter[str] = Counter()
    for body, reply in zip(bodies, replies, strict=True):
        note = body["messages"][-1]["content"]
        correct.update(workloads.correct_fields(reply.text, labels[note]))
    return {key: correct[key] / len(replies) for key in ORDERS[0]["labels"]}
