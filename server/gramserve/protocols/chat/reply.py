"""A chat completion, whole or in chunks."""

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


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]


class ChatLogprobs(TypedDict):
    content: list[replies.Logprob]


class _Choice(TypedDict):
    index: int
    finish_reason: FinishReason | None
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

    def whole_choice(self, piece: Piece) -> ChatChoice:
        starts, arguments = _starts(piece), piece.arguments()
        content = piece.content() or (None if starts else "")
        message: AssistantMessage = {"role": "assistant", "content": content}
        if reasoning := piece.reasoning():
            message["reasoning_content"] = reasoning
        if starts:
            message["tool_calls"] = [
                _call(start, arguments[index]) for index, start in starts.items()
            ]
        return {**self._choice(piece), "message": message}

    def opening_chunk(self, choice: int) -> ChunkChoice:
        delta: dict[str, object] = {"role": "assistant", "content": ""}
        return {"index": choice, "finish_reason": None, "logprobs": None, "delta": delta}

    def chunk_choice(self, piece: Piece) -> ChunkChoice:
        starts, arguments = _starts(piece), piece.arguments()
        calls = [
            {"index": index, **_call(starts[index], text)}
            if index in starts
            else {"index": index, "function": {"arguments": text}}
            for index, text in arguments.items()
        ]
        delta = {
            "reasoning_content": piece.reasoning(),
            "content": piece.content(),
            "tool_calls": calls,
        }
        return {**self._choice(piece), "delta": {key: part for key, part in delta.items() if part}}

    def _choice(self, piece: Piece) -> _Choice:
        choice: _Choice = {
            "index": piece.choice,
            "finish_reason": piece.finish_reason,
            "logprobs": None,
        }
        if self._request.logprobs:
            choice["logprobs"] = {"content": replies.logprobs(piece.tokens)}
        if self._request.trace:
            choice["trace"] = replies.trace(piece.tokens)
        if piece.confidence is not None:
            choice["confidence"] = replies.confidence(piece.confidence)
        return choice


def _starts(piece: Piece) -> dict[int, CallStart]:
    return {delta.index: delta for delta in piece.deltas if isinstance(delta, CallStart)}


def _call(start: CallStart, arguments: str) -> ToolCall:
    function: FunctionCall = {"name": start.name, "arguments": arguments}
    return {"id": start.id, "type": "function", "function": function}
