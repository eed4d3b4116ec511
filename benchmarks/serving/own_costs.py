"""What is measured on gramserve alone."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from benchmarks.serving import workloads
from benchmarks.serving.client import Body, Client, Reply, content

SHORT_REPLY = 50  # tokens


class Shared(NamedTuple):
    """How a prompt and a stream fared beside each other."""

    reply: Reply
    longest_pause: float


def beside_a_stream(ours: Client, body: Body) -> Shared:
    with closing(ours.stream(workloads.ENDLESS_STORY)) as chunks, ThreadPoolExecutor(1) as pool:
        arrivals = (time.perf_counter() for chunk in chunks if content(chunk))
        times = [next(arrivals)]
        prompt = pool.submit(ours.chat, body)
        for arrival in arrivals:
            times.append(arrival)
            if prompt.done():
                return Shared(prompt.result(), longest_gap(times))
    raise RuntimeError("the stream ended before the prompt was answered")


def longest_gap(times: Sequence[float]) -> float:
    return max(later - earlier for earlier, later in pairwise(times))


def cost_by_length(ours: Client, longest: int) -> dict[int, float]:
    """Our own seconds for each token, by the length of the reply."""
    ours.chat(workloads.endless_list("novels", SHORT_REPLY))
    return {
        tokens: median(
            _cost_per_token(ours, workloads.endless_list(topic, tokens))
            for topic in ("inventions", "famous paintings", "films")
        )
        for tokens in sorted({SHORT_REPLY, longest})
    }


def _cost_per_token(ours: Client, body: Body) -> float:
    decoded = ours.metric("decode_seconds")
    started = time.perf_counter()
    tokens = ours.chat(body).completion_tokens
    seconds = time.perf_counter() - started
    return (seconds - (ours.metric("decode_seconds") - decoded)) / tokens
