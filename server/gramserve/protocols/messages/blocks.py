"""A reply's content blocks, and the deltas that a stream builds each kind from."""

from abc import ABC, abstractmethod
from typing import Any, Literal

from pydantic_core import from_json
from typing_extensions import TypedDict

from gramserve.protocols.replies import WrittenObject
from gramserve.runtime import CallStart

# We check no signature, but some clients send a thought back only if it has one.
_SIGNATURE = "unsigned"


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: str


class ToolUseBlock(TypedDict):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


ContentBlock = TextBlock | ThinkingBlock | ToolUseBlock
Delta = dict[str, str]


class Block(ABC):
    """A content block that is being written."""

    def __init__(self) -> None:
        self.fragments: list[str] = []

    @abstractmethod
    def snapshot(self) -> ContentBlock: ...

    @abstractmethod
    def delta(self, text: str) -> Delta: ...

    def closing_deltas(self) -> list[Delta]:
        return []


class Text(Block):
    def snapshot(self) -> TextBlock:
        return {"type": "text", "text": "".join(self.fragments)}

    def delta(self, text: str) -> Delta:
        return {"type": "text_delta", "text": text}


class Thinking(Block):
    def snapshot(self) -> ThinkingBlock:
        signature = _SIGNATURE if self.fragments else ""
        return {"type": "thinking", "thinking": "".join(self.fragments), "signature": signature}

    def delta(self, text: str) -> Delta:
        return {"type": "thinking_delta", "thinking": text}

    def closing_deltas(self) -> list[Delta]:
        return [{"type": "signature_delta", "signature": _SIGNATURE}]


class Call(Block):
    def __init__(self, start: CallStart) -> None:
        super().__init__()
        self._start = start

    def snapshot(self) -> ToolUseBlock:
        start, arguments = self._start, _arguments("".join(self.fragments))
        return {"type": "tool_use", "id": start.id, "name": start.name, "input": arguments}

    def delta(self, text: str) -> Delta:
        return {"type": "input_json_delta", "partial_json": text}


def _arguments(text: str) -> dict[str, Any]:
    """A call that was cut off has the values that it finished, as the SDK reads its stream."""
    try:
        return WrittenObject(text)
    except ValueError:
        return dict(from_json(text.strip() or "{}", allow_partial=True))
