"""Gets running sequences the rows of their images: from a cache, or else from the projector.

Encoding takes seconds, and all the cores. On a thread of its own it would fight the model for
them, so it runs on the engine's, and pauses often for the steps of the other sequences.
"""

import time
from collections.abc import Callable

from cachetools import LRUCache

from gramserve import limits
from gramserve.backend.interface import BackendError, Embedding, Tile, Vision
from gramserve.engine.events import Failure
from gramserve.engine.running import Running

TURN_SECONDS = 0.1  # the encoder's; the steps then get as long as it took
MAX_OVERRUN_SECONDS = 0.4  # of a step past its turn, that the encoder makes up for


class ImageEncoder:
    def __init__(self, vision: Vision | None, running: list[Running]) -> None:
        self._vision = vision
        self._running = running
        self._lead = 0.0  # the seconds that the encoder has had, less those of the steps
        self._cache = LRUCache[tuple[bytes, int], Embedding](
            limits.CACHED_IMAGE_BYTES, lambda embedding: embedding.nbytes
        )

    def supply(self) -> None:
        """Hand out what is in the cache."""
        for run in self._running:
            if (tile := run.awaited_tile) and tile.key in self._cache:
                run.embedding = tile.key, self._cache[tile.key]

    def encode_next(self, has_work: Callable[[], bool], step: Callable[[], bool]) -> None:
        """One tile, for the oldest sequence that waits, and for only as long as any does.

        `has_work` takes in new requests, and is false at shutdown. `step` is false if it found
        nothing to evaluate.
        """
        self.supply()
        tile = next(filter(None, (run.awaited_tile for run in self._running)), None)
        if not (tile and self._vision):
            return
        last = time.monotonic()

        def lap() -> float:
            nonlocal last
            before, last = last, time.monotonic()
            return last - before

        def meanwhile() -> bool:
            self._lead += lap()
            if self._lead < TURN_SECONDS:
                return True
            while self._waiting_for(tile) and has_work():
                was_idle = not step()
                lead = max(self._lead - lap(), -MAX_OVERRUN_SECONDS)
                self._lead = 0 if was_idle else lead
                if self._lead <= 0:
                    return True
            return False

        try:
            embedding = self._vision.encode(tile, meanwhile)
        except BackendError as error:
            for run in self._waiting_for(tile):
                run.sequence.stream.put(Failure("internal_error", f"Generation failed: {error}"))
            return
        if embedding is not None:
            for run in self._waiting_for(tile):
                run.embedding = tile.key, embedding
            if embedding.nbytes <= self._cache.maxsize:
                self._cache[tile.key] = embedding

    def _waiting_for(self, tile: Tile) -> list[Running]:
        return [run for run in self._running if (own := run.awaited_tile) and own.key == tile.key]
