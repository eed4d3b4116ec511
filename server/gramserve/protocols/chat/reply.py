"""A chat completion, whole or in chunks."""

from collections.abc import Iterator
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gramserve.protocols import replies
from gramserve.protocols.chat.request import ChatRequest
from gramserve.protocols.replies import ChoicesWriter, Completion
from gramserve.runtime import CallStart, FinishReason, Piece


class FunctionCall(TypedDict):
    name: str
    arguments: str


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class CustomInput(TypedDict):
    name: str
    input: str


class CustomCall(TypedDict):
    id: str
    type: Literal["custom"]
    custom: CustomInput


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall | CustomCall]]
    function_call: NotRequired[FunctionCall]


class ChatLogprobs(TypedDict):
    content: list[replies.Logprob]


class _Choice(TypedDict):
    index: int
    finish_reason: FinishReason | Literal["function_call"] | None
    logprobs: ChatLogprobs | None
    trace: NotRequired[list[replies.TracedToken]]
    confidence: NotRequired[list[replies.ValueConfidence]]


class ChatChoice(_Choice):
    message: AssistantMessage


class ChunkChoice(_Choice):
    delta: dict[str, object]


ChatCompletion = Completion[ChatChoice]


class ChatWriter(ChoicesWriter[ChatChoice, ChunkChoice]):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    _request: ChatRequest

    def __init__(self, request: ChatRequest, request_id: str) -> None:
        super().__init__(request, request_id)
        self._custom_tools = request.custom_names()
        self._calls: dict[tuple[int, int], CallStart] = {}  # by choice and index

    def whole_choice(self, piece: Piece) -> ChatChoice:
        starts, arguments = _starts(piece), piece.arguments()
        content = piece.content() or (None if starts else "")
        message: AssistantMessage = {"role": "assistant", "content": content}
        if reasoning := piece.reasoning():
            message["reasoning_content"] = reasoning
        if starts and self._request.functions:
            message["function_call"] = {"name": starts[0].name, "arguments": arguments[0]}
        elif starts:
            message["tool_calls"] = [
                self._call(start, arguments[index]) for index, start in starts.items()
            ]
        return {**self._choice(piece), "message": message}

    def opening_chunk(self, choice: int) -> ChunkChoice:
        delta: dict[str, object] = {"role": "assistant", "content": ""}
        return {"index": choice, "finish_reason": None, "logprobs": None, "delta": delta}

    def chunk_choice(self, piece: Piece) -> ChunkChoice:
        calls = list(self._call_deltas(piece))
        delta: dict[str, object] = {
            "reasoning_content": piece.reasoning(),
            "content": piece.content(),
        }
        if calls and self._request.functions:
            delta["function_call"] = calls[0]["function"]
        else:
            delta["tool_calls"] = calls
        return {**self._choice(piece), "delta": {key: part for key, part in delta.items() if part}}

    def _call_deltas(self, piece: Piece) -> Iterator[dict[str, object]]:
        starts = _starts(piece)
        for index, text in piece.arguments().items():
            if index in starts:
                self._calls[piece.choice, index] = starts[index]
                yield {"index": index, **self._call(starts[index], text)}
            elif self._calls[piece.choice, index].name in self._custom_tools:
                yield {"index": index, "custom": {"input": text}}
            else:
                yield {"index": index, "function": {"arguments": text}}

    def _call(self, start: CallStart, text: str) -> ToolCall | CustomCall:
        if start.name in self._custom_tools:
            return {"id": start.id, "type": "custom", "custom": {"name": start.name, "input": text}}
        function: FunctionCall = {"name": start.name, "arguments": text}
        return {"id": start.id, "type": "function", "function": function}

    def _choice(self, piece: Piece) -> _Choice:
        choice: _Choice = {
            "index": piece.choice,
            "finish_reason": piece.finish_reason,
            "logprobs": None,
        }
        if self._request.functions and piece.finish_reason == "tool_calls":
            choice["finish_reason"] = "function_call"
        if self._request.logprobs:
            choice["logprobs"] = {"content": replies.logprobs(piece.tokens)}
        if self._request.trace:
            choice["trace"] = replies.trace(piece.tokens)
        if piece.confidence is not None:
            choice["confidence"] = replies.confidence(piece.confidence)
        return choice


def _starts(piece: Piece) -> dict[int, CallStart]:
    return {delta.index: delta for delta in piece.deltas if isinstance(delta, CallStart)}
