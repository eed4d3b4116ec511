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
from itertools import chain, zip_longest
from typing import Any, cast

import grammask
from grammask import Part
from gramserve.chat.conversation import INPUT, ArgumentOptions, ChatError, Conversation, Tool
from gramserve.chat.dialects import NAME, NAME_CHARACTER, PLACEHOLDER, Calls, Dialect, Reasoning
from gramserve.chat.outline import NULLABLE

BLANKS, MAX_BLANKS = " \t\r\n", 4  # what may come before a thought
MAX_NAME_LENGTH = 256
_MAX_TRIGGERS = 2048
_TOOL_NAME = re.compile(f"{NAME_CHARACTER}{{1,{MAX_NAME_LENGTH}}}")

Compile = Callable[[grammask.Constraint], grammask.CompiledGrammar]
Arguments = grammask.JsonSchema | grammask.StringArgument  # the latter for a custom tool


@dataclass(frozen=True)
class ReplySpec:
    dialect: Dialect
    compile: Compile
    thinking: Reasoning | None  # None: the reply holds no reasoning
    in_thinking: bool  # the prompt ends inside a block of reasoning
    lead: str  # the fixed text that a reply with no thought starts with
    answer: grammask.Constraint | None  # None: free text
    tools: Mapping[str, Arguments]  # those that may be called, with their arguments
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
    def thinking_starts(self) -> tuple[str, ...]:
        """The markers that a reply may begin with. The closing one says that it does not think."""
        thinking = self.thinking
        if thinking is None:
            return ()
        is_vague = thinking.ends_any_message or thinking.opening.startswith(thinking.closing)
        return (thinking.opening,) if is_vague else (thinking.opening, thinking.closing)

    @cached_property
    def has_loose_gap(self) -> bool:
        """Whether the line breaks after a thought are the model's to choose, as they should be.

        They are not if they could be the start of the answer.
        """
        if self.thinking is None or self.thinking.gap.strip("\n") or self.dialect.answer_opening:
            return False
        return not ((answer := self.free_form_answer) and answer.copy().advance_bytes(b"\n"))

    @cached_property
    def free_form_answer(self) -> grammask.Matcher | None:
        """For an answer that could start with anything. JSON cannot, and is costly to compile."""
        if self.answer is None or self.must_call or isinstance(self.answer, grammask.JsonSchema):
            return None
        try:
            return self.matcher(self.answer)
        except grammask.ConstraintError:  # whoever compiles the whole constraint reports it
            return None

    @cached_property
    def call_starts(self) -> tuple[str, ...]:
        """The texts with which a reply that only calls may begin."""
        calls = self.dialect.calls
        starts = _starts(calls, tuple(self.tools))
        return (*starts, *(calls.margin + start for start in starts if calls.margin))

    @cached_property
    def triggers(self) -> Mapping[str, str]:
        """The texts that set off a call in prose, each with the start of a call that it means."""
        return _triggers(self.dialect, tuple(self.tools))

    @property
    def triggers_in_thought(self) -> Mapping[str, str]:
        """A model may call with its thought still open. That counts if the reply ends there."""
        if not (self.thinking and self.dialect.calls.opening) or self.thinking.ends_any_message:
            return {}
        return _triggers(replace(self.dialect, bridge=""), tuple(self.tools))

    @cached_property
    def barred_triggers(self) -> tuple[str, ...]:
        return tuple(sorted(set(_triggers(self.dialect, self.barred)) - set(self.triggers)))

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


def _starts(calls: Calls, names: tuple[str, ...]) -> tuple[str, ...]:
    if names and calls.opening:
        return (calls.opening,)
    return tuple(PLACEHOLDER.split(head)[0] for name in names for head in _first_heads(calls, name))


def _first_heads(calls: Calls, name: str) -> list[str]:
    return [calls.before_first + head.replace(NAME, name) for head in calls.heads]


def _triggers(dialect: Dialect, names: tuple[str, ...]) -> dict[str, str]:
    calls = dialect.calls
    if dialect.bridge is None:
        return {}
    triggers = {dialect.bridge + start: start for start in _starts(calls, names)}
    if names and (tag := calls.inner_opening):
        skipped = calls.opening + calls.before_first + calls.heads[0].partition(tag)[0]
        triggers[tag] = skipped + tag
    return triggers


