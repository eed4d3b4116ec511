"""The routes that say what is served, and how it fares."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, NotRequired

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from typing_extensions import TypedDict

from gramserve.http import served
from gramserve.http.metrics import RequestMetrics, as_text
from gramserve.runtime import Health as Status
from gramserve.runtime import ModelKind

# One route with both methods would stand in the OpenAPI document twice, under one name.
_HEAD_TOO: dict[str, Any] = {"methods": ["GET", "HEAD"], "include_in_schema": False}


class Health(TypedDict):
    status: Status
    models: NotRequired[dict[str, served.Status]]  # if there are several


class Model(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    max_model_len: int | None
    # As Anthropic names them.
    type: Literal["model"]
    display_name: str
    created_at: str
    lifecycle: Literal["active"]
    max_input_tokens: int | None
    # If there are several.
    kind: NotRequired[ModelKind]
    images: NotRequired[bool]
    status: NotRequired[served.Status]


class Models(TypedDict):
    object: Literal["list"]
    data: list[Model]


def model_routes(models: served.Models) -> APIRouter:
    router = APIRouter()

    def listed() -> dict[str, Model]:
        return {card.name: _described(card, models.are_several) for card in models.cards()}

    @router.get("/models")
    @router.api_route("/models", **_HEAD_TOO)
    @router.api_route("/models/", **_HEAD_TOO)
    async def list_models() -> Models:
        return {"object": "list", "data": list(listed().values())}

    @router.get("/models/{name:path}")
    @router.api_route("/models/{name:path}", **_HEAD_TOO)
    async def retrieve_model(name: str) -> Model:
        """A name that is not listed reaches the first model that generates text."""
        return listed().get(name) or listed()[models.choose(name, None, has_images=False).name]

    return router


def _described(card: served.Card, is_one_of_several: bool) -> Model:
    model: Model = {
        "id": card.name,
        "object": "model",
        "created": card.created,
        "owned_by": "gramserve",
        "max_model_len": card.context_size,
        "type": "model",
        "display_name": card.name,
        "created_at": datetime.fromtimestamp(card.created, UTC).isoformat(),
        "lifecycle": "active",
        "max_input_tokens": card.context_size,
    }
    if is_one_of_several:
        return {**model, "kind": card.kind, "images": card.takes_images, "status": card.status}
    return model


def metric_routes(models: served.Models, recorded: Mapping[str, RequestMetrics]) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", response_class=PlainTextResponse)
    @router.api_route("/metrics", **_HEAD_TOO)
    async def metrics() -> Response:
        of_models = await models.metrics()
        of_requests = [(name, each.registry.collect()) for name, each in recorded.items()]
        return Response(as_text([*of_models, *of_requests]), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def health_routes(models: served.Models) -> APIRouter:
    router = APIRouter()

    @router.get("/health", responses={503: {"model": Health}})
    @router.api_route("/health", **_HEAD_TOO)
    async def health(response: Response) -> Health:
        reply: Health = {"status": models.health()}
        response.status_code = 200 if reply["status"] == "ok" else 503
        if models.are_several:
            reply["models"] = {card.name: card.status for card in models.cards()}
        return reply

    return router
