"""A response as a series of events. One that is not streamed is its last event's response."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gramserve.protocols import replies
from gramserve.protocols.errors import RequestError
from gramserve.protocols.formats import SchemaFormat
from gramserve.protocols.responses import items
from gramserve.protocols.responses.items import StreamEvent
from gramserve.protocols.responses.request import ResponseRequest
from gramserve.runtime import ArgumentsDelta, CallStart, ContentDelta, Event, Piece, Start, Totals

ResponseStatus = Literal["in_progress", "completed", "incomplete", "failed"]


class InputDetails(replies.PromptDetails):
    cache_write_tokens: int


class ResponseUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: InputDetails
    output_tokens_details: replies.CompletionDetails


class Response(replies.Remarks):
    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: ResponseStatus
    error: dict[str, str] | None
    incomplete_details: dict[str, str] | None
    output: list[items.OutputItem]
    usage: ResponseUsage | None
    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    reasoning: dict[str, Any]
    temperature: float
    text: dict[str, Any]
    tool_choice: str | dict[str, Any]
    tools: list[dict[str, Any]]
    top_p: float
    confidence: NotRequired[list[replies.ValueConfidence]]
    timings: NotRequired[replies.Timings]


class ResponseWriter:
    typed_events = True

    def __init__(self, request: ResponseRequest, request_id: str) -> None:
        self._request = request
        self._id = request_id
        self._numbers = itertools.count()
        self._items: list[items.Item] = []
        self._logprobs: list[replies.Logprob] = []  # of text that the parser still holds back

    def whole(self, events: Sequence[Event]) -> Response:
        *_, last = (written for event in events for written in self._written(event))
        response: Response = last["response"]
        return response

    def stream(self, event: Event) -> Iterator[StreamEvent]:
        return map(self._numbered, self._written(event))

    def keep_alive(self) -> StreamEvent:
        response = self._response("in_progress")
        return self._numbered({"type": "response.in_progress", "response": response})

    def failure(self, error: RequestError) -> list[StreamEvent]:
        """Some clients read the error's fields from the event, and others from its `error`."""
        response = self._response("failed")
        response["error"] = {"code": "server_error", "message": error.message}
        fields = {"code": error.code, "message": error.message, "param": error.param}
        return [
            self._numbered({"type": "error", **fields, **error.body()}),
            self._numbered({"type": "response.failed", "response": response}),
        ]

    def _numbered(self, event: StreamEvent) -> StreamEvent:
        return event | {"sequence_number": next(self._numbers)}

    def _written(self, event: Event) -> Iterator[StreamEvent]:
        match event:
            case Start():
                self._start = event
                yield {"type": "response.created", "response": self._response("in_progress")}
                yield {"type": "response.in_progress", "response": self._response("in_progress")}
            case Piece():
                self._last = event
                yield from self._extend(event)
            case Totals():
                yield from self._finish(self._last, event)

    def _extend(self, piece: Piece) -> Iterator[StreamEvent]:
        self._logprobs += replies.logprobs(piece.tokens)
        for delta in piece.deltas:
            if isinstance(delta, CallStart):
                yield from self._open(items.Call(*self._place(), delta))
                continue
            if not isinstance(delta, ArgumentsDelta):
                kind = items.Message if isinstance(delta, ContentDelta) else items.Reasoning
                if not (self._items and isinstance(self._items[-1], kind)):
                    yield from self._open(kind(*self._place()))
            yield self._items[-1].extend(delta.text, self._logprobs)
            self._logprobs = []

    def _place(self) -> tuple[str, int]:
        return self._id, len(self._items)

    def _open(self, item: items.Item) -> Iterator[StreamEvent]:
        if self._items:
            yield from self._items[-1].close("completed")
        self._items.append(item)
        yield from item.open()

    def _finish(self, last: Piece, totals: Totals) -> Iterator[StreamEvent]:
        status: items.Status = "incomplete" if last.finish_reason == "length" else "completed"
        answered = any(not isinstance(item, items.Reasoning) for item in self._items)
        if status == "completed" and not answered:  # to clients, no message is not an empty one
            yield from self._open(items.Message(*self._place()))
            yield self._items[-1].extend("", [])
        if self._items:
            yield from self._items[-1].close(status)
        response = self._response(status)
        response["usage"], response["timings"] = (
            _usage(replies.usage(totals)),
            replies.timings(totals),
        )
        if last.confidence is not None:
            response["confidence"] = replies.confidence(last.confidence)
        yield {"type": f"response.{status}", "response": response}

    def _response(self, status: ResponseStatus) -> Response:
        request, start = self._request, self._start
        choice, limit = request.tool_choice, request.max_output_tokens
        cut_short = {"reason": "max_output_tokens"} if status == "incomplete" else None
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": start.created,
            "model": start.model,
            "status": status,
            "error": None,
            "incomplete_details": cut_short,
            "output": [item.snapshot() for item in self._items],
            "usage": None,
            "instructions": request.instructions,
            "max_output_tokens": None if limit == -1 else limit,
            "metadata": request.metadata,
            "parallel_tool_calls": request.parallel_tool_calls,
            "reasoning": {"effort": request.thinking_effort()},
            "temperature": start.sampling.temperature,
            "text": {"format": _format(request)},
            "tool_choice": choice if isinstance(choice, str) else choice.model_dump(),
            "tools": [dict(tool) for tool in request.tools],
            "top_p": start.sampling.top_p,
            **replies.remarks(start, request),  # type: ignore[typeddict-item]
        }


def _format(request: ResponseRequest) -> dict[str, Any]:
    """The request's format, as far as OpenAI's types can express it."""
    given = request.text.format
    if isinstance(given, SchemaFormat) and isinstance(given.json_schema.json_schema, dict):
        named = given.json_schema
        fields = {"name": named.name, "schema": named.json_schema, "strict": named.strict}
        return {"type": "json_schema", **fields}
    return {"type": "json_object" if given and given.type == "json_object" else "text"}


def _usage(usage: replies.Usage) -> ResponseUsage:
    return {
        "input_tokens": usage["prompt_tokens"],
        "output_tokens": usage["completion_tokens"],
        "total_tokens": usage["total_tokens"],
        "input_tokens_details": {**usage["prompt_tokens_details"], "cache_write_tokens": 0},
        "output_tokens_details": usage["completion_tokens_details"],
    }
