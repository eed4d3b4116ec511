"""Admits a request's messages: shields their text, and pairs each tool result with its call."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from gramserve.chat.conversation import ChatError, Message, ToolCall
from gramserve.chat.dialects import ID, ID_PATTERN, Calls
from gramserve.chat.shield import Shield
from gramserve.chat.writing import PastCall


@dataclass(frozen=True)
class Entry:
    """A shielded message. Its calls have distinct ids."""

    role: str
    content: str
    reasoning: str = ""
    calls: list[PastCall] = field(default_factory=list)
    call_id: str = ""
    name: str = ""


def admit_messages(messages: Sequence[Message], shield: Shield, form: Calls) -> list[Entry]:
    entries: list[Entry] = []
    unanswered = _Unanswered()
    for role, run in groupby(messages, lambda message: message.role):
        if role == "tool":
            entries += unanswered.answer(_admit(message, shield, form) for message in run)
        else:
            entries += (unanswered.note(_admit(message, shield, form)) for message in run)
    return entries


class _Unanswered:
    """The calls that await a result. Some clients give all of them one id, or none."""

    def __init__(self) -> None:
        self._by_id: defaultdict[str, deque[tuple[int, PastCall]]] = defaultdict(deque)
        self._count = 0

    def note(self, entry: Entry) -> Entry:
        for call in entry.calls:  # an earlier message's call with this id will get no result now
            self._by_id[call.id].clear()
        return replace(entry, calls=[self._note(call) for call in entry.calls])

    def answer(self, results: Iterable[Entry]) -> Iterator[Entry]:
        """The results in the order of their calls, which is all that most templates go by."""
        placed = sorted(map(self._place, results), key=lambda pair: pair[0])
        return (result for _, result in placed)

    def _note(self, call: PastCall) -> PastCall:
        namesakes = self._by_id[call.id]
        if namesakes:
            call = call._replace(id=_short_id(f"{call.id} {self._count}"))
        namesakes.append((self._count, call))
        self._count += 1
        return call

    def _place(self, result: Entry) -> tuple[int, Entry]:
        if not self._by_id[result.call_id]:
            return self._count, result
        place, call = self._by_id[result.call_id].popleft()
        return place, replace(result, call_id=call.id, name=call.name)


def _admit(message: Message, shield: Shield, form: Calls) -> Entry:
    admit = shield.admit
    return Entry(
        message.role,
        admit(message.content),
        admit(message.reasoning),
        [
            PastCall(_fit(admit(call.id), form), admit(call.name), admit(_parse_arguments(call)))
            for call in message.tool_calls
        ],
        _fit(admit(message.tool_call_id), form),
        admit(message.name),
    )


def _fit(call_id: str, form: Calls) -> str:
    """A dialect that writes ids wants nine letters or digits."""
    writes_ids = ID in form.heads[0] + form.tail
    return _short_id(call_id) if writes_ids and not re.fullmatch(ID_PATTERN, call_id) else call_id


def _short_id(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:9]


def _parse_arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except ValueError as error:
        message = f"The arguments of the call {call.id!r} are not valid JSON: {error}"
        raise ChatError(message, "messages") from error
    if not isinstance(arguments, dict):
        raise ChatError(f"The arguments of the call {call.id!r} are not an object.", "messages")
    return arguments
