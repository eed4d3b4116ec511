"""Uvicorn on a socket, tied to the models' life."""

import asyncio
import ipaddress
import logging
import math
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from gramserve import limits
from gramserve.errors import LoadError
from gramserve.http.app import create_app
from gramserve.http.served import Models, as_models
from gramserve.http.store import Store
from gramserve.runtime import Encoder, Runtime
from gramserve.settings import Settings

_log = logging.getLogger(__name__)

_FAREWELL_SECONDS = 1  # for the last error events to reach their clients
_TICK_SECONDS = 0.1


def listen(settings: Settings) -> socket.socket:
    """Take the port before the model loads, which can take minutes. Early clients wait for it."""
    host, port = settings.host, settings.port
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM
        )[0]
        # Only on a socket that names its protocol does asyncio turn off Nagle's delay.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()  # until then, another server could bind the same port
    except (OSError, UnicodeError) as error:
        raise LoadError(f"cannot listen on {host}:{port}: {error}") from error
    if not (settings.api_key or ipaddress.ip_address(address[0]).is_loopback):
        _log.warning("Anyone who can reach %s can use this server. Set --api-key.", host)
    return listener


class Server(uvicorn.Server):
    """Runs until `stop` is called, or the engine dies."""

    def __init__(
        self, served: Runtime | Encoder | Models, settings: Settings, store: Store
    ) -> None:
        self._models = as_models(served)
        config = uvicorn.Config(
            create_app(self._models, settings, store),
            http=_Connection,
            lifespan="off",
            log_config=None,
            access_log=False,
            timeout_keep_alive=limits.KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._drain_seconds = settings.drain_seconds
        self._deadline = math.inf

    def stop(self) -> None:
        """Give running requests `drain_seconds` to finish. A second call ends them now."""
        if self.should_exit:
            self._drain(0)
        self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the command's to handle

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with self._models.running():
            await super().serve(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        host, port = self.servers[0].sockets[0].getsockname()[:2]
        names = ", ".join(card.name for card in self._models.cards())
        _log.info("Serving %s at http://%s:%d", names, f"[{host}]" if ":" in host else host, port)

    async def on_tick(self, counter: int) -> bool:
        if self._models.health() == "dead":
            await asyncio.sleep(_FAREWELL_SECONDS)  # meanwhile /health says why
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The requests that are still open when this returns are cancelled with the event loop."""
        _log.info(
            "Stopping. Running requests get up to %g s; Ctrl-C ends them now.", self._drain_seconds
        )
        self._drain(self._drain_seconds)
        closing = asyncio.create_task(super().shutdown(sockets))
        while not closing.done() and time.monotonic() < self._deadline + _FAREWELL_SECONDS:
            await asyncio.wait([closing], timeout=_TICK_SECONDS)

    def _drain(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._models.drain(seconds)


class _Connection(H11Protocol):
    """Drops a connection that does nothing.

    Uvicorn times only the silence after a reply. A client can also send no request, send its head
    a byte at a time, or leave a reply unread.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check(before=None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def _check(self, before: object) -> None:
        unsent = self.transport.get_write_buffer_size()
        answering = self.cycle is not None and not self.cycle.response_complete
        now = (self.cycle, answering, unsent)
        if now == before and (unsent or not answering):
            self.transport.abort()
        else:
            self._next_check = self.loop.call_later(self.timeout_keep_alive, self._check, now)
