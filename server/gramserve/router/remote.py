"""A model in a child, with the methods of the `Model` that the child runs."""

from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from gramserve.errors import JobError
from gramserve.router.channel import Channel
from gramserve.router.child import Child
from gramserve.runtime import Event, Job, Totals


@dataclass
class _Call:
    """While it is open, the child stays loaded. Closing it cancels the child's work."""

    first: Any  # the result, or a job's first event
    _child: Child
    _channel: Channel
    _cleanup: ExitStack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    async def events(self) -> AsyncGenerator[Event]:
        event = self.first
        while not isinstance(event, Totals):
            yield event
            try:
                event = await self._channel.receive()
            except (EOFError, ConnectionError):
                raise _lost(self._child) from None
        self._cleanup.close()  # however long the client takes over the rest
        yield event


class RemoteModel:
    def __init__(self, name: str, get_child: Callable[[], Child]) -> None:
        self.name = name
        self._get_child = get_child

    async def start(self, job: Job, request_bytes: int) -> _Call:
        return await self._open("start", job, request_bytes)

    def __getattr__(self, method: str) -> Any:
        return partial(self._ask, method)

    async def _ask(self, method: str, *arguments: Any) -> Any:
        with await self._open(method, *arguments) as call:
            return call.first

    async def _open(self, method: str, *arguments: Any) -> _Call:
        for _ in range(2):
            child = self._get_child()
            with ExitStack() as cleanup:
                cleanup.enter_context(child.in_use())
                await child.settled.wait()
                if not child.is_loaded:
                    raise _not_loaded(child)
                try:
                    channel = await child.connect()
                    cleanup.callback(channel.abort)
                    await channel.send((method, arguments))
                    return _Call(await channel.receive(), child, channel, cleanup.pop_all())
                except EOFError:
                    break  # this request may be what killed it
                except (ConnectionError, FileNotFoundError):
                    child.leave()  # it ended before it read the request, which the next one gets
        raise _lost(child)


def _not_loaded(child: Child) -> JobError:
    if child.is_stopped:
        return JobError("unavailable", "The server is shutting down.")
    message = f"{child.entry.name} did not load. The server's log has the cause."
    return JobError("internal_error", message)


def _lost(child: Child) -> JobError:
    child.leave()
    message = f"The process of {child.entry.name} has ended. The next request loads it again."
    return JobError("unavailable", message)
