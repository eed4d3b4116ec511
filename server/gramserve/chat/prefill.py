"""Continues the assistant's last message.

The template never sees that message, since it would trim it and end the turn. It writes the prompt
for a new reply, and the message follows as the model itself would have begun that reply.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gramserve.chat.conversation import ChatError, Conversation, Message
from gramserve.chat.grammar import ReplySpec
from gramserve.chat.replay import as_valid_text


def split_prefill(conversation: Conversation) -> tuple[Conversation, Message]:
    """The conversation before the reply, and what there is of the reply so far."""
    if not (conversation.continues and conversation.messages):
        return conversation, Message("assistant")
    *earlier, last = conversation.messages
    if last.role != "assistant" or last.tool_calls:
        cause = "Only a last message that is the assistant's, and has no calls, can be continued."
        raise ChatError(cause, "messages")
    before = replace(conversation, messages=tuple(earlier) or (Message("user"),))
    if last.reasoning:
        switched_on = {**before.template_kwargs, "enable_thinking": True}
        if before.wants_thinking is None:
            before = replace(before, template_kwargs=switched_on)
    elif last.content:  # it is too late to think, and each template has its own way to say so
        before = replace(before, reasoning_effort="none")
    return before, Message("assistant", as_valid_text(last.content), as_valid_text(last.reasoning))


def write_prefill(
    message: Message, spec: ReplySpec, escape: Callable[[str], str]
) -> tuple[str, ReplySpec]:
    """The text that follows the prompt, and the spec of the message's content and the reply."""
    thinking, text = spec.thinking, spec.lead
    if thinking and (message.reasoning or spec.in_thinking):
        line_end = "\n" * thinking.closes_on_new_line
        text = "" if spec.in_thinking else thinking.opening.removesuffix(line_end) + line_end
        text += escape(message.reasoning)
        if not message.content:
            return text, replace(spec, in_thinking=True)
        gap = thinking.gap if message.reasoning else thinking.empty_gap
        text = text.removesuffix(line_end) + line_end + thinking.closing + gap
    if not message.content:
        return "", spec
    text += spec.dialect.answer_opening + escape(message.content)
    dialect = replace(spec.dialect, reasoning=None, answer_opening="")
    return text, replace(spec, dialect=dialect, thinking=None, in_thinking=False, lead="")
