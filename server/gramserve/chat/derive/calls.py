"""Learns the text around a template's tool calls, from a turn with one call and a turn with two."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from gramserve.chat.derive.arguments import NotDerived, find_notation, pattern_of
from gramserve.chat.derive.atoms import Atoms
from gramserve.chat.derive.samples import CALL, LATER_CALL
from gramserve.chat.dialects import (
    ID,
    INDEX,
    NAME,
    SHORT_ID,
    Calls,
    PastCall,
    in_any_layout,
)
from gramserve.chat.notation import Notation

Write = Callable[[Sequence[PastCall]], str]  # the template's text for a turn with these calls

_COUNT = re.compile(r"\b[012]\b")  # where two calls are numbered, from 0 or from 1
_JSON_ANSWER = re.compile(r"\[?\s*\{|```json")  # may start so too, so this cannot set off a call


def find_calls(write: Write, write_past: Write, atoms: Atoms, others: Sequence[str]) -> Calls:
    """`others` are the markers for all else in a reply, from which the opening has to differ."""
    notation, whitespace = find_notation(
        lambda given: write([CALL._replace(arguments=given)]), atoms
    )
    separator: str | None
    match _fixed_texts(write, notation):
        case [start, between, end]:
            head = atoms.common_suffix(start, between)
            between = between.removesuffix(head)
            tail = atoms.common_prefix(between, end)
            separator = between.removeprefix(tail)
        case [start, end]:
            head, tail, separator = start, end, None
        case _:
            raise NotDerived("it does not write a call's arguments in one piece")
    if NAME not in head:
        raise NotDerived("it does not write the tool's name before the arguments")

    calls = Calls("", (head,), tail, separator, closing=end.removeprefix(tail))
    calls = replace(calls, arguments=notation, whitespace=whitespace)
    if not write([CALL._replace(id="call_1")]):
        calls = replace(calls, id_pattern=SHORT_ID)
    # Once a call has its result, the template may write its id before the tail.
    before_tail = tail and _fixed_texts(write_past, notation)[-1].partition(end)[0]
    if ID in before_tail and ID not in end:
        calls = replace(calls, other_tail=before_tail + tail)
    return _with_opening(calls, start.removesuffix(head), atoms, others)


def _fixed_texts(write: Write, notation: Notation) -> list[str]:
    """What stands around the arguments of two calls, or of one, with placeholders in it."""
    text = write([CALL, LATER_CALL])
    if LATER_CALL.name not in text:
        text = write([CALL])
    for call in (CALL, LATER_CALL):
        text = text.replace(call.id, ID).replace(call.name, NAME)
    if len(set(_COUNT.findall(text))) > 1:
        text = _COUNT.sub(INDEX, text)
    return re.split("|".join(pattern_of(notation, c.arguments) for c in (CALL, LATER_CALL)), text)


def _with_opening(calls: Calls, wrapper: str, atoms: Atoms, others: Sequence[str]) -> Calls:
    """The first marker sets off a call. It may be the wrapper's, or the start of every head."""
    [head] = calls.heads
    start = (wrapper + head).lstrip()
    opening = "" if _JSON_ANSWER.match(start) else atoms.first_marker(start, unlike=others)
    if not opening:
        calls = replace(calls, before_first=wrapper.lstrip())
        calls = replace(calls, margin=wrapper.removesuffix(calls.before_first))
        return in_any_layout(calls) if head.startswith('{"') else calls

    margin = (wrapper + head).removesuffix(start)
    moved = head[: max(0, len(margin + opening) - len(wrapper))]
    return replace(
        calls,
        margin=margin,
        opening=opening,
        before_first=wrapper[len(margin + opening) :],
        heads=(head.removeprefix(moved),),
        separator=None if calls.separator is None else calls.separator + moved,
    )
