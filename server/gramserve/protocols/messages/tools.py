"""A request's tools, the changes that its messages make to them, and the choice among them."""

import json
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, Discriminator, Field, Tag, model_validator

from gramserve.protocols.body import JsonObject, Open
from gramserve.protocols.errors import invalid, unsupported
from gramserve.protocols.tolerance import Lenient
from gramserve.protocols.tools import Function, Parameters, ToolChoice, ToolMode
from gramserve.runtime import Tool

BUILT_IN = "only Anthropic can run this type of tool, or knows its schema"

_MODES: dict[str, ToolMode] = {
    "auto": "auto",
    "any": "required",
    "tool": "required",
    "none": "none",
}


class DefinedTool(Function):
    parameters: Parameters | None = Field(
        None, validation_alias=AliasChoices("input_schema", "parameters")
    )
    input_examples: list[JsonObject] = Field([], fail_fast=True)

    def tool(self) -> Tool:
        examples = (json.dumps(example, ensure_ascii=False) for example in self.input_examples)
        lines = [self.description, *(f"Example input: {example}" for example in examples)]
        return Tool(self.name, "\n".join(filter(None, lines)), self.parameters, self.strict)


class BuiltInTool(Open):
    """Known by its type alone, as `web_search_20250305` and `bash_20250124` are."""

    type: str
    name: str = ""


def _kind_of_tool(tool: Any) -> str:
    has_type = isinstance(tool, dict) and tool.get("type") not in (None, "custom", "function")
    return "built-in" if has_type and tool.get("input_schema") is None else "defined"


AnyTool = Annotated[
    Annotated[DefinedTool, Tag("defined")] | Annotated[BuiltInTool, Tag("built-in")],
    Discriminator(_kind_of_tool),
]


class ToolDefinition(Open):
    type: Literal["tool_definition"]
    definition: AnyTool


class ToolName(Open):
    type: Literal["tool_reference"]
    name: str


class ToolChange(Open):
    """A block of a system message. It holds from there to the end of the conversation."""

    type: Literal["tool_addition", "tool_removal"]
    tool: ToolDefinition | ToolName = Field(discriminator="type")


def current_tools(
    declared: Iterable[AnyTool], changes: Iterable[tuple[str, ToolChange]]
) -> dict[str, AnyTool]:
    """The tools for this turn, each under the field that defines it."""
    tools = {f"tools[{index}]": tool for index, tool in enumerate(declared)}
    params = {tool.name: param for param, tool in tools.items()}
    removed = set[str]()
    for param, change in changes:
        if isinstance(change.tool, ToolDefinition):
            name = change.tool.definition.name
            tools.pop(params.get(name, ""), None)
            params[name] = f"{param}.tool.definition"
            tools[params[name]] = change.tool.definition
        elif (name := change.tool.name) not in params:
            raise invalid(f"{param}.tool.name", "no tool has this name")
        if change.type == "tool_removal":
            removed.add(name)
        else:
            removed.discard(name)
    return {param: tool for param, tool in tools.items() if tool.name not in removed}


class ToolUse(Lenient):
    """`tool_choice`."""

    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if (self.type == "tool") != (self.name is not None):
            raise ValueError("the type 'tool' needs a name, and no other type takes one")
        return self

    def choice(self, tools: Mapping[str, AnyTool]) -> ToolChoice:
        mode = _MODES[self.type]
        chosen = [param for param, tool in tools.items() if self.name in (None, tool.name)]
        if mode == "required" and chosen and all(isinstance(tools[p], BuiltInTool) for p in chosen):
            raise unsupported("tool_choice", f"it demands {chosen[0]}, and {BUILT_IN}")
        if self.name is None:
            return ToolChoice(mode, once=bool(self.disable_parallel_tool_use))
        # Whoever names a tool mostly reads one call, so several must be asked for.
        return ToolChoice(mode, (self.name,), once=self.disable_parallel_tool_use is not False)
