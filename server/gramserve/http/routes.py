"""Every route. A generating one makes a job of its request, and writes the events its own way."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, Literal, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from typing_extensions import TypedDict

from gramserve.http.bodies import JsonRoute, event_stream, json_reply
from gramserve.http.context import RequestContext
from gramserve.http.metrics import Metrics
from gramserve.protocols import chat, completions, responses, tokens
from gramserve.protocols.fields import GenerationFields
from gramserve.protocols.replies import Writer
from gramserve.runtime import Event, Runtime
from gramserve.runtime import Health as Status

Body = TypeVar("Body", bound=GenerationFields)

# For the OpenAPI document of a route that can stream.
_ALSO_STREAMS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "The reply or, with `stream`, its parts as server-sent events.",
        "content": {"text/event-stream": {}},
    }
}


class Prompt(TypedDict):
    prompt: str


class Health(TypedDict):
    status: Status


class Model(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]


def generating(runtime: Runtime) -> APIRouter:
    router = APIRouter(prefix="/v1", route_class=JsonRoute, responses=_ALSO_STREAMS)

    async def generate(
        body: Body, request: Request, new_writer: Callable[[Body, str], Writer]
    ) -> Response:
        context = RequestContext.of(request)
        with body.naming_errors():
            started = await runtime.start(await context.work(body.job), context.body_bytes)
        generation = context.cleanup.enter_context(started)

        async def events() -> AsyncGenerator[Event]:
            with body.naming_errors():
                async for event in generation.events():
                    context.note(event)
                    yield event

        writer = new_writer(body, context.id)
        if body.stream:
            return event_stream(context, events(), writer)
        collected = [event async for event in events()]
        return await json_reply(context, lambda: writer.whole(collected))

    @router.post("/chat/completions", response_model=chat.ChatCompletion)
    async def create_chat_completion(body: chat.ChatRequest, request: Request) -> Response:
        return await generate(body, request, chat.ChatWriter)

    @router.post("/completions", response_model=completions.TextCompletion)
    async def create_completion(body: completions.CompletionRequest, request: Request) -> Response:
        return await generate(body, request, completions.CompletionWriter)

    @router.post("/responses", response_model=responses.Response)
    async def create_response(body: responses.ResponseRequest, request: Request) -> Response:
        return await generate(body, request, responses.ResponseWriter)

    return router


def utilities(runtime: Runtime) -> APIRouter:
    """As llama-server has them."""
    router = APIRouter(route_class=JsonRoute)

    @router.post("/tokenize", response_model=tokens.Tokens)
    async def tokenize(body: tokens.TokenizeRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        return await json_reply(context, lambda: tokens.tokenize(runtime.tokenizer, body))

    @router.post("/detokenize", response_model=tokens.Content)
    async def detokenize(body: tokens.DetokenizeRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        return await json_reply(context, lambda: tokens.detokenize(runtime.tokenizer, body))

    @router.post("/apply-template", response_model=Prompt)
    async def apply_template(body: chat.ChatRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        with body.naming_errors():
            return await json_reply(
                context, lambda: {"prompt": runtime.chat.prepare(body.conversation()).text}
            )

    return router


def status(runtime: Runtime, recorded: Metrics) -> APIRouter:
    router = APIRouter()
    model: Model = {
        "id": runtime.name,
        "object": "model",
        "created": runtime.created,
        "owned_by": "gramserve",
        "max_model_len": runtime.engine.context_size,
    }

    @router.head("/metrics", include_in_schema=False)
    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        return Response(generate_latest(recorded.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.head("/v1/models", include_in_schema=False)
    @router.get("/v1/models")
    @router.api_route("/v1/models/", methods=["GET", "HEAD"], include_in_schema=False)
    async def list_models() -> Models:
        return {"object": "list", "data": [model]}

    @router.head("/v1/models/{name:path}", include_in_schema=False)
    @router.get("/v1/models/{name:path}")
    async def retrieve_model(name: str) -> Model:
        """Any name reaches the loaded model."""
        return model

    return router


def health(runtime: Runtime) -> APIRouter:
    router = APIRouter()

    @router.head("/health", include_in_schema=False)
    @router.get("/health", responses={503: {"model": Health}})
    async def health(response: Response) -> Health:
        status = runtime.engine.health()
        response.status_code = 200 if status == "ok" else 503
        return {"status": status}

    return router
