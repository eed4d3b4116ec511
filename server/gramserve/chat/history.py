"""Turns a conversation's messages into the ones that a given template can show in full.

The request's text is escaped on its way in (see `escaping`); the words that we add are not.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from gramserve.chat import instructions
from gramserve.chat.conversation import ChatError, Message, ToolCall
from gramserve.chat.detect import Abilities
from gramserve.chat.dialects import ID, ID_PATTERN, Calls, Dialect, PastCall, write_calls
from gramserve.chat.escaping import Escaper


@dataclass(frozen=True)
class History:
    escaper: Escaper
    dialect: Dialect
    abilities: Abilities

    def for_template(
        self, history: Sequence[Message], additions: list[str], *, acknowledge: bool
    ) -> list[Any]:
        """`additions` go into the system prompt, which the assistant may `acknowledge`."""
        messages = _escape_messages(history, self.escaper, self.dialect.calls)
        if not self.abilities.calls_and_results:
            messages = list(self._tools_as_text(messages))
        if not self.abilities.text_before_calls:
            messages = list(self._text_apart_from_calls(messages))
        if self.dialect.calls.separator is None:
            messages = list(_one_call_each(messages))
        messages = self._place_system(messages, additions, acknowledge)
        if not self.abilities.repeated_roles:
            messages = list(_take_turns(_merge_repeats(messages)))
        return [self._as_dict(message) for message in messages]

    def _tools_as_text(self, messages: list[_Message]) -> Iterator[_Message]:
        for role, run in groupby(messages, lambda message: message.role):
            if role == "tool":
                yield _Message(
                    "user", instructions.tool_results([(m.name, m.content) for m in run])
                )
                continue
            for message in run:
                written = write_calls(self.dialect.calls, message.calls) if message.calls else ""
                yield replace(message, content=_join(message.content, written), calls=[])

    def _text_apart_from_calls(self, messages: list[_Message]) -> Iterator[_Message]:
        """What the assistant said before calling becomes thought, or a message of its own."""
        for message in messages:
            if not (message.calls and message.content):
                yield message
            elif self.dialect.reasoning:
                yield replace(
                    message, content="", reasoning=_join(message.reasoning, message.content)
                )
            else:
                yield replace(message, calls=[])
                yield replace(message, content="")

    def _place_system(
        self, messages: list[_Message], additions: list[str], acknowledge: bool
    ) -> list[_Message]:
        """At most one system message first, and the others where the template shows them."""
        start = next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))
        system = _join(*(message.content for message in messages[:start]), *additions)
        rest = messages[start:]
        if not self.abilities.later_system:
            rest = [replace(m, role="user") if m.role == "system" else m for m in rest]
        if not start and not additions:
            return rest
        if acknowledge:
            rest.insert(0, _Message("assistant", instructions.ACKNOWLEDGEMENT))

        if self._shows_system_before(rest):
            return [_Message("system", system), *rest]
        if rest and rest[0].role == "user":
            return [replace(rest[0], content=_join(system, rest[0].content)), *rest[1:]]
        return [_Message("user", system), *rest]

    def _shows_system_before(self, rest: list[_Message]) -> bool:
        if not rest:
            return self.abilities.system_alone
        if rest[0].role == "assistant" and not self.abilities.assistant_after_system:
            return False
        if rest[-1].role != "user" and not self.abilities.system_when_user_is_not_last:
            return False
        return self.abilities.system

    def _as_dict(self, message: _Message) -> dict[str, Any]:
        """Empty keys are left out, since templates test for their presence."""
        fields: dict[str, Any] = {"role": message.role, "content": message.content}
        if message.name:
            fields["name"] = message.name
        if message.role == "tool":
            fields["tool_call_id"] = message.call_id
        if message.calls:
            fields["tool_calls"] = [call.for_template() for call in message.calls]
        if message.reasoning and (reasoning := self.dialect.reasoning):
            if reasoning.history == "block":
                thought = {"type": "thinking", "thinking": message.reasoning}
                fields["content"] = [thought, {"type": "text", "text": message.content}]
            else:
                fields[reasoning.history] = message.reasoning
        return fields


def _one_call_each(messages: list[_Message]) -> Iterator[_Message]:
    """Several calls at once become a run of calls, each followed by its result."""
    waiting: dict[str, _Message] = {}
    for message in messages:
        if message.role == "tool":
            if message.call_id in waiting:
                yield waiting.pop(message.call_id)
            yield message
            continue
        yield from waiting.values()
        waiting = {}
        if len(message.calls) < 2:
            yield message
            continue
        first, *others = message.calls
        waiting[first.id] = replace(message, calls=[first])
        waiting.update((call.id, _Message(message.role, "", calls=[call])) for call in others)
    yield from waiting.values()


def _merge_repeats(messages: list[_Message]) -> Iterator[_Message]:
    for role, group in groupby(messages, lambda message: message.role):
        run = list(group)
        if role == "tool" or len(run) == 1:
            yield from run
        else:
            content = _join(*(message.content for message in run))
            reasoning = _join(*(message.reasoning for message in run))
            yield _Message(role, content, reasoning, [call for m in run for call in m.calls])


def _take_turns(messages: Iterator[_Message]) -> Iterator[_Message]:
    """Fills in the turns that strict alternation misses. Calls and results are not a turn."""
    answered = True
    for message in messages:
        if message.role == "user":
            if not answered:
                yield _Message("assistant", instructions.ACKNOWLEDGEMENT)
            answered = False
        elif message.role == "assistant":
            if answered:
                yield _Message("user", "")
            answered = not message.calls
        yield message


def _join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


@dataclass(frozen=True)
class _Message:
    """An escaped message. Its calls have distinct ids."""

    role: str
    content: str
    reasoning: str = ""
    calls: list[PastCall] = field(default_factory=list)
    call_id: str = ""
    name: str = ""


def _escape_messages(history: Sequence[Message], escaper: Escaper, form: Calls) -> list[_Message]:
    """Escapes the messages' text, and pairs each tool result with its call."""
    messages: list[_Message] = []
    unanswered = _Unanswered()
    for role, run in groupby(history, lambda message: message.role):
        if role == "tool":
            messages += unanswered.answer(_escape(message, escaper, form) for message in run)
        else:
            messages += (unanswered.note(_escape(message, escaper, form)) for message in run)
    return messages


class _Unanswered:
    """The calls that await a result. Some clients give all of them one id, or none."""

    def __init__(self) -> None:
        self._by_id: defaultdict[str, deque[tuple[int, PastCall]]] = defaultdict(deque)
        self._count = 0

    def note(self, message: _Message) -> _Message:
        for call in message.calls:  # an earlier message's call with this id will get no result now
            self._by_id[call.id].clear()
        return replace(message, calls=[self._note(call) for call in message.calls])

    def answer(self, results: Iterable[_Message]) -> Iterator[_Message]:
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

    def _place(self, result: _Message) -> tuple[int, _Message]:
        if not self._by_id[result.call_id]:
            return self._count, result
        place, call = self._by_id[result.call_id].popleft()
        return place, replace(result, call_id=call.id, name=call.name)


def _escape(message: Message, escaper: Escaper, form: Calls) -> _Message:
    escape = escaper.escape
    return _Message(
        message.role,
        escape(message.content),
        escape(message.reasoning),
        [
            PastCall(_fit(escape(call.id), form), escape(call.name), escape(_parse_arguments(call)))
            for call in message.tool_calls
        ],
        _fit(escape(message.tool_call_id), form),
        escape(message.name),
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
