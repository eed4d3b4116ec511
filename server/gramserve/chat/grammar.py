"""The one constraint on a whole reply: reasoning, then an answer or calls.

No text may be allowed under one reading and parsed under another, or a constraint could be
bypassed. So a reply that starts with the reasoning marker is always held to be reasoning.
"""

from __future__ import annotations

import grammask
from grammask import Part
from gramserve.chat.dialects import ID, ID_PATTERN, NAME, Dialect
from gramserve.chat.reply_spec import ReplySpec


def reply_constraint(spec: ReplySpec) -> grammask.Constraint | None:
    dialect, thinking = spec.dialect, spec.thinking
    if not (spec.answer or spec.tools or spec.barred or dialect.turn_end):
        return None
    if thinking is None:
        return _after_thinking(spec) if spec.after_thinking else _body(spec)

    thought = grammask.FreeText(until={thinking.closing: _after_thinking(spec)}, can_end=False)
    if spec.in_thinking:
        return thought
    with_thinking = _sequence(grammask.Choice(spec.thinking_openings), thought)
    if _answer_may_look_like_thinking(spec):
        return with_thinking
    return grammask.AnyOf((with_thinking, _body(spec, never=(thinking.opening,))))


def calls_constraint(spec: ReplySpec) -> grammask.Constraint:
    return _sequence(spec.dialect.calls.opening, _calls_after_opening(spec))


def _after_thinking(spec: ReplySpec) -> grammask.Constraint:
    reasoning = spec.dialect.reasoning
    gap = reasoning.gap if reasoning else ""
    # Free text covers the gap, and lets the model choose its own whitespace.
    return _body(spec) if spec.is_prose and gap.isspace() else _sequence(gap, _body(spec))


def _body(spec: ReplySpec, never: tuple[str, ...] = ()) -> grammask.Constraint:
    if spec.must_call:
        return calls_constraint(spec)
    if spec.is_prose:
        return _prose(spec, _triggered_calls(spec), (*never, *spec.barred_triggers))
    answer = _sequence(spec.dialect.answer_opening, spec.answer or _prose(spec, {}, ()))
    if not spec.tools:
        return answer
    return grammask.AnyOf((_sequence(_preamble(spec), calls_constraint(spec)), answer))


def _preamble(spec: ReplySpec) -> Part:
    if spec.preamble is None:
        return ""
    opening, closing = spec.preamble
    text = grammask.FreeText(until={closing: ""}, can_end=False)
    return grammask.Repeat(_sequence(opening, text), max=1)


def _prose(spec: ReplySpec, until: dict[str, Part], never: tuple[str, ...]) -> grammask.Constraint:
    if spec.dialect.turn_end:
        until = {**until, spec.dialect.turn_end: ""}
    return grammask.FreeText(until=until, excludes=never)


def _triggered_calls(spec: ReplySpec) -> dict[str, Part]:
    """What follows each of `spec.triggers`."""
    calls = spec.dialect.calls
    if spec.tools and calls.opening:
        return {calls.opening: _calls_after_opening(spec)}
    return {
        head.replace(NAME, name): _sequence(arguments, calls.tail)
        for name, arguments in spec.tools.items()
        for head in calls.heads
    }


def _calls_after_opening(spec: ReplySpec) -> grammask.Constraint:
    calls = spec.dialect.calls
    options = tuple(
        _sequence(_heads(calls.heads, name), arguments) for name, arguments in spec.tools.items()
    )
    call = _sequence(grammask.AnyOf(options), _fixed(calls.tail))
    if not spec.parallel:
        return _sequence(calls.before_first, call, calls.closing)
    several = grammask.Repeat(call, min=1, separator=calls.separator or "")
    return _sequence(calls.before_first, several, calls.closing, _sign_off(spec.dialect))


def _sign_off(dialect: Dialect) -> Part:
    """A model that ends its last line, or its turn, must not be committed to another call."""
    line_end = "\n" if (dialect.calls.separator or "").startswith("\n") else ""
    endings = sorted({"", line_end, line_end + dialect.turn_end})
    return grammask.Choice(tuple(endings)) if any(endings) else ""


def _heads(heads: tuple[str, ...], name: str) -> Part:
    options = tuple(_fixed(head.replace(NAME, name)) for head in heads)
    return options[0] if len(options) == 1 else grammask.AnyOf(options)


def _fixed(text: str) -> Part:
    before, has_id, after = text.partition(ID)
    return _sequence(before, grammask.Regex(ID_PATTERN), after) if has_id else text


def _sequence(*parts: Part) -> grammask.Constraint:
    parts = tuple(part for part in parts if part != "")
    alone = parts[0]
    return alone if len(parts) == 1 and not isinstance(alone, str) else grammask.Sequence(parts)


def _answer_may_look_like_thinking(spec: ReplySpec) -> bool:
    answer = spec.answer
    if answer is None or spec.must_call or spec.dialect.answer_opening:
        return False
    if isinstance(answer, grammask.JsonSchema):  # it cannot, and is the costly kind to compile
        return False
    try:
        matcher = spec.matcher(answer)
    except grammask.ConstraintError:  # whoever compiles the whole constraint reports it
        return False
    return any(matcher.copy().advance_bytes(text.encode()) for text in spec.thinking_openings)
