"""The round trip: what the template writes must pass the mask, and parse back to what it was."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import grammask
from gramserve.chat.conversation import Conversation, Tool
from gramserve.chat.derive.arguments import NotDerived
from gramserve.chat.derive.samples import CALL, LATER_CALL, THOUGHT
from gramserve.chat.dialects import Dialect, PastCall
from gramserve.chat.grammar import ReplySpec, reply_constraint, reply_spec
from gramserve.chat.parser import (
    ArgumentsDelta,
    CallStart,
    ContentDelta,
    ReasoningDelta,
    ReplyParser,
)

_TEXT = " é🦦 <b> & {} ], \n  x"
_QUOTES = '"it\'s" \\n\\'
_ARGUMENTS: dict[str, Any] = {
    "text": _TEXT,
    "code": "007",
    "word": "true",
    "count": -12,
    "draft": False,
    "tags": [_QUOTES, "7"],
    "place": {"x": 1.5, "open": True},
}
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def prove(dialect: Dialect, write: Callable[[Sequence[PastCall]], str]) -> None:
    """Raises `NotDerived` if it fails. `write` gives the template's text for some calls."""
    awkward = CALL._replace(arguments=dict(_ARGUMENTS))
    if not isinstance(dialect.calls.arguments, grammask.PythonKeywords):
        awkward.arguments["text"] += _QUOTES  # Python's models escape these; their templates don't
    empty = LATER_CALL._replace(arguments={})
    tools = tuple(Tool(call.name, "", _schema_of(call.arguments)) for call in (awkward, empty))
    spec = reply_spec(Conversation((), tools), dialect, "", _compile)
    both = [awkward] if dialect.calls.separator is None else [awkward, empty]
    alone, closing = write([empty]), dialect.calls.closing
    alone += "" if closing in alone else closing  # DeepSeek R1's template forgets it after one call
    runs = [(both, write(both)), ([empty], alone)]
    leads = {"": spec.lead}
    if reasoning := dialect.reasoning:
        leads[THOUGHT] = reasoning.opening + THOUGHT + reasoning.closing + reasoning.gap

    try:
        grammar = _compile(reply_constraint(spec) or grammask.FreeText())
        for thought, lead in leads.items():
            for calls, written in runs:
                text, matcher = lead + written, grammar.matcher()
                if not (matcher.advance_bytes(text.encode()) and matcher.can_end()):
                    raise NotDerived("the mask would refuse a call as the template writes it")
                if _parse(spec, text) != (thought, "", [(c.name, c.arguments) for c in calls]):
                    raise NotDerived("a call as the template writes it would be read as another")
    except grammask.ConstraintError as error:
        raise NotDerived(f"its calls cannot be enforced: {error}") from error


@cache
def _bytes() -> grammask.Vocabulary:
    return grammask.Vocabulary([*(bytes([byte]) for byte in range(256)), b""], eos_ids=[256])


def _compile(constraint: grammask.Constraint) -> grammask.CompiledGrammar:
    return grammask.compile(constraint, _bytes())


def _schema_of(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"type": "object", "properties": {k: _schema_of(v) for k, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0])}
    return {"type": _TYPES[type(value)]}


def _parse(spec: ReplySpec, text: str) -> tuple[str, str, list[tuple[str, Any]]]:
    """Character by character, which is the most that a reply can be cut."""
    parser = ReplyParser(spec)
    thought = content = ""
    calls: list[list[str]] = []
    for delta in [each for character in text for each in parser.feed(character)] + parser.finish():
        match delta:
            case ReasoningDelta(more):
                thought += more
            case ContentDelta(more):
                content += more
            case CallStart(name=name):
                calls.append([name, ""])
            case ArgumentsDelta(text=more):
                calls[-1][1] += more
    try:
        return thought, content, [(name, json.loads(arguments)) for name, arguments in calls]
    except ValueError:
        return thought, content, []
