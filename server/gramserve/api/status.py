"""What the server says about itself: /health, /metrics and /v1/models."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from typing_extensions import TypedDict

from gramserve import engine
from gramserve.api.service import Service


class Health(TypedDict):
    status: engine.Health


class Model(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]


def health_route(service: Service) -> APIRouter:
    router = APIRouter()

    @router.get("/health", responses={503: {"model": Health}})
    async def health(response: Response) -> Health:
        status = service.model.engine.health()
        response.status_code = 200 if status == "ok" else 503
        return {"status": status}

    return router


def status_routes(service: Service) -> APIRouter:
    router = APIRouter()
    model: Model = {
        "id": service.model.name,
        "object": "model",
        "created": service.created,
        "owned_by": "gramserve",
        "max_model_len": service.model.engine.context_size,
    }

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        text = generate_latest(service.metrics.registry)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @router.get("/v1/models")
    async def list_models() -> Models:
        return {"object": "list", "data": [model]}

    @router.get("/v1/models/{name:path}")
    async def retrieve_model(name: str) -> Model:
        """Any name reaches the loaded model."""
        return model

    return router
