"""One request from arrival to its last byte: its id, its errors, its clean-up and its log line."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from traceback import clear_frames
from typing import TypeVar
from urllib.parse import quote

from sse_starlette.sse import SendTimeoutError
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gramserve.api.errors import ApiError, internal
from gramserve.api.metrics import Metrics
from gramserve.api.workers import Workers

_log = logging.getLogger("gramserve.requests")

_CLIENT_LEFT = 499  # nginx's status for it; never sent

T = TypeVar("T")


@dataclass
class Exchange:
    workers: Workers
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    arrival: float = field(default_factory=time.monotonic)
    cleanup: ExitStack = field(default_factory=ExitStack)
    body_bytes: int = 0
    status: int | None = None
    error: str | None = None
    counts: dict[str, int] = field(default_factory=dict)  # for the log, which holds no text

    @staticmethod
    def of(request: Request) -> "Exchange":
        exchange: Exchange = request.scope["gramserve.exchange"]
        return exchange

    async def work(self, function: Callable[[], T]) -> T:
        """Do CPU work off the event loop, where it would stall every stream."""
        return await self.workers.run(function, self.body_bytes)

    def received(self, count: int) -> None:
        self.workers.hold(count, self.body_bytes + count)
        self.body_bytes += count

    def seconds(self) -> float:
        return time.monotonic() - self.arrival

    def fail(self, cause: Exception) -> ApiError:
        """Note what went wrong, and return what the client may be told about it."""
        if not isinstance(cause, ApiError):
            _log.error("id=%s failed", self.id, exc_info=cause)
        _forget_locals(cause)
        error = cause if isinstance(cause, ApiError) else internal()
        self.error = error.code
        return error


def _forget_locals(error: BaseException | None) -> None:
    """An error from a worker is in a cycle with its future, which would keep body and grammar."""
    while error:
        clear_frames(error.__traceback__)
        error = error.__context__


class ExchangeMiddleware:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        self._workers = Workers()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        exchange = scope["gramserve.exchange"] = Exchange(self._workers)
        answered = False

        async def send_with_id(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                MutableHeaders(scope=message)["x-request-id"] = exchange.id
            else:
                answered = not message.get("more_body", False)
            await send(message)

        try:
            with exchange.cleanup:
                await self._app(scope, receive, send_with_id)
        except (ClientDisconnect, SendTimeoutError):
            pass
        except Exception as cause:
            response = exchange.fail(cause).response()
            if exchange.status is None:
                await response(scope, receive, send_with_id)
        finally:
            self._workers.release(exchange.body_bytes)
            if not answered:
                exchange.status = _CLIENT_LEFT
            self._report(exchange, scope)

    def _report(self, exchange: Exchange, scope: Scope) -> None:
        route = getattr(scope.get("route"), "path", "other")  # a client's paths are unbounded
        self._metrics.requests.labels(route, exchange.status).inc()
        facts = [f"{name}={count}" for name, count in exchange.counts.items()]
        if exchange.error:
            self._metrics.errors.labels(exchange.error).inc()
            facts.append(f"error={exchange.error}")
        is_probe = route in ("/health", "/metrics") and exchange.status == 200
        _log.log(
            logging.DEBUG if is_probe else logging.INFO,
            "id=%s %s %s %s %s",
            exchange.id,
            scope["method"],
            quote(scope["path"][:200]),
            exchange.status,
            " ".join([f"seconds={exchange.seconds():.3f}", *facts]),
        )
