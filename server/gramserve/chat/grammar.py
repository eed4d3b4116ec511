"""What one reply may hold, as one constraint: reasoning, then an answer or calls.

The parser reads by the same `ReplySpec`. No text may be allowed under one reading and parsed under
another, or a constraint could be bypassed. So a reply that starts with the reasoning marker is
always held to be reasoning.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import grammask
from grammask import Part
from gramserve.chat.conversation import ChatError, Conversation, Tool
from gramserve.chat.dialects import ID, ID_PATTERN, NAME, NAME_CHARACTER, Dialect, Reasoning

MAX_NAME_LENGTH = 256
_TOOL_NAME = re.compile(f"{NAME_CHARACTER}{{1,{MAX_NAME_LENGTH}}}")

Compile = Callable[[grammask.Constraint], grammask.CompiledGrammar]


@dataclass(frozen=True)
class ReplySpec:
    dialect: Dialect
    compile: Compile
    thinking: Reasoning | None  # None: the reply holds no reasoning
    in_thinking: bool  # the prompt ends inside a block of reasoning
    after_thinking: bool  # the prompt has just closed a block of reasoning, but for the gap
    answer: grammask.Constraint | None  # None: free text
    tools: Mapping[str, grammask.JsonSchema]  # those that may be called, with their arguments
    barred: tuple[str, ...]  # tools that were offered, but may not be called
    must_call: bool
    parallel: bool
    _json_matchers: dict[str, grammask.Matcher] = field(default_factory=dict, init=False)

    @property
    def is_prose(self) -> bool:
        """Whether the reply is free text, in which a call may start at any point."""
        return self.answer is None and not self.must_call and not self.dialect.answer_opening

    @property
    def preamble(self) -> tuple[str, str] | None:
        """The markers around text that announces a call. That text is content, so must be free."""
        is_free = self.tools and self.answer is None and not self.must_call
        return self.dialect.preamble if is_free else None

    @property
    def thinking_openings(self) -> tuple[str, ...]:
        """The starts of a reply that thinks. GLM breaks the line first."""
        return (self.thinking.opening, "\n" + self.thinking.opening) if self.thinking else ()

    @cached_property
    def triggers(self) -> tuple[str, ...]:
        """The texts that set off a call."""
        return self._triggers_of(tuple(self.tools))

    @cached_property
    def barred_triggers(self) -> tuple[str, ...]:
        return tuple(sorted(set(self._triggers_of(self.barred)) - set(self.triggers)))

    def matcher(self, constraint: grammask.Constraint) -> grammask.Matcher:
        return self.compile(constraint).matcher()

    def json_matcher(self, tool: str) -> grammask.Matcher:
        """For the tool's arguments as the client gets them. Many calls share one compilation."""
        if tool not in self._json_matchers:
            schema = self.tools[tool]
            if schema.notation:
                schema = replace(schema, notation=None, whitespace="flexible")
            self._json_matchers[tool] = self.matcher(schema)
        return self._json_matchers[tool].copy()

    def _triggers_of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        calls = self.dialect.calls
        if names and calls.opening:
            return (calls.opening,)
        return tuple(head.replace(NAME, name) for name in names for head in calls.heads)


def reply_spec(
    conversation: Conversation, dialect: Dialect, prompt: str, compile: Compile
) -> ReplySpec:
    """`prompt` is still escaped, so only the template can open or close a block of reasoning."""
    reasoning, ending = dialect.reasoning, prompt.rstrip()
    thinking = reasoning if reasoning and not ending.endswith(reasoning.closing) else None
    tools = _callable_tools(conversation, dialect)
    return ReplySpec(
        dialect,
        compile,
        thinking,
        in_thinking=thinking is not None and ending.endswith(thinking.opening.strip()),
        after_thinking=reasoning is not None and prompt.endswith(reasoning.closing),
        answer=conversation.constraint,
        tools=tools,
        barred=tuple(tool.name for tool in conversation.tools if tool.name not in tools),
        must_call=conversation.tool_choice == "required",
        parallel=conversation.parallel_tool_calls and dialect.calls.separator is not None,
    )


def _callable_tools(conversation: Conversation, dialect: Dialect) -> dict[str, grammask.JsonSchema]:
    offered: dict[str, Tool] = {}
    for tool in conversation.tools:
        if not _TOOL_NAME.fullmatch(tool.name):
            raise ChatError(
                f"The tool name {tool.name[:MAX_NAME_LENGTH]!r} must have 1 to {MAX_NAME_LENGTH} "
                "characters, and no whitespace, double quotes, backslashes or brackets.",
                "tools",
            )
        if tool.name in offered:
            raise ChatError(f"Two tools are named {tool.name!r}.", "tools")
        offered[tool.name] = tool

    names = tuple(offered) if conversation.allowed_tools is None else conversation.allowed_tools
    for name in names:
        if name not in offered:
            raise ChatError(f"tool_choice names {name!r}, which is not in tools.", "tool_choice")
    if conversation.tool_choice == "required" and not names:
        raise ChatError("tool_choice requires a call, but there is no tool to call.", "tool_choice")
    if conversation.tool_choice == "none":
        return {}

    options, notation = conversation.argument_options, dialect.calls.arguments
    bare = isinstance(notation, grammask.BareKeys)  # never written with whitespace
    return {
        name: grammask.JsonSchema(
            _object_schema(offered[name]),
            whitespace="compact" if bare else options.whitespace,
            key_order=options.key_order,
            extra_keys=options.extra_keys,
            strict=offered[name].strict,
            notation=notation,
        )
        for name in names
    }


