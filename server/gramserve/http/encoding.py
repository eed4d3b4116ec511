"""The routes of embedding models and rerankers, and what a model says to another kind's route."""

from collections.abc import Callable, Mapping, Sequence

from fastapi import APIRouter, Request, Response

from gramserve.http.bodies import JsonRoute, as_json, json_reply
from gramserve.http.context import RequestContext
from gramserve.http.served import Card
from gramserve.protocols import embeddings
from gramserve.protocols.errors import wrong_kind
from gramserve.runtime import ModelKind

_PATHS: Mapping[ModelKind, tuple[str, ...]] = {
    "text": (
        "/apply-template",
        "/chat/completions",
        "/completions",
        "/messages",
        "/messages/count_tokens",
        "/responses",
        "/responses/{rest:path}",
    ),
    "embedding": ("/embeddings",),
    "reranking": ("/rerank", "/v2/rerank"),
}


def embedding_routes() -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/embeddings", response_model=embeddings.EmbeddingList)
    async def create_embeddings(body: embeddings.EmbeddingRequest, request: Request) -> Response:
        return await _encode(body, request)

    return router


def rerank_routes() -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/rerank", response_model=embeddings.Ranking)
    async def rerank(body: embeddings.RerankRequest, request: Request) -> Response:
        return await _encode(body, request)

    return router


def rerank_v2_routes() -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v2/rerank", response_model=embeddings.Ranking)
    async def rerank_v2(body: embeddings.RerankRequestV2, request: Request) -> Response:
        return await _encode(body, request)

    return router


def refusing_routes(cards: Sequence[Card]) -> APIRouter:
    """A 404 would send the caller looking for a mistake in the URL."""
    router = APIRouter(include_in_schema=False)

    def refusal(needed: ModelKind) -> Callable[[], object]:
        async def refuse() -> None:
            raise wrong_kind(cards[0].name, cards[0].kind, needed)

        return refuse

    for kind, paths in _PATHS.items():
        for path in paths if all(card.kind != kind for card in cards) else ():
            router.add_api_route(path, refusal(kind), methods=["DELETE", "GET", "POST"])
    return router


async def _encode(
    body: embeddings.EmbeddingRequest | embeddings.RerankRequest, request: Request
) -> Response:
    context = RequestContext.of(request)
    kind: ModelKind = "embedding" if isinstance(body, embeddings.EmbeddingRequest) else "reranking"
    model = context.choose(body.model, kind)
    with body.naming_errors():
        encoded = await model.encode(body.job(), context.body_bytes)
    context.note(encoded)
    if len(encoded.rows) == 1:  # too slight for a thread, and the usual request for a query
        return Response(as_json(body.reply(model.name, encoded)), media_type="application/json")
    return await json_reply(context, lambda: body.reply(model.name, encoded))
