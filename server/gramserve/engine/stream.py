"""Carries one request's events from the engine thread to an event loop."""

from collections.abc import AsyncIterator

from gramserve.engine.events import Event


class Stream:
    """Read it once with `async for`, and call `cancel` in a `finally`."""

    def __aiter__(self) -> AsyncIterator[Event]:
        raise NotImplementedError

    def cancel(self) -> None:
        """Give up the request. Safe on any thread, and harmless after the end."""
        raise NotImplementedError
