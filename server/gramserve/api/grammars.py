"""Compiles constraints off the event loop, and keeps the latest ones."""

import hashlib
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread
from cachetools import LRUCache

import grammask
from gramserve.api.exchange import Exchange
from gramserve.api.metrics import Metrics

_MOST_GRAMMARS = 32
_MOST_SOURCE_BYTES = 16 * 2**20
# Each compiling thread competes with the engine for the GIL. With two, one costly constraint
# does not hold up the rest.
_COMPILING_THREADS = 2


class _Key(NamedTuple):
    vocabulary: grammask.Vocabulary
    digest: bytes
    source_bytes: int


class _Entry(NamedTuple):
    grammar: grammask.CompiledGrammar
    weight: int


class Grammars:
    """Use it from one event loop."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._compiling = CapacityLimiter(_COMPILING_THREADS)
        self._cache = LRUCache[_Key, _Entry](_MOST_SOURCE_BYTES, lambda entry: entry.weight)

    async def get(
        self, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary, exchange: Exchange
    ) -> grammask.CompiledGrammar:
        key = await exchange.work(lambda: _key(constraint, vocabulary))
        entry = self._cache.get(key)
        self._metrics.grammars.labels("hit" if entry else "miss").inc()
        if entry:
            return entry.grammar
        grammar = await to_thread.run_sync(
            self._compile, constraint, vocabulary, limiter=self._compiling
        )
        weight = max(key.source_bytes, _MOST_SOURCE_BYTES // _MOST_GRAMMARS)
        if weight <= _MOST_SOURCE_BYTES:
            self._cache[key] = _Entry(grammar, weight)
        return grammar

    def _compile(
        self, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary
    ) -> grammask.CompiledGrammar:
        with self._metrics.compile_seconds.time():
            return grammask.compile(constraint, vocabulary)


def _key(constraint: grammask.Constraint, vocabulary: grammask.Vocabulary) -> _Key:
    # Unlike ==, repr tells apart two orders of a schema's keys, 1 from true, and long decimals.
    source = repr(constraint).encode()
    return _Key(vocabulary, hashlib.sha256(source).digest(), len(source))
