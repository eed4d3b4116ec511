"""The items of a request's input: what each tells the model, and how it is stored and listed."""

import json
import re
from collections.abc import Iterable
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Discriminator, Field, Tag

from gramserve import limits
from gramserve.protocols.body import JsonObject, Open
from gramserve.protocols.conversation import (
    FEW_PARTS,
    Content,
    ImagePart,
    Result,
    Text,
    TextPart,
    parts_of,
    text_of,
    thinking_of,
)
from gramserve.protocols.responses.tools import Toolbox, Tools
from gramserve.protocols.tools import Arguments, type_of
from gramserve.runtime import Message, ToolCall

_HOSTED = (
    r"^(?!(?:function|custom_tool|tool_search)_call)"
    r"(?:\w+_call(?:_output)?|mcp_\w+|program(?:_output)?)$"
)


class Item(Open):
    id: str = ""
    status: str = "completed"

    def message(self, toolbox: Toolbox, param: str) -> Message | None:
        return None

    def listed(self) -> JsonObject:
        """In the one spelling that OpenAI lists, which reads back as the same message. No id."""
        return self.model_dump(exclude={"id"}, exclude_none=True)


def _parts(
    kind: str, content: str | Iterable[TextPart | ImagePart], **more: Any
) -> list[JsonObject]:
    def listed(part: TextPart | ImagePart) -> JsonObject:
        if isinstance(part, ImagePart):
            return {"type": "input_image", "image_url": part.url, "detail": part.detail}
        if part.type == "thinking":
            return part.model_dump()
        return {"type": kind, "text": part.text, **more}

    if isinstance(content, str):
        return [{"type": kind, "text": content, **more}]
    return list(map(listed, content))


class MessageItem(Item):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content

    def message(self, toolbox: Toolbox, param: str) -> Message:
        role = "system" if self.role == "developer" else self.role
        message = Message(role, reasoning=thinking_of(self.content))
        return message.with_parts(parts_of(f"{param}.content", self.content, role))

    def listed(self) -> JsonObject:
        if self.role == "assistant":
            parts = _parts("output_text", self.content, annotations=[])
        else:
            parts = _parts("input_text", self.content)
        return super().listed() | {"content": parts}


class ReasoningItem(Item):
    type: Literal["reasoning"]
    content: Text = ""
    summary: Text = ""

    def message(self, toolbox: Toolbox, param: str) -> Message:
        return Message("assistant", reasoning=text_of(self.content or self.summary))

    def listed(self) -> JsonObject:
        return super().listed() | {
            "content": _parts("reasoning_text", self.content or []),
            "summary": _parts("summary_text", self.summary or []),
        }


class FunctionCall(Item):
    type: Literal["function_call"]
    call_id: str
    name: str
    namespace: str | None = None
    arguments: Arguments = "{}"

    def message(self, toolbox: Toolbox, param: str) -> Message:
        name = toolbox.name_of(self.name, self.namespace or "")
        return Message("assistant", tool_calls=(ToolCall(self.call_id, name, self.arguments),))


class CustomCall(Item):
    type: Literal["custom_tool_call"]
    call_id: str
    name: str
    namespace: str | None = None
    input: str = ""

    def message(self, toolbox: Toolbox, param: str) -> Message:
        name = toolbox.name_of(self.name, self.namespace or "")
        return Message("assistant", tool_calls=(ToolCall.custom(self.call_id, name, self.input),))


class CallOutput(Item):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str
    output: Result = ""

    def message(self, toolbox: Toolbox, param: str) -> Message:
        message = Message("tool", tool_call_id=self.call_id)
        return message.with_parts(parts_of(f"{param}.output", self.output, "tool"))

    def listed(self) -> JsonObject:
        output = self.output if isinstance(self.output, str) else _parts("input_text", self.output)
        return super().listed() | {"output": output}


class _OfSearch(Item):
    call_id: str = ""
    execution: Literal["server", "client"] = "client"


class SearchCall(_OfSearch):
    type: Literal["tool_search_call"]
    arguments: JsonObject | Arguments = Field({}, union_mode="left_to_right")

    def message(self, toolbox: Toolbox, param: str) -> Message | None:
        given = self.arguments  # an object, or the text of a call that was cut off
        text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
        call = ToolCall(self.call_id, toolbox.name_of_search(), text)
        return Message("assistant", tool_calls=(call,)) if self.execution == "client" else None


class SearchOutput(_OfSearch):
    type: Literal["tool_search_output"]
    tools: Tools = Field([])

    def message(self, toolbox: Toolbox, param: str) -> Message | None:
        """Only names: the definitions join the prompt's list, where a model looks for them."""
        names = ", ".join(toolbox.names_of(self.tools))
        text = f"You can now call these tools: {names}" if names else "No tools were found."
        is_answer = self.execution == "client"
        return Message("tool", text, tool_call_id=self.call_id) if is_answer else None


class AdditionalTools(Item):
    type: Literal["additional_tools"]
    role: str = "developer"
    tools: Tools


class Reference(Item):
    type: Literal["item_reference"]
    id: str


class HostedItem(Item):
    """What a tool did that this server does not have, such as `web_search_call`."""

    model_config = ConfigDict(extra="allow")

    type: str = Field(json_schema_extra={"pattern": _HOSTED})


def _label(item: Any) -> Any:
    """Clients leave out the type of a message, and of a reference to a stored item."""
    if not isinstance(item, dict) or item.get("type") is not None:
        return item
    return item | {"type": "item_reference" if item.keys() - {"type"} == {"id"} else "message"}


def _owner(item: Any) -> str:
    kind = type_of(item)
    return "<hosted>" if isinstance(kind, str) and re.match(_HOSTED, kind[:64]) else "<ours>"


_Ours = (
    MessageItem
    | ReasoningItem
    | FunctionCall
    | CustomCall
    | CallOutput
    | SearchCall
    | SearchOutput
    | AdditionalTools
    | Reference
)
_AnyItem = Annotated[
    Annotated[_Ours, Field(discriminator="type"), Tag("<ours>")]
    | Annotated[HostedItem, Tag("<hosted>")],
    Discriminator(_owner),
    BeforeValidator(_label, json_schema_input_type=_Ours | HostedItem),
]
Items = Annotated[list[_AnyItem], Field(max_length=limits.MESSAGES, fail_fast=True), FEW_PARTS]


def messages_of(items: Iterable[tuple[str, Item]], toolbox: Toolbox) -> list[Message]:
    """Each item comes after its field's name."""
    messages = []
    told = filter(None, (item.message(toolbox, param) for param, item in items))
    for role, run in groupby(told, lambda message: message.role):
        parts = list(run)
        messages += [_one_turn(parts)] if role == "assistant" else parts
    return messages


def _one_turn(parts: list[Message]) -> Message:
    """An assistant's turn comes as several items: its reasoning, its text and each of its calls."""
    return Message(
        "assistant",
        content="\n".join(part.content for part in parts if part.content),
        reasoning="\n".join(part.reasoning for part in parts if part.reasoning),
        tool_calls=tuple(call for part in parts for call in part.tool_calls),
    )
