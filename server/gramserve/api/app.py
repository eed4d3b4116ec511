"""Puts the routes and the middleware together."""

from collections.abc import Collection
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import Depends, FastAPI, Request
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from gramserve.api.errors import ApiError, ErrorBody
from gramserve.api.exchange import ExchangeMiddleware
from gramserve.api.guard import Guard
from gramserve.api.playground import Playground
from gramserve.api.routes import generating_routes
from gramserve.api.service import ServedModel, Service
from gramserve.api.status import health_route, status_routes
from gramserve.api.utilities import utility_routes

_OPEN_PATHS = frozenset({"/health", "/openapi.json"})  # need no API key


def create_app(
    model: ServedModel, *, api_key: str | None = None, origins: Collection[str] = ()
) -> FastAPI:
    """An ASGI app with no global state. The caller drains and closes the model's engine."""
    service = Service(model)
    middleware = [
        Middleware(ExchangeMiddleware, service.metrics),
        Middleware(Playground),
        Middleware(Guard, api_key, origins, _OPEN_PATHS),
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
    # `Guard` enforces the key. This only declares it in the OpenAPI document.
    security = [Depends(HTTPBearer(auto_error=False))] if api_key else []
    for routes in (generating_routes, utility_routes, status_routes):
        app.include_router(routes(service), responses=errors, dependencies=security)
    app.include_router(health_route(service))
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
    raise ApiError(
        f"{error.detail}: {request.method} {request.scope['path']}. See /openapi.json for routes.",
        code="unknown_route",
        status=error.status_code,
        headers=error.headers,
    )
