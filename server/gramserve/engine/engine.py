"""The engine thread, and its face to every other thread."""

from collections.abc import Callable
from typing import Literal

from gramserve.backend import Backend
from gramserve.engine.request import Request
from gramserve.engine.stats import Stats
from gramserve.engine.stream import Stream

Health = Literal["ok", "draining", "closed", "dead"]


class Engine:
    """Starts its thread at once, and owns the backend's context from then on.

    `max_queue` bounds the choices that wait for a slot. `on_death` is called on the engine
    thread if that dies, after every open stream has had its `Failure`.
    """

    def __init__(
        self, backend: Backend, *, max_queue: int = 256, on_death: Callable[[], None] | None = None
    ) -> None:
        self.tokenizer = backend.tokenizer
        self.context_size = backend.context.size

    def submit(self, request: Request) -> Stream:
        """Queue a request, from any thread. Raises `Refused`."""
        raise NotImplementedError

    def health(self) -> Health:
        raise NotImplementedError

    def stats(self) -> Stats:
        """A snapshot."""
        raise NotImplementedError

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and fail those still open after `seconds`. Does not block."""
        raise NotImplementedError

    def close(self) -> None:
        """Wait for a drain to end, or fail what is open if none began; then free the model."""
        raise NotImplementedError
