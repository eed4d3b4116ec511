"""What the chat and Responses APIs share in a conversation: content, tools and thinking."""

import json
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from gramserve import limits
from gramserve.protocols.body import JsonObject, Open, count_values
from gramserve.protocols.fields import GenerationFields
from gramserve.protocols.formats import unwrapped
from gramserve.runtime import ArgumentOptions, Conversation, Message, Tool

ToolMode = Literal["auto", "required", "none"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_PARAMETERS_ELSEWHERE = ("input_schema", "inputSchema")  # as Anthropic and MCP name them
_NOT_FOR_CALLS = re.compile("description|output|response|result|return|_?meta")


class TextPart(Open):
    type: Literal["text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _refusal_is_text(cls, data: Any) -> Any:
        is_refusal = isinstance(data, dict) and data.get("type") == "refusal"
        return {"type": "refusal", "text": data.get("refusal")} if is_refusal else data


Content = str | Annotated[list[TextPart], Field(fail_fast=True)]


def text_of(content: Content) -> str:
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


def _few_parts(messages: Any) -> Any:
    """Counted before any is validated, which takes some microseconds each."""
    objects = (m for m in messages if isinstance(m, dict)) if isinstance(messages, list) else ()
    lists = (field for message in objects for field in message.values() if isinstance(field, list))
    if sum(map(len, lists)) > limits.MESSAGE_PARTS:
        raise ValueError(f"there are more than {limits.MESSAGE_PARTS} content parts and tool calls")
    return messages


FEW_PARTS = BeforeValidator(_few_parts)


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        count_values(value)  # it is parsed for the template
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value


Arguments = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | JsonObject)]


Parameters = Annotated[
    JsonObject, BeforeValidator(unwrapped, json_schema_input_type=JsonObject | str)
]


def refuse_stray_schema(tool: JsonObject) -> None:
    """For a tool that has no `parameters`."""
    for name, value in tool.items():
        if name == "properties" or (_is_schema(value) and not _NOT_FOR_CALLS.match(name)):
            raise ValueError(f"{name[:60]!r} holds a schema; put it in the function's 'parameters'")


def _is_schema(value: Any) -> bool:
    if isinstance(value, str):
        return value.lstrip().startswith("{") and '"properties"' in value
    return isinstance(value, dict) and not value.keys().isdisjoint({"properties", "$ref"})


class Function(Open):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Parameters | None = None
    strict: bool = False

    @model_validator(mode="before")
    @classmethod
    def _find_parameters(cls, data: Any) -> Any:
        """Unknown keys pass, but a schema under one would leave the tool with no arguments."""
        if not isinstance(data, dict) or data.get("parameters"):
            return data
        for name in _PARAMETERS_ELSEWHERE:
            if data.get(name) is not None:
                return data | {"parameters": data[name]}
        refuse_stray_schema(data)
        return data

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


class ToolChoice(NamedTuple):
    mode: ToolMode
    names: tuple[str, ...] | None = None  # None allows every tool
    once: bool = False


class ConversationFields(GenerationFields):
    parallel_tool_calls: bool = True
    chat_template_kwargs: JsonObject = Field({})
    reasoning_budget_tokens: int = Field(-1, ge=-1, description="-1 sets no budget.")
    describe_schema: bool | None = Field(
        None, description="Show the model the whole schema, or nothing. By default, an outline."
    )

    def _conversation(
        self,
        messages: list[Message],
        functions: list[Function],
        choice: ToolChoice,
        effort: Effort | None,
    ) -> Conversation:
        budget = self.reasoning_budget_tokens
        return Conversation(
            messages=tuple(messages),
            tools=tuple(function.tool() for function in functions),
            tool_choice=choice.mode,
            allowed_tools=choice.names,
            parallel_tool_calls=self.parallel_tool_calls and not choice.once,
            argument_options=ArgumentOptions(**self.layout()),
            constraint=self.constraint(),
            describe_schema=self.describe_schema,
            template_kwargs=self.chat_template_kwargs,
            reasoning_effort=effort,
            thinking_budget=None if budget == -1 else budget,
        )
