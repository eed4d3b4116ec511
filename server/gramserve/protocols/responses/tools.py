"""The tools of a request, which come in groups and from several places, as one flat list."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from gramserve import limits
from gramserve.protocols.body import Open
from gramserve.protocols.errors import Remark, invalid, unsupported, warning
from gramserve.protocols.tools import (
    Custom,
    Function,
    Hosted,
    Parameters,
    ToolChoice,
    ToolMode,
    type_of,
)
from gramserve.runtime import Tool

_OUR_KINDS = ("function", "custom", "namespace", "tool_search")
_TOP_LEVEL = "functions"  # OpenAI's name for no namespace
_QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


class FunctionTool(Function):
    type: Literal["function"]
    defer_loading: bool = False


class CustomTool(Custom):
    type: Literal["custom"]
    defer_loading: bool = False


class Namespace(Open):
    type: Literal["namespace"]
    name: str = Field(min_length=1, max_length=limits.NAMESPACE_CHARACTERS)
    description: str = ""
    tools: list[Annotated[FunctionTool | CustomTool, Field(discriminator="type")]] = Field(
        max_length=limits.TOOLS, fail_fast=True
    )


class ToolSearch(Open):
    type: Literal["tool_search"]
    execution: Literal["server", "client"] = "server"
    description: str = "Search for more tools, and load those that are found."
    parameters: Parameters = Field(_QUERY)

    @property
    def name(self) -> str:
        return self.type

    def tool(self) -> Tool:
        return Tool(self.name, self.description, self.parameters)


class HostedTool(Hosted):
    type: str = Field(json_schema_extra={"not": {"enum": [*_OUR_KINDS]}})


def _flattened(tool: Any) -> Any:
    """As chat spells it, a tool has its fields one level down."""
    match tool:
        case {"type": "function", "function": dict(inner)} | {
            "type": "custom",
            "custom": dict(inner),
        }:
            return inner | tool
    return tool


_Callable = FunctionTool | CustomTool | ToolSearch
AnyTool = Annotated[
    Annotated[_Callable | Namespace, Field(discriminator="type"), Tag("<ours>")]
    | Annotated[HostedTool, Tag("<hosted>")],
    Discriminator(lambda tool: "<ours>" if type_of(tool) in _OUR_KINDS else "<hosted>"),
    BeforeValidator(_flattened),
]
Tools = Annotated[list[AnyTool], Field(max_length=limits.TOOLS, fail_fast=True)]


class Chosen(Open):
    """One tool, or all of a namespace."""

    type: str
    name: str = ""
    namespace: str = ""

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, data: Any) -> Any:
        return _flattened(data)


class Choice(Chosen):
    """With the type `allowed_tools`, any of `tools`."""

    mode: Literal["auto", "required"] | None = None
    tools: list[Chosen] | None = Field(None, max_length=limits.TOOLS)


class Source(NamedTuple):
    """A list of tools in the request."""

    param: str
    tools: list[AnyTool]
    were_found: bool = False  # by a search, so they are deferred no longer


class Offer(NamedTuple):
    """A tool that the model may be shown."""

    definition: _Callable
    group: Namespace | None
    param: str
    is_deferred: bool

    @property
    def key(self) -> "_Key":
        is_search = isinstance(self.definition, ToolSearch)
        return _key(self.definition.name, self.group.name if self.group else "", is_search)


class _Key(NamedTuple):
    """What tells a tool from all others."""

    name: str
    namespace: str
    is_search: bool

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


def _key(name: str, namespace: str = "", is_search: bool = False) -> _Key:
    return _Key(name, "" if namespace == _TOP_LEVEL else namespace, is_search)


_SEARCH = _key("tool_search", is_search=True)


class Toolbox:
    """Gives each tool the one name that the model knows it by. Raises `RequestError`."""

    def __init__(self, sources: Iterable[Source], choice: ToolMode | Choice) -> None:
        self.warnings: list[Remark] = []
        self._offers: dict[_Key, Offer] = {}
        for source in sources:
            self._add(source)
        self._names = _distinct_names(self._offers)
        self._namesakes: dict[str, list[_Key]] = {}
        for key in self._offers:
            self._namesakes.setdefault(key.name, []).append(key)
        self.choice = self._choice(choice)
        chosen = set(self.choice.names or ())
        # With no search to find them by, deferred tools could never be called.
        self.shown = {
            self._names[key]: offer
            for key, offer in self._offers.items()
            if not offer.is_deferred or _SEARCH not in self._offers or self._names[key] in chosen
        }
        self._params = [offer.param for offer in self.shown.values()]

    def tools(self) -> list[Tool]:
        """A namespace is described once, by its first tool."""
        tools, described = [], set()
        for name, offer in self.shown.items():
            tool = offer.definition.tool()
            paragraphs = [tool.description]
            if offer.group and offer.group.description and offer.group.name not in described:
                described.add(offer.group.name)
                paragraphs.append(f"About the {offer.group.name} tools: {offer.group.description}")
            if offer.key == _SEARCH:
                paragraphs.append(self._not_loaded())
            description = "\n\n".join(filter(None, paragraphs))
            tools.append(replace(tool, name=name, description=description))
        return tools

    def param(self, index: int) -> str:
        """Where the constraint of one of `tools()` stands in the request."""
        return self._params[index]

    def name_of(self, name: str, namespace: str = "") -> str:
        """A past call's tool may have gone, or its client may have lost the namespace."""
        namesakes = [] if namespace else self._namesakes.get(name, [])
        key = namesakes[0] if len(namesakes) == 1 else _key(name, namespace)
        return self._names.get(key, str(key))

    def name_of_search(self) -> str:
        return self._names.get(_SEARCH, str(_SEARCH))

    def names_of(self, tools: list[AnyTool]) -> list[str]:
        return [self._names[offer.key] for offer in _offers(Source("", tools))]

    def _add(self, source: Source) -> None:
        """A tool that an earlier source has too keeps its place, and takes the new definition."""
        for index, tool in enumerate(source.tools):
            if isinstance(tool, HostedTool):
                cause = tool.why_left_out()
            elif isinstance(tool, ToolSearch) and tool.execution == "server":
                cause = "this server does not search for tools, so none was deferred"
            else:
                continue
            self.warnings.append(warning(f"{source.param}[{index}]", cause))
        listed = set()
        for offer in _offers(source):
            if offer.key in listed and not source.were_found:
                raise invalid(source.param, f"Two tools are named {str(offer.key)!r:.200}.")
            listed.add(offer.key)
            self._offers[offer.key] = offer
        if len(self._offers) + len(self.warnings) > limits.TOOLS:
            raise invalid(source.param, f"the request has more than {limits.TOOLS} tools in all")

    def _not_loaded(self) -> str:
        hidden = (
            offer for key, offer in self._offers.items() if self._names[key] not in self.shown
        )
        owners = (offer.group or offer.definition for offer in hidden)
        about = {owner.name: owner.description for owner in owners}
        lines = [f"- {name}: {text}".removesuffix(": ") for name, text in about.items()]
        return "\n".join(["It can load:", *lines]) if lines else ""

    def _choice(self, choice: ToolMode | Choice) -> ToolChoice:
        if isinstance(choice, str):
            resolved, is_hosted = ToolChoice(choice), bool(self.warnings and not self._offers)
        elif choice.type == "allowed_tools":
            if choice.mode is None or choice.tools is None:
                raise invalid(
                    "tool_choice", "it needs mode and tools", "missing_required_parameter"
                )
            names = dict.fromkeys(name for each in choice.tools for name in self._named(each))
            resolved = ToolChoice(choice.mode, tuple(names))
            is_hosted = bool(choice.tools and not names)
        else:
            names = dict.fromkeys(self._named(choice))
            resolved, is_hosted = ToolChoice("required", tuple(names), once=True), not names
        if resolved.mode == "required" and is_hosted:
            raise unsupported("tool_choice", "it demands a tool that this server does not have")
        return resolved

    def _named(self, chosen: Chosen) -> list[str]:
        match chosen.type:
            case "function" | "custom" | "namespace" if not chosen.name:
                raise invalid("tool_choice.name", "it is required", "missing_required_parameter")
            case "function" | "custom":
                return [self.name_of(chosen.name, chosen.namespace)]
            case "namespace":
                namespace = _key("", chosen.name).namespace
                members = [name for key, name in self._names.items() if key.namespace == namespace]
                return members or [chosen.name]  # which is then refused as unknown
            case "tool_search" if _SEARCH in self._names:
                return [self._names[_SEARCH]]
        return []


def _offers(source: Source) -> Iterator[Offer]:
    def offer(tool: _Callable, group: Namespace | None, param: str) -> Offer:
        is_deferred = not (isinstance(tool, ToolSearch) or source.were_found) and tool.defer_loading
        field = "format" if isinstance(tool, CustomTool) else "parameters"
        return Offer(tool, group, f"{param}.{field}", is_deferred)

    for index, tool in enumerate(source.tools):
        param = f"{source.param}[{index}]"
        match tool:
            case Namespace():
                for place, member in enumerate(tool.tools):
                    yield offer(member, tool, f"{param}.tools[{place}]")
            case FunctionTool() | CustomTool() | ToolSearch(execution="client"):
                yield offer(tool, None, param)


def _distinct_names(keys: Iterable[_Key]) -> dict[_Key, str]:
    """The function `a.b` and the `b` of the namespace `a` are two tools. The later is `a.b_2`."""
    owners: dict[str, _Key] = {}
    for key in keys:
        owners.setdefault(str(key), key)
    for key in keys:
        if owners[str(key)] != key:
            owners[next(f"{key}_{n}" for n in count(2) if f"{key}_{n}" not in owners)] = key
    return {key: name for name, key in owners.items()}
