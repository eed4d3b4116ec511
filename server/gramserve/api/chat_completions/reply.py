"""A chat completion, whole or in chunks."""

from collections.abc import AsyncGenerator
from functools import partial
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from gramserve import chat
from gramserve.api import chunks, reports
from gramserve.api.generation import FinishReason, Generation, Piece
from gramserve.api.job import Job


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
    content: list[reports.Logprob]


class _Choice(TypedDict):
    index: int
    finish_reason: FinishReason | None
    logprobs: ChatLogprobs | None
    trace: NotRequired[list[reports.TracedToken]]


class ChatChoice(_Choice):
    message: AssistantMessage


class ChunkChoice(_Choice):
    delta: dict[str, object]


ChatCompletion = chunks.Completion[ChatChoice]


async def whole(generation: Generation) -> ChatCompletion:
    write = partial(_whole_choice, generation.job)
    return await chunks.whole(generation, "chatcmpl", "chat.completion", write)


def streamed(generation: Generation) -> AsyncGenerator[chunks.Completion[ChunkChoice]]:
    openings: list[ChunkChoice] = [
        {
            "index": index,
            "finish_reason": None,
            "logprobs": None,
            "delta": {"role": "assistant", "content": ""},
        }
        for index in range(generation.choices)
    ]
    write = partial(_chunk_choice, generation.job)
    return chunks.streamed(generation, "chatcmpl", "chat.completion.chunk", write, openings)


def _whole_choice(job: Job, piece: Piece) -> ChatChoice:
    starts, arguments = _calls(piece)
    content = piece.content() or (None if starts else "")
    message: AssistantMessage = {"role": "assistant", "content": content}
    if reasoning := piece.reasoning():
        message["reasoning_content"] = reasoning
    if starts:
        message["tool_calls"] = [_call(start, arguments[index]) for index, start in starts.items()]
    return {**_choice(job, piece), "message": message}


def _chunk_choice(job: Job, piece: Piece) -> ChunkChoice:
    starts, arguments = _calls(piece)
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
    return {**_choice(job, piece), "delta": {name: part for name, part in delta.items() if part}}


def _choice(job: Job, piece: Piece) -> _Choice:
    choice: _Choice = {
        "index": piece.choice,
        "finish_reason": piece.finish_reason,
        "logprobs": None if job.logprobs is None else {"content": reports.logprobs(piece.tokens)},
    }
    if job.trace:
        choice["trace"] = reports.trace(piece.tokens)
    return choice


def _calls(piece: Piece) -> tuple[dict[int, chat.CallStart], dict[int, str]]:
    """The calls that start in a piece, and the arguments of each call that it touches."""
    starts = {}
    fragments: dict[int, list[str]] = {}
    for delta in piece.deltas:
        if isinstance(delta, chat.CallStart):
            starts[delta.index] = delta
            fragments[delta.index] = []
        elif isinstance(delta, chat.ArgumentsDelta):
            fragments.setdefault(delta.index, []).append(delta.text)
    return starts, {index: "".join(texts) for index, texts in fragments.items()}


def _call(start: chat.CallStart, arguments: str) -> ToolCall:
    function: FunctionCall = {"name": start.name, "arguments": arguments}
    return {"id": start.id, "type": "function", "function": function}
