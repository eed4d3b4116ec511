"""Which models are loaded: each from its first use, until it is idle or its memory is needed."""

import asyncio
import itertools
import logging
import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from gramserve.backend.memory import HOST, MIB, free_bytes
from gramserve.errors import JobError, LoadError
from gramserve.http.metrics import Families, load_families, process_families
from gramserve.http.served import Card, Model, Status
from gramserve.router import lineup
from gramserve.router.channel import Ready
from gramserve.router.child import Child
from gramserve.router.lineup import Entry
from gramserve.router.remote import RemoteModel
from gramserve.runtime import Health, ModelKind, Workers
from gramserve.settings import Settings

# Beside its weights, a model needs a process, buffers to compute in and a small KV cache.
FIXED_BYTES = 512 * MIB
BYTES_PER_WEIGHT_BYTE = 1.25
RESERVE_BYTES = 256 * MIB  # KV caches and saved prompts grow, so with less free, a model goes

_OUT_OF_MEMORY = re.compile("out of (device )?memory|(failed|unable) to allocate", re.IGNORECASE)
_TICK_SECONDS = 0.1
_TICKS_PER_MEMORY_CHECK = 20
_SCRAPE_SECONDS = 2

logger = logging.getLogger(__name__)


@dataclass
class _State:
    """What outlives a model's process."""

    child: Child | None = None  # the latest
    context_size: int | None = None
    has_failed: bool = False  # the latest did
    loads: int = 0
    failures: int = 0

    def status(self) -> Status:
        if self.child is None or self.child.is_leaving:
            return "failed" if self.has_failed else "unloaded"
        return "loaded" if self.child.is_loaded else "loading"


class Router:
    """The routes' `Models`. Raises `LoadError`."""

    are_several = True

    def __init__(self, settings: Settings) -> None:
        self.workers = Workers()
        self._entries = lineup.line_up(settings)
        self._states = {entry: _State() for entry in self._entries}
        self._children: dict[Child, asyncio.Task[None]] = {}  # those that are leaving too
        self._loading = asyncio.Lock()  # each load must see the memory that the last has taken
        self._idle_seconds = settings.idle_seconds or math.inf
        self._created = int(time.time())
        self._deadline = math.inf

    def cards(self) -> list[Card]:
        return [
            Card(name, e.kind, self._created, state.context_size, state.status(), e.takes_images)
            for e, state in self._states.items()
            for name in e.names
        ]

    def choose(self, name: str, kind: ModelKind | None, has_images: bool) -> Model:
        entry = lineup.choose(self._entries, name, kind, has_images)
        return cast(Model, RemoteModel(entry.name, partial(self._child, entry)))

    async def metrics(self) -> list[tuple[str, Families]]:
        async def scrape(entry: Entry, state: _State) -> tuple[str, Families]:
            is_loaded = state.status() == "loaded"
            families = load_families(is_loaded, state.loads, state.failures)
            if state.child and is_loaded:  # it is not a use, which would keep the model loaded
                with suppress(EOFError, OSError):
                    async with asyncio.timeout(_SCRAPE_SECONDS):
                        channel = await state.child.connect()
                        with closing(channel.writer):
                            await channel.send(("metrics", ()))
                            families += await channel.receive()
            return entry.name, families

        each = await asyncio.gather(*itertools.starmap(scrape, self._states.items()))
        return [("", process_families()), *each]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        watching = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watching.cancel()
            self.drain(0)
            for child in self._children:
                child.stop()
            await asyncio.gather(*self._children.values())

    def health(self) -> Health:
        return "ok" if self._deadline == math.inf else "draining"

    def drain(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _child(self, entry: Entry) -> Child:
        """The one that takes this model's requests, which may not have loaded yet."""
        if self.health() != "ok":
            raise JobError("unavailable", "The server is shutting down.")
        state = self._states[entry]
        if state.child is None or state.child.is_leaving:
            child = state.child = Child(entry)
            self._children[child] = asyncio.create_task(self._run(child))
        return state.child

    async def _run(self, child: Child) -> None:
        name, state = child.entry.name, self._states[child.entry]
        try:
            async with self._loading:
                state.context_size, child.entry.takes_images = await self._load(child)
            state.loads += 1
            state.has_failed = False
            if status := await child.wait():
                raise LoadError(f"its process ended with status {status}")
            logger.info("Unloaded %s", name)
        except (LoadError, OSError) as error:
            if child.is_loaded or not child.is_stopped:
                logger.error("%s failed: %s", name, error)
                state.failures += 1
                state.has_failed = True
        finally:
            del self._children[child]
            child.is_leaving = True
            child.settled.set()
            child.ended.set()

    async def _load(self, child: Child) -> Ready:
        needed = FIXED_BYTES + BYTES_PER_WEIGHT_BYTE * child.entry.weight_bytes
        while True:
            while self._loaded() and self._free_bytes() < needed:
                await self._make_room().ended.wait()
            if child.is_stopped:
                raise LoadError("the server is stopping")
            try:
                return await child.start()
            except LoadError as error:
                # Only a process that uses a GPU can tell what is free there, so we find out so.
                if not (_OUT_OF_MEMORY.search(str(error)) and self._loaded()):
                    raise
            await self._make_room().ended.wait()

    async def _watch(self) -> None:
        for tick in itertools.count():
            await asyncio.sleep(_TICK_SECONDS)
            for child in self._children:
                if time.monotonic() >= self._deadline:
                    child.stop()
                elif child.idle_seconds() > self._idle_seconds:
                    child.leave()
            loaded = self._loaded()
            is_due = tick % _TICKS_PER_MEMORY_CHECK == 0 and not self._loading.locked()
            if is_due and len(loaded) > 1 and self._free_bytes() < RESERVE_BYTES:
                self._make_room()

    def _loaded(self) -> list[Child]:
        return [child for child in self._children if child.is_loaded]

    def _free_bytes(self) -> int:
        return free_bytes(HOST) - sum(child.mapped_bytes() for child in self._loaded())

    def _make_room(self) -> Child:
        """Have the child that is least missed leave. A busy one first answers what it has."""
        child = min(
            self._loaded(),
            key=lambda each: (not each.is_leaving, each.requests > 0, each.last_used),
        )
        if not child.is_leaving:
            logger.info("Memory is short, so %s makes room", child.entry.name)
            child.leave()
        return child
