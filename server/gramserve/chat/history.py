"""Turns a conversation's messages into the ones that a given template can show in full.

Everything from the request passes through the shield on its way in; what we add does not.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from gramserve.chat import wording
from gramserve.chat.conversation import ChatError, Message, ToolCall
from gramserve.chat.detect import Abilities
from gramserve.chat.dialects import ID, Dialect
from gramserve.chat.shield import Shield
from gramserve.chat.writing import PastCall, write_calls


@dataclass(frozen=True)
class _Entry:
    """A shielded message."""

    role: str
    content: str
    reasoning: str = ""
    calls: list[PastCall] = field(default_factory=list)
    call_id: str = ""
    name: str = ""


@dataclass(frozen=True)
class History:
    shield: Shield
    dialect: Dialect
    abilities: Abilities

    def for_template(
        self, messages: Sequence[Message], additions: list[str], *, acknowledge: bool
    ) -> list[Any]:
        """`additions` go into the system prompt, which the assistant may `acknowledge`."""
        entries = list(self._admit(messages))
        if not self.abilities.calls_and_results:
            entries = list(self._tools_as_text(entries))
        elif self.dialect.calls.separator is None:
            entries = list(_one_call_each(entries))
        entries = self._place_system(entries, additions, acknowledge)
        if not self.abilities.repeated_roles:
            entries = list(_merge_repeats(entries))
        return [self._as_dict(entry) for entry in entries]

    def _admit(self, messages: Sequence[Message]) -> Iterator[_Entry]:
        admit = self.shield.admit
        tool_names: dict[str, str] = {}
        for message in messages:
            tool_names.update((call.id, call.name) for call in message.tool_calls)
            calls = [
                PastCall(self._id(call.id), admit(call.name), admit(_parse_arguments(call)))
                for call in message.tool_calls
            ]
            name, call_id = message.name, ""
            if message.role == "tool":
                name = tool_names.get(message.tool_call_id, name)
                call_id = self._id(message.tool_call_id)
            content, reasoning = admit(message.content), admit(message.reasoning)
            yield _Entry(message.role, content, reasoning, calls, call_id, admit(name))

    def _id(self, call_id: str) -> str:
        """A dialect that writes ids wants nine letters or digits."""
        admitted: str = self.shield.admit(call_id)
        calls = self.dialect.calls
        fits = len(call_id) == 9 and call_id.isascii() and call_id.isalnum()
        if fits or ID not in calls.heads[0] + calls.tail:
            return admitted
        return hashlib.sha256(call_id.encode()).hexdigest()[:9]

    def _tools_as_text(self, entries: list[_Entry]) -> Iterator[_Entry]:
        for role, run in groupby(entries, lambda entry: entry.role):
            if role == "tool":
                yield _Entry("user", wording.tool_results([(e.name, e.content) for e in run]))
                continue
            for entry in run:
                written = write_calls(self.dialect.calls, entry.calls) if entry.calls else ""
                yield replace(entry, content=_join(entry.content, written), calls=[])

    def _place_system(
        self, entries: list[_Entry], additions: list[str], acknowledge: bool
    ) -> list[_Entry]:
        """At most one system message first, and the others where the template shows them."""
        start = next((i for i, e in enumerate(entries) if e.role != "system"), len(entries))
        system = _join(*(entry.content for entry in entries[:start]), *additions)
        rest = entries[start:]
        if not self.abilities.later_system:
            rest = [replace(e, role="user") if e.role == "system" else e for e in rest]
        if not start and not additions:
            return rest
        if acknowledge:
            rest.insert(0, _Entry("assistant", wording.ACKNOWLEDGEMENT))

        if self._shows_system_before(rest):
            return [_Entry("system", system), *rest]
        if rest and rest[0].role == "user":
            return [replace(rest[0], content=_join(system, rest[0].content)), *rest[1:]]
        return [_Entry("user", system), *rest]

    def _shows_system_before(self, rest: list[_Entry]) -> bool:
        if rest and rest[0].role == "assistant" and not self.abilities.assistant_after_system:
            return False
        if rest and rest[-1].role == "tool" and not self.abilities.system_after_results:
            return False
        return self.abilities.system

    def _as_dict(self, entry: _Entry) -> dict[str, Any]:
        """Empty keys are left out, since templates test for their presence."""
        message: dict[str, Any] = {"role": entry.role, "content": entry.content}
        if entry.name:
            message["name"] = entry.name
        if entry.role == "tool":
            message["tool_call_id"] = entry.call_id
        if entry.calls:
            message["tool_calls"] = [call.for_template() for call in entry.calls]
        if entry.reasoning and self.dialect.reasoning:
            match self.dialect.reasoning.history:
                case "block":
                    thought = {"type": "thinking", "thinking": entry.reasoning}
                    message["content"] = [thought, {"type": "text", "text": entry.content}]
                case "thinking" if entry.calls:  # there is room for one text before a call
                    message.update(thinking=_join(entry.reasoning, entry.content), content="")
                case key:
                    message[key] = entry.reasoning
        return message


def _parse_arguments(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except ValueError as error:
        message = f"The arguments of the call {call.id!r} are not valid JSON: {error}"
        raise ChatError(message, "messages") from error
    if not isinstance(arguments, dict):
        raise ChatError(f"The arguments of the call {call.id!r} are not an object.", "messages")
    return arguments


def _one_call_each(entries: list[_Entry]) -> Iterator[_Entry]:
    """Several calls at once become a run of calls, each followed by its result."""
    waiting: dict[str, _Entry] = {}
    for entry in entries:
        if entry.role == "tool":
            if entry.call_id in waiting:
                yield waiting.pop(entry.call_id)
            yield entry
            continue
        yield from waiting.values()
        waiting = {}
        if len(entry.calls) < 2:
            yield entry
            continue
        first, *others = entry.calls
        waiting[first.id] = replace(entry, calls=[first])
        waiting.update((call.id, _Entry(entry.role, "", calls=[call])) for call in others)
    yield from waiting.values()


def _merge_repeats(entries: list[_Entry]) -> Iterator[_Entry]:
    for role, group in groupby(entries, lambda entry: entry.role):
        run = list(group)
        if role == "tool" or len(run) == 1:
            yield from run
        else:
            content = _join(*(entry.content for entry in run))
            reasoning = _join(*(entry.reasoning for entry in run))
            yield _Entry(role, content, reasoning, [call for e in run for call in e.calls])


def _join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
