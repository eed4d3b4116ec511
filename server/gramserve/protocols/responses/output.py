"""A response's output items, and the events that open, extend and close each kind."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from gramserve.protocols import replies
from gramserve.protocols.body import BadJson, parse_json
from gramserve.protocols.responses.tools import Offer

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


class _OutputCall(TypedDict):
    id: str
    status: Status
    call_id: str


class _NamedCall(_OutputCall):
    name: str
    namespace: NotRequired[str]


class OutputFunctionCall(_NamedCall):
    type: Literal["function_call"]
    arguments: str


class OutputCustomCall(_NamedCall):
    type: Literal["custom_tool_call"]
    input: str


class OutputSearchCall(_OutputCall):
    type: Literal["tool_search_call"]
    execution: Literal["client"]
    arguments: Any


OutputItem = (
    OutputMessage | OutputReasoning | OutputFunctionCall | OutputCustomCall | OutputSearchCall
)


def new_id(prefix: str) -> str:
    """Whoever has an id can read what is stored under it, so none says anything of another."""
    return f"{prefix}_{secrets.token_hex(24)}"


class Item(ABC):
    """An output item that is being written. Every event holds a copy, never shared state."""

    prefix: str  # of its id

    def __init__(self, index: int) -> None:
        self._id = new_id(self.prefix)
        self._index = index
        self._status: Status = "in_progress"
        self._fragments: list[str] = []

    @abstractmethod
    def snapshot(self) -> OutputItem: ...

    def open(self) -> Iterator[StreamEvent]:
        yield self._item_event("added")

    @abstractmethod
    def extend(self, text: str, logprobs: list[replies.Logprob]) -> Iterator[StreamEvent]: ...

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

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._logprobs: list[replies.Logprob] = []

    def snapshot(self) -> OutputMessage:
        return {
            "type": "message",
            "id": self._id,
            "status": self._status,
            "role": "assistant",
            "content": [self._part()] if self._fragments else [],
        }

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> Iterator[StreamEvent]:
        self._fragments.append(text)
        self._logprobs += logprobs
        yield self._event("output_text.delta", content_index=0, delta=text, logprobs=logprobs)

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

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> Iterator[StreamEvent]:
        self._fragments.append(text)
        yield self._event("reasoning_text.delta", content_index=0, delta=text)

    def _text_done(self) -> StreamEvent:
        return self._event("reasoning_text.done", content_index=0, text=self._text)

    def _part(self) -> ReasoningText:
        return {"type": "reasoning_text", "text": self._text}


class _Call(Item):
    def __init__(self, index: int, call_id: str, offer: Offer) -> None:
        super().__init__(index)
        self._call_id = call_id
        self._offer = offer

    def _named(self) -> _NamedCall:
        named: _NamedCall = {
            "id": self._id,
            "status": self._status,
            "call_id": self._call_id,
            "name": self._offer.definition.name,
        }
        if self._offer.group:
            named["namespace"] = self._offer.group.name
        return named


class FunctionCall(_Call):
    prefix = "fc"

    def snapshot(self) -> OutputFunctionCall:
        return {"type": "function_call", **self._named(), "arguments": self._text}

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> Iterator[StreamEvent]:
        self._fragments.append(text)
        yield self._event("function_call_arguments.delta", delta=text)

    def close(self, status: Status) -> Iterator[StreamEvent]:
        name = self._offer.definition.name
        yield self._event("function_call_arguments.done", name=name, arguments=self._text)
        yield from super().close(status)


class CustomCall(_Call):
    prefix = "ctc"

    def snapshot(self) -> OutputCustomCall:
        return {"type": "custom_tool_call", **self._named(), "input": self._text}

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> Iterator[StreamEvent]:
        self._fragments.append(text)
        yield self._event("custom_tool_call_input.delta", delta=text)

    def close(self, status: Status) -> Iterator[StreamEvent]:
        yield self._event("custom_tool_call_input.done", input=self._text)
        yield from super().close(status)


class SearchCall(_Call):
    """Its arguments are an object, so they have no deltas."""

    prefix = "tsc"

    def snapshot(self) -> OutputSearchCall:
        try:
            arguments = parse_json(self._text or "{}")
        except BadJson:  # it was cut off
            arguments = self._text
        return {
            "type": "tool_search_call",
            "id": self._id,
            "status": self._status,
            "call_id": self._call_id,
            "execution": "client",
            "arguments": arguments,
        }

    def extend(self, text: str, logprobs: list[replies.Logprob]) -> Iterator[StreamEvent]:
        self._fragments.append(text)
        yield from ()


CALLS: dict[str, Callable[[int, str, Offer], Item]] = {  # by the type of the tool
    "function": FunctionCall,
    "custom": CustomCall,
    "tool_search": SearchCall,
}
