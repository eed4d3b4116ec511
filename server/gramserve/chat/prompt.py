"""Renders a conversation, and says in the system prompt what the template has no place for."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import grammask
from gramserve.chat import instructions
from gramserve.chat.conversation import INPUT, ChatError, Conversation, Tool
from gramserve.chat.derive import Findings
from gramserve.chat.derive.abilities import find_abilities, tools_with_losses
from gramserve.chat.dialects import GENERIC
from gramserve.chat.escaping import Escaper
from gramserve.chat.history import History
from gramserve.chat.outline import Outline
from gramserve.chat.renderer import Renderer

_OUR_VARIABLES = ("messages", "tools", "add_generation_prompt", "bos_token", "eos_token")


class Prompter:
    def __init__(self, renderer: Renderer, escaper: Escaper, findings: Findings) -> None:
        self._renderer = renderer
        self._escaper = escaper
        self._calls, self._switch = findings.dialect.calls, findings.switch
        self.abilities = find_abilities(renderer, findings.dialect)
        self._history = History(escaper, self._calls, self.abilities)

    def write(self, conversation: Conversation) -> str:
        """The prompt, still escaped."""
        if not conversation.messages:
            raise ChatError("There must be at least one message.", "messages")
        # A model that is shown tools it may not call tends to write a broken call.
        tools = () if conversation.tool_choice == "none" else conversation.tools
        try:
            if tools and self.abilities.tool_list:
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
        escape = self._escaper.escape
        functions = escape(list(map(_function, for_template)))
        additions = []
        if in_our_words:
            listed = escape(list(map(_function, in_our_words)))
            additions.append(instructions.tool_list(listed, self._calls))
        if functions and not self.abilities.whole_schemas:
            additions += (
                instructions.tool_schema(function["name"], function["parameters"])
                for function in tools_with_losses(self._renderer, functions)
            )
        history, tools = conversation.messages, for_template or in_our_words
        about_values = _about_values(conversation, tools)
        if conversation.images and history[-1].role == "user" and not tools:
            # After the images, which then stay cached when the next question has another schema.
            content = "\n\n".join([history[-1].content, *about_values])
            history = (*history[:-1], replace(history[-1], content=content))
        else:
            additions += map(escape, about_values)
        messages = self._history.for_template(
            history,
            additions,
            acknowledge=bool(in_our_words) and self._calls == GENERIC.calls,
            thinks=conversation.wants_thinking is not False,
        )
        return self._renderer.render(messages, functions, escape(self._options(conversation)))

    def _options(self, conversation: Conversation) -> dict[str, Any]:
        options = {k: v for k, v in conversation.template_kwargs.items() if v is not None}
        for name in _OUR_VARIABLES:
            if name in options:
                message = f"chat_template_kwargs cannot set {name!r}."
                raise ChatError(message, "chat_template_kwargs")
        if not isinstance(options.get("enable_thinking", True), bool):
            raise ChatError("enable_thinking must be true or false.", "chat_template_kwargs")
        if conversation.reasoning_effort not in (None, "none"):
            options.setdefault("reasoning_effort", conversation.reasoning_effort)
        if (wanted := conversation.wants_thinking) is None:
            return options
        switch = self._switch.on if wanted else self._switch.off
        return {**switch, **options, "enable_thinking": wanted}


def _function(tool: Tool) -> dict[str, Any]:
    description, parameters = tool.description, tool.parameters
    if tool.input is not None:
        description = f"{description}\n\n{instructions.input_format(tool.input)}".lstrip()
        string = {"type": "string", "description": instructions.ABOUT_INPUT}
        parameters = {"type": "object", "properties": {INPUT: string}, "required": [INPUT]}
    parameters = parameters or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": description, "parameters": parameters}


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
        outline = Outline(constraint.schema, constraint.strict)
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
