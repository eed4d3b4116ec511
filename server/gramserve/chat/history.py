"""Turns a conversation's messages into the ones that a given template can show in full.

The request's text is escaped on its way in (see `escaping`); the words that we add are not.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby
from typing import cast

from gramserve.chat import instructions
from gramserve.chat.conversation import Message
from gramserve.chat.derive.abilities import Abilities
from gramserve.chat.dialects import ID, NAMED_ID, Calls, PastCall, fill, write_calls
from gramserve.chat.escaping import Escaper
from gramserve.chat.renderer import PastMessage
from gramserve.chat.replay import as_valid_text, past_arguments

_NO_QUESTION = PastMessage("user", "")


@dataclass(frozen=True)
class History:
    escaper: Escaper
    form: Calls
    abilities: Abilities

    def for_template(
        self, history: Sequence[Message], additions: list[str], *, acknowledge: bool, thinks: bool
    ) -> list[PastMessage]:
        """`additions` go into the system prompt, which the assistant may `acknowledge`."""
        can = self.abilities
        numbers = count()
        messages = _pair_results([self._escape(each, numbers) for each in history], self.form)
        if not can.empty_answer:
            messages = [m for m in messages if m.role != "assistant" or m.content or m.calls]
        if self.form.separator is None:
            messages = list(_one_call_each(messages))
        messages = list(self._tools_as_text(messages))
        messages = list(self._text_apart_from_calls(messages))
        if not can.earlier_turns:
            messages, acknowledge = _as_one_question(messages), False
        messages = self._place_system(messages, additions, acknowledge, thinks)
        if not can.repeated_roles:
            messages = list(_take_turns(_merge_repeats(messages, can.text_before_calls)))
        return self._with_a_question(messages)

    def _escape(self, message: Message, image_numbers: Iterator[int]) -> PastMessage:
        def escape(text: str) -> str:
            return cast(str, self.escaper.escape(as_valid_text(text)))

        content, name = escape(message.content), escape(message.name)
        if message.images:
            content = self.escaper.escape_parts(
                as_valid_text(part) if isinstance(part, str) else next(image_numbers)
                for part in message.parts()
            )
        # Beside calls, a template may take the name for the tool's.
        if name and (message.tool_calls or message.role not in (*self.abilities.names, "tool")):
            content, name = instructions.spoken_by(name, content), ""
        calls = [
            PastCall(
                escape(call.id),
                escape(call.name),
                self.escaper.escape(past_arguments(call.arguments)),
            )
            for call in message.tool_calls
        ]
        reasoning, call_id = escape(message.reasoning), escape(message.tool_call_id)
        return PastMessage(message.role, content, reasoning, calls, call_id, name)

    def _tools_as_text(self, messages: list[PastMessage]) -> Iterator[PastMessage]:
        def needs_words(message: PastMessage) -> bool:  # few templates show a result with no call
            return message.role == "tool" and not (self.abilities.results and message.call_id)

        for in_words, run in groupby(messages, needs_words):
            if in_words:
                results = [(message.name, message.content) for message in run]
                yield PastMessage("user", instructions.tool_results(results))
                continue
            for message in run:
                if message.calls and not self.abilities.calls:
                    written = write_calls(self.form, message.calls)
                    yield replace(message, content=_join(message.content, written), calls=())
                else:
                    yield message

    def _text_apart_from_calls(self, messages: list[PastMessage]) -> Iterator[PastMessage]:
        """What the assistant said before calling becomes a message of its own, or its thought.

        Templates show thoughts only in the round of calls that is still going on.
        """
        can = self.abilities
        turns = (i for i, m in enumerate(messages) if m.role != "tool" and not m.calls)
        last_turn = max(turns, default=-1)
        for index, message in enumerate(messages):
            is_current = index > last_turn
            shows_text = can.text_before_calls if is_current else can.text_before_past_calls
            if shows_text or not (message.calls and message.content):
                yield message
            elif is_current and can.thought_before_calls:
                thought = _join(message.reasoning, message.content)
                yield replace(message, content="", reasoning=thought)
            else:
                yield replace(message, calls=())
                yield replace(message, content="", reasoning="")

    def _place_system(
        self, messages: list[PastMessage], additions: list[str], acknowledge: bool, thinks: bool
    ) -> list[PastMessage]:
        """At most one system message first, and the others where the template shows them."""
        start = _end_of_system(messages)
        system = _join(*(_with_name(message) for message in messages[:start]), *additions)
        rest = messages[start:]
        if not self.abilities.later_system:
            rest = [_as_users(m) if m.role == "system" else m for m in rest]
        if not start and not additions:
            return rest
        if acknowledge:
            rest.insert(0, PastMessage("assistant", instructions.ACKNOWLEDGEMENT))

        keeps_default = thinks and not start and self.abilities.default_system_asks_to_think
        if self._shows_system_before(rest) and not keeps_default:
            return [PastMessage("system", system), *rest]
        if rest and rest[0].role == "user":
            return [replace(rest[0], content=_join(system, rest[0].content)), *rest[1:]]
        return [PastMessage("user", system), *rest]

    def _shows_system_before(self, rest: list[PastMessage]) -> bool:
        if not rest:
            return self.abilities.system_alone
        if rest[0].role == "assistant" and not self.abilities.assistant_after_system:
            return False
        if rest[-1].role != "user" and not self.abilities.system_when_user_is_not_last:
            return False
        return self.abilities.system

    def _with_a_question(self, messages: list[PastMessage]) -> list[PastMessage]:
        """Some templates need a user's message last, some first, and some anywhere."""
        if messages and messages[-1].role == "assistant" and not self.abilities.assistant_last:
            messages = [*messages, _NO_QUESTION]
        start = 1 if messages and messages[0].role == "system" else 0
        roles = [message.role for message in messages[start:]]
        is_misread = roles[:1] == ["assistant"] and not self.abilities.assistant_first
        is_missing = "user" not in roles and not (roles and self.abilities.no_user)
        if is_misread or (is_missing and (roles or not start)):
            return [*messages[:start], _NO_QUESTION, *messages[start:]]
        return messages


