"""Gives the model a plain name for each tool whose own name some dialect could not write."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

from gramserve.chat.conversation import Conversation, Message

_ODD = re.compile(r"[^\w.:/-]")


def with_aliases(conversation: Conversation) -> tuple[Conversation, dict[str, str]]:
    """The conversation as the model sees it, and the caller's name for each alias."""
    names = [tool.name for tool in conversation.tools]
    names += (call.name for message in conversation.messages for call in message.tool_calls)
    aliases = _aliases(names)
    if not aliases:
        return conversation, {}

    def alias(name: str) -> str:
        return aliases.get(name, name)

    def renamed(message: Message) -> Message:
        calls = tuple(replace(call, name=alias(call.name)) for call in message.tool_calls)
        name = alias(message.name) if message.role == "tool" else message.name
        return replace(message, tool_calls=calls, name=name)

    allowed = conversation.allowed_tools
    seen = replace(
        conversation,
        messages=tuple(map(renamed, conversation.messages)),
        tools=tuple(replace(tool, name=alias(tool.name)) for tool in conversation.tools),
        allowed_tools=allowed and tuple(map(alias, allowed)),
    )
    return seen, {plain: name for name, plain in aliases.items()}


def _aliases(names: list[str]) -> dict[str, str]:
    aliases, taken, clashes = {}, set(names), Counter[str]()
    for name in filter(_ODD.search, dict.fromkeys(names)):
        alias = plain = _ODD.sub("_", name)
        while alias in taken:
            clashes[plain] += 1
            alias = f"{plain}_{clashes[plain] + 1}"
        taken.add(alias)
        aliases[name] = alias
    return aliases
