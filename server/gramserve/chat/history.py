"""Turns a conversation's messages into the ones that a given template can show in full.

Everything from the request passes through the shield on its way in; what we add does not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from gramserve.chat import wording
from gramserve.chat.conversation import Message
from gramserve.chat.detect import Abilities
from gramserve.chat.dialects import Dialect
from gramserve.chat.entries import Entry, admit_messages
from gramserve.chat.shield import Shield
from gramserve.chat.writing import write_calls


@dataclass(frozen=True)
class History:
    shield: Shield
    dialect: Dialect
    abilities: Abilities

    def for_template(
        self, messages: Sequence[Message], additions: list[str], *, acknowledge: bool
    ) -> list[Any]:
        """`additions` go into the system prompt, which the assistant may `acknowledge`."""
        entries = admit_messages(messages, self.shield, self.dialect.calls)
        if not self.abilities.calls_and_results:
            entries = list(self._tools_as_text(entries))
        if not self.abilities.text_before_calls:
            entries = list(self._text_apart_from_calls(entries))
        if self.dialect.calls.separator is None:
            entries = list(_one_call_each(entries))
        entries = self._place_system(entries, additions, acknowledge)
        if not self.abilities.repeated_roles:
            entries = list(_take_turns(_merge_repeats(entries)))
        return [self._as_dict(entry) for entry in entries]

    def _tools_as_text(self, entries: list[Entry]) -> Iterator[Entry]:
        for role, run in groupby(entries, lambda entry: entry.role):
            if role == "tool":
                yield Entry("user", wording.tool_results([(e.name, e.content) for e in run]))
                continue
            for entry in run:
                written = write_calls(self.dialect.calls, entry.calls) if entry.calls else ""
                yield replace(entry, content=_join(entry.content, written), calls=[])

    def _text_apart_from_calls(self, entries: list[Entry]) -> Iterator[Entry]:
        """What the assistant said before calling becomes thought, or a message of its own."""
        for entry in entries:
            if not (entry.calls and entry.content):
                yield entry
            elif self.dialect.reasoning:
                yield replace(entry, content="", reasoning=_join(entry.reasoning, entry.content))
            else:
                yield replace(entry, calls=[])
                yield replace(entry, content="")

    def _place_system(
        self, entries: list[Entry], additions: list[str], acknowledge: bool
    ) -> list[Entry]:
        """At most one system message first, and the others where the template shows them."""
        start = next((i for i, e in enumerate(entries) if e.role != "system"), len(entries))
        system = _join(*(entry.content for entry in entries[:start]), *additions)
        rest = entries[start:]
        if not self.abilities.later_system:
            rest = [replace(e, role="user") if e.role == "system" else e for e in rest]
        if not start and not additions:
            return rest
        if acknowledge:
            rest.insert(0, Entry("assistant", wording.ACKNOWLEDGEMENT))

        if self._shows_system_before(rest):
            return [Entry("system", system), *rest]
        if rest and rest[0].role == "user":
            return [replace(rest[0], content=_join(system, rest[0].content)), *rest[1:]]
        return [Entry("user", system), *rest]

    def _shows_system_before(self, rest: list[Entry]) -> bool:
        if not rest:
            return self.abilities.system_alone
        if rest[0].role == "assistant" and not self.abilities.assistant_after_system:
            return False
        if rest[-1].role != "user" and not self.abilities.system_when_user_is_not_last:
            return False
        return self.abilities.system

    def _as_dict(self, entry: Entry) -> dict[str, Any]:
        """Empty keys are left out, since templates test for their presence."""
        message: dict[str, Any] = {"role": entry.role, "content": entry.content}
        if entry.name:
            message["name"] = entry.name
        if entry.role == "tool":
            message["tool_call_id"] = entry.call_id
        if entry.calls:
            message["tool_calls"] = [call.for_template() for call in entry.calls]
        if entry.reasoning and (reasoning := self.dialect.reasoning):
            if reasoning.history == "block":
                thought = {"type": "thinking", "thinking": entry.reasoning}
                message["content"] = [thought, {"type": "text", "text": entry.content}]
            else:
                message[reasoning.history] = entry.reasoning
        return message


def _one_call_each(entries: list[Entry]) -> Iterator[Entry]:
    """Several calls at once become a run of calls, each followed by its result."""
    waiting: dict[str, Entry] = {}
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
        waiting.update((call.id, Entry(entry.role, "", calls=[call])) for call in others)
    yield from waiting.values()


def _merge_repeats(entries: list[Entry]) -> Iterator[Entry]:
    for role, group in groupby(entries, lambda entry: entry.role):
        run = list(group)
        if role == "tool" or len(run) == 1:
            yield from run
        else:
            content = _join(*(entry.content for entry in run))
            reasoning = _join(*(entry.reasoning for entry in run))
            yield Entry(role, content, reasoning, [call for e in run for call in e.calls])


def _take_turns(entries: Iterator[Entry]) -> Iterator[Entry]:
    """Fills in the turns that strict alternation misses. Calls and results are not a turn."""
    answered = True
    for entry in entries:
        if entry.role == "user":
            if not answered:
                yield Entry("assistant", wording.ACKNOWLEDGEMENT)
            answered = False
        elif entry.role == "assistant":
            if answered:
                yield Entry("user", "")
            answered = not entry.calls
        yield entry


def _join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))
