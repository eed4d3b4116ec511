"""The routes of Anthropic's Messages API."""

from fastapi import APIRouter, Request, Response

from gramserve.http.bodies import JsonRoute, json_reply
from gramserve.http.context import RequestContext
from gramserve.http.generating import ALSO_STREAMS, count_tokens, generate
from gramserve.protocols import messages


def message_routes() -> APIRouter:
    router = APIRouter(
        route_class=JsonRoute,
        responses={
            "4XX": {"model": messages.ErrorEnvelope, "description": "The request was refused."},
            "5XX": {"model": messages.ErrorEnvelope, "description": "The server failed."},
        },
    )

    @router.post("/messages", response_model=messages.MessageReply, responses=ALSO_STREAMS)
    async def create_message(body: messages.MessageRequest, request: Request) -> Response:
        return await generate(body, request, messages.MessageWriter)

    @router.post("/messages/count_tokens", response_model=messages.TokenCount)
    async def count_message_tokens(body: messages.MessageRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        tokens = await count_tokens(body, body.conversation, context)
        return await json_reply(context, lambda: messages.token_count(body, tokens))

    return router