def _with_name(message: PastMessage) -> str:
    """The content of a message that is about to be joined with others."""
    return (
        instructions.spoken_by(message.name, message.content) if message.name else message.content
    )


def _as_users(message: PastMessage) -> PastMessage:
    return PastMessage("user", _with_name(message))


def _end_of_system(messages: list[PastMessage]) -> int:
    return next((i for i, m in enumerate(messages) if m.role != "system"), len(messages))


def _as_one_question(messages: list[PastMessage]) -> list[PastMessage]:
    """All that follows the system prompt becomes a transcript, in a message of the user's."""
    start = _end_of_system(messages)
    if [message.role for message in messages[start:]] in ([], ["user"]):
        return messages
    turns = (instructions.spoken_by(m.role, _with_name(m)) for m in messages[start:])
    return [*messages[:start], PastMessage("user", _join(*turns))]


def _one_call_each(messages: list[PastMessage]) -> Iterator[PastMessage]:
    """Several calls at once become a run of calls, each followed by its result."""
    waiting: dict[str, PastMessage] = {}
    for message in messages:
        if message.role == "tool" and message.call_id:
            while message.call_id in waiting:
                yield waiting.pop(next(iter(waiting)))
            yield message
            continue
        yield from waiting.values()
        waiting = {}
        if len(message.calls) < 2:
            yield message
            continue
        first, *others = message.calls
        waiting[first.id] = replace(message, calls=[first])
        waiting.update((call.id, PastMessage(message.role, "", calls=[call])) for call in others)
    yield from waiting.values()


def _merge_repeats(messages: list[PastMessage], with_calls: bool) -> Iterator[PastMessage]:
    """Text and calls share a message only `with_calls`."""
    for (role, calls_apart), group in groupby(
        messages, lambda message: (message.role, bool(message.calls) and not with_calls)
    ):
        run = list(group)
        if role == "tool" or calls_apart or len(run) == 1:
            yield from run
        else:
            content = _join(*map(_with_name, run))
            reasoning = _join(*(message.reasoning for message in run))
            yield PastMessage(role, content, reasoning, [call for m in run for call in m.calls])


def _take_turns(messages: Iterator[PastMessage]) -> Iterator[PastMessage]:
    """Fills in the turns that strict alternation misses. Calls and results are not a turn."""
    answered = True
    for message in messages:
        if message.role == "user":
            if not answered:
                yield PastMessage("assistant", instructions.ACKNOWLEDGEMENT)
            answered = False
        elif message.role == "assistant":
            if answered:
                yield _NO_QUESTION
            answered = not message.calls
        yield message


def _join(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _pair_results(messages: list[PastMessage], form: Calls) -> list[PastMessage]:
    """Gives each call a distinct id, and each result its call's. One with no call gets none."""
    paired: list[PastMessage] = []
    numbers, taken = count(), set[str]()
    waiting: list[tuple[str, PastCall]] = []  # the last message's calls, by the client's ids
    for is_result, run in groupby(messages, lambda message: message.role == "tool"):
        if is_result:
            paired += _in_order_of(waiting, run)
            continue
        for message in run:
            waiting = [(c.id, _with_own_id(c, form, next(numbers), taken)) for c in message.calls]
            paired.append(replace(message, calls=[call for _, call in waiting]))
    return paired


def _with_own_id(call: PastCall, form: Calls, number: int, taken: set[str]) -> PastCall:
    """Some clients give all calls one id, or none."""
    if NAMED_ID in form.heads[0]:
        return call._replace(id=fill(NAMED_ID, call, number))
    is_written = ID in "".join((form.heads[0], *form.tails))
    if (
        not call.id
        or call.id in taken
        or (is_written and not re.fullmatch(form.id_pattern, call.id))
    ):
        call = call._replace(id=hashlib.sha256(ascii((call.id, number)).encode()).hexdigest()[:9])
    taken.add(call.id)
    return call


def _in_order_of(
    calls: list[tuple[str, PastCall]], results: Iterable[PastMessage]
) -> Iterator[PastMessage]:
    """The order of the calls is all that most templates go by."""
    places: dict[str, list[int]] = {}
    for place, (client_id, _) in reversed(list(enumerate(calls))):
        places.setdefault(client_id, []).append(place)
    placed, others = {}, []
    for result in results:
        if free := places.get(result.call_id):
            placed[free.pop()] = result
        else:
            others.append(result)

    # A result that names no id answers the first call that has no other.
    nameless = iter([result for result in others if not result.call_id])
    for place, (_, call) in enumerate(calls):
        if answer := placed.get(place) or next(nameless, None):
            yield replace(answer, call_id=call.id, name=call.name)
    yield from nameless
    yield from (replace(result, call_id="") for result in others if result.call_id)
