"""Puts the routes and the middleware together."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import Depends, FastAPI, Request
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from gramserve.http import routes
from gramserve.http.access import AccessControl
from gramserve.http.context import ContextMiddleware
from gramserve.http.metrics import Metrics
from gramserve.http.playground import Playground
from gramserve.protocols.errors import ErrorBody, RequestError
from gramserve.runtime import Runtime
from gramserve.settings import Settings

_OPEN_PATHS = frozenset({"/health", "/openapi.json"})  # need no API key


def create_app(runtime: Runtime, settings: Settings) -> FastAPI:
    """An ASGI app with no global state. The caller drains and closes the runtime."""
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
    for router in (
        routes.generating(runtime),
        routes.utilities(runtime),
        routes.status(runtime, metrics),
    ):
        app.include_router(router, responses=errors, dependencies=security)
    app.include_router(routes.health(runtime))
    return app


def _cors(origins: Collection[str]) -> Middleware:
    return Middleware(
        CORSMiddleware,
        allow_origins=origins,
        allow_methods=("GET", "POST"),
        allow_headers=("*",),
        allow_private_network=True,
        expose_headers=("retry-after", "x-request-id"),
    )


async def _no_such_route(request: Request, error: HTTPException) -> NoReturn:
    raise RequestError(
        f"{error.detail}: {request.method} {request.scope['path']}. See /openapi.json for routes.",
        code="unknown_route",
        status=error.status_code,
        headers=error.headers,
    )
