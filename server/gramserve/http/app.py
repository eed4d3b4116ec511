"""The ASGI app: its middleware, and every route."""

from collections.abc import Collection
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Literal, NoReturn

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from typing_extensions import TypedDict

from gramserve.http import encoding, responses
from gramserve.http.access import AccessControl
from gramserve.http.bodies import JsonRoute, json_reply
from gramserve.http.context import ContextMiddleware, RequestContext
from gramserve.http.generating import ALSO_STREAMS, generate
from gramserve.http.messages import message_routes
from gramserve.http.metrics import Metrics
from gramserve.http.playground import Playground
from gramserve.http.store import Store
from gramserve.protocols import chat, completions, tokens
from gramserve.protocols.errors import ErrorBody, RequestError
from gramserve.runtime import Encoder, Runtime
from gramserve.runtime import Health as Status
from gramserve.settings import Settings

_OPEN_PATHS = frozenset({"/health", "/openapi.json"})  # need no API key

# One route with both methods would stand in the OpenAPI document twice, under one name.
_HEAD_TOO: dict[str, Any] = {"methods": ["GET", "HEAD"], "include_in_schema": False}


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
    # As Anthropic names them.
    type: Literal["model"]
    display_name: str
    created_at: str
    lifecycle: Literal["active"]
    max_input_tokens: int


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]


def create_app(runtime: Runtime | Encoder, settings: Settings, store: Store) -> FastAPI:
    """An ASGI app with no global state. The caller drains and closes the runtime and the store."""
    metrics = Metrics(runtime)
    api_key = settings.api_key.get_secret_value() if settings.api_key else None
    origins = settings.allow_origin
    middleware = [
        Middleware(ContextMiddleware, runtime, metrics),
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
    versioned, plain = _routers_of_kind(runtime, store)
    for router in (*versioned, _models(runtime), encoding.refusing_routes(runtime)):
        app.include_router(router, prefix="/v1", responses=errors, dependencies=security)
        app.include_router(router, include_in_schema=False)  # for a base URL without /v1
    for router in (*plain, _utilities(runtime), _metrics(metrics)):
        app.include_router(router, responses=errors, dependencies=security)
    app.include_router(_health(runtime))
    return app


def _routers_of_kind(
    runtime: Runtime | Encoder, store: Store
) -> tuple[list[APIRouter], list[APIRouter]]:
    """What only this kind of model serves: under /v1, and outside it."""
    if isinstance(runtime, Runtime):
        generating = [_generating(runtime), *responses.routers(runtime, store)]
        return [*generating, message_routes(runtime)], [_templating(runtime)]
    if runtime.kind == "embedding":
        return [encoding.embedding_routes(runtime)], []
    return [encoding.rerank_routes(runtime)], [encoding.rerank_v2_routes(runtime)]


def _generating(runtime: Runtime) -> APIRouter:
    router = APIRouter(route_class=JsonRoute, responses=ALSO_STREAMS)

    @router.post("/chat/completions", response_model=chat.ChatCompletion)
    async def create_chat_completion(body: chat.ChatRequest, request: Request) -> Response:
        return await generate(runtime, body, request, chat.ChatWriter)

    @router.post("/completions", response_model=completions.TextCompletion)
    async def create_completion(body: completions.CompletionRequest, request: Request) -> Response:
        return await generate(runtime, body, request, completions.CompletionWriter)

    return router


def _utilities(runtime: Runtime | Encoder) -> APIRouter:
    """As llama-server has them."""
    router = APIRouter(route_class=JsonRoute)
    ending = runtime.ending if isinstance(runtime, Encoder) else ()

    @router.post("/tokenize", response_model=tokens.Tokens)
    async def tokenize(body: tokens.TokenizeRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        return await json_reply(context, lambda: tokens.tokenize(runtime.tokenizer, body, ending))

    @router.post("/detokenize", response_model=tokens.Content)
    async def detokenize(body: tokens.DetokenizeRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        return await json_reply(context, lambda: tokens.detokenize(runtime.tokenizer, body))

    return router


def _templating(runtime: Runtime) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/apply-template", response_model=Prompt)
    async def apply_template(body: chat.ChatRequest, request: Request) -> Response:
        context = RequestContext.of(request)
        with body.naming_errors():
            conversation = await runtime.workers.run(body.conversation, context.body_bytes)
            turn = await runtime.turn(conversation, context.body_bytes)
        return await json_reply(context, lambda: {"prompt": turn.text})

    return router


def _models(runtime: Runtime | Encoder) -> APIRouter:
    router = APIRouter()
    model: Model = {
        "id": runtime.name,
        "object": "model",
        "created": runtime.created,
        "owned_by": "gramserve",
        "max_model_len": runtime.engine.context_size,
        "type": "model",
        "display_name": runtime.name,
        "created_at": datetime.fromtimestamp(runtime.created, UTC).isoformat(),
        "lifecycle": "active",
        "max_input_tokens": runtime.engine.context_size,
    }
    names = runtime.name, *(runtime.adapters if isinstance(runtime, Runtime) else ())
    models: dict[str, Model] = {name: {**model, "id": name, "display_name": name} for name in names}

    @router.get("/models")
    @router.api_route("/models", **_HEAD_TOO)
    @router.api_route("/models/", **_HEAD_TOO)
    async def list_models() -> Models:
        return {"object": "list", "data": list(models.values())}

    @router.get("/models/{name:path}")
    @router.api_route("/models/{name:path}", **_HEAD_TOO)
    async def retrieve_model(name: str) -> Model:
        """A name that is not listed reaches the first model."""
        return models.get(name, model)

    return router


def _metrics(recorded: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", response_class=PlainTextResponse)
    @router.api_route("/metrics", **_HEAD_TOO)
    async def metrics() -> Response:
        return Response(generate_latest(recorded.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _health(runtime: Runtime | Encoder) -> APIRouter:
    router = APIRouter()

    @router.get("/health", responses={503: {"model": Health}})
    @router.api_route("/health", **_HEAD_TOO)
    async def health(response: Response) -> Health:
        status = runtime.engine.health()
        response.status_code = 200 if status == "ok" else 503
        return {"status": status}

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
