"""A response as a series of events. One that is not streamed is its last event's response."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gramserve.protocols import replies
from gramserve.protocols.errors import RequestError
from gramserve.protocols.formats import SchemaFormat
from gramserve.protocols.responses import output
from gramserve.protocols.responses.output import StreamEvent
from gramserve.protocols.responses.request import ResponseRequest
from gramserve.protocols.responses.tools import HostedTool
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
    output: list[output.OutputItem]
    usage: ResponseUsage | None
    instructions: str | None
    max_output_tokens: int | None
    metadata: dict[str, str]
    parallel_tool_calls: bool
    previous_response_id: str | None
    reasoning: dict[str, Any]
    store: bool
    temperature: float
    text: dict[str, Any]
    tool_choice: str | dict[str, Any]
    tools: list[dict[str, Any]]
    top_p: float
    truncation: Literal["auto", "disabled"]
    confidence: NotRequired[list[replies.ValueConfidence]]
    timings: NotRequired[replies.Timings]


class TokenCount(replies.Remarks):
    object: Literal["response.input_tokens"]
    input_tokens: int


def token_count(request: ResponseRequest, tokens: int) -> TokenCount:
    count: TokenCount = {"object": "response.input_tokens", "input_tokens": tokens}
    if warnings := list(request.warnings()):
        count["warnings"] = warnings
    return count


class ResponseWriter:
    typed_events = True

    def __init__(self, request: ResponseRequest, request_id: str) -> None:
        self._request = request
        self._id = output.new_id("resp")  # not the request's, which is logged
        self._tools = [t.model_dump() for t in request.tools if not isinstance(t, HostedTool)]
        self._numbers = itertools.count()
        self._items: list[output.Item] = []
        self._logprobs: list[replies.Logprob] = []  # of text that the parser still holds back

    def whole(self, events: Sequence[Event]) -> Response:
        *_, last = (written for event in events for written in self._written(event))
        response: Response = last["response"]
        return response

    def stream(self, event: Event) -> Iterator[StreamEvent]:
        return map(self._numbered, self._written(event))

    def final(self, totals: Totals) -> Response:
        """What the last event will hold, once all before `totals` have been streamed."""
        response = self._response(self._outcome())
        response["usage"] = _usage(replies.usage(totals))
        response["timings"] = replies.timings(totals)
        if self._last.confidence is not None:
            response["confidence"] = replies.confidence(self._last.confidence)
        return response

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
                self._start, self._remarks = event, replies.remarks(event, self._request)
                yield {"type": "response.created", "response": self._response("in_progress")}
                yield {"type": "response.in_progress", "response": self._response("in_progress")}
            case Piece():
                self._last = event
                yield from self._extend(event)
                if event.finish_reason:
                    yield from self._close_last_item()
            case Totals():
                response = self.final(event)
                yield {"type": f"response.{response['status']}", "response": response}

    def _extend(self, piece: Piece) -> Iterator[StreamEvent]:
        self._logprobs += replies.logprobs(piece.tokens)
        for delta in piece.deltas:
            if isinstance(delta, CallStart):
                offer = self._request.toolbox.shown[delta.name]
                new_call = output.CALLS[offer.definition.type]
                yield from self._open(new_call(len(self._items), delta.id, offer))
                continue
            if not isinstance(delta, ArgumentsDelta):
                kind = output.Message if isinstance(delta, ContentDelta) else output.Reasoning
                if not (self._items and isinstance(self._items[-1], kind)):
                    yield from self._open(kind(len(self._items)))
            yield from self._items[-1].extend(delta.text, self._logprobs)
            self._logprobs = []

    def _open(self, item: output.Item) -> Iterator[StreamEvent]:
        if self._items:
            yield from self._items[-1].close("completed")
        self._items.append(item)
        yield from item.open()

    def _close_last_item(self) -> Iterator[StreamEvent]:
        status = self._outcome()
        answered = any(not isinstance(item, output.Reasoning) for item in self._items)
        if status == "completed" and not answered:  # to clients, no message is not an empty one
            yield from self._open(output.Message(len(self._items)))
            yield from self._items[-1].extend("", [])
        if self._items:
            yield from self._items[-1].close(status)

    def _outcome(self) -> Literal["completed", "incomplete"]:
        return "incomplete" if self._last.finish_reason == "length" else "completed"

    def _response(self, status: ResponseStatus) -> Response:
        request, start = self._request, self._start
        choice, limit = request.tool_choice, request.max_output_tokens
        chosen = choice if isinstance(choice, str) else choice.model_dump(exclude_unset=True)
        cut_short = {"reason": "max_output_tokens"} if status == "incomplete" else None
        return {
            "id": self._id,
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
            "previous_response_id": request.previous_response_id,
            "reasoning": {"effort": request.thinking_effort()},
            "store": request.is_stored,
            "temperature": start.sampling.temperature,
            "text": {"format": _format(request)},
            "tool_choice": chosen,
            "tools": self._tools,
            "top_p": start.sampling.top_p,
            "truncation": request.truncation,
            **self._remarks,  # type: ignore[typeddict-item]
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
