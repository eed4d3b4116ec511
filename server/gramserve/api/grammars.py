"""Compiles constraints off the event loop, and keeps the latest ones."""

import hashlib
from typing import NamedTuple
from weakref import WeakKeyDictionary

from anyio import CapacityLimiter
from cachetools import LRUCache

import grammask
from gramserve.api import limits
from gramserve.api.errors import busy
from gramserve.api.exchange import Exchange
from gramserve.api.metrics import Metrics
from gramserve.api.workers import in_thread

_MOST_GRAMMARS = 32
_MOST_BYTES = 96 * 2**20
_LARGE_BYTES = 2**20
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
        self._compiled_bytes = WeakKeyDictionary[grammask.CompiledGrammar, int]()

    async def get(
        self, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary, exchange: Exchange
    ) -> grammask.CompiledGrammar:
        key = await exchange.work(lambda: _key(constraint, vocabulary))
        entry = self._cache.get(key)
        self._metrics.grammars.labels("hit" if entry else "miss").inc()
        if entry:
            grammar = entry.grammar
        else:
            grammar = await in_thread(
                lambda: self._compile(constraint, vocabulary), self._compiling
            )
            self._admit(grammar)
            self._keep(key, grammar)
        exchange.cleanup.callback(self._keep, key, grammar)  # the reply will have made it grow
        return grammar

    def _admit(self, grammar: grammask.CompiledGrammar) -> None:
        """A request holds its grammar while it waits, and a short text can compile to a lot."""
        size = grammar.kept_bytes
        if size > _LARGE_BYTES:
            if size + sum(self._compiled_bytes.values()) > limits.OPEN_GRAMMAR_BYTES:
                raise busy("Too many large constraints are in use. Try again shortly.")
            self._compiled_bytes[grammar] = size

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
