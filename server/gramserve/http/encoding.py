"""The routes of embedding models and rerankers, and what a model says to another kind's route."""

from collections.abc import Callable, Mapping

from fastapi import APIRouter, Request, Response

from gramserve.http.bodies import JsonRoute, json_reply
from gramserve.http.context import RequestContext
from gramserve.protocols import embeddings
from gramserve.protocols.errors import wrong_kind
from gramserve.runtime import Encoder, ModelKind, Runtime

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


def embedding_routes(encoder: Encoder) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/embeddings", response_model=embeddings.EmbeddingList)
    async def create_embeddings(body: embeddings.EmbeddingRequest, request: Request) -> Response:
        return await _encode(encoder, body, request)

    return router


def rerank_routes(encoder: Encoder) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/rerank", response_model=embeddings.Ranking)
    async def rerank(body: embeddings.RerankRequest, request: Request) -> Response:
        return await _encode(encoder, body, request)

    return router


def rerank_v2_routes(encoder: Encoder) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/v2/rerank", response_model=embeddings.Ranking)
    async def rerank_v2(body: embeddings.RerankRequestV2, request: Request) -> Response:
        return await _encode(encoder, body, request)

    return router


def refusing_routes(runtime: Runtime | Encoder) -> APIRouter:
    """A 404 would send the caller looking for a mistake in the URL."""
    router = APIRouter(include_in_schema=False)

    def refusal(needed: ModelKind) -> Callable[[], object]:
        async def refuse() -> None:
            raise wrong_kind(runtime.name, runtime.kind, needed)

        return refuse

    for kind, paths in _PATHS.items():
        for path in paths if kind != runtime.kind else ():
            router.add_api_route(path, refusal(kind), methods=["DELETE", "GET", "POST"])
    return router


async def _encode(
    encoder: Encoder, body: embeddings.EmbeddingRequest | embeddings.RerankRequest, request: Request
) -> Response:
    context = RequestContext.of(request)
    with body.naming_errors():
        encoded = await encoder.run(body.job(), context.body_bytes)
    context.note(encoded)
    return await json_reply(context, lambda: body.reply(encoder.name, encoded))
