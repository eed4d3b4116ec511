"""Turns a reply's text into deltas, as it arrives.

It follows `grammar` step for step, and the deltas do not depend on how the text is cut. Markers
are looked for only in free text: inside a call, a matcher says where the arguments end.
"""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from gramserve.chat.arguments import read_arguments
from gramserve.chat.cursor import Cursor, Markers, Waiting
from gramserve.chat.dialects import ID, ID_PATTERN, NAME, NAME_CHARACTER, Calls
from gramserve.chat.grammar import ReplySpec, calls_constraint


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class ContentDelta:
    text: str


@dataclass(frozen=True)
class CallStart:
    """A tool call begins. Calls are numbered from 0, and never interleave."""

    index: int
    id: str
    name: str
    offset: int  # where its arguments begin, in characters of the whole reply


@dataclass(frozen=True)
class ArgumentsDelta:
    """More of a call's arguments. Joined, a finished call's deltas are one JSON object."""

    index: int
    text: str


Delta = ReasoningDelta | ContentDelta | CallStart | ArgumentsDelta


class ReplyParser:
    """Both methods may raise `grammask.TooComplex`, as any matcher may."""

    def __init__(self, spec: ReplySpec) -> None:
        self._cursor = Cursor()
        self._deltas: list[Delta] = []
        self._steps = _Reading(spec, self._cursor, self._deltas).reply()

    def feed(self, text: str) -> list[Delta]:
        self._cursor.add(text)
        return self._run()

    def finish(self) -> list[Delta]:
        """What was held back in case it began a marker."""
        self._cursor.end()
        return self._run()

    def _run(self) -> list[Delta]:
        next(self._steps, None)
        deltas = _joined(self._deltas)
        self._deltas.clear()
        return deltas


class _Reading:
    """The parser's steps. In `ReplyParser`, which holds their generator, they would be a cycle."""

    def __init__(self, spec: ReplySpec, cursor: Cursor, deltas: list[Delta]) -> None:
        self._spec = spec
        self._cursor = cursor
        self._deltas = deltas
        self._calls = 0

    def reply(self) -> Waiting[None]:
        spec, cursor = self._spec, self._cursor
        thought = yield from self._reasoning()
        if spec.dialect.reasoning and (thought or spec.after_thinking):
            if spec.is_prose:
                yield from self._skip_newlines()
            else:
                yield from cursor.take(Markers([spec.dialect.reasoning.gap]))

        if spec.is_prose:
            yield from self._prose(spec.triggers)
        elif spec.must_call or (yield from self._preamble()) or (yield from self._call_is_next()):
            yield from self._read_calls()
        else:
            opening = Markers([spec.dialect.answer_opening])
            if opening and not (yield from cursor.take(opening)):
                return  # cut short
            if spec.answer is None:
                yield from self._prose(())
            else:
                yield from cursor.until(Markers([]), self._content)

    def _reasoning(self) -> Waiting[bool]:
        thinking = self._spec.thinking
        if thinking is None:
            return False
        openings = Markers(self._spec.thinking_openings)
        if self._spec.in_thinking or (yield from self._cursor.take(openings)):
            yield from self._skip_newlines()
            yield from self._cursor.until(_after_newlines(thinking.closing), self._thought)
            return True
        return False

    def _skip_newlines(self) -> Waiting[None]:
        while (character := (yield from self._cursor.character())) == "\n":
            pass
        self._cursor.put_back(character)

    def _prose(self, triggers: tuple[str, ...]) -> Waiting[None]:
        markers = _after_newlines(*triggers, self._spec.dialect.turn_end)
        found = yield from self._cursor.until(markers, self._content)
        if (trigger := found.lstrip("\n")) in triggers:
            self._cursor.put_back(trigger)
            yield from self._read_calls()

    def _preamble(self) -> Waiting[bool]:
        opening, closing = self._spec.preamble or ("", "")
        if not (yield from self._cursor.take(Markers([opening]))):
            return False
        yield from self._cursor.until(Markers([closing]), self._content)
        return True

    def _call_is_next(self) -> Waiting[bool]:
        """Looks ahead until the text fits only the answer or only calls. A tie goes to calls."""
        spec, cursor = self._spec, self._cursor
        trigger = yield from cursor.take(Markers(spec.triggers))
        cursor.put_back(trigger)
        if not trigger or spec.answer is None or spec.dialect.answer_opening:
            return bool(trigger)
        answer = spec.matcher(spec.answer)
        if not answer.copy().advance_bytes(trigger.encode()):
            return True

        calls = spec.matcher(calls_constraint(spec))
        seen = []
        while character := (yield from cursor.character()):
            seen.append(character)
            fits_calls = calls.advance_bytes(character.encode())
            if not (fits_calls and answer.advance_bytes(character.encode())):
                break
        else:
            fits_calls = calls.can_end() or not answer.can_end()
        cursor.put_back("".join(seen))
        return fits_calls

    def _read_calls(self) -> Waiting[None]:
        while (name := (yield from self._next_head())) in self._spec.tools:
            call_id = f"call_{secrets.token_hex(12)}"
            self._deltas.append(CallStart(self._calls, call_id, name, self._cursor.position))
            self._calls += 1
            yield from read_arguments(self._cursor, self._spec, name, self._arguments)

    def _next_head(self) -> Waiting[str]:
        """Reads the fixed text before a call's arguments. Returns the tool's name, if any."""
        calls = self._spec.dialect.calls
        before = calls.separator if self._calls else calls.opening + calls.before_first
        if before is None:
            return ""
        pattern = _head_pattern(calls, before)
        text = ""
        while character := (yield from self._cursor.character()):
            text += character
            if (found := pattern.search(text)) and (name := found[found.lastindex or 0]):
                self._cursor.put_back(text[found.end() :])
                return name
        return ""

    def _thought(self, text: str) -> None:
        self._deltas.append(ReasoningDelta(text))

    def _content(self, text: str) -> None:
        self._deltas.append(ContentDelta(text))

    def _arguments(self, text: str) -> None:
        self._deltas.append(ArgumentsDelta(self._calls - 1, text))


def _after_newlines(*markers: str) -> Markers:
    """The line breaks that set a marker apart are no part of the text before it."""
    return Markers(gap + marker for marker in markers if marker for gap in ("", "\n", "\n\n"))


@cache
def _head_pattern(calls: Calls, before: str) -> re.Pattern[str]:
    name = f"({NAME_CHARACTER}+)(?!{NAME_CHARACTER})(?=.)"  # whole once something else follows
    heads = (
        re.escape(before + head).replace(re.escape(NAME), name).replace(re.escape(ID), ID_PATTERN)
        for head in calls.heads
    )
    return re.compile("|".join(heads), re.DOTALL)


def _joined(deltas: list[Delta]) -> list[Delta]:
    """One delta for each run of a kind, and none that is empty."""
    joined: list[Delta] = []
    for _, group in groupby(deltas, type):
        run = list(group)
        texts = [delta for delta in run if not isinstance(delta, CallStart)]
        if not texts:
            joined += run
        elif text := "".join(delta.text for delta in texts):
            joined.append(replace(texts[0], text=text))
    return joined
