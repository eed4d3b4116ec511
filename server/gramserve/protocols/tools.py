"""Tools, their past calls and the choice among them, as far as the protocols spell them alike."""

import json
import re
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

import grammask
from gramserve.protocols.body import Closed, JsonObject, Open, count_values
from gramserve.protocols.formats import unwrapped
from gramserve.runtime import Tool

ToolMode = Literal["auto", "required", "none"]

_PARAMETERS_ELSEWHERE = ("input_schema", "inputSchema")  # as Anthropic and MCP name them
_NOT_OF_CUSTOM = ("grammar", "definition", "regex", "pattern", "lark", "parameters", "input_schema")
_NOT_FOR_CALLS = re.compile("description|output|response|result|return|_?meta")


def _as_text(value: Any) -> Any:
    if isinstance(value, str):
        count_values(value)  # it is parsed for the template
        return value
    return json.dumps(value, ensure_ascii=False)


Arguments = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=Any)]


Parameters = Annotated[
    JsonObject, BeforeValidator(unwrapped, json_schema_input_type=JsonObject | str)
]


def refuse_stray_schema(tool: JsonObject) -> None:
    """For a tool that has no `parameters`."""
    for name, value in tool.items():
        if name == "properties" or (_is_schema(value) and not _NOT_FOR_CALLS.match(name)):
            raise ValueError(f"{name[:60]!r} holds a schema; put it in the function's 'parameters'")


def refuse_stray_grammar(tool: JsonObject) -> None:
    """For a tool that has no `format` of a custom tool's, the one place where a grammar holds."""
    for name, value in tool.items():
        if isinstance(value, dict) and (value.get("type") == "grammar" or "syntax" in value):
            raise ValueError(f"{name[:60]!r} holds a grammar; put it in a custom tool's 'format'")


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
        refuse_stray_grammar(data)
        return data

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters, self.strict)


class TextInput(Closed):
    type: Literal["text"]


class GrammarInput(Closed):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, data: Any) -> Any:
        """Chat has the syntax and the definition one level down."""
        if not isinstance(data.get("grammar"), dict) or "definition" in data:
            return data
        return data["grammar"] | {name: data[name] for name in data if name != "grammar"}


class Custom(Open):
    """A tool whose call is one text: any, or one that obeys a grammar."""

    name: str = Field(min_length=1)
    description: str = ""
    format: TextInput | GrammarInput = Field(TextInput(type="text"), discriminator="type")

    @model_validator(mode="before")
    @classmethod
    def _no_stray_constraint(cls, data: Any) -> Any:
        """Unknown keys pass, but a grammar under one would leave the input free."""
        if isinstance(data, dict) and data.get("format") is None:
            for name in filter(data.get, _NOT_OF_CUSTOM):
                raise ValueError(f"a custom tool has no {name!r}; put a grammar in 'format'")
            refuse_stray_grammar(data)
        return data

    def tool(self) -> Tool:
        if isinstance(self.format, TextInput):
            return Tool(self.name, self.description, input=grammask.FreeText())
        kind = grammask.Lark if self.format.syntax == "lark" else grammask.Regex
        grammar = kind(self.format.definition.removeprefix("\ufeff"))
        return Tool(self.name, self.description, strict=True, input=grammar)


class Hosted(Open):
    """A tool that a vendor runs or defines, such as `web_search`."""

    type: str

    def why_left_out(self) -> str:
        return f"this server does not have the tool {self.type!r:.60}, which was left out"


def type_of(value: Any) -> Any:
    """Pydantic asks a discriminator about JSON as it reads, and about models as it writes."""
    return value.get("type") if isinstance(value, dict) else getattr(value, "type", None)


def _bare_mode(choice: Any) -> Any:
    """Some clients put a mode in an object, as Anthropic's protocol does."""
    match choice:
        case {"type": "auto" | "required" | "none" as mode, **rest} if not rest:
            return mode
    return choice


BARE_MODE = BeforeValidator(_bare_mode)


class ToolChoice(NamedTuple):
    mode: ToolMode
    names: tuple[str, ...] | None = None  # None allows every tool
    once: bool = False
