"""A response as a series of events. One that is not streamed is its last event's response."""

import itertools
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gramserve import chat
from gramserve.api import reports
from gramserve.api.errors import ApiError
from gramserve.api.formats import SchemaFormat
from gramserve.api.generation import Generation, Piece, Totals
from gramserve.api.responses import items
from gramserve.api.responses.items import Event
from gramserve.api.responses.request import ResponseRequest

ResponseStatus = Literal["in_progress", "completed", "incomplete", "failed"]


class InputDetails(reports.PromptDetails):
    cache_write_tokens: int


class ResponseUsage(TypedDict):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: InputDetails
    output_tokens_details: reports.CompletionDetails


class Response(TypedDict):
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
    warnings: NotRequired[list[reports.Relaxation]]
    timings: NotRequired[reports.Timings]


class ResponseWriter:
    def __init__(self, request: ResponseRequest, generation: Generation) -> None:
        self._request = request
        self._generation = generation
        self._numbers = itertools.count()
        self._items: list[items.Item] = []
        self._logprobs: list[reports.Logprob] = []  # of text that the parser still holds back

    async def whole(self) -> Response:
        async for event in self._events():
            last = event
        response: Response = last["response"]
        return response

    async def streamed(self) -> AsyncGenerator[Event]:
        async for event in self._events():
            yield self._numbered(event)

    def failure(self, error: ApiError) -> list[Event]:
        """Some clients read the error's fields from the event, and others from its `error`."""
        response = self._response("failed")
        response["error"] = {"code": "server_error", "message": error.message}
        fields = {"code": error.code, "message": error.message, "param": error.param}
        return [
            self._numbered({"type": "error", **fields, **error.body()}),
            self._numbered({"type": "response.failed", "response": response}),
        ]

    def _numbered(self, event: Event) -> Event:
        return event | {"sequence_number": next(self._numbers)}

    async def _events(self) -> AsyncGenerator[Event]:
        yield {"type": "response.created", "response": self._response("in_progress")}
        yield {"type": "response.in_progress", "response": self._response("in_progress")}
        status: items.Status = "completed"
        async for happened in self._generation.events():
            if isinstance(happened, Totals):
                events = self._finish(status, happened)
            else:
                status = "incomplete" if happened.finish_reason == "length" else "completed"
                events = self._write(happened)
            for event in events:
                yield event

    def _write(self, piece: Piece) -> Iterator[Event]:
        self._logprobs += reports.logprobs(piece.tokens)
        for delta in piece.deltas:
            if isinstance(delta, chat.CallStart):
                yield from self._open(items.Call(*self._place(), delta))
                continue
            if not isinstance(delta, chat.ArgumentsDelta):
                kind = items.Message if isinstance(delta, chat.ContentDelta) else items.Reasoning
                if not (self._items and isinstance(self._items[-1], kind)):
                    yield from self._open(kind(*self._place()))
            yield self._items[-1].extend(delta.text, self._logprobs)
            self._logprobs = []

    def _place(self) -> tuple[str, int]:
        return self._generation.exchange.id, len(self._items)

    def _open(self, item: items.Item) -> Iterator[Event]:
        if self._items:
            yield from self._items[-1].close("completed")
        self._items.append(item)
        yield from item.open()

    def _finish(self, status: items.Status, totals: Totals) -> Iterator[Event]:
        answered = any(not isinstance(item, items.Reasoning) for item in self._items)
        if status == "completed" and not answered:  # to clients, no message is not an empty one
            yield from self._open(items.Message(*self._place()))
            yield self._items[-1].extend("", [])
        if self._items:
            yield from self._items[-1].close(status)
        response = self._response(status)
        response["usage"], response["timings"] = _usage(totals.usage), totals.timings
        yield {"type": f"response.{status}", "response": response}

    def _response(self, status: ResponseStatus) -> Response:
        request, generation = self._request, self._generation
        choice, limit = request.tool_choice, request.max_output_tokens
        cut_short = {"reason": "max_output_tokens"} if status == "incomplete" else None
        response: Response = {
            "id": f"resp_{generation.exchange.id}",
            "object": "response",
            "created_at": generation.created,
            "model": generation.model_name,
            "status": status,
            "error": None,
            "incomplete_details": cut_short,
            "output": [item.snapshot() for item in self._items],
            "usage": None,
            "instructions": request.instructions,
            "max_output_tokens": None if limit == -1 else limit,
            "metadata": request.metadata,
            "parallel_tool_calls": request.parallel_tool_calls,
            "reasoning": dict(request.reasoning),
            "temperature": request.temperature,
            "text": {"format": _format(request)},
            "tool_choice": choice if isinstance(choice, str) else choice.model_dump(),
            "tools": [dict(tool) for tool in request.tools],
            "top_p": request.top_p,
        }
        if generation.warnings:
            response["warnings"] = generation.warnings
        return response


def _format(request: ResponseRequest) -> dict[str, Any]:
    """The request's format, as far as OpenAI's types can express it."""
    given = request.text.format
    if isinstance(given, SchemaFormat) and isinstance(given.json_schema.json_schema, dict):
        named = given.json_schema
        fields = {"name": named.name, "schema": named.json_schema, "strict": named.strict}
        return {"type": "json_schema", **fields}
    return {"type": "json_object" if given and given.type == "json_object" else "text"}


def _usage(usage: reports.Usage) -> ResponseUsage:
    return {
        "input_tokens": usage["prompt_tokens"],
        "output_tokens": usage["completion_tokens"],
        "total_tokens": usage["total_tokens"],
        "input_tokens_details": {**usage["prompt_tokens_details"], "cache_write_tokens": 0},
        "output_tokens_details": usage["completion_tokens_details"],
    }
