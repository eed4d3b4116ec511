"""What the chat and Responses APIs share in a conversation: content, tools and thinking."""

import json
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from gramserve import chat
from gramserve.api import limits
from gramserve.api.constraints import Requested, json_options
from gramserve.api.fields import GenerationFields
from gramserve.api.json_text import count_values
from gramserve.api.wire import JsonObject, ObjectOrText, Wire

ToolMode = Literal["auto", "required", "none"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class TextPart(Wire):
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


class Function(Wire):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: ObjectOrText | None = None
    strict: bool = False

    def tool(self) -> chat.Tool:
        return chat.Tool(self.name, self.description, self.parameters, self.strict)


class ToolChoice(NamedTuple):
    mode: ToolMode
    names: tuple[str, ...] | None = None  # None allows every tool
    once: bool = False


class ConversationFields(GenerationFields):
    parallel_tool_calls: bool = True
    chat_template_kwargs: JsonObject = Field({})
    reasoning_budget_tokens: int = Field(-1, ge=-1, description="-1 sets no budget.")
    describe_schema: bool = Field(
        True, description="Show the model a response schema that has descriptions."
    )

    def conversation_of(
        self,
        messages: list[chat.Message],
        functions: list[Function],
        choice: ToolChoice,
        requested: Requested | None,
        effort: Effort | None,
    ) -> chat.Conversation:
        budget = self.reasoning_budget_tokens
        return chat.Conversation(
            messages=tuple(messages),
            tools=tuple(function.tool() for function in functions),
            tool_choice=choice.mode,
            allowed_tools=choice.names,
            parallel_tool_calls=self.parallel_tool_calls and not choice.once,
            argument_options=chat.ArgumentOptions(**json_options(self)),
            constraint=requested.constraint if requested else None,
            describe_schema=self.describe_schema,
            template_kwargs=self.chat_template_kwargs,
            reasoning_effort=effort,
            thinking_budget=None if budget == -1 else budget,
        )