def reply_spec(
    conversation: Conversation, dialect: Dialect, prompt: str, compile: Compile
) -> ReplySpec:
    """`prompt` is still escaped, so only the template can open or close a block of reasoning."""
    if dialect.answer_opening and prompt.endswith(dialect.answer_opening):
        dialect = replace(dialect, reasoning=None, answer_opening="")
    reasoning = dialect.reasoning and dialect.reasoning.as_opened_in(prompt)
    due = reasoning.due_after(prompt) if reasoning else None
    thinking = reasoning if due is None else None
    tools = _callable_tools(conversation, dialect)
    return ReplySpec(
        _with_fewer_layouts(dialect, len(conversation.tools)),
        compile,
        thinking,
        in_thinking=thinking is not None and thinking.is_open_in(prompt),
        lead=dialect.margin if due is None else due,
        answer=conversation.constraint,
        tools=tools,
        barred=tuple(tool.name for tool in conversation.tools if tool.name not in tools),
        must_call=conversation.tool_choice == "required",
        parallel=conversation.parallel_tool_calls and dialect.calls.separator is not None,
    )


def _with_fewer_layouts(dialect: Dialect, tools: int) -> Dialect:
    """Each layout of bare JSON is a trigger for each tool. Beside very many, the rare ones go."""
    calls = dialect.calls
    if calls.whitespace != "flexible" or tools * len(calls.heads) <= _MAX_TRIGGERS:
        return dialect
    return replace(
        dialect, calls=replace(calls, heads=calls.heads[: max(2, _MAX_TRIGGERS // tools)])
    )


def _callable_tools(conversation: Conversation, dialect: Dialect) -> dict[str, Arguments]:
    offered: dict[str, int] = {}
    for index, tool in enumerate(conversation.tools):
        if not _TOOL_NAME.fullmatch(tool.name):
            raise ChatError(
                f"The tool name {tool.name[:MAX_NAME_LENGTH]!r} must have 1 to {MAX_NAME_LENGTH} "
                "characters.",
                "tools",
            )
        if tool.name in offered:
            raise ChatError(f"Two tools are named {tool.name!r}.", "tools")
        offered[tool.name] = index

    names = tuple(offered) if conversation.allowed_tools is None else conversation.allowed_tools
    for name in names:
        if name not in offered:
            raise ChatError(f"tool_choice names {name!r}, which is not in tools.", "tool_choice")
    if conversation.tool_choice == "required" and not names:
        raise ChatError("tool_choice requires a call, but there is no tool to call.", "tool_choice")
    if conversation.tool_choice == "none":
        return {}

    tools, options = conversation.tools, conversation.argument_options
    return {
        name: _arguments(tools[offered[name]], offered[name], options, dialect.calls)
        for name in names
    }


def _arguments(tool: Tool, index: int, options: ArgumentOptions, calls: Calls) -> Arguments:
    notation, text = calls.arguments, tool.input
    is_fixed = isinstance(notation, grammask.BareKeys)  # never written with whitespace
    whitespace = (None if is_fixed else options.whitespace) or calls.whitespace
    if isinstance(text, grammask.Regex):
        text = replace(text, syntax="rust")  # as OpenAI reads it
    if text is not None:
        return grammask.StringArgument(INPUT, text, whitespace, notation=notation)
    return grammask.JsonSchema(
        _object_schema(tool, index, options),
        whitespace=whitespace,
        key_order=options.key_order,
        extra_keys=options.extra_keys,
        strict=tool.strict,
        notation=notation,
    )


_OTHER_TYPES = {"null", "boolean", "integer", "number", "string", "array"}
_OTHER_KEYS = {  # keywords that can ask for a key which is not under `properties`
    *("required", "minProperties", "additionalProperties", "patternProperties", "propertyNames"),
    *("unevaluatedProperties", "const", "enum", "$ref", "$dynamicRef", "$recursiveRef"),
    *("allOf", "anyOf", "oneOf", "not", "if"),
}


def _object_schema(tool: Tool, index: int, options: ArgumentOptions) -> dict[str, Any]:
    """The tool's parameters, narrowed to objects: clients can pass nothing else to a function."""
    if not tool.parameters:
        return {"type": "object", "properties": {}, "additionalProperties": False}
    schema = {k: v for k, v in tool.parameters.items() if k not in NULLABLE}
    # Anywhere else this is a free map. Here it is how clients say that there are no arguments.
    said = (keyword for keyword, value in schema.items() if value or value == {})
    is_empty = schema.get("properties") == {} and _OTHER_KEYS.isdisjoint(said)
    if is_empty and options.extra_keys == "omit":
        schema["additionalProperties"] = False
    kind, parts = schema.get("type", "object"), schema.get("allOf", [])
    if "object" in (kind if isinstance(kind, list) else [kind]):
        return schema | {"type": "object"}
    if isinstance(kind, str) and kind not in _OTHER_TYPES and isinstance(parts, list):
        return schema | {"allOf": [*parts, {"type": "object"}]}  # grammask judges `dict` and such
    message = f"The parameters of {tool.name!r} must have the type 'object'."
    raise ChatError(message, "tools", index, "constraint_unsatisfiable")


def reply_constraint(spec: ReplySpec) -> grammask.Constraint | None:
    dialect, thinking = spec.dialect, spec.thinking
    is_framed = dialect.answer_opening or dialect.turn_end or (thinking and thinking.gap.strip())
    if not (spec.answer or spec.tools or spec.barred or is_framed):
        return None
    if thinking is None:
        return _body(spec, spec.lead)

    thought = _thought(spec, thinking)
    if spec.in_thinking:
        return thought
    starts = zip(spec.thinking_starts, (thought, _body(spec, thinking.empty_gap)), strict=False)
    with_thinking = _sequence(
        grammask.Regex(f"[{BLANKS}]{{0,{MAX_BLANKS}}}"),
        _any_of(*(_sequence(marker, rest) for marker, rest in starts)),
    )
    if _answer_may_look_like_thinking(spec):
        return with_thinking
    return _any_of(with_thinking, _body(spec, spec.lead, never=spec.thinking_starts))


def calls_constraint(spec: ReplySpec) -> grammask.Constraint:
    calls = spec.dialect.calls
    wrapper = _sequence(_optional(calls.margin), calls.opening + calls.before_first)
    return _sequence(wrapper, _call(spec), _after_a_call(spec))


def answer_constraint(spec: ReplySpec) -> grammask.Constraint:
    dialect = spec.dialect
    ending = _optional(dialect.turn_end, dialect.turn_end + dialect.after_turn_end)
    text = _sequence(spec.answer, ending) if spec.answer else _prose(spec, ())
    return _sequence(dialect.answer_opening, text)


def _thought(spec: ReplySpec, thinking: Reasoning) -> grammask.Constraint:
    body = _body(spec, thinking.gap)
    if spec.has_loose_gap and not spec.is_prose:
        body = _sequence(_optional("\n", "\n\n", thinking.gap), _body(spec, ""))
    closed = grammask.FreeText(until={thinking.closing: body}, can_end=False)
    if not (triggers := spec.triggers_in_thought):
        return closed
    # The thought may speak of calls any number of times, before the one that ends the reply.
    mention = grammask.FreeText(dict.fromkeys(triggers, ""), False, (thinking.closing,))
    last = replace(mention, until=_triggered_calls(spec, triggers))
    return _any_of(closed, _sequence(grammask.Repeat(mention), last))


def _body(spec: ReplySpec, lead: str, never: tuple[str, ...] = ()) -> grammask.Constraint:
    if spec.must_call:
        return _sequence(lead, calls_constraint(spec))
    if spec.is_prose:  # free text covers white space, and lets the model choose its own
        return _sequence("" if lead.isspace() else lead, _prose(spec, never))
    calls = (_sequence(_preamble(spec), calls_constraint(spec)),) if spec.tools else ()
    return _sequence(lead, _any_of(*calls, answer_constraint(spec)))


def _preamble(spec: ReplySpec) -> Part:
    if spec.preamble is None:
        return ""
    opening, closing = spec.preamble
    text = grammask.FreeText(until={closing: ""}, can_end=False)
    return grammask.Repeat(_sequence(opening, text), max=1)


def _prose(spec: ReplySpec, never: tuple[str, ...]) -> grammask.Constraint:
    until = _triggered_calls(spec, spec.triggers)
    if end := spec.dialect.turn_end:
        # Free text stops at the first marker, so triggers that go on from this one hang below it.
        longer = {key.removeprefix(end): until.pop(key) for key in [*until] if key.startswith(end)}
        blanks = (rest.removesuffix(rest.lstrip()) for rest in longer)
        ways_on = (_sequence(rest, calls) for rest, calls in longer.items())
        until[end] = _any_of(_optional(spec.dialect.after_turn_end, *blanks), *ways_on)
    return grammask.FreeText(until=until, excludes=(*never, *spec.barred_triggers))


def _triggered_calls(spec: ReplySpec, triggers: Mapping[str, str]) -> dict[str, Part]:
    """What follows each trigger."""
    calls, rest = spec.dialect.calls, _after_a_call(spec)
    if calls.opening:
        wrapper = calls.opening + calls.before_first
        return {
            trigger: _sequence(wrapper[len(start) :], _call(spec, start[len(wrapper) :]), rest)
            for trigger, start in triggers.items()
        }
    following = {}
    for name, arguments in spec.tools.items():
        from_arguments = _sequence(arguments, _tail(calls, name), rest)
        for head, start in zip(_first_heads(calls, name), _starts(calls, (name,)), strict=True):
            following[start] = _sequence(_fixed(calls, head.removeprefix(start)), from_arguments)
    return {trigger: following[start] for trigger, start in triggers.items()}


def _call(spec: ReplySpec, written: str = "") -> grammask.Constraint:
    """A call to any tool, less the start of its head that is already `written`."""
    calls = spec.dialect.calls

    def head_of(name: str) -> Part:
        heads = (head.replace(NAME, name).removeprefix(written) for head in calls.heads)
        return _any_of(*(_fixed(calls, head) for head in heads))

    tools = spec.tools.items()
    return _any_of(*(_sequence(head_of(name), given, _tail(calls, name)) for name, given in tools))


def _after_a_call(spec: ReplySpec) -> grammask.Constraint:
    """A model that ends its last line, or its turn, must not be committed to another call."""
    dialect, calls = spec.dialect, spec.dialect.calls
    more: Part = ""
    endings = [calls.sign_off]
    if spec.parallel and spec.tools:
        more = grammask.Repeat(
            _sequence(_any_of(*(_fixed(calls, each) for each in calls.separators)), _call(spec))
        )
        line_ends = {each.removesuffix(each.lstrip("\n")) for each in calls.separators}
        endings += [*line_ends, *(line_end + dialect.turn_end for line_end in line_ends)]
    return _sequence(more, calls.closing, _optional(*endings))


def _tail(calls: Calls, name: str) -> Part:
    tails = [_fixed(calls, tail.replace(NAME, name)) for tail in calls.tails]
    return tails[0] if len(tails) == 1 else _any_of(*tails)


def _fixed(calls: Calls, text: str) -> Part:
    """Text whose only placeholders are for ids and numbers, which are the model's to choose."""
    parts = PLACEHOLDER.split(text)
    if len(parts) == 1:
        return text
    patterns = (grammask.Regex(calls.pattern_of(part)) for part in parts[1::2])
    return _sequence(*chain(*zip_longest(parts[::2], patterns, fillvalue="")))


def _sequence(*parts: Part) -> grammask.Constraint:
    parts = tuple(part for part in parts if part != "")
    is_alone = len(parts) == 1 and not isinstance(parts[0], str)
    return cast(grammask.Constraint, parts[0]) if is_alone else grammask.Sequence(parts)


def _optional(*texts: str) -> Part:
    """One of the texts, or none."""
    return grammask.Choice(tuple(sorted({"", *texts}))) if any(texts) else ""


def _any_of(*options: Part) -> grammask.Constraint:
    return _sequence(*options) if len(options) == 1 else grammask.AnyOf(options)


def _answer_may_look_like_thinking(spec: ReplySpec) -> bool:
    matcher = spec.free_form_answer
    if matcher is None or spec.dialect.answer_opening:
        return False

    def may_follow(text: str) -> bool:
        if not matcher.copy().advance_bytes(text.encode()):
            return False
        if any(matcher.copy().advance_bytes((text + m).encode()) for m in spec.thinking_starts):
            return True
        return len(text) < MAX_BLANKS and any(may_follow(text + blank) for blank in BLANKS)

    return may_follow("")
