"""Renders a conversation, and says in the system prompt what the template has no place for."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import grammask
from gramserve.chat import instructions
from gramserve.chat.conversation import ChatError, Conversation, Tool
from gramserve.chat.detect import find_abilities
from gramserve.chat.dialects import GENERIC, Dialect
from gramserve.chat.escaping import Escaper
from gramserve.chat.history import History
from gramserve.chat.outline import Outline
from gramserve.chat.template import Template

_OUR_VARIABLES = ("messages", "tools", "add_generation_prompt", "bos_token", "eos_token")


class Prompter:
    def __init__(self, template: Template, escaper: Escaper, dialect: Dialect) -> None:
        self._template = template
        self._escaper = escaper
        self._dialect = dialect
        self._abilities = find_abilities(template, dialect)
        self._history = History(escaper, dialect, self._abilities)

    def write(self, conversation: Conversation) -> str:
        """The prompt, still escaped."""
        if not conversation.messages:
            raise ChatError("There must be at least one message.", "messages")
        # A model that is shown tools it may not call tends to write a broken call.
        tools = () if conversation.tool_choice == "none" else conversation.tools
        try:
            if tools and self._abilities.tool_list:
                # A template may fail on a valid schema, as Hermes's does on a nullable type.
                with suppress(ChatError):
                    return self._render(conversation, for_template=tools)
            return self._render(conversation, in_our_words=tools)
        except RecursionError as error:
            raise ChatError("The request's JSON is nested too deeply.") from error

    def _render(
        self,
        conversation: Conversation,
        for_template: tuple[Tool, ...] = (),
        in_our_words: tuple[Tool, ...] = (),
    ) -> str:
        escape, calls = self._escaper.escape, self._dialect.calls
        variables = {**escape(_options(conversation)), "add_generation_prompt": True}
        if for_template:
            listed = [{"type": "function", "function": _function(tool)} for tool in for_template]
            variables["tools"] = escape(listed)
        elif self._abilities.none_for_no_tools:
            variables["tools"] = None

        additions = []
        if in_our_words:
            additions.append(
                instructions.tool_list(escape(list(map(_function, in_our_words))), calls)
            )
        if not self._abilities.whole_schemas:
            additions += (
                instructions.tool_schema(escape(tool.name), escape(tool.parameters))
                for tool in for_template
                if tool.parameters and _outgrows_a_summary(tool.parameters)
            )
        additions += map(escape, _about_values(conversation, for_template or in_our_words))
        variables["messages"] = self._history.for_template(
            conversation.messages,
            additions,
            acknowledge=bool(in_our_words) and calls == GENERIC.calls,
        )
        return self._template.render(variables)


def _options(conversation: Conversation) -> dict[str, Any]:
    options = {k: v for k, v in conversation.template_kwargs.items() if v is not None}
    for name in _OUR_VARIABLES:
        if name in options:
            raise ChatError(f"chat_template_kwargs cannot set {name!r}.", "chat_template_kwargs")
    if not isinstance(options.get("enable_thinking", True), bool):
        raise ChatError("enable_thinking must be true or false.", "chat_template_kwargs")
    if conversation.wants_thinking is not None:
        options["enable_thinking"] = conversation.wants_thinking
    if conversation.reasoning_effort not in (None, "none"):
        options.setdefault("reasoning_effort", conversation.reasoning_effort)
    return options


def _function(tool: Tool) -> dict[str, Any]:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def _outgrows_a_summary(parameters: Mapping[str, Any]) -> bool:
    """Whether it has definitions, or descriptions below those of its own properties."""
    if "$defs" in parameters or "definitions" in parameters:
        return True
    properties = parameters.get("properties")
    schemas = properties.values() if isinstance(properties, Mapping) else ()
    return any(_has_description(list(s.values())) for s in schemas if isinstance(s, Mapping))


def _about_values(conversation: Conversation, tools: tuple[Tool, ...]) -> list[str]:
    """Paragraphs that depend on the schemas alone, so that they are cached with the prefix."""
    asked = conversation.describe_schema
    constraint: grammask.Part | None = conversation.constraint
    if asked is False:
        return []
    sentences = [each for tool in tools for each in Outline(tool.parameters).formats()]
    whole = []
    if asked and isinstance(constraint, grammask.Lazy):
        constraint = constraint.constraint
    if isinstance(constraint, grammask.JsonSchema):
        outline = Outline(constraint.schema)
        if asked or _has_description(constraint.schema):
            whole = [instructions.response_schema(constraint.schema)]
        elif not tools:  # an order to answer would keep the model from calling one
            sentences += outline.keys()
        sentences += outline.spellings()
    return [*whole, " ".join(dict.fromkeys(sentences))] if sentences else whole


def _has_description(value: Any) -> bool:
    if isinstance(value, Mapping):
        # A property that is named "description" holds a schema, not a string.
        description = value.get("description")
        if isinstance(description, str) and description:
            return True
        return any(map(_has_description, value.values()))
    return isinstance(value, list) and any(map(_has_description, value))
