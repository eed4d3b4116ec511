"""What a reply tells about itself, in the shapes that endpoints share."""

from collections.abc import Iterable, Sequence
from typing import NotRequired

from typing_extensions import TypedDict

from gramserve import engine
from gramserve.engine.events import TokenKind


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


def usage(finishes: Sequence[engine.Finish], n: int, reasoning_tokens: int) -> Usage:
    """Totals over a request's choices, in order. The `n` choices of a prompt count it once."""
    counts = [finish.usage for finish in finishes]
    by_prompt = [counts[start : start + n] for start in range(0, len(counts), n)]
    prompt_tokens = sum(group[0].prompt_tokens for group in by_prompt)
    cached_tokens = sum(min(count.cached_tokens for count in group) for group in by_prompt)
    completion_tokens = sum(count.completion_tokens for count in counts)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
        "completion_tokens_details": {
            "reasoning_tokens": min(reasoning_tokens, completion_tokens),
            "forced_tokens": sum(count.forced_tokens for count in counts),
            "drafted_tokens": sum(count.drafted_tokens for count in counts),
            "sampled_tokens": sum(count.sampled_tokens for count in counts),
        },
    }


def timings(finishes: Sequence[engine.Finish], totals: Usage, compile_seconds: float) -> Timings:
    """With several choices, each stretch is the longest that any of them took."""
    cached = totals["prompt_tokens_details"]["cached_tokens"]
    prompt_n, predicted_n = totals["prompt_tokens"] - cached, totals["completion_tokens"]
    prompt = max(finish.timings.prompt_seconds for finish in finishes)
    predicted = max(finish.timings.completion_seconds for finish in finishes)
    return {
        "compile_ms": _ratio(1000 * compile_seconds, 1),
        "queue_ms": _ratio(1000 * max(finish.timings.queue_seconds for finish in finishes), 1),
        "cache_n": cached,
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


def logprobs(tokens: Iterable[engine.Token]) -> list[Logprob]:
    return [
        {
            **_candidate(token.piece, token.logprob),
            "top_logprobs": [_candidate(other.piece, other.logprob) for other in token.top],
        }
        for token in tokens
        if token.logprob is not None
    ]


def trace(tokens: Iterable[engine.Token]) -> list[TracedToken]:
    return [_traced(token) for token in tokens]


def _traced(token: engine.Token) -> TracedToken:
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
