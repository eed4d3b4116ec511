"""The generating routes. Each makes a job of its request, and writes the events its own way."""

from fastapi import APIRouter, Request, Response

from gramserve.api import completions
from gramserve.api.body import JsonRoute
from gramserve.api.chat_completions import reply as chat_reply
from gramserve.api.chat_completions.request import ChatRequest
from gramserve.api.exchange import Exchange
from gramserve.api.responses import reply as response_reply
from gramserve.api.responses.request import ResponseRequest
from gramserve.api.sending import ALSO_STREAMS, event_stream, json_reply
from gramserve.api.service import Service


def generating_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=JsonRoute, responses=ALSO_STREAMS)

    @router.post("/chat/completions", response_model=chat_reply.ChatCompletion)
    async def create_chat_completion(body: ChatRequest, request: Request) -> Response:
        exchange = Exchange.of(request)
        generation = await service.start(body.job, exchange)
        if body.stream:
            return event_stream(exchange, chat_reply.streamed(generation))
        return await json_reply(exchange, await chat_reply.whole(generation))

    @router.post("/completions", response_model=completions.TextCompletion)
    async def create_completion(body: completions.CompletionRequest, request: Request) -> Response:
        exchange = Exchange.of(request)
        generation = await service.start(body.job, exchange)
        if body.stream:
            return event_stream(exchange, completions.streamed(generation))
        return await json_reply(exchange, await completions.whole(generation))

    @router.post("/responses", response_model=response_reply.Response)
    async def create_response(body: ResponseRequest, request: Request) -> Response:
        exchange = Exchange.of(request)
        generation = await service.start(body.job, exchange)
        writer = response_reply.ResponseWriter(body, generation)
        if body.stream:
            return event_stream(exchange, writer.streamed(), writer.failure, named=True)
        return await json_reply(exchange, await writer.whole())

    return router
