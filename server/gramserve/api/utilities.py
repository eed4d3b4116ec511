"""/tokenize, /detokenize and /apply-template, as llama-server has them."""

from fastapi import APIRouter, Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from gramserve import chat
from gramserve.api.body import JsonRoute
from gramserve.api.chat_completions.request import ChatRequest
from gramserve.api.errors import invalid
from gramserve.api.exchange import Exchange
from gramserve.api.sending import json_reply
from gramserve.api.service import Service
from gramserve.api.wire import Closed, TokenIds
from gramserve.backend import Segment, Tokenizer


class TokenizeRequest(Closed):
    content: str
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False
    model: str = Field("", description="Has no effect.")


class DetokenizeRequest(Closed):
    tokens: TokenIds
    model: str = Field("", description="Has no effect.")


class TokenPiece(TypedDict):
    id: int
    piece: str | list[int]


class Tokens(TypedDict):
    tokens: list[int] | list[TokenPiece]


class Content(TypedDict):
    content: str


class Prompt(TypedDict):
    prompt: str


def utility_routes(service: Service) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)

    @router.post("/tokenize", response_model=Tokens)
    async def tokenize(body: TokenizeRequest, request: Request) -> Response:
        exchange = Exchange.of(request)
        tokens = await exchange.work(lambda: _tokenize(service.tokenizer, body))
        return await json_reply(exchange, tokens)

    @router.post("/detokenize")
    async def detokenize(body: DetokenizeRequest, request: Request) -> Content:
        return await Exchange.of(request).work(lambda: _detokenize(service.tokenizer, body.tokens))

    @router.post("/apply-template")
    async def apply_template(body: ChatRequest, request: Request) -> Prompt:
        work = Exchange.of(request).work
        job = await work(body.job)
        conversation = job.source
        assert isinstance(conversation, chat.Conversation)
        return {"prompt": (await work(lambda: service.prepare(job, conversation))).text}

    return router


def _tokenize(tokenizer: Tokenizer, body: TokenizeRequest) -> Tokens:
    segment = Segment(body.content, literal=not body.parse_special)
    tokens = tokenizer.encode([segment], add_bos=body.add_special)
    if not body.with_pieces:
        return {"tokens": tokens}
    entries = {token: _entry(token, tokenizer.piece(token)) for token in set(tokens)}
    return {"tokens": [entries[token] for token in tokens]}


def _entry(token: int, piece: bytes) -> TokenPiece:
    try:
        return {"id": token, "piece": piece.decode()}
    except UnicodeDecodeError:
        return {"id": token, "piece": list(piece)}


def _detokenize(tokenizer: Tokenizer, tokens: list[int]) -> Content:
    for index, token in enumerate(tokens):
        if token >= tokenizer.size:
            raise invalid(f"tokens[{index}]", f"token ids run from 0 to {tokenizer.size - 1}")
    return {"content": b"".join(map(tokenizer.piece, tokens)).decode(errors="replace")}
