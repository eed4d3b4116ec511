"""The body of a chat completion request."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from gramserve import limits
from gramserve.protocols.body import Open
from gramserve.protocols.conversation import (
    FEW_PARTS,
    Arguments,
    Content,
    ConversationFields,
    Effort,
    Function,
    ToolChoice,
    ToolMode,
    refuse_stray_schema,
    text_of,
)
from gramserve.protocols.errors import invalid
from gramserve.protocols.fields import ChoiceCount, TokenLimit, TopLogprobs
from gramserve.protocols.formats import ResponseFormat
from gramserve.runtime import Conversation, Job, Message, ToolCall


class CalledFunction(Open):
    name: str
    arguments: Arguments = "{}"


class PastCall(Open):
    type: Literal["function"] = "function"
    id: str = ""
    function: CalledFunction


class ChatMessage(Open):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = ""
    name: str = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[PastCall] = Field([], fail_fast=True)
    tool_call_id: str = ""
    audio: None = None
    function_call: None = None

    def message(self) -> Message:
        return Message(
            role="system" if self.role == "developer" else self.role,
            content=text_of(self.content) or self.refusal,
            reasoning=self.reasoning_content or self.reasoning,
            tool_calls=tuple(
                ToolCall(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls
            ),
            tool_call_id=self.tool_call_id,
            name=self.name,
        )


class ChatTool(Open):
    type: Literal["function"] = "function"
    function: Function

    @model_validator(mode="before")
    @classmethod
    def _no_schema_beside_function(cls, data: Any) -> Any:
        function = data.get("function") if isinstance(data, dict) else None
        if isinstance(function, dict) and not function.get("parameters"):
            refuse_stray_schema({name: data[name] for name in data if name != "function"})
        return data


class FunctionName(Open):
    name: str


class NamedTool(Open):
    type: Literal["function"]
    function: FunctionName


class ToolSubset(Open):
    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(max_length=limits.TOOLS)


class AllowedTools(Open):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class ChatRequest(ConversationFields):
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.lacking | {
        "audio": (),
        "echo": (False,),
        "function_call": ("none",),
        "functions": ([],),
        "modalities": (["text"],),
        "web_search_options": (),
    }

    messages: Annotated[
        list[ChatMessage],
        Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True),
        FEW_PARTS,
    ]
    response_format: ResponseFormat | None = None
    tools: list[ChatTool] = Field([], max_length=limits.TOOLS)
    tool_choice: ToolMode | Annotated[NamedTool | AllowedTools, Field(discriminator="type")] = (
        "auto"
    )
    reasoning_effort: Effort | None = None
    max_tokens: TokenLimit = -1
    max_completion_tokens: TokenLimit | None = None
    n: ChoiceCount = 1
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    trace: bool = False

    def format(self) -> tuple[str, ResponseFormat | None]:
        return "response_format", self.response_format

    def job(self) -> Job:
        return self._job(
            self.conversation(),
            self.max_completion_tokens or self.max_tokens,
            n=self.n,
            logprobs=self.top_logprobs if self.logprobs else None,
            trace=self.trace,
        )

    def conversation(self) -> Conversation:
        self._check()
        return self._conversation(
            [message.message() for message in self.messages],
            [tool.function for tool in self.tools],
            self._tool_choice(),
            self.reasoning_effort,
        )

    def param(self, part: str, index: int | None) -> str:
        if part == "tools" and index is not None:
            return f"tools[{index}].function.parameters"
        if part == "max_tokens" and self.max_completion_tokens:
            return "max_completion_tokens"
        return "messages" if part == "prompt" else super().param(part, index)

    def _check(self) -> None:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "it needs logprobs to be true")
        for index, message in enumerate(self.messages):
            if message.role == "user" and "content" not in message.model_fields_set:
                param = f"messages[{index}].content"
                raise invalid(param, "a user message needs it", "missing_required_parameter")

    def _tool_choice(self) -> ToolChoice:
        match self.tool_choice:
            case NamedTool(function=function):
                return ToolChoice("required", (function.name,), once=True)
            case AllowedTools(allowed_tools=subset):
                return ToolChoice(subset.mode, tuple(tool.function.name for tool in subset.tools))
            case mode:
                return ToolChoice(mode)
