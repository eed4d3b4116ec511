"""What every route that generates does: make a job of its request, and write the events."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVar

from fastapi import Request, Response

from gramserve.http.bodies import event_stream, json_reply
from gramserve.http.context import RequestContext
from gramserve.protocols.fields import GenerationFields
from gramserve.protocols.replies import Writer
from gramserve.runtime import Conversation, Event

Body = TypeVar("Body", bound=GenerationFields)

# For the OpenAPI document of a route that can stream.
ALSO_STREAMS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The reply or, with `stream`, its parts as server-sent events.",
        "content": {"text/event-stream": {}},
    }
}


async def generate(
    body: Body, request: Request, new_writer: Callable[[Body, str], Writer]
) -> Response:
    context = RequestContext.of(request)
    events = await start(body, context)
    writer = new_writer(body, context.id)
    if body.stream:
        return event_stream(context, events, writer)
    collected = [event async for event in events]
    return await json_reply(context, lambda: writer.whole(collected))


async def start(body: GenerationFields, context: RequestContext) -> AsyncGenerator[Event]:
    """Raises `RequestError` for whatever can be refused before the reply's first byte."""
    with body.naming_errors():
        job = await context.work(body.job)
        started = await context.choose_for(body.model, job.source).start(job, context.body_bytes)
    generation = context.cleanup.enter_context(started)

    async def events() -> AsyncGenerator[Event]:
        with body.naming_errors():
            async for event in generation.events():
                context.note(event)
                yield event

    return events()


async def count_tokens(
    body: GenerationFields, conversation: Callable[[], Conversation], context: RequestContext
) -> int:
    with body.naming_errors():
        source = await context.work(conversation)
        return await context.choose_for(body.model, source).count_tokens(source, context.body_bytes)
