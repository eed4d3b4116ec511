"""What every route that generates does: make a job of its request, and write the events."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVar

from fastapi import Request, Response

from gramserve.http.bodies import event_stream, json_reply
from gramserve.http.context import RequestContext
from gramserve.protocols.fields import GenerationFields
from gramserve.protocols.replies import Writer
from gramserve.runtime import Event, Runtime

Body = TypeVar("Body", bound=GenerationFields)

# For the OpenAPI document of a route that can stream.
ALSO_STREAMS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The reply or, with `stream`, its parts as server-sent events.",
        "content": {"text/event-stream": {}},
    }
}


async def generate(
    runtime: Runtime, body: Body, request: Request, new_writer: Callable[[Body, str], Writer]
) -> Response:
    context = RequestContext.of(request)
    events = await start(runtime, body, context)
    writer = new_writer(body, context.id)
    if body.stream:
        return event_stream(context, events, writer)
    collected = [event async for event in events]
    return await json_reply(context, lambda: writer.whole(collected))


async def start(
    runtime: Runtime, body: GenerationFields, context: RequestContext
) -> AsyncGenerator[Event]:
    """Raises `RequestError` for whatever can be refused before the reply's first byte."""
    with body.naming_errors():
        started = await runtime.start(await context.work(body.job), context.body_bytes)
    generation = context.cleanup.enter_context(started)

    async def events() -> AsyncGenerator[Event]:
        with body.naming_errors():
            async for event in generation.events():
                context.note(event)
                yield event

    return events()
