"""Hands a conversation to a template, in the shape that this template reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gramserve.chat.dialects import PastCall
from gramserve.chat.notation import to_json
from gramserve.chat.template import Template

THINKING_PART = "content"  # as a `reasoning_key`: a part of the content, as Mistral has it
_LANGUAGES = {"source_lang_code": "en", "target_lang_code": "en"}  # TranslateGemma needs both


@dataclass(frozen=True)
class PastMessage:
    """A message on its way into a template."""

    role: str
    content: str
    reasoning: str = ""
    calls: Sequence[PastCall] = ()
    call_id: str = ""
    name: str = ""


@dataclass(frozen=True)
class Renderer:
    """The defaults are Hugging Face's conventions. `derive.conventions` finds the others."""

    template: Template
    tools_variable: str = "tools"
    tools_as_json: bool = False
    flat_tools: bool = False  # a function stands for itself, not under the key "function"
    no_tools: Mapping[str, Any] = field(default_factory=dict)  # the variables that say so
    roles_with_parts: frozenset[str] = frozenset()  # their content must be a list of parts
    flat_calls: bool = False
    arguments_as_json: bool = False
    null_beside_calls: bool = False  # as the content of a message with only calls
    reasoning_key: str | None = None
    always_reasoning: bool = False  # the key is needed even when it is empty

    def render(
        self,
        messages: Sequence[PastMessage],
        functions: Sequence[Any] = (),
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """Raises `ChatError` if the template does."""
        variables = {"add_generation_prompt": True, **(variables or {})}
        tools = [_wrapped(function, self.flat_tools) for function in functions]
        if tools:
            variables[self.tools_variable] = to_json(tools) if self.tools_as_json else tools
        else:
            variables = {**self.no_tools, **variables}
        variables["messages"] = [self._as_dict(message, variables) for message in messages]
        return self.template.render(variables)

    def _as_dict(self, message: PastMessage, variables: Mapping[str, Any]) -> dict[str, Any]:
        """Empty keys are left out, since templates test for their presence."""
        fields: dict[str, Any] = {"role": message.role, "content": message.content}
        text_part = {"type": "text", "text": message.content}
        if message.name:
            fields["name"] = message.name
        if message.role == "tool":
            fields["tool_call_id"] = message.call_id
        if message.role in self.roles_with_parts:
            languages = {key: variables.get(key, code) for key, code in _LANGUAGES.items()}
            fields["content"] = [text_part | languages]
        if message.calls:
            fields["tool_calls"] = [self._call_as_dict(call) for call in message.calls]
            if self.null_beside_calls and not message.content:
                fields["content"] = None
        needs_key = self.always_reasoning and message.role == "assistant"
        if self.reasoning_key == THINKING_PART and message.reasoning:
            fields["content"] = [{"type": "thinking", "thinking": message.reasoning}, text_part]
        elif self.reasoning_key and (message.reasoning or needs_key):
            fields[self.reasoning_key] = message.reasoning
        return fields

    def _call_as_dict(self, call: PastCall) -> dict[str, Any]:
        arguments = to_json(call.arguments) if self.arguments_as_json else call.arguments
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, **_wrapped(function, self.flat_calls)}


def _wrapped(function: Mapping[str, Any], flat: bool) -> Mapping[str, Any]:
    return function if flat else {"type": "function", "function": function}
