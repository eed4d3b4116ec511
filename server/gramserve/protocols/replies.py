"""What the protocols' replies share: how one is written, and what it tells about itself."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NotRequired, Protocol, TypeVar

from typing_extensions import TypedDict

from gramserve import runtime
from gramserve.protocols.errors import ErrorBody, Remark, RequestError
from gramserve.protocols.fields import GenerationFields
from gramserve.runtime import Confidence, Event, Piece, Start, Token, TokenKind, Totals

Payload = Mapping[str, Any]

Choice = TypeVar("Choice")
Chunk = TypeVar("Chunk")
T = TypeVar("T")


class Writer(Protocol):
    """Writes one reply: either `whole`, or by `stream` for each event and perhaps a `failure`."""

    typed_events: bool  # each streamed payload is named by its `type`; otherwise [DONE] ends them

    def whole(self, events: Sequence[Event]) -> Payload: ...

    def stream(self, event: Event) -> Iterable[Payload]: ...

    def keep_alive(self) -> Payload:
        """Says nothing new. Agents time out on a silent stream, and do not count its comments."""

    def failure(self, error: RequestError) -> Iterable[Payload]: ...


class WrittenObject(dict[str, Any]):
    """Is sent as the model wrote it. Through a float, a long number would leave its schema."""

    def __init__(self, text: str) -> None:
        super().__init__(json.loads(text))
        self.text = text


class Remarks(TypedDict, total=False):
    warnings: list[Remark]
    notes: list[Remark]


class ValueConfidence(TypedDict):
    path: str
    call: NotRequired[int]
    probability: float
    overruled: bool
    wanted: NotRequired[str]
    options: NotRequired[dict[str, float]]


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


def remarks(start: Start, request: GenerationFields) -> Remarks:
    def placed(remark: runtime.Remark) -> Remark:
        param = request.param(remark.part, remark.index)
        return {"message": remark.message, "param": param, "location": remark.location}

    found: Remarks = {}
    if warnings := [*request.warnings(), *map(placed, start.warnings)]:
        found["warnings"] = warnings
    if start.notes:
        found["notes"] = list(map(placed, start.notes))
    return found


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


def confidence(values: Iterable[Confidence]) -> list[ValueConfidence]:
    return [_value_confidence(value) for value in values]


def _value_confidence(value: Confidence) -> ValueConfidence:
    entry: ValueConfidence = {
        "path": value.path,
        "probability": value.probability,
        "overruled": value.wanted is not None,
    }
    if value.call is not None:
        entry["call"] = value.call
    if value.wanted is not None:
        entry["wanted"] = value.wanted
    if value.options is not None:
        entry["options"] = dict(value.options)
    return entry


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


class Completion(Remarks, Generic[Choice]):
    id: str
    object: str
    created: int
    model: str
    choices: list[Choice]
    usage: NotRequired[Usage]
    timings: NotRequired[Timings]


class ChoicesWriter(ABC, Generic[Choice, Chunk]):
    """For a reply that is a list of choices, as in chat and text completions.

    A stream's first chunk has the warnings and notes, and its last one the timings.
    """

    typed_events = False
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, request: GenerationFields, request_id: str) -> None:
        self._request = request
        self._id = f"{self.id_prefix}-{request_id}"

    @abstractmethod
    def whole_choice(self, piece: Piece) -> Choice: ...

    @abstractmethod
    def chunk_choice(self, piece: Piece) -> Chunk: ...

    def opening_chunk(self, choice: int) -> Chunk | None:
        return None

    def whole(self, events: Sequence[Event]) -> Completion[Choice]:
        start, *pieces, totals = events
        assert isinstance(start, Start) and isinstance(totals, Totals)
        self._begin(start)
        joined = [Piece(choice) for choice in range(start.choices)]
        for piece in pieces:
            assert isinstance(piece, Piece)
            joined[piece.choice].extend(piece)
        reply = self._envelope(self.whole_object, *map(self.whole_choice, joined))
        reply["usage"], reply["timings"] = usage(totals), timings(totals)
        return reply

    def stream(self, event: Event) -> Iterator[Completion[Chunk]]:
        match event:
            case Start():
                self._begin(event)
                for opening in filter(None, map(self.opening_chunk, range(event.choices))):
                    yield self._envelope(self.chunk_object, opening)
            case Piece():
                self._last = self._envelope(self.chunk_object, self.chunk_choice(event))
                if event.finish_reason:
                    self._unfinished.remove(event.choice)
                if self._unfinished:  # otherwise it waits for the timings
                    yield self._last
            case Totals():
                if self._request.stream_options.include_usage:
                    yield self._last
                    self._last = self._envelope(self.chunk_object)
                    self._last["usage"] = usage(event)
                self._last["timings"] = timings(event)
                yield self._last

    def keep_alive(self) -> Completion[Chunk]:
        nothing_more = Piece(min(self._unfinished, default=0))
        return self._envelope(self.chunk_object, self.chunk_choice(nothing_more))

    def failure(self, error: RequestError) -> list[ErrorBody]:
        return [error.body()]

    def _begin(self, start: Start) -> None:
        self._start = start
        self._unfinished = set(range(start.choices))
        self._unsent_remarks = remarks(start, self._request)

    def _envelope(self, kind: str, *choices: T) -> Completion[T]:
        envelope: Completion[T] = {
            "id": self._id,
            "object": kind,
            "created": self._start.created,
            "model": self._start.model,
            "choices": list(choices),
            **self._unsent_remarks,  # type: ignore[typeddict-item]
        }
        self._unsent_remarks = {}
        return envelope
