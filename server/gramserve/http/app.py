"""The ASGI app: its middleware, and the routes that have no file of their own."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from typing_extensions import TypedDict

from gramserve.errors import JobError
from gramserve.http import encoding, responses, status
from gramserve.http.access import AccessControl
from gramserve.http.bodies import JsonRoute, json_reply
from gramserve.http.context import ContextMiddleware, RequestContext
from gramserve.http.generating import ALSO_STREAMS, generate
from gramserve.http.messages import message_routes
from gramserve.http.metrics import RequestMetrics
from gramserve.http.playground import Playground
from gramserve.http.served import Models, as_models
from gramserve.http.store import Store
from gramserve.protocols import chat, completions, tokens
from gramserve.protocols.errors import ErrorBody, RequestError
from gramserve.runtime import Encoder, ModelKind, Runtime
from gramserve.settings import Settings

_OPEN_PATHS = frozenset({"/health", "/openapi.json"})  # need no API key


class Prompt(TypedDict):
    prompt: str


def create_app(served: Runtime | Encoder | Models, settings: Settings, store: Store) -> FastAPI:
    """An ASGI app with no global state. The caller drains and closes the models and the store."""
    models = as_models(served)
    metrics = defaultdict(RequestMetrics, {"": RequestMetrics()})
    api_key = settings.api_key.get_secret_value() if settings.api_key else None
    origins = settings.allow_origin
    middleware = [
        Middleware(ContextMiddleware, models, metrics),
        Middleware(Playground),
        Middleware(AccessControl, api_key, origins, _OPEN_PATHS),
    ]
    if origins:
        middleware.insert(0, _cors(origins))
    app = FastAPI(
        title="gramserve",
        version=version("gramserve"),
        middleware=middleware,
        exception_handlers={HTTPException: _no_such_route},
        generate_unique_id_function=lambda route: route.name,
        # These pages would run scripts from another host with this server's origin.
        docs_url=None,
        redoc_url=None,
    )
    errors: dict[int | str, dict[str, Any]] = {
        "4XX": {"model": ErrorBody, "description": "The request was refused."},
        "5XX": {"model": ErrorBody, "description": "The server failed, or is stopping."},
    }
    # `AccessControl` enforces the key. This only declares it in the OpenAPI document.
    security = [Depends(HTTPBearer(auto_error=False))] if api_key else []
    versioned, plain = _routers_of_kinds({card.kind for card in models.cards()}, store)
    for router in (
        *versioned,
        status.model_routes(models),
        encoding.refusing_routes(models.cards()),
    ):
        app.include_router(router, prefix="/v1", responses=errors, dependencies=security)
        app.include_router(router, include_in_schema=False)  # for a base URL without /v1
    for router in (*plain, _utilities(), status.metric_routes(models, metrics)):
        app.include_router(router, responses=errors, dependencies=security)
    app.include_router(status.health_routes(models))
    return app


def _routers_of_kinds(
    kinds: Collection[ModelKind], store: Store
) -> tuple[list[APIRouter], list[APIRouter]]:
    """What only these kinds of model serve: under /v1, and outside it."""
    versioned, plain = [], []
    if "text" in kinds:
        versioned += [_generating(), *responses.routers(store), message_routes()]
        plain.append(_templating())
    if "embedding" in kinds:
        versioned.append(encoding.embedding_routes())
    if "reranking" in kinds:
        versioned.append(encoding.rerank_routes())
        plain.append(encoding.rerank_v2_routes())
    return versioned, plain


def _generating() -> APIRouter:
    router = APIRouter(route_class=JsonRoute, responses=ALSO_STREAMS)

    @router.post("/chat/completions", response_model=chat.ChatCompletion)
    async def create_chat_completion(body: chat.ChatRequest, request: Request) -> Response:
        return await generate(body, request, chat.ChatWriter)

    @router.post("/completions", response_model=completions.TextCompletion)
    async def create_completion(body: completions.CompletionRequest, request: Request) -> Response:
        return await generate(body, request, completions.CompletionWriter)

    return router


def _utilities() -> APIRouter:
    """As llama-server has them."""
    router = APIRouter(route_class=JsonRoute)

    @router.post("/tokenize", response_model=tokens.Tokens)
    async def tokenize(body: tokens.TokenizeRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        with _plain_errors():
            reply = await context.choose(body.model, None).tokenize(body, context.body_bytes)
        return await json_reply(context, lambda: reply)

    @router.post("/detokenize", response_model=tokens.Content)
    async def detokenize(body: tokens.DetokenizeRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        with _plain_errors():
            reply = await context.choose(body.model, None).detokenize(body, context.body_bytes)
        return await json_reply(context, lambda: reply)

    return router


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Of a model that could not be reached, which name no field."""
    try:
        yield
    except JobError as error:
        raise RequestError(error.message, code=error.code) from None


def _templating() -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/apply-template", response_model=Prompt)
    async def apply_template(body: chat.ChatRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        with body.naming_errors():
            source = await context.work(body.conversation)
            text = await context.choose_for(body.model, source).prompt(source, context.body_bytes)
        return await json_reply(context, lambda: {"prompt": text})

    return router


def _cors(origins: Collection[str]) -> Middleware:
    return Middleware(
        CORSMiddleware,
        allow_origins=origins,
        allow_methods=("DELETE", "GET", "POST"),
        allow_headers=("*",),
        allow_private_network=True,
        expose_headers=("request-id", "retry-after", "x-request-id"),
    )


async def _no_such_route(request: Request, error: HTTPException) -> NoReturn:
    raise RequestError(
        f"{error.detail}: {request.method} {request.scope['path']}. See /openapi.json for routes.",
        code="unknown_route",
        status=error.status_code,
        headers=error.headers,
    )