def _object_schema(tool: Tool) -> dict[str, Any]:
    """The tool's parameters, narrowed to objects: clients can pass nothing else to a function."""
    if not tool.parameters:
        return {"type": "object", "properties": {}, "additionalProperties": False}
    kind = tool.parameters.get("type", "object")
    if "object" not in (kind if isinstance(kind, list) else [kind]):
        raise ChatError(f"The parameters of {tool.name!r} must have the type 'object'.", "tools")
    return {**tool.parameters, "type": "object"}


def reply_constraint(spec: ReplySpec) -> grammask.Constraint | None:
    dialect, thinking = spec.dialect, spec.thinking
    if not (spec.answer or spec.tools or spec.barred or dialect.turn_end):
        return None
    if thinking is None:
        return _after_thinking(spec) if spec.after_thinking else _body(spec)

    thought = grammask.FreeText(until={thinking.closing: _after_thinking(spec)}, can_end=False)
    if spec.in_thinking:
        return thought
    with_thinking = _sequence(grammask.Choice(spec.thinking_openings), thought)
    if _answer_may_look_like_thinking(spec):
        return with_thinking
    return grammask.AnyOf((with_thinking, _body(spec, never=(thinking.opening,))))


def calls_constraint(spec: ReplySpec) -> grammask.Constraint:
    return _sequence(spec.dialect.calls.opening, _calls_after_opening(spec))


def _after_thinking(spec: ReplySpec) -> grammask.Constraint:
    reasoning = spec.dialect.reasoning
    gap = reasoning.gap if reasoning else ""
    # Free text covers the gap, and lets the model choose its own whitespace.
    return _body(spec) if spec.is_prose and gap.isspace() else _sequence(gap, _body(spec))


def _body(spec: ReplySpec, never: tuple[str, ...] = ()) -> grammask.Constraint:
    if spec.must_call:
        return calls_constraint(spec)
    if spec.is_prose:
        return _prose(spec, _triggered_calls(spec), (*never, *spec.barred_triggers))
    answer = _sequence(spec.dialect.answer_opening, spec.answer or _prose(spec, {}, ()))
    if not spec.tools:
        return answer
    return grammask.AnyOf((_sequence(_preamble(spec), calls_constraint(spec)), answer))


def _preamble(spec: ReplySpec) -> Part:
    if spec.preamble is None:
        return ""
    opening, closing = spec.preamble
    text = grammask.FreeText(until={closing: ""}, can_end=False)
    return grammask.Repeat(_sequence(opening, text), max=1)


def _prose(spec: ReplySpec, until: dict[str, Part], never: tuple[str, ...]) -> grammask.Constraint:
    if spec.dialect.turn_end:
        until = {**until, spec.dialect.turn_end: ""}
    return grammask.FreeText(until=until, excludes=never)


def _triggered_calls(spec: ReplySpec) -> dict[str, Part]:
    """What follows each of `spec.triggers`."""
    calls = spec.dialect.calls
    if spec.tools and calls.opening:
        return {calls.opening: _calls_after_opening(spec)}
    return {
        head.replace(NAME, name): _sequence(arguments, calls.tail)
        for name, arguments in spec.tools.items()
        for head in calls.heads
    }


def _calls_after_opening(spec: ReplySpec) -> grammask.Constraint:
    calls = spec.dialect.calls
    options = tuple(
        _sequence(_heads(calls.heads, name), arguments) for name, arguments in spec.tools.items()
    )
    call = _sequence(grammask.AnyOf(options), _fixed(calls.tail))
    if not spec.parallel:
        return _sequence(calls.before_first, call, calls.closing)
    several = grammask.Repeat(call, min=1, separator=calls.separator or "")
    return _sequence(calls.before_first, several, calls.closing, _sign_off(spec.dialect))


def _sign_off(dialect: Dialect) -> Part:
    """A model that ends its last line, or its turn, must not be committed to another call."""
    line_end = "\n" if (dialect.calls.separator or "").startswith("\n") else ""
    endings = sorted({"", line_end, line_end + dialect.turn_end})
    return grammask.Choice(tuple(endings)) if any(endings) else ""


def _heads(heads: tuple[str, ...], name: str) -> Part:
    options = tuple(_fixed(head.replace(NAME, name)) for head in heads)
    return options[0] if len(options) == 1 else grammask.AnyOf(options)


def _fixed(text: str) -> Part:
    before, has_id, after = text.partition(ID)
    return _sequence(before, grammask.Regex(ID_PATTERN), after) if has_id else text


def _sequence(*parts: Part) -> grammask.Constraint:
    parts = tuple(part for part in parts if part != "")
    alone = parts[0]
    return alone if len(parts) == 1 and not isinstance(alone, str) else grammask.Sequence(parts)


def _answer_may_look_like_thinking(spec: ReplySpec) -> bool:
    answer = spec.answer
    if answer is None or spec.must_call or spec.dialect.answer_opening:
        return False
    if isinstance(answer, grammask.JsonSchema):  # it cannot, and is the costly kind to compile
        return False
    try:
        matcher = spec.matcher(answer)
    except grammask.ConstraintError:  # whoever compiles the whole constraint reports it
        return False
    return any(matcher.copy().advance_bytes(text.encode()) for text in spec.thinking_openings)
