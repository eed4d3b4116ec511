"""What every protocol's reply has in common: how it is written, and what it tells about itself."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NotRequired, Protocol

from typing_extensions import TypedDict

from gramserve.protocols.errors import RequestError
from gramserve.protocols.fields import GenerationFields
from gramserve.runtime import Event, Start, Token, TokenKind, Totals

Payload = Mapping[str, Any]


class Writer(Protocol):
    """Writes one reply: either `whole`, or by `stream` for each event and perhaps a `failure`."""

    typed_events: bool  # each streamed payload is named by its `type`; otherwise [DONE] ends them

    def whole(self, events: Sequence[Event]) -> Payload: ...

    def stream(self, event: Event) -> Iterable[Payload]: ...

    def failure(self, error: RequestError) -> Iterable[Payload]: ...


class Relaxation(TypedDict):
    """A keyword that is not enforced."""

    message: str
    param: str | None
    location: str | int | None


class PromptDetails(TypedDict):
    cached_tokens: int


class CompletionDetails(TypedDict):
    reasoning_tokens: int
    forced_tokens: int
    drafted_tokens: int
    sampled_tokens: int


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptDetails
    completion_tokens_details: CompletionDetails


class Timings(TypedDict):
    """llama-server's timings, and the two waits that come before them."""

    compile_ms: float
    queue_ms: float
    cache_n: int
    prompt_n: int
    prompt_ms: float
    prompt_per_token_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_token_ms: float
    predicted_per_second: float


class Candidate(TypedDict):
    token: str
    bytes: list[int]
    logprob: float


class Logprob(Candidate):
    top_logprobs: list[Candidate]


class TracedToken(TypedDict):
    id: int
    token: str
    bytes: list[int]
    kind: TokenKind
    logprob: float | None
    wanted: NotRequired[Candidate]
    trigger: NotRequired[bool]


def warnings(start: Start, request: GenerationFields) -> list[Relaxation]:
    return [
        {
            "message": each.message,
            "param": request.param(each.part, each.index),
            "location": each.location,
        }
        for each in start.relaxations
    ]


def usage(totals: Totals) -> Usage:
    return {
        "prompt_tokens": totals.prompt_tokens,
        "completion_tokens": totals.completion_tokens,
        "total_tokens": totals.prompt_tokens + totals.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": totals.cached_tokens},
        "completion_tokens_details": {
            "reasoning_tokens": totals.reasoning_tokens,
            "forced_tokens": totals.forced_tokens,
            "drafted_tokens": totals.drafted_tokens,
            "sampled_tokens": totals.sampled_tokens,
        },
    }


def timings(totals: Totals) -> Timings:
    prompt_n, predicted_n = totals.prompt_tokens - totals.cached_tokens, totals.completion_tokens
    prompt, predicted = totals.prompt_seconds, totals.completion_seconds
    return {
        "compile_ms": _ratio(1000 * totals.compile_seconds, 1),
        "queue_ms": _ratio(1000 * max(totals.queue_seconds), 1),
        "cache_n": totals.cached_tokens,
        "prompt_n": prompt_n,
        "prompt_ms": _ratio(1000 * prompt, 1),
        "prompt_per_token_ms": _ratio(1000 * prompt, prompt_n),
        "prompt_per_second": _ratio(prompt_n, prompt),
        "predicted_n": predicted_n,
        "predicted_ms": _ratio(1000 * predicted, 1),
        "predicted_per_token_ms": _ratio(1000 * predicted, predicted_n),
        "predicted_per_second": _ratio(predicted_n, predicted),
    }


def _ratio(amount: float, per: float) -> float:
    return round(amount / per, 3) if per else 0.0


def logprobs(tokens: Iterable[Token]) -> list[Logprob]:
    return [
        {
            **_candidate(token.piece, token.logprob),
            "top_logprobs": [_candidate(other.piece, other.logprob) for other in token.top],
        }
        for token in tokens
        if token.logprob is not None
    ]


def trace(tokens: Iterable[Token]) -> list[TracedToken]:
    return [_traced(token) for token in tokens]


def _traced(token: Token) -> TracedToken:
    traced: TracedToken = {
        "id": token.id,
        "token": token.piece.decode(errors="replace"),
        "bytes": list(token.piece),
        "kind": token.kind,
        "logprob": token.logprob,
    }
    if token.wanted:
        traced["wanted"] = _candidate(token.wanted.piece, token.wanted.logprob)
    if token.trigger:
        traced["trigger"] = True
    return traced


def _candidate(piece: bytes, logprob: float) -> Candidate:
    return {"token": piece.decode(errors="replace"), "bytes": list(piece), "logprob": logprob}
