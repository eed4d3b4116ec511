"""Learns a template's dialect and its gaps by rendering sample conversations through it."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from gramserve.chat.conversation import ChatError
from gramserve.chat.dialects import DIALECTS, GENERIC, Dialect, PastCall, write_calls
from gramserve.chat.template import Template

_CALL = PastCall("sample123", "sample_tool", {"sample_key": "sample value"})
_PARAMETERS = {
    "type": "object",
    "properties": {"sample_key": {"type": "string"}},
    "$defs": {"Sample": {"type": "string", "description": "sample definition"}},
}
_TOOL = {"name": _CALL.name, "description": "sample description", "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _TOOL}]

_SYSTEM = {"role": "system", "content": "sample instruction"}
_USER = {"role": "user", "content": "sample question"}
_ASSISTANT = {"role": "assistant", "content": "sample answer"}
_CALLER = {"role": "assistant", "content": "", "tool_calls": [_CALL.for_template()]}
_RESULT = {"role": "tool", "content": "sample result", "tool_call_id": _CALL.id, "name": _CALL.name}
_TOOL_ROUND = [_USER, _CALLER, _RESULT]
_REMARK = {"content": "sample remark", "thinking": "sample thought"}  # GPT-OSS takes only one


@dataclass(frozen=True)
class Abilities:
    """What a template shows the model. Many raise on the rest, and some drop it in silence."""

    none_for_no_tools: bool  # otherwise `tools` has to be left undefined
    tool_list: bool
    whole_schemas: bool  # otherwise it writes a summary of each tool's parameters
    calls_and_results: bool
    text_before_calls: bool
    system: bool
    system_alone: bool
    system_when_user_is_not_last: bool
    assistant_after_system: bool
    later_system: bool
    repeated_roles: bool


def check_prints_messages(template: Template) -> None:
    """Nearly any file is valid Jinja, and would then be the prompt of every request."""
    rendered = _sample(template, [_USER])
    if rendered and _USER["content"] not in rendered:
        raise ChatError("The chat template does not print the user's message.")


def choose_dialect(template: Template, name: str | None) -> Dialect:
    """The named dialect, or else the template's own, with reasoning if the template has any."""
    if name is not None and name not in DIALECTS:
        raise ChatError(f"There is no dialect {name!r}. Choose from: {', '.join(DIALECTS)}.")
    dialect = DIALECTS[name] if name else _own_dialect(template)
    reasoning = dialect.reasoning
    if reasoning and not any(m in template.source for m in (reasoning.opening, reasoning.closing)):
        return replace(dialect, reasoning=None)
    return dialect


def find_abilities(template: Template, dialect: Dialect) -> Abilities:
    def shows(message: dict[str, Any], messages: list[Any]) -> bool:
        return message["content"] in _sample(template, messages, tools=[])

    # A template may write tools in a format that we do not know. Then it is given none.
    native = dialect.calls != GENERIC.calls
    tool_round = _sample(template, _TOOL_ROUND, tools=_TOOLS) if native else ""
    remarked = _sample(template, [_USER, _CALLER | _REMARK, _RESULT], tools=_TOOLS)
    return Abilities(
        none_for_no_tools=bool(_sample(template, [_USER], tools=None)),
        tool_list="sample description" in tool_round,
        whole_schemas="sample definition" in tool_round,
        calls_and_results="sample value" in tool_round and "sample result" in tool_round,
        text_before_calls="sample remark" in remarked.partition("sample result")[0],
        system=shows(_SYSTEM, [_SYSTEM, _USER]),
        system_alone=shows(_SYSTEM, [_SYSTEM]),
        system_when_user_is_not_last=shows(_SYSTEM, [_SYSTEM, _USER, _ASSISTANT]),
        assistant_after_system=shows(_SYSTEM, [_SYSTEM, _ASSISTANT, _USER]),
        later_system=shows(_SYSTEM, [_USER, _ASSISTANT, _SYSTEM, _USER]),
        repeated_roles=shows(_USER, [_USER, _USER]),
    )


def _own_dialect(template: Template) -> Dialect:
    rendered = _sample(template, _TOOL_ROUND, tools=_TOOLS)
    # Copies of a template often differ in whitespace, but so do some dialects.
    for normal in (str, lambda text: "".join(text.split())):
        for dialect in DIALECTS.values():
            call = write_calls(dialect.calls, [_CALL])
            if normal(call) in normal(rendered) and dialect.turn_end in rendered:
                return dialect
    return GENERIC


def _sample(template: Template, messages: list[Any], **variables: Any) -> str:
    """The rendered messages, or "" if the template refuses them."""
    try:
        # Templates may change what they are given.
        return template.render(
            deepcopy({"messages": messages, "add_generation_prompt": True, **variables})
        )
    except ChatError:
        return ""
