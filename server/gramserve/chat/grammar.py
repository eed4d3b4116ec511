"""The one constraint on a whole reply: reasoning, then an answer or calls.

No text may be allowed under one reading and parsed under another, or a constraint could be
bypassed. So a reply that starts with the reasoning marker is always held to be reasoning.
"""

from __future__ import annotations

import grammask
from grammask import Part
from gramserve.chat.dialects import ID, ID_PATTERN, NAME, Dialect
from gramserve.chat.shape import ReplyShape


def reply_constraint(shape: ReplyShape) -> grammask.Constraint | None:
    dialect, thinking = shape.dialect, shape.thinking
    if not (shape.answer or shape.tools or shape.barred or dialect.turn_end):
        return None
    if thinking is None:
        return _after_thinking(shape) if shape.after_thinking else _body(shape)

    thought = grammask.FreeText(until={thinking.closing: _after_thinking(shape)}, can_end=False)
    if thinking.already_open:
        return thought
    with_thinking = _sequence(grammask.Choice(shape.thinking_openings), thought)
    if _answer_may_look_like_thinking(shape):
        return with_thinking
    return grammask.AnyOf((with_thinking, _body(shape, never=(thinking.opening,))))


def calls_constraint(shape: ReplyShape) -> grammask.Constraint:
    return _sequence(shape.dialect.calls.opening, _calls_after_opening(shape))


def _after_thinking(shape: ReplyShape) -> grammask.Constraint:
    reasoning = shape.dialect.reasoning
    gap = reasoning.gap if reasoning else ""
    # Free text covers the gap, and lets the model choose its own whitespace.
    return _body(shape) if shape.is_prose and gap.isspace() else _sequence(gap, _body(shape))


def _body(shape: ReplyShape, never: tuple[str, ...] = ()) -> grammask.Constraint:
    if shape.must_call:
        return calls_constraint(shape)
    if shape.is_prose:
        return _prose(shape, _triggered_calls(shape), (*never, *shape.barred_triggers))
    answer = _sequence(shape.dialect.answer_opening, shape.answer or _prose(shape, {}, ()))
    if not shape.tools:
        return answer
    return grammask.AnyOf((_sequence(_preamble(shape), calls_constraint(shape)), answer))


def _preamble(shape: ReplyShape) -> Part:
    if shape.preamble is None:
        return ""
    opening, closing = shape.preamble
    text = grammask.FreeText(until={closing: ""}, can_end=False)
    return grammask.Repeat(_sequence(opening, text), max=1)


def _prose(
    shape: ReplyShape, until: dict[str, Part], never: tuple[str, ...]
) -> grammask.Constraint:
    if shape.dialect.turn_end:
        until = {**until, shape.dialect.turn_end: ""}
    return grammask.FreeText(until=until, excludes=never)


def _triggered_calls(shape: ReplyShape) -> dict[str, Part]:
    """What follows each of `shape.triggers`."""
    calls = shape.dialect.calls
    if shape.tools and calls.opening:
        return {calls.opening: _calls_after_opening(shape)}
    return {
        head.replace(NAME, name): _sequence(arguments, calls.tail)
        for name, arguments in shape.tools.items()
        for head in calls.heads
    }


def _calls_after_opening(shape: ReplyShape) -> grammask.Constraint:
    calls = shape.dialect.calls
    options = tuple(
        _sequence(_heads(calls.heads, name), arguments) for name, arguments in shape.tools.items()
    )
    call = _sequence(grammask.AnyOf(options), _fixed(calls.tail))
    if not shape.parallel:
        return _sequence(calls.before_first, call, calls.closing)
    several = grammask.Repeat(call, min=1, separator=calls.separator or "")
    return _sequence(calls.before_first, several, calls.closing, _sign_off(shape.dialect))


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


def _answer_may_look_like_thinking(shape: ReplyShape) -> bool:
    answer = shape.answer
    if answer is None or shape.must_call or shape.dialect.answer_opening:
        return False
    if isinstance(answer, grammask.JsonSchema):  # it cannot, and is the costly kind to compile
        return False
    try:
        matcher = shape.matcher(answer)
    except grammask.ConstraintError:  # whoever compiles the whole constraint reports it
        return False
    return any(matcher.copy().advance_bytes(text.encode()) for text in shape.thinking_openings)
