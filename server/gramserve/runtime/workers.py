"""The threads that do jobs' CPU work, which would stall every stream on the event loop.

Each competes with the engine for the GIL, so there are few.
"""

from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from gramserve import limits
from gramserve.backend.cores import lower_priority

T = TypeVar("T")

SLIGHT_BYTES = 2048  # reading so few takes less time than handing them to a thread


async def in_thread(function: Callable[[], T], limiter: CapacityLimiter | None = None) -> T:
    def behind_the_model() -> T:
        lower_priority()
        return function()

    return await to_thread.run_sync(behind_the_model, limiter=limiter)


class Workers:
    """Large requests can take seconds, so they have their own thread and never hold up the rest."""

    def __init__(self) -> None:
        self._for_small = CapacityLimiter(4)
        self._for_large = CapacityLimiter(1)

    async def run(self, function: Callable[[], T], request_bytes: int) -> T:
        is_large = request_bytes > limits.LARGE_BODY_BYTES
        return await in_thread(function, self._for_large if is_large else self._for_small)

    async def read(self, function: Callable[[], T], request_bytes: int) -> T:
        """For work that its size bounds, unlike compiling. A size of 0 is unknown."""
        if 0 < request_bytes <= SLIGHT_BYTES:
            return function()
        return await self.run(function, request_bytes)
