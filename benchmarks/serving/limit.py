"""The least time that a reply could take: all of its tokens in one batch, as if all were known."""

import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

from benchmarks.serving.client import Reply
from gramserve.backend.interface import Backend, Context, Segment, Span
from gramserve.backend.load import load_backend

SLOT = 0


def seconds(model: Path, threads: int, replies: Sequence[Reply]) -> float:
    """The mean for these replies. It takes a process of its own, as each server has."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_load_and_time, model, threads, replies).result()


def _load_and_time(model: Path, threads: int, replies: Sequence[Reply]) -> float:
    with closing(load_backend(model, threads=threads)) as backend:
        one_batch(backend, replies[0])  # a warm-up
        return sum(one_batch(backend, reply) for reply in replies) / len(replies)


def one_batch(backend: Backend, reply: Reply) -> float:
    """Times as many tokens as the request had, past those that it found cached."""
    context, cached = backend.context, reply.cached_tokens
    text = backend.tokenizer.encode([Segment(reply.text, literal=True)])
    tokens = list(islice(cycle(text), reply.prompt_tokens + reply.completion_tokens))
    if cached and context.reusable(SLOT, cached):
        context.truncate(SLOT, cached)
    else:
        context.truncate(SLOT, 0)
        _evaluate(context, tokens[:cached], 0)
    started = time.perf_counter()
    _evaluate(context, tokens, cached)
    return time.perf_counter() - started


def _evaluate(context: Context, tokens: list[int], start: int) -> None:
    for position in range(start, len(tokens), context.max_batch):
        span = Span(SLOT, position, tokens[position : position + context.max_batch], outputs=1)
        if not context.decode([span]):
            raise RuntimeError("the KV pool is full")
