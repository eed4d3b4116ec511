"""The body of a chat completion request."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from gramserve import chat
from gramserve.api import limits
from gramserve.api.constraints import requested_constraint
from gramserve.api.errors import invalid
from gramserve.api.fields import ChoiceCount, TokenLimit, TopLogprobs
from gramserve.api.formats import ResponseFormat
from gramserve.api.job import Job
from gramserve.api.messages import (
    FEW_PARTS,
    Arguments,
    Content,
    ConversationFields,
    Effort,
    Function,
    ToolChoice,
    ToolMode,
    text_of,
)
from gramserve.api.wire import Wire


class CalledFunction(Wire):
    name: str
    arguments: Arguments = "{}"


class PastCall(Wire):
    type: Literal["function"] = "function"
    id: str = ""
    function: CalledFunction


class ChatMessage(Wire):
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

    def message(self) -> chat.Message:
        return chat.Message(
            role="system" if self.role == "developer" else self.role,
            content=text_of(self.content) or self.refusal,
            reasoning=self.reasoning_content or self.reasoning,
            tool_calls=tuple(
                chat.ToolCall(call.id, call.function.name, call.function.arguments)
                for call in self.tool_calls
            ),
            tool_call_id=self.tool_call_id,
            name=self.name,
        )


class ChatTool(Wire):
    type: Literal["function"] = "function"
    function: Function


class FunctionName(Wire):
    name: str


class NamedTool(Wire):
    type: Literal["function"]
    function: FunctionName


class ToolSubset(Wire):
    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(max_length=limits.TOOLS)


class AllowedTools(Wire):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class ChatRequest(ConversationFields):
    idle: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.idle | {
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

    def job(self) -> Job:
        self._check()
        requested = requested_constraint(self, self.response_format, "response_format")
        conversation = self.conversation_of(
            [message.message() for message in self.messages],
            [tool.function for tool in self.tools],
            self._tool_choice(),
            requested,
            self.reasoning_effort,
        )
        limit_param = "max_completion_tokens" if self.max_completion_tokens else "max_tokens"
        return Job(
            conversation,
            requested,
            self,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            params={
                "prompt": "messages",
                "max_tokens": limit_param,
                "parameters": "function.parameters",
            },
            n=self.n,
            logprobs=self.top_logprobs if self.logprobs else None,
            trace=self.trace,
        )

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
