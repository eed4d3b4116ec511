"""Bytes in and out: a request's bounded JSON body, and a reply as JSON or server-sent events."""

import asyncio
import gzip
import io
import math
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, get_type_hints

from anyio import CancelScope, move_on_after
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import to_json
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.requests import ClientDisconnect

from gramserve import limits
from gramserve.http.context import RequestContext, check_body_size
from gramserve.protocols.body import parse_body
from gramserve.protocols.errors import RequestError
from gramserve.protocols.replies import Payload, Writer, WrittenObject
from gramserve.runtime import Event

_GZIP_MAGIC = b"\x1f\x8b"
_TOKEN_LIST_DEPTH = 6  # output[0].content[0].logprobs is the deepest
_ITEMS_AT_ONCE = 1000
_SILENT_SECONDS = 5.0


class JsonRoute(APIRoute):
    """For an endpoint `(body, request) -> Response`. FastAPI only documents its body.

    FastAPI's own handler would parse on the event loop, where a large body stalls every stream,
    and would trust Content-Type, by which curl -d calls JSON a form.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        model = get_type_hints(self.endpoint)["body"]

        async def handle(request: Request) -> Response:
            context = RequestContext.of(request)
            body = await _read(request, context)
            with _while_connected(request):
                fields = await context.read(lambda: parse_body(body, model))
                response: Response = await self.endpoint(fields, request)
                return response

        return handle


async def _read(request: Request, context: RequestContext) -> bytes:
    check_body_size(int(request.headers.get("content-length", 0)))
    received = bytearray()
    with move_on_after(limits.BODY_SECONDS) as deadline:
        async for chunk in request.stream():
            context.hold(len(chunk))
            received += chunk
    if deadline.cancelled_caught:
        message = f"The request body did not arrive within {limits.BODY_SECONDS} seconds."
        raise RequestError(
            message, code="request_timeout", status=408, headers={"Connection": "close"}
        )

    if received.startswith(_GZIP_MAGIC):  # no JSON begins so, whatever the headers say
        body = await context.work(lambda: _gunzip(received))
        context.hold(max(0, len(body) - len(received)))
        return body
    encoding = request.headers.get("content-encoding", "").lower()
    if encoding in ("br", "compress", "deflate", "zstd"):
        message = f"The request body is compressed with {encoding}. Send it plain, or with gzip."
        headers = {"Accept-Encoding": "gzip"}
        raise RequestError(message, code="unsupported_encoding", status=415, headers=headers)
    return bytes(received)


def _gunzip(data: bytearray) -> bytes:
    """At most one byte past the limit, since a small body can expand to gigabytes."""
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        message = f"The request body is not valid gzip: {error}"
        raise RequestError(message, code="invalid_json") from None


@contextmanager
def _while_connected(request: Request) -> Iterator[None]:
    """Stop the work inside when the client leaves. After the body, nothing else is received."""
    with CancelScope() as scope:
        leaving = asyncio.ensure_future(request.receive())
        leaving.add_done_callback(lambda _: scope.cancel())
        try:
            yield
        finally:
            leaving.cancel()
    if scope.cancelled_caught:
        raise ClientDisconnect


async def json_reply(context: RequestContext, write: Callable[[], Payload]) -> Response:
    return Response(await context.work(lambda: as_json(write())), media_type="application/json")


def as_json(payload: Payload) -> bytes:
    """Call it off the event loop."""
    return b"".join(_in_parts(payload, _TOKEN_LIST_DEPTH))


def _in_parts(value: object, depth: int) -> Iterator[bytes]:
    """`to_json` holds the GIL, and lists with an entry for each token can run to gigabytes."""
    if isinstance(value, WrittenObject):
        yield value.text.encode()
    elif isinstance(value, dict) and depth:
        yield b"{"
        for index, (key, member) in enumerate(value.items()):
            yield b"," * bool(index) + to_json(key) + b":"
            yield from _in_parts(member, depth - 1)
        yield b"}"
    elif isinstance(value, list) and depth and len(value) > limits.CHOICES:
        for start in range(0, len(value), _ITEMS_AT_ONCE):
            yield (b"," if start else b"[") + to_json(value[start : start + _ITEMS_AT_ONCE])[1:-1]
        yield b"]"
    elif isinstance(value, list) and depth:  # each of a few items may hold a long list
        yield b"["
        for index, item in enumerate(value):
            yield b"," * bool(index)
            yield from _in_parts(item, depth - 1)
        yield b"]"
    else:
        yield to_json(value)


def event_stream(
    context: RequestContext, events: AsyncGenerator[Event], writer: Writer
) -> Response:
    """A failure in mid-stream becomes the last event."""

    def encode(payload: Payload) -> ServerSentEvent:
        name = payload["type"] if writer.typed_events else None
        return ServerSentEvent(to_json(payload).decode(), event=name, sep="\n")

    silent_since = math.inf  # while an event is being sent
    pinged = False

    async def encoded() -> AsyncIterator[ServerSentEvent]:
        nonlocal silent_since, pinged
        try:
            async with aclosing(events):
                async for event in events:
                    silent_since = math.inf
                    if pinged:  # it may be one turn of the loop from being sent
                        pinged = False
                        await asyncio.sleep(0)
                    for payload in writer.stream(event):
                        yield encode(payload)
                    silent_since = time.monotonic()
        except Exception as cause:
            silent_since = math.inf
            for payload in writer.failure(context.fail(cause)):
                yield encode(payload)
        silent_since = math.inf
        if not writer.typed_events:
            yield ServerSentEvent("[DONE]", sep="\n")

    def ping() -> Any:
        nonlocal pinged
        pinged = time.monotonic() - silent_since > _SILENT_SECONDS / 2
        return encode(writer.keep_alive()) if pinged else b""

    # At shutdown it is the engine that ends streams, each with an error event, at its deadline.
    return EventSourceResponse(
        encoded(),
        sep="\n",
        ping=_SILENT_SECONDS / 2,
        ping_message_factory=ping,
        send_timeout=limits.STALLED_SECONDS,
        shutdown_grace_period=math.inf,
    )
