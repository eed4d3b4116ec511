"""The threads that do requests' CPU work, and the memory that their bodies may hold.

Each thread competes with the engine for the GIL, so there are few. Large bodies, which can take
seconds, have one of their own and never hold up the rest.
"""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from gramserve.api import limits
from gramserve.api.errors import busy
from gramserve.backend.cores import give_way

_LARGE_BYTES = 256 * 2**10

T = TypeVar("T")


async def in_thread(function: Callable[[], T], limiter: CapacityLimiter | None = None) -> T:
    def behind_the_model() -> T:
        give_way()
        return function()

    return await to_thread.run_sync(behind_the_model, limiter=limiter)


class Workers:
    """Use it from one event loop."""

    def __init__(self) -> None:
        self._for_small = CapacityLimiter(4)
        self._for_large = CapacityLimiter(1)
        self._held_bytes = 0

    async def run(self, function: Callable[[], T], body_bytes: int) -> T:
        threads = self._for_large if body_bytes > _LARGE_BYTES else self._for_small
        return await in_thread(function, threads)

    def hold(self, more: int, body_bytes: int) -> None:
        """Make room for `more` bytes of a body, which then has `body_bytes`."""
        if body_bytes > _LARGE_BYTES and self._held_bytes + more > limits.OPEN_BODY_BYTES:
            raise busy("Too many large requests are open. Try again shortly.")
        self._held_bytes += more

    def release(self, body_bytes: int) -> None:
        self._held_bytes -= body_bytes
