"""Turns a reply's text into deltas, as it arrives.

It follows `grammar` step for step, and the deltas do not depend on how the text is cut. Markers
are looked for only in free text: inside a call, a matcher says where the arguments end.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import groupby
from random import Random

import grammask
from gramserve.chat.arguments import read_arguments
from gramserve.chat.cursor import Cursor, Markers, Waiting
from gramserve.chat.dialects import NAME, NAME_CHARACTER, PLACEHOLDER, Calls, Reasoning
from gramserve.chat.grammar import (
    BLANKS,
    MAX_BLANKS,
    ReplySpec,
    answer_constraint,
    calls_constraint,
)

_LINE_ENDS = ("", "\n", "\n\n")  # that set a marker apart, and are no part of the text before it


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
    """More of a call's arguments: joined, one JSON object, or a custom tool's input as it is."""

    index: int
    text: str


Delta = ReasoningDelta | ContentDelta | CallStart | ArgumentsDelta


class ReplyParser:
    """Both methods may raise `grammask.TooComplex`, as any matcher may."""

    def __init__(self, spec: ReplySpec, ids: Random | None = None) -> None:
        self._cursor = Cursor()
        self._deltas: list[Delta] = []
        self._steps = _Reading(spec, self._cursor, self._deltas, ids or Random()).reply()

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

    def __init__(self, spec: ReplySpec, cursor: Cursor, deltas: list[Delta], ids: Random) -> None:
        self._spec = spec
        self._ids = ids
        self._cursor = cursor
        self._deltas = deltas
        self._calls = 0

    def reply(self) -> Waiting[None]:
        spec, cursor = self._spec, self._cursor
        gap = (yield from self._reasoning(spec.thinking)) if spec.thinking else None
        lead = spec.lead if gap is None else gap
        yield from cursor.take(Markers([lead]))
        if spec.is_prose and (lead or gap is not None):
            yield from self._skip("\n")

        if spec.is_prose:
            yield from self._prose()
        elif spec.must_call or (yield from self._preamble()) or (yield from self._call_is_next()):
            yield from self._read_calls()
        else:
            opening = Markers([spec.dialect.answer_opening])
            if opening and not (yield from cursor.take(opening)):
                return  # cut short
            yield from self._prose() if spec.answer is None else self._answer(spec.answer)

    def _reasoning(self, thinking: Reasoning) -> Waiting[str | None]:
        """Returns the gap that is due after the thought, or None if there was none."""
        spec, cursor = self._spec, self._cursor
        if not spec.in_thinking:
            # Any amount, unless it could be the start of a constrained answer.
            blanks = yield from self._skip(BLANKS, MAX_BLANKS if spec.answer else None)
            marker = yield from cursor.take(Markers(spec.thinking_starts))
            if not marker:
                cursor.put_back(blanks)
                return None
            if marker != thinking.opening:
                return thinking.empty_gap

        yield from self._skip("\n")
        triggers = spec.triggers_in_thought
        markers = Markers(
            gap + each for each in (thinking.closing, *triggers) for gap in _LINE_ENDS
        )
        while (found := (yield from cursor.until(markers, self._thought))).lstrip("\n") in triggers:
            start = triggers[found.lstrip("\n")]
            if (yield from self._only_calls_follow(start)):
                cursor.put_back(start)
                yield from self._read_calls()
                yield from cursor.until(Markers([]), lambda _: None)
            else:
                self._thought(found)
        if spec.has_loose_gap:
            yield from self._skip("\n")
            return ""
        return thinking.gap

    def _only_calls_follow(self, start: str) -> Waiting[bool]:
        """Looks ahead, until the text is no longer calls or the reply ends."""
        calls, seen = self._calls_matcher.copy(), []
        fits = calls.advance_bytes(start.encode())
        while fits and (character := (yield from self._cursor.character())):
            seen.append(character)
            fits = calls.advance_bytes(character.encode())
        self._cursor.put_back("".join(seen))
        return fits and calls.can_end()

    @cached_property
    def _calls_matcher(self) -> grammask.Matcher:
        return self._spec.matcher(calls_constraint(self._spec))

    def _skip(self, characters: str, most: int | None = None) -> Waiting[str]:
        """Returns what it passed."""
        passed: list[str] = []
        while len(passed) != most and (character := (yield from self._cursor.character())):
            if character not in characters:
                self._cursor.put_back(character)
                break
            passed.append(character)
        return "".join(passed)

    def _prose(self) -> Waiting[None]:
        dialect, triggers = self._spec.dialect, self._spec.triggers
        markers = {
            gap + marker: marker
            for marker in filter(None, (*triggers, dialect.turn_end))
            for gap in (*_LINE_ENDS, dialect.calls.margin)
        }
        found = markers.get((yield from self._cursor.until(Markers(markers), self._content)), "")
        if found and found == dialect.turn_end:  # a trigger may go on from it
            rests = (each.removeprefix(found) for each in triggers if each.startswith(found))
            found += yield from self._cursor.take(Markers(rests))
        if found in triggers:
            self._cursor.put_back(triggers[found])
            yield from self._read_calls()

    def _answer(self, constraint: grammask.Constraint) -> Waiting[None]:
        """The end of the turn is text like any other, until the answer before it is whole."""
        ending, unchecked = Markers([self._spec.dialect.turn_end]), []
        matcher = None

        def emit(text: str) -> None:
            self._content(text)
            if ending:
                unchecked.append(text)

        while found := (yield from self._cursor.until(ending, emit)):
            matcher = matcher or self._spec.matcher(constraint)
            if matcher.advance_bytes("".join(unchecked).encode()) and matcher.can_end():
                return
            unchecked.clear()
            emit(found)

    def _preamble(self) -> Waiting[bool]:
        opening, closing = self._spec.preamble or ("", "")
        if not (yield from self._cursor.take(Markers([opening]))):
            return False
        yield from self._cursor.until(Markers([closing]), self._content)
        return True

    def _call_is_next(self) -> Waiting[bool]:
        """Looks ahead until the text fits only the answer or only calls. A tie goes to calls."""
        spec, cursor = self._spec, self._cursor
        trigger = yield from cursor.take(Markers(spec.call_starts))
        cursor.put_back(trigger)
        if not trigger or spec.answer is None:
            return bool(trigger)
        answer = spec.matcher(answer_constraint(spec))
        if not answer.copy().advance_bytes(trigger.encode()):
            return True

        calls = self._calls_matcher.copy()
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
        while name := (yield from self._next_head()):
            if self._spec.dialect.calls.arguments is None:
                yield from self._skip(BLANKS)
            call_id = f"call_{self._ids.randbytes(12).hex()}"
            self._deltas.append(CallStart(self._calls, call_id, name, self._cursor.position))
            self._calls += 1
            yield from read_arguments(self._cursor, self._spec, name, self._arguments)

    def _next_head(self) -> Waiting[str]:
        """Reads the fixed text before a call's arguments. Returns the tool's name, if any."""
        patterns = _head_patterns(self._spec.dialect.calls, is_first=not self._calls)
        text = ""
        while patterns and (character := (yield from self._cursor.character())):
            text += character
            for pattern in patterns:
                if (found := pattern.match(text)) and found["name"] in self._spec.tools:
                    self._cursor.put_back(text[found.end() :])
                    return found["name"]
        return ""

    def _thought(self, text: str) -> None:
        self._deltas.append(ReasoningDelta(text))

    def _content(self, text: str) -> None:
        self._deltas.append(ContentDelta(text))

    def _arguments(self, text: str) -> None:
        self._deltas.append(ArgumentsDelta(self._calls - 1, text))


@cache
def _head_patterns(calls: Calls, is_first: bool) -> list[re.Pattern[str]]:
    if is_first:
        befores = [calls.opening + calls.before_first]
    else:
        befores = [tail + separator for tail in calls.tails for separator in calls.separators]
    return [_pattern(calls, before, head) for before in befores for head in calls.heads]


def _pattern(calls: Calls, before: str, head: str) -> re.Pattern[str]:
    """A name in the text `before` the head is that of the call before."""

    def of(fixed: str) -> str:
        parts = PLACEHOLDER.split(fixed)
        return "".join(calls.pattern_of(p) if i % 2 else re.escape(p) for i, p in enumerate(parts))

    start, *after_names = map(of, head.split(NAME))
    named = f"(?P<name>{of(NAME)})" + "(?P=name)".join(after_names)
    # A name at the very end is whole once something else follows.
    following = f"(?!{NAME_CHARACTER})(?=.)" if head.endswith(NAME) else ""
    return re.compile(r"\s*" + of(before) + start + named + following, re.DOTALL)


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
