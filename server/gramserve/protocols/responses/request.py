"""The body of a Responses request."""

from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from gramserve import limits
from gramserve.protocols.body import Open, Texts
from gramserve.protocols.conversation import (
    FEW_PARTS,
    Content,
    ConversationFields,
    text_of,
)
from gramserve.protocols.fields import TokenLimit, TopLogprobs
from gramserve.protocols.formats import ResponseFormat
from gramserve.protocols.tolerance import Lenient
from gramserve.protocols.tools import Arguments, Function, ToolChoice, ToolMode
from gramserve.runtime import Conversation, Job, Message, ToolCall

_PARAMS = {"prompt": "input", "messages": "input", "max_tokens": "max_output_tokens"}


class MessageItem(Open):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content


class ReasoningItem(Open):
    type: Literal["reasoning"]
    content: Content = ""
    summary: Content = ""


class CallItem(Open):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: Arguments = "{}"


class ResultItem(Open):
    type: Literal["function_call_output"]
    call_id: str
    output: Content


def _label(item: Any) -> Any:
    """Clients leave out the type of a message, and of a reference to a stored item."""
    if not isinstance(item, dict) or item.get("type") is not None:
        return item
    return item | {"type": "item_reference" if item.keys() == {"id"} else "message"}


_Item = MessageItem | ReasoningItem | CallItem | ResultItem
Item = Annotated[
    _Item, Field(discriminator="type"), BeforeValidator(_label, json_schema_input_type=_Item)
]
Items = Annotated[
    list[Item], Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True), FEW_PARTS
]


class _OfTypeFunction(Open):
    type: Literal["function"]


class FunctionTool(Function, _OfTypeFunction):
    pass


class NamedFunction(_OfTypeFunction):
    name: str


class AllowedFunctions(Open):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[NamedFunction] = Field(max_length=limits.TOOLS)


class TextOptions(Lenient):
    format: ResponseFormat | None = None
    verbosity: str = Field(default="", description="Has no effect.")


class ResponseRequest(ConversationFields):
    hints: ClassVar[tuple[str, ...]] = (
        *(name for name in ConversationFields.hints if name != "metadata"),
        "max_tool_calls",  # of hosted tools
    )
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.lacking | {
        "background": (False,),
        "context_management": ([],),
        "conversation": (),
        "previous_response_id": (),
        "prompt": (),
        "store": (False,),
        "truncation": ("disabled",),
    }

    input: str | Items
    instructions: str | None = None
    text: TextOptions = TextOptions()
    tools: list[FunctionTool] = Field([], max_length=limits.TOOLS)
    tool_choice: (
        ToolMode | Annotated[NamedFunction | AllowedFunctions, Field(discriminator="type")]
    ) = "auto"
    max_output_tokens: TokenLimit = -1
    include: Texts = Field([])
    top_logprobs: TopLogprobs = 0
    metadata: dict[str, str] = Field({}, fail_fast=True)

    def format(self) -> tuple[str, ResponseFormat | None]:
        return "text.format", self.text.format

    def conversation(self) -> Conversation:
        tools = [tool.tool() for tool in self.tools]
        return self._conversation(self._messages(), tools, self._tool_choice())

    def job(self) -> Job:
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        logprobs = self.top_logprobs if wants_logprobs else None
        return self._job(self.conversation(), self.max_output_tokens, logprobs=logprobs)

    def param(self, part: str, index: int | None) -> str:
        if part == "tools" and index is not None:
            return f"tools[{index}].parameters"
        return _PARAMS.get(part) or super().param(part, index)

    def _messages(self) -> list[Message]:
        messages = [Message("system", self.instructions)] if self.instructions else []
        if isinstance(self.input, str):
            return [*messages, Message("user", self.input)]
        for role, run in groupby(map(_message, self.input), lambda message: message.role):
            parts = list(run)
            messages += [_one_turn(parts)] if role == "assistant" else parts
        return messages

    def _tool_choice(self) -> ToolChoice:
        match self.tool_choice:
            case NamedFunction(name=name):
                return ToolChoice("required", (name,), once=True)
            case AllowedFunctions(mode=mode, tools=tools):
                return ToolChoice(mode, tuple(tool.name for tool in tools))
            case mode:
                return ToolChoice(mode)


def _message(item: _Item) -> Message:
    match item:
        case MessageItem(role=role):
            return Message("system" if role == "developer" else role, text_of(item.content))
        case ReasoningItem():
            return Message("assistant", reasoning=text_of(item.content or item.summary))
        case CallItem():
            call = ToolCall(item.call_id, item.name, item.arguments)
            return Message("assistant", tool_calls=(call,))
        case ResultItem():
            return Message("tool", text_of(item.output), tool_call_id=item.call_id)


def _one_turn(parts: list[Message]) -> Message:
    """An assistant's turn comes as several items: its reasoning, its text and each of its calls."""
    return Message(
        "assistant",
        content="\n".join(part.content for part in parts if part.content),
        reasoning="\n".join(part.reasoning for part in parts if part.reasoning),
        tool_calls=tuple(call for part in parts for call in part.tool_calls),
    )
