"""The life of the server's process: bind, load, serve, drain, exit."""

import asyncio
import ipaddress
import logging
import math
import signal
import socket

import uvicorn

from gramserve.api import ServedModel
from gramserve.collector import Collector
from gramserve.connection import Connection
from gramserve.settings import Settings
from gramserve.startup import StartupError, build_app, load_model

_log = logging.getLogger("gramserve")

_FAREWELL_SECONDS = 1  # for the last error events to reach their clients
_KEEP_ALIVE_SECONDS = 75  # above what clients and proxies keep, so that they close first


class EngineDied(Exception):
    pass


def serve(settings: Settings) -> None:
    """Serve until a signal comes. Raises `StartupError` or `EngineDied`."""
    with _bind(settings.host, settings.port) as listener:
        if not (settings.api_key or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
            _log.warning(
                "Anyone who can reach %s can use this server. Set --api-key.", settings.host
            )
        model = load_model(settings)
        Collector(model.engine).start()
        try:
            # Uvicorn raises its signal again once it has drained, which would make that a failure.
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, lambda *_: None)
            Server(model, settings).run([listener])
            if model.engine.health() == "dead":
                raise EngineDied("the engine has stopped; the log above has the cause")
        finally:
            model.engine.drain(0)
            model.engine.close()


def _bind(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, which can take minutes. It listens only after."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(
            host, port, socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM
        )[0]
        # Only on a socket that names its protocol does asyncio turn off Nagle's delay.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise StartupError(f"cannot listen on {host}:{port}: {error}") from error
    return listener


class Server(uvicorn.Server):
    """Uvicorn, tied to the engine's life."""

    def __init__(self, model: ServedModel, settings: Settings) -> None:
        config = uvicorn.Config(
            build_app(model, settings),
            http=Connection,
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=math.ceil(settings.drain_seconds) + _FAREWELL_SECONDS,
        )
        super().__init__(config)
        self._model = model
        self._settings = settings

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        host, port = self.servers[0].sockets[0].getsockname()[:2]
        _log.info(
            "Serving %s at http://%s:%d (context %d, tool dialect %s)",
            self._model.name,
            f"[{host}]" if ":" in host else host,
            port,
            self._model.engine.context_size,
            self._model.chat.dialect.name,
        )

    async def on_tick(self, counter: int) -> bool:
        if self._model.engine.health() == "dead":
            await asyncio.sleep(_FAREWELL_SECONDS)  # meanwhile /health says why
            return True
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        _log.info("Stopping. Running requests get up to %g s.", self._settings.drain_seconds)
        self._model.engine.drain(self._settings.drain_seconds)
        await super().shutdown(sockets)
