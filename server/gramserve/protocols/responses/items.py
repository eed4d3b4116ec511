"""A response's output items, and the events that open, extend and close each kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

from typing_extensions import TypedDict

from gramserve.protocols import replies
from gramserve.runtime import CallStart

StreamEvent = dict[str, Any]
Status = Literal["in_progress", "completed", "incomplete"]


class OutputText(TypedDict):
    type: Literal["output_text"]
    text: str
    annotations: list[None]
    logprobs: list[replies.Logprob]


class OutputMessage(TypedDict):
    type: Literal["message"]
    id: str
    status: Status
    role: Literal["assistant"]
    content: list[OutputText]


class ReasoningText(TypedDict):
    type: Literal["reasoning_text"]
    text: str


class OutputReasoning(TypedDict):
    type: Literal["reasoning"]
    id: str
    status: Status
    summary: list[None]
    content: list[ReasoningText]


class OutputCall(TypedDict):
    type: Literal["function_call"]
    id: str
    status: Status
    call_id: str
    name: str
    arguments: str


OutputItem = OutputMessage | OutputReasoning | OutputCall


class Item(ABC):
    """An output item that is being written. Every event holds a copy, never shared state."""

    prefix: str  # of its id

    def __init__(self, response_id: str, index: int) -> None:
        self._id = f"{self.prefix}_{response_id}_{index}"
        self._index = index
        self._status: Status = "in_progress"
        self._fragments: list[str] = []

    @abstractmethod
    def snapshot(self) -> OutputItem: ...

    def open(self) -> Iterator[StreamEvent]:
        yield self._item_event("added")

    @abstractmethod
    def extend(self, text: str, logprobs: list[replies.Logprob]) -> StreamEvent: ...

    def close(self, status: Status) -> Iterator[StreamEvent]:
        self._status = status
        yield self._item_event("done")

    @property
    def _text(self) -> str:
        return "".join(self._fragments)

    def _item_event(self, stage: str) -> StreamEvent:
        kind = f"response.output_item.{stage}"
        return {"type": kind, "output_index": self._index, "item": self.snapshot()}

    def _event(self, kind: str, **fields: Any) -> StreamEvent:
        place = {"item_id": self._id, "output_index": self._index}
        return {"type": f"response.{kind}", **place, **fields}


class _Written(Item):
    """An item whose text is in one content part."""

    def open(self) -> Iterator[StreamEvent]:
        yield from super().open()
        yield self._event("content_part.added", content_index=0, part=self._part())

    def close(self, status: Status) -> Iterator[StreamEvent]:
        yield self._text_done()
        yield self._event("content_part.done", content_index=0, part=self._part())
        yield from super().close(status)

    @abstractmethod
    def _part(self) -> OutputText | ReasoningText: ...

    @abstractmethod
    def _text_done(self) -> StreamEvent: ...


class Message(_Written):
    prefix = "msg"

    def __init__(self, response_id: str, index: int) -> None:
        super().__init__(response_id, index)
        self._logprobs: list[replies.Logprob] = []

    def snapshot(self) -> OutputMessage:
        return {
            "type": "message",
            "id": self._id,
            "status": self._status,
            "role": "assistant",
            "content": [self._part()] if self._fragments else [],
        }

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> StreamEvent:
        self._fragments.append(text)
        self._logprobs += logprobs
        return self._event("output_text.delta", content_index=0, delta=text, logprobs=logprobs)

    def _text_done(self) -> StreamEvent:
        logprobs = list(self._logprobs)
        return self._event("output_text.done", content_index=0, text=self._text, logprobs=logprobs)

    def _part(self) -> OutputText:
        logprobs = list(self._logprobs)
        return {"type": "output_text", "text": self._text, "annotations": [], "logprobs": logprobs}


class Reasoning(_Written):
    prefix = "rs"

    def snapshot(self) -> OutputReasoning:
        return {
            "type": "reasoning",
            "id": self._id,
            "status": self._status,
            "summary": [],
            "content": [self._part()] if self._fragments else [],
        }

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> StreamEvent:
        self._fragments.append(text)
        return self._event("reasoning_text.delta", content_index=0, delta=text)

    def _text_done(self) -> StreamEvent:
        return self._event("reasoning_text.done", content_index=0, text=self._text)

    def _part(self) -> ReasoningText:
        return {"type": "reasoning_text", "text": self._text}


class Call(Item):
    prefix = "fc"

    def __init__(self, response_id: str, index: int, start: CallStart) -> None:
        super().__init__(response_id, index)
        self._start = start

    def snapshot(self) -> OutputCall:
        return {
            "type": "function_call",
            "id": self._id,
            "status": self._status,
            "call_id": self._start.id,
            "name": self._start.name,
            "arguments": self._text,
        }

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> StreamEvent:
        self._fragments.append(text)
        return self._event("function_call_arguments.delta", delta=text)

    def close(self, status: Status) -> Iterator[StreamEvent]:
        name = self._start.name
        yield self._event("function_call_arguments.done", name=name, arguments=self._text)
        yield from super().close(status)
