"""Compiles each constraint once, however many jobs want it at a time, and keeps the latest."""

import hashlib
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from anyio import CancelScope, CapacityLimiter, Lock, from_thread

import grammask
from gramserve import limits
from gramserve.errors import JobError
from gramserve.runtime.workers import in_thread

_BYTES_PER_SOURCE_BYTE = 6  # a grammar keeps its constraint, parsed
# Each compiling thread competes with the engine for the GIL. With two, one costly constraint
# does not hold up the rest.
_COMPILING_THREADS = 2


class GrammarKey(NamedTuple):
    vocabulary: grammask.Vocabulary
    digest: bytes
    source_bytes: int

    @classmethod
    def of(cls, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary) -> "GrammarKey":
        """It reads the whole constraint, so call it off the event loop."""
        # Unlike ==, repr tells apart two orders of a schema's keys, 1 from true, and long decimals.
        source = repr(constraint).encode()
        return cls(vocabulary, hashlib.sha256(source).digest(), len(source))


@dataclass
class _Compilation:
    """Shared by all who want one grammar. The first to get the lock does the work."""

    lock: Lock = field(default_factory=Lock)
    outcome: grammask.CompiledGrammar | grammask.ConstraintError | None = None


class GrammarCache:
    """Use it from one event loop. Its getters raise `grammask.ConstraintError`."""

    def __init__(self) -> None:
        self.lookups = Counter[Literal["hit", "miss"]]()
        self.on_compiled: Callable[[float], None] = lambda seconds: None
        self._threads = CapacityLimiter(_COMPILING_THREADS)
        self._kept = OrderedDict[GrammarKey, grammask.CompiledGrammar]()  # the oldest first
        self._faults = OrderedDict[GrammarKey, grammask.ConstraintError | None]()
        self._under_way = WeakValueDictionary[GrammarKey, _Compilation]()
        self._large = WeakKeyDictionary[grammask.CompiledGrammar, int]()

    async def get(
        self, key: GrammarKey, constraint: grammask.Constraint
    ) -> grammask.CompiledGrammar:
        """For a job that has yet to start. Raises `JobError` if its grammar finds no room."""
        is_new = key not in self._kept
        grammar = await self._find(key, constraint)
        if is_new:
            self._admit(grammar)
        self._keep(key, grammar)
        return grammar

    async def fault(
        self, key: GrammarKey, constraint: grammask.Constraint
    ) -> grammask.ConstraintError | None:
        """What compiling it would raise. Only that is kept, and not the grammar."""
        if key not in self._faults:
            try:
                await self._find(key, constraint)
                self._faults[key] = None
            except grammask.ConstraintError as error:
                self._faults[key] = _without_traceback(error)
        self._faults.move_to_end(key)
        if len(self._faults) > limits.CACHED_FAULTS:
            self._faults.popitem(last=False)
        return self._faults[key]

    def get_from_worker(
        self, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary
    ) -> grammask.CompiledGrammar:
        """For code that runs in one of the event loop's worker threads, and cannot await."""
        key = GrammarKey.of(constraint, vocabulary)

        async def get() -> grammask.CompiledGrammar:
            with CancelScope(shield=True):  # the worker is waited for, even if its job is cancelled
                grammar = await self._find(key, constraint)
                self._keep(key, grammar)
            return grammar

        return from_thread.run(get)

    def trim(self) -> None:
        """Hold the cache to its limits. A reply makes its grammar grow, so call it after each."""
        sizes = {
            key: grammar.kept_bytes + _BYTES_PER_SOURCE_BYTE * key.source_bytes
            for key, grammar in self._kept.items()
        }
        most = limits.CACHED_GRAMMAR_BYTES
        # One that could not stay even alone goes first, and takes no others with it.
        for key in sorted(sizes, key=lambda key: sizes[key] <= most):
            if len(sizes) <= limits.CACHED_GRAMMARS and sum(sizes.values()) <= most:
                break
            del self._kept[key], sizes[key]

    async def _find(
        self, key: GrammarKey, constraint: grammask.Constraint
    ) -> grammask.CompiledGrammar:
        if key in self._kept:
            self.lookups["hit"] += 1
            return self._kept[key]
        compilation = self._under_way.setdefault(key, _Compilation())
        async with compilation.lock:
            self.lookups["miss" if compilation.outcome is None else "hit"] += 1
            if compilation.outcome is None:
                compilation.outcome = await in_thread(
                    lambda: self._compile(constraint, key.vocabulary), self._threads
                )
        if isinstance(compilation.outcome, grammask.ConstraintError):
            raise _without_traceback(compilation.outcome)
        return compilation.outcome

    def _compile(
        self, constraint: grammask.Constraint, vocabulary: grammask.Vocabulary
    ) -> grammask.CompiledGrammar | grammask.ConstraintError:
        started = time.perf_counter()
        try:
            return grammask.compile(constraint, vocabulary)
        except grammask.ConstraintError as error:
            return _without_traceback(error)
        finally:
            self.on_compiled(time.perf_counter() - started)

    def _admit(self, grammar: grammask.CompiledGrammar) -> None:
        """A job holds its grammar while it waits, and a short text can compile to a lot."""
        size = grammar.kept_bytes
        if size > limits.LARGE_GRAMMAR_BYTES and grammar not in self._large:
            if size + sum(self._large.values()) > limits.OPEN_GRAMMAR_BYTES:
                message = "Too many large constraints are in use. Try again shortly."
                raise JobError("queue_full", message)
            self._large[grammar] = size

    def _keep(self, key: GrammarKey, grammar: grammask.CompiledGrammar) -> None:
        self._kept[key] = grammar
        self._kept.move_to_end(key)
        self.trim()


def _without_traceback(error: grammask.ConstraintError) -> grammask.ConstraintError:
    """A copy. The traceback holds all that was built, and one error cannot serve several jobs."""
    kinds = (grammask.TooComplex, grammask.Unsatisfiable, grammask.ConstraintError)
    copy = next(kind for kind in kinds if isinstance(error, kind))(error.message, error.location)
    copy.constraint = error.constraint
    return copy
