"""A message as a series of events. One that is not streamed is what they add up to."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gramserve.protocols import replies
from gramserve.protocols.errors import Remark, RequestError
from gramserve.protocols.messages import blocks
from gramserve.protocols.messages.errors import ErrorEnvelope, error_envelope
from gramserve.protocols.messages.request import MessageRequest
from gramserve.runtime import ArgumentsDelta, CallStart, ContentDelta, Event, Piece, Start, Totals

StreamEvent = dict[str, Any]
StopReason = Literal[
    "end_turn", "max_tokens", "stop_sequence", "tool_use", "model_context_window_exceeded"
]


class TokenCount(TypedDict):
    input_tokens: int
    warnings: NotRequired[list[Remark]]


class OutputDetails(TypedDict):
    thinking_tokens: int
    forced_tokens: int
    drafted_tokens: int
    sampled_tokens: int


class MessageUsage(TypedDict):
    input_tokens: int  # less those that were read from the cache
    output_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens_details: NotRequired[OutputDetails]


class Stop(TypedDict):
    stop_reason: StopReason | None
    stop_sequence: str | None


class Outcome(TypedDict):
    usage: MessageUsage
    timings: NotRequired[replies.Timings]
    confidence: NotRequired[list[replies.ValueConfidence]]


class MessageReply(replies.Remarks, Stop, Outcome):
    id: str
    type: Literal["message"]
    role: Literal["assistant"]
    model: str
    content: list[blocks.ContentBlock]


def token_count(request: MessageRequest, tokens: int) -> TokenCount:
    count: TokenCount = {"input_tokens": tokens}
    if warnings := list(request.warnings()):
        count["warnings"] = warnings
    return count


class MessageWriter:
    """`message_start` has the warnings and notes, and `message_delta` confidence and timings."""

    typed_events = True

    def __init__(self, request: MessageRequest, request_id: str) -> None:
        self._request = request
        self._id = request_id
        self._only_caches = request.max_tokens == 0
        self._blocks: list[blocks.Block] = []

    def whole(self, events: Sequence[Event]) -> MessageReply:
        opening, *_, ending, _ = (written for event in events for written in self.stream(event))
        outcome = {name: ending[name] for name in ending if name not in ("type", "delta")}
        message: MessageReply = opening["message"] | ending["delta"] | outcome
        message["content"] = [block.snapshot() for block in self._blocks]
        return message

    def stream(self, event: Event) -> Iterator[StreamEvent]:
        match event:
            case Start():
                yield {"type": "message_start", "message": self._empty_message(event)}
            case Piece():
                self._last = Piece(0, finish_reason="length") if self._only_caches else event
                yield from self._extend(self._last)
            case Totals():
                yield from self._finish(self._last, event)

    def keep_alive(self) -> StreamEvent:
        return {"type": "ping"}

    def failure(self, error: RequestError) -> list[ErrorEnvelope]:
        return [error_envelope(error, self._id)]

    def _empty_message(self, start: Start) -> MessageReply:
        return {
            "id": f"msg_{self._id}",
            "type": "message",
            "role": "assistant",
            "model": start.model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(start.prompt_tokens, cached=0),  # the cache has not been asked yet
            **replies.remarks(start, self._request),  # type: ignore[typeddict-item]
        }

    def _extend(self, piece: Piece) -> Iterator[StreamEvent]:
        for delta in piece.deltas:
            if isinstance(delta, CallStart):
                yield from self._open(blocks.Call(delta))
                continue
            if not isinstance(delta, ArgumentsDelta):
                kind = blocks.Text if isinstance(delta, ContentDelta) else blocks.Thinking
                if not (self._blocks and isinstance(self._blocks[-1], kind)):
                    yield from self._open(kind())
            self._blocks[-1].fragments.append(delta.text)
            yield self._block_event("delta", delta=self._blocks[-1].delta(delta.text))

    def _open(self, block: blocks.Block) -> Iterator[StreamEvent]:
        yield from self._close()
        self._blocks.append(block)
        yield self._block_event("start", content_block=block.snapshot())

    def _close(self) -> Iterator[StreamEvent]:
        if self._blocks:
            for delta in self._blocks[-1].closing_deltas():
                yield self._block_event("delta", delta=delta)
            yield self._block_event("stop")

    def _block_event(self, stage: str, **fields: Any) -> StreamEvent:
        return {"type": f"content_block_{stage}", "index": len(self._blocks) - 1, **fields}

    def _finish(self, last: Piece, totals: Totals) -> Iterator[StreamEvent]:
        answered = any(not isinstance(block, blocks.Thinking) for block in self._blocks)
        if last.finish_reason != "length" and not answered:  # clients read content[-1].text
            yield from self._open(blocks.Text())
        yield from self._close()
        reason = self._stop_reason(last, totals)
        stop: Stop = {
            "stop_reason": reason,
            "stop_sequence": last.stop if reason == "stop_sequence" else None,
        }
        yield {"type": "message_delta", "delta": stop, **self._outcome(last, totals)}
        yield {"type": "message_stop"}

    def _stop_reason(self, last: Piece, totals: Totals) -> StopReason:
        if last.finish_reason == "tool_calls":
            return "tool_use"
        if last.finish_reason == "stop":
            return "end_turn" if last.stop is None else "stop_sequence"
        limit = self._request.max_tokens
        was_closed = self._request.on_limit == "close"  # which may end short of either limit
        if limit is not None and (was_closed or totals.completion_tokens >= limit):
            return "max_tokens"
        return "model_context_window_exceeded"

    def _outcome(self, last: Piece, totals: Totals) -> Outcome:
        usage = _usage(totals.prompt_tokens, totals.cached_tokens)
        if not self._only_caches:
            usage["output_tokens"] = totals.completion_tokens
            usage["output_tokens_details"] = {
                "thinking_tokens": totals.reasoning_tokens,
                "forced_tokens": totals.forced_tokens,
                "drafted_tokens": totals.drafted_tokens,
                "sampled_tokens": totals.sampled_tokens,
            }
        outcome: Outcome = {"usage": usage, "timings": replies.timings(totals)}
        if last.confidence is not None:
            outcome["confidence"] = replies.confidence(last.confidence)
        return outcome


def _usage(prompt_tokens: int, cached: int) -> MessageUsage:
    """Of a reply that has no tokens yet."""
    return {
        "input_tokens": prompt_tokens - cached,
        "output_tokens": 0,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
    }
