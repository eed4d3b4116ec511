"""The body of a chat completion request."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import Discriminator, Field, Tag, ValidationInfo, field_validator, model_validator
from pydantic_core import PydanticKnownError

from gramserve import limits
from gramserve.protocols.body import Open
from gramserve.protocols.conversation import (
    FEW_PARTS,
    Content,
    ConversationFields,
    parts_of,
    readable_result,
    thinking_of,
    unread_parts,
)
from gramserve.protocols.errors import Remark, invalid, warning
from gramserve.protocols.fields import ChoiceCount, TokenLimit, TopLogprobs
from gramserve.protocols.formats import ResponseFormat
from gramserve.protocols.tools import (
    BARE_MODE,
    Arguments,
    Custom,
    Function,
    Hosted,
    ToolChoice,
    ToolMode,
    refuse_stray_grammar,
    refuse_stray_schema,
    type_of,
)
from gramserve.runtime import Conversation, Job, Message, ToolCall

_OUR_KINDS = ("function", "custom")

F = TypeVar("F")
C = TypeVar("C")


class Tagged(Open, Generic[F, C]):
    """Chat's shape for a tool, a call and a choice: `type` names the key that holds the rest."""

    type: Literal["function", "custom"] = "function"
    function: F | None = Field(None, validate_default=True)
    custom: C | None = Field(None, validate_default=True)

    @field_validator("function", "custom")
    @classmethod
    def _given_if_named(cls, member: object, info: ValidationInfo) -> object:
        if member is None and info.data.get("type") == info.field_name:
            raise PydanticKnownError("missing")
        return member

    @property
    def member(self) -> F | C:
        member: F | C = getattr(self, self.type)
        return member


class CalledFunction(Open):
    name: str
    arguments: Arguments = "{}"

    def call(self, id: str) -> ToolCall:
        return ToolCall(id, self.name, self.arguments)


class CalledCustom(Open):
    name: str
    input: str = ""

    def call(self, id: str) -> ToolCall:
        return ToolCall.custom(id, self.name, self.input)


class PastCall(Tagged[CalledFunction, CalledCustom]):
    id: str = ""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_type(cls, data: Any) -> Any:
        """Only a call's first chunk has its type, and a client may keep the last one's."""
        is_empty = isinstance(data, dict) and data.get("type") == ""
        return {name: data[name] for name in data if name != "type"} if is_empty else data


class ChatMessage(Open):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content = ""
    name: str = ""
    refusal: str = ""
    reasoning_content: str = ""
    reasoning: str = ""
    tool_calls: list[PastCall] = Field([], fail_fast=True)
    tool_call_id: str = ""
    function_call: CalledFunction | None = None
    audio: None = None

    @model_validator(mode="before")
    @classmethod
    def _read_result(cls, data: Any) -> Any:
        is_result = isinstance(data, dict) and data.get("role") in ("tool", "function")
        return data | {"content": readable_result(data.get("content"))} if is_result else data

    def message(self, param: str) -> Message:
        calls = [call.member.call(call.id) for call in self.tool_calls]
        if self.function_call and not calls:
            calls = [self.function_call.call("")]
        role = "system" if self.role == "developer" else self.role
        message = Message(
            role="tool" if role == "function" else role,
            reasoning=self.reasoning_content or self.reasoning or thinking_of(self.content),
            tool_calls=tuple(calls),
            tool_call_id=self.tool_call_id,
            name=self.name,
        )
        parts = list(parts_of(f"{param}.content", self.content, role))
        return message.with_parts(parts if any(parts) else [self.refusal])


class ChatTool(Tagged[Function, Custom]):
    @model_validator(mode="before")
    @classmethod
    def _no_constraint_one_level_up(cls, data: Any) -> Any:
        beside = dict(data) if isinstance(data, dict) else {}
        function, custom = beside.pop("function", None), beside.pop("custom", None)
        if isinstance(function, dict) and not function.get("parameters"):
            refuse_stray_schema(beside)
        if isinstance(custom, dict) and not custom.get("format"):
            refuse_stray_grammar(beside)
        return data


class HostedTool(Hosted):
    type: str = Field(json_schema_extra={"not": {"enum": [*_OUR_KINDS]}})


