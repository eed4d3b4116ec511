"""Drops a conversation's oldest messages until it fits.

Whole turns go first, and then the rounds of calls inside the last turn. System messages stay, and
so do the user's last message and the last round.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from gramserve.chat.conversation import Conversation, Message


def truncated(conversation: Conversation, fits: Callable[[Conversation], bool]) -> Conversation:
    """As much as `fits`, or else the least that there can be."""
    if fits(conversation):
        return conversation
    messages = conversation.messages
    question = max((i for i, message in enumerate(messages) if message.role == "user"), default=-1)

    def from_on(cut: int) -> Conversation:
        kept = (
            m for i, m in enumerate(messages) if i >= cut or i == question or m.role == "system"
        )
        return replace(conversation, messages=tuple(kept))

    cuts = _cuts(messages[:-1] if conversation.continues else messages, question)
    if not cuts:
        return conversation
    first = bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda cut: fits(from_on(cut)))
    return from_on(cuts[first])


def _cuts(messages: Sequence[Message], question: int) -> list[int]:
    """Where a turn or a round begins, and no earlier call has yet to get its result."""
    cuts = []
    awaited = set[str]()  # by the results from here on
    called = {call.id for message in messages for call in message.tool_calls}
    for index, message in reversed(list(enumerate(messages))):
        if message.role == "tool" and message.tool_call_id in called:
            awaited.add(message.tool_call_id)
        awaited.difference_update(call.id for call in message.tool_calls)
        if not awaited and message.role == ("user" if index <= question else "assistant"):
            cuts.append(index)
    return cuts[::-1]
