"""The routes of the Responses API, which alone remembers anything from one request to the next."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import TypeVar

from fastapi import APIRouter, Request, Response

from gramserve import limits
from gramserve.http.bodies import JsonRoute, as_json, event_stream, json_reply
from gramserve.http.context import RequestContext
from gramserve.http.generating import ALSO_STREAMS, count_tokens, start
from gramserve.http.store import Store
from gramserve.protocols import responses
from gramserve.protocols.body import validate_fields
from gramserve.protocols.errors import RequestError, invalid, unsupported
from gramserve.protocols.responses import ResponseRequest, ResponseWriter, stored
from gramserve.runtime import Event, Totals

T = TypeVar("T")


def routers(store: Store) -> tuple[APIRouter, APIRouter]:
    return _creating(store), _retrieving(store)


def _creating(store: Store) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/responses", response_model=responses.Response, responses=ALSO_STREAMS)
    async def create_response(body: ResponseRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        body = await _recall(store, context, body)
        events = await start(body, context)
        writer = ResponseWriter(body, context.id)

        async def saved_before_the_last() -> AsyncGenerator[Event]:
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, Totals):
                        await _save(store, context, body, writer.final(event))
                    yield event

        if body.stream:
            return event_stream(context, saved_before_the_last(), writer)
        collected = [event async for event in events]
        response = await context.work(lambda: writer.whole(collected))
        await _save(store, context, body, response)
        return await json_reply(context, lambda: response)

    @router.post("/responses/input_tokens", response_model=responses.TokenCount)
    async def count_input_tokens(body: ResponseRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        body = await _recall(store, context, body)
        tokens = await count_tokens(body, body.conversation, context)
        return await json_reply(context, lambda: responses.token_count(body, tokens))

    return router


def _retrieving(store: Store) -> APIRouter:
    router = APIRouter(prefix="/responses/{id}")

    @router.get("", response_model=responses.Response)
    @router.head("", include_in_schema=False)
    async def retrieve_response(id: str, request: Request) -> Response:
        if request.query_params.get("stream", "").lower() == "true":
            raise unsupported("stream", "a response is stored whole, without its events")
        if (json := await _in_time(store.response(id))) is None:
            raise stored.no_such_response(id)
        return Response(json, media_type="application/json")

    @router.delete("")
    async def delete_response(id: str) -> stored.Deleted:
        if not await _in_time(store.delete(id)):
            raise stored.no_such_response(id)
        return {"id": id, "object": "response", "deleted": True}

    # FastAPI only documents the query: its own errors do not have OpenAI's shape.
    fields = stored.Page.model_json_schema()["properties"].items()
    query = [{"name": name, "in": "query", "schema": schema} for name, schema in fields]

    @router.get("/input_items", response_model=stored.ItemList, openapi_extra={"parameters": query})
    @router.head("/input_items", include_in_schema=False)
    async def list_input_items(id: str, request: Request) -> Response:
        page = validate_fields(dict(request.query_params), stored.Page)
        if not (items := await _in_time(store.conversation(id, with_output=False))):
            raise stored.no_such_response(id)
        return await json_reply(RequestContext.of(request), lambda: page.of(items))

    return router


async def _recall(store: Store, context: RequestContext, body: ResponseRequest) -> ResponseRequest:
    """The request, with the stored items that it names. They count as part of its body."""
    history, referred = [], []
    if previous := body.previous_response_id:
        history = await _in_time(store.conversation(previous, with_output=True))
        if not history:
            raise stored.no_such_previous(previous)
    room = limits.BODY_BYTES - context.body_bytes
    if references := list(body.references().items()):
        referred = await _in_time(store.items([id for _, id in references], room))
    size = sum(len(text) for _, text in history + referred)
    if size > room:
        raise stored.too_long(body, f"it has more than {limits.BODY_BYTES} bytes")
    for index, id in references[len(referred) :]:
        raise stored.no_such_item(f"input[{index}]", id)
    context.hold(size)
    return await context.work(lambda: stored.recall(body, history, referred))


async def _save(
    store: Store, context: RequestContext, body: ResponseRequest, response: responses.Response
) -> None:
    if not body.store:
        return
    json, items = await context.work(lambda: (as_json(response), stored.to_store(body, response)))
    if not await _in_time(store.save(response["id"], json, *items)):
        raise invalid("store", "the response is larger than the store; set store to false")


async def _in_time(call: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(limits.STORE_SECONDS):
            return await call
    except TimeoutError:
        message = "The store of responses does not answer. Try again shortly."
        raise RequestError(message, code="unavailable") from None