AnyTool = Annotated[
    Annotated[ChatTool, Tag("<ours>")] | Annotated[HostedTool, Tag("<hosted>")],
    Discriminator(lambda tool: "<ours>" if type_of(tool) in (None, *_OUR_KINDS) else "<hosted>"),
]


class Name(Open):
    name: str


class NamedTool(Tagged[Name, Name]):
    type: Literal["function", "custom"]


class ToolSubset(Open):
    mode: Literal["auto", "required"]
    tools: list[NamedTool] = Field(max_length=limits.TOOLS)


class AllowedTools(Open):
    type: Literal["allowed_tools"]
    allowed_tools: ToolSubset


class ChatRequest(ConversationFields):
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.dispensable | {
        "echo": (False,)
    }
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.lacking | {
        "audio": (),
        "modalities": (["text"],),
        "previous_response_id": (),
    }

    messages: Annotated[
        list[ChatMessage],
        Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True),
        FEW_PARTS,
    ]
    response_format: ResponseFormat | None = None
    tools: list[AnyTool] = Field([], max_length=limits.TOOLS)
    tool_choice: Annotated[
        ToolMode | Annotated[NamedTool | AllowedTools, Field(discriminator="type")], BARE_MODE
    ] = "auto"
    # What came before `tools` and `tool_choice`. The reply then has one `function_call` at most.
    functions: list[Function] = Field([], max_length=limits.TOOLS)
    function_call: Literal["auto", "none"] | Name = "auto"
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
            [message.message(f"messages[{at}]") for at, message in enumerate(self.messages)],
            [tool.tool() for tool in self.functions or (tool.member for _, tool in self._ours())],
            self._function_choice() if self.functions else self._tool_choice(),
        )

    def warnings(self) -> Iterator[Remark]:
        yield from super().warnings()
        for index, tool in enumerate(self.tools):
            if isinstance(tool, HostedTool):
                yield warning(f"tools[{index}]", tool.why_left_out())
        for index, message in enumerate(self.messages):
            yield from unread_parts(f"messages[{index}].content", message.content)

    def param(self, part: str, index: int | None) -> str:
        if self.functions and part == "tools":
            return "functions" if index is None else f"functions[{index}].parameters"
        if self.functions and part == "tool_choice":
            return "function_call"
        if part == "tools" and index is not None:
            place, tool = self._ours()[index]
            field = "custom.format" if tool.type == "custom" else "function.parameters"
            return f"tools[{place}].{field}"
        if part == "max_tokens" and self.max_completion_tokens:
            return "max_completion_tokens"
        return "messages" if part == "prompt" else super().param(part, index)

    def custom_names(self) -> set[str]:
        return {tool.member.name for _, tool in self._ours() if tool.type == "custom"}

    def _ours(self) -> list[tuple[int, ChatTool]]:
        """The tools that are not hosted, each after its place in `tools`."""
        return [(at, tool) for at, tool in enumerate(self.tools) if isinstance(tool, ChatTool)]

    def _check(self) -> None:
        if self.top_logprobs and not self.logprobs:
            raise invalid("top_logprobs", "it needs logprobs to be true")
        if self.functions and (self.tools or self.tool_choice != "auto"):
            raise invalid(
                "functions", "give either these and function_call, or tools and tool_choice"
            )
        if isinstance(self.function_call, Name) and not self.functions:
            raise invalid("function_call", "it needs functions; beside tools, use tool_choice")
        for index, message in enumerate(self.messages):
            if message.role == "user" and "content" not in message.model_fields_set:
                param = f"messages[{index}].content"
                raise invalid(param, "a user message needs it", "missing_required_parameter")

    def _function_choice(self) -> ToolChoice:
        if isinstance(self.function_call, Name):
            return ToolChoice("required", (self.function_call.name,), once=True)
        return ToolChoice(self.function_call, once=True)

    def _tool_choice(self) -> ToolChoice:
        match self.tool_choice:
            case NamedTool(member=named):
                return ToolChoice("required", (named.name,), once=True)
            case AllowedTools(allowed_tools=subset):
                return ToolChoice(subset.mode, tuple(tool.member.name for tool in subset.tools))
            case mode:
                return ToolChoice(mode)
