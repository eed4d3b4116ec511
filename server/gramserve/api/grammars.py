"""Compiles constraints off the event loop, and keeps the latest ones."""

import hashlib
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread
from cachetools import LRUCache

import grammask
from gramserve.api.exchange import Exchange
from gramserve.api.metrics import Metrics

_MOST_GRAMMARS = 32
# States are Python objects. Each full garbage collection visits them all while every stream waits.
_MOST_BYTES = 96 * 2**20
_BYTES_PER_SOURCE_BYTE = 6  # a grammar keeps its constraint, parsed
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
        self._cache = LRUCache[_Key, _Entry](_MOST_BYTES, lambda entry: entry.weight)

    async def get(
        self, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary, exchange: Exchange
    ) -> grammask.CompiledGrammar:
        key = await exchange.work(lambda: _key(constraint, vocabulary))
        entry = self._cache.get(key)
        self._metrics.grammars.labels("hit" if entry else "miss").inc()
        if entry:
            grammar = entry.grammar
        else:
            grammar = await to_thread.run_sync(
                self._compile, constraint, vocabulary, limiter=self._compiling
            )
            self._keep(key, grammar)
        exchange.cleanup.callback(self._keep, key, grammar)  # the reply will have made it grow
        return grammar

    def _keep(self, key: _Key, grammar: grammask.CompiledGrammar) -> None:
        size = grammar.kept_bytes + _BYTES_PER_SOURCE_BYTE * key.source_bytes
        if size <= _MOST_BYTES:
            self._cache[key] = _Entry(grammar, max(size, _MOST_BYTES // _MOST_GRAMMARS))
        else:
            self._cache.pop(key, None)

    def _compile(
        self, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary
    ) -> grammask.CompiledGrammar:
        with self._metrics.compile_seconds.time():
            return grammask.compile(constraint, vocabulary)


def _key(constraint: grammask.Constraint, vocabulary: grammask.Vocabulary) -> _Key:
    # Unlike ==, repr tells apart two orders of a schema's keys, 1 from true, and long decimals.
    source = repr(constraint).encode()
    return _Key(vocabulary, hashlib.sha256(source).digest(), len(source))
