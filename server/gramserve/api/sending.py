"""Sends a reply: as JSON, or as server-sent events that end in an error event on a failure."""

import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from fastapi import Response
from pydantic_core import to_json
from sse_starlette import EventSourceResponse, ServerSentEvent

from gramserve.api import limits
from gramserve.api.errors import ApiError
from gramserve.api.exchange import Exchange

_STALLED_SECONDS = 60  # a client that takes no bytes for this long loses its request
_TOKEN_LIST_DEPTH = 6  # output[0].content[0].logprobs is the deepest
_ITEMS_AT_ONCE = 1000

Payload = Mapping[str, Any]

# For the OpenAPI document of a route that can stream.
ALSO_STREAMS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The reply or, with `stream`, its parts as server-sent events.",
        "content": {"text/event-stream": {}},
    }
}


async def json_reply(exchange: Exchange, payload: Payload) -> Response:
    body = await exchange.work(lambda: b"".join(_in_parts(payload, _TOKEN_LIST_DEPTH)))
    return Response(body, media_type="application/json")


def _in_parts(value: object, depth: int) -> Iterator[bytes]:
    """`to_json` holds the GIL, and lists with an entry for each token can run to gigabytes."""
    if isinstance(value, dict) and depth:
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
    exchange: Exchange,
    payloads: AsyncGenerator[Payload],
    on_error: Callable[[ApiError], Sequence[Payload]] = lambda error: [error.body()],
    *,
    named: bool = False,
) -> EventSourceResponse:
    """`named` events carry their type, as in the Responses API; others end with [DONE]."""

    def encode(payload: Payload) -> ServerSentEvent:
        name = payload["type"] if named else None
        return ServerSentEvent(to_json(payload).decode(), event=name, sep="\n")

    async def events() -> AsyncIterator[ServerSentEvent]:
        try:
            async with aclosing(payloads):
                async for payload in payloads:
                    yield encode(payload)
        except Exception as cause:
            for payload in on_error(exchange.fail(cause)):
                yield encode(payload)
        if not named:
            yield ServerSentEvent("[DONE]", sep="\n")

    # At shutdown it is the engine that ends streams, each with an error event, at its deadline.
    return EventSourceResponse(
        events(), sep="\n", send_timeout=_STALLED_SECONDS, shutdown_grace_period=math.inf
    )
