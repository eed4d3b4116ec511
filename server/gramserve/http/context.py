"""One request from arrival to its last byte: its id, its errors, its clean-up and its log line."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from traceback import clear_frames
from typing import TypeVar
from urllib.parse import quote

from sse_starlette.sse import SendTimeoutError
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gramserve import limits
from gramserve.http.metrics import RequestMetrics
from gramserve.http.served import Model, Models
from gramserve.protocols.errors import RequestError
from gramserve.protocols.messages import error_envelope
from gramserve.runtime import Conversation, Encoded, Event, ModelKind, Piece, Prompts, Totals

_log = logging.getLogger("gramserve.requests")

_CLIENT_LEFT = 499  # nginx's status for it; never sent
_ANTHROPIC_PATH = re.compile("(/v1)?/messages(/|$)")
_RESPONSE_ID = re.compile(r"(?<=resp_)\w+")  # whoever has one can read the stored response

T = TypeVar("T")


@dataclass
class _Shared:
    """What all open requests have in common."""

    models: Models
    metrics: Mapping[str, RequestMetrics]  # by `_label`
    body_bytes: int = 0


@dataclass
class RequestContext:
    _shared: _Shared
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    arrival: float = field(default_factory=time.monotonic)
    cleanup: ExitStack = field(default_factory=ExitStack)
    body_bytes: int = 0
    status: int | None = None
    facts: dict[str, int | str] = field(default_factory=dict)  # for the log, which holds no text
    _has_text: bool = False
    _label: str = ""  # the request's model, if there are several

    @staticmethod
    def of(request: Request) -> "RequestContext":
        context: RequestContext = request.scope["gramserve.context"]
        return context

    @property
    def metrics(self) -> RequestMetrics:
        return self._shared.metrics[self._label]

    def choose(self, name: str, kind: ModelKind | None, has_images: bool = False) -> Model:
        """The model that answers this request. With no `kind`, any will do."""
        model = self._shared.models.choose(name, kind, has_images)
        if self._shared.models.are_several:
            self._label = model.name
            self.facts["model"] = quote(model.name)
        return model

    def choose_for(self, name: str, source: Conversation | Prompts) -> Model:
        has_images = isinstance(source, Conversation) and bool(source.images)
        return self.choose(name, "text", has_images)

    async def work(self, function: Callable[[], T]) -> T:
        """Do CPU work off the event loop, where it would stall every stream."""
        return await self._shared.models.workers.run(function, self.body_bytes)

    async def read(self, function: Callable[[], T]) -> T:
        """The same, for work that the size of the body bounds."""
        return await self._shared.models.workers.read(function, self.body_bytes)

    def hold(self, more: int) -> None:
        """Count more bytes of the body against the limits, until the request ends."""
        check_body_size(self.body_bytes + more)
        is_large = self.body_bytes + more > limits.LARGE_BODY_BYTES
        if is_large and self._shared.body_bytes + more > limits.OPEN_BODY_BYTES:
            message = "Too many large requests are open. Try again shortly."
            raise RequestError(message, code="queue_full")
        self.body_bytes += more
        self._shared.body_bytes += more

    def note(self, event: Event | Encoded) -> None:
        """For the metrics and the log."""
        metrics = self.metrics
        if isinstance(event, Piece) and not self._has_text:
            self._has_text = True
            metrics.first_token_seconds.observe(self.seconds())
        elif isinstance(event, Totals):
            metrics.request_seconds.observe(self.seconds())
            for seconds in event.queue_seconds:
                metrics.queue_seconds.observe(seconds)
            self.facts["prompt_tokens"] = event.prompt_tokens
            self.facts["cached_tokens"] = event.cached_tokens
            self.facts["completion_tokens"] = event.completion_tokens
        elif isinstance(event, Encoded):
            metrics.request_seconds.observe(self.seconds())
            metrics.queue_seconds.observe(event.queue_seconds)
            self.facts["inputs"] = len(event.rows)
            self.facts["prompt_tokens"] = event.tokens

    def seconds(self) -> float:
        return time.monotonic() - self.arrival

    def fail(self, cause: Exception) -> RequestError:
        """Note what went wrong, and return what the client may be told about it."""
        if isinstance(cause, RequestError):
            error = cause
        else:
            _log.error("id=%s failed", self.id, exc_info=cause)
            message = "The server failed on this request. Its log has the cause."
            error = RequestError(message, code="internal_error")
        _forget_locals(cause)
        self.facts["error"] = error.code
        self.metrics.errors.labels(error.code).inc()
        return error


def check_body_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        message = f"The request body is larger than the limit of {limits.BODY_BYTES} bytes."
        raise RequestError(message, code="request_too_large", status=413)


def _path(scope: Scope) -> str:
    return str(scope["path"].removeprefix(scope.get("root_path", "")))


def _route(scope: Scope) -> str:
    """A label for metrics. It cannot be the path, since a client's paths are unbounded."""
    if "route" not in scope:
        return "other"
    pattern: str = scope["route"].path  # which lacks its router's prefix
    return "/v1" + pattern.removeprefix("/v1") if _path(scope).startswith("/v1/") else pattern


def _is_anthropics(scope: Scope) -> bool:
    """By the path, since a request can be refused before it has a route."""
    return bool(_ANTHROPIC_PATH.match(_path(scope)))


def _response(error: RequestError, scope: Scope, request_id: str) -> JSONResponse:
    body = error_envelope(error, request_id) if _is_anthropics(scope) else error.body()
    return JSONResponse(body, error.status, error.headers)


def _forget_locals(error: BaseException | None) -> None:
    """An error from a worker is in a cycle with its future, which would keep body and grammar."""
    while error:
        clear_frames(error.__traceback__)
        error = error.__context__


class ContextMiddleware:
    def __init__(self, app: ASGIApp, models: Models, metrics: Mapping[str, RequestMetrics]) -> None:
        self._app = app
        self._shared = _Shared(models, metrics)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        context = scope["gramserve.context"] = RequestContext(self._shared)
        answered = False

        async def send_with_id(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                context.status = message["status"]
                MutableHeaders(scope=message)["x-request-id"] = context.id
                if _is_anthropics(scope):
                    MutableHeaders(scope=message)["request-id"] = context.id
            else:
                answered = not message.get("more_body", False)
            await send(message)

        try:
            with context.cleanup:
                await self._run(scope, receive, send_with_id)
        except (ClientDisconnect, SendTimeoutError):
            pass
        except Exception as cause:
            # In a variable, the error would be a cycle.
            response = _response(context.fail(cause), scope, context.id)
            if context.status is None:
                await response(scope, receive, send_with_id)
        finally:
            self._shared.body_bytes -= context.body_bytes
            self._report(context, scope, context.status if answered else _CLIENT_LEFT)

    async def _run(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except asyncio.CancelledError:
            if self._shared.models.health() == "ok":
                raise
            # A server that stops cancels what never reached the engine, such as an upload.
            raise RequestError("The server is shutting down.", code="unavailable") from None

    def _report(self, context: RequestContext, scope: Scope, status: int | None) -> None:
        route = _route(scope)
        context.metrics.requests.labels(route, status).inc()
        facts = {"seconds": f"{context.seconds():.3f}", **context.facts}
        is_probe = route in ("/health", "/metrics") and status == 200
        _log.log(
            logging.DEBUG if is_probe else logging.INFO,
            "id=%s %s %s %s %s",
            context.id,
            scope["method"],
            quote(_RESPONSE_ID.sub("...", scope["path"][:200])),
            status,
            " ".join(f"{name}={value}" for name, value in facts.items()),
        )
