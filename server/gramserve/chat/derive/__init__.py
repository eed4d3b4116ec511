"""Learns a model's dialect from its chat template, so that no family has to be known by name.

Sample conversations are rendered, and the fixed text around their known words is the dialect.
It is used only if its round trip holds.

Reading order: `samples`, `conventions` (what the template takes), `frame` with `thinking`, `calls`
and `arguments` (what it writes), `proof`, and `abilities` (what it would lose).
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from gramserve.chat.derive.arguments import NotDerived
from gramserve.chat.derive.atoms import Atoms
from gramserve.chat.derive.frame import Frame
from gramserve.chat.derive.proof import prove
from gramserve.chat.derive.samples import CALL, LATER_CALL
from gramserve.chat.derive.thinking import Switch, find_switch, thinks_by_default
from gramserve.chat.dialects import DIALECTS, GENERIC, SIGNS_OF_CALLS, Dialect, write_calls
from gramserve.chat.renderer import Renderer


@dataclass(frozen=True)
class Findings:
    dialect: Dialect
    reason: str  # why its calls are written so
    round_trip: bool | None  # None: there was nothing to try
    switch: Switch
    thinks_by_default: bool


def derive(
    renderer: Renderer,
    special_tokens: Collection[str],
    end_tokens: Collection[str],
    named: Dialect | None = None,
) -> Findings:
    """A `named` dialect replaces what the template shows of calls."""
    source = renderer.template.source
    frame = Frame(renderer, Atoms(t for t in special_tokens if t in source), end_tokens)
    dialect, round_trip = frame.without_calls(), None
    if named:
        dialect, reason = _as_named(dialect, named, source), "from --tool-dialect"
    elif frame.shows_calls:
        try:
            derived = _with_habits(frame.with_calls(), source)
            prove(derived, frame.calls_as_written)
            dialect, round_trip, reason = derived, True, "as the template writes calls"
        except NotDerived as why:
            round_trip, reason = False, f"the template's own calls cannot be used, since {why}"
    elif "tool" in source and (
        sign := next((s for s in SIGNS_OF_CALLS if s in source or s in special_tokens), None)
    ):
        dialect = _as_named(dialect, SIGNS_OF_CALLS[sign], source)
        reason = f"the template shows no calls, but the model knows {sign.strip()!r}"
    else:
        reason = "the template shows no calls"

    reasoning = dialect.reasoning
    switch = find_switch(renderer, reasoning)
    thinks = reasoning is not None and thinks_by_default(renderer, reasoning, switch)
    return Findings(dialect, reason, round_trip, switch, thinks)


def _as_named(found: Dialect, named: Dialect, source: str) -> Dialect:
    """Its calls, with what the template shows of the rest."""
    if named.answer_opening:  # its calls make no sense in another frame
        known = named.reasoning and named.reasoning.closing in source
        return named if known else replace(named, reasoning=None)
    return replace(
        found, name=named.name, calls=named.calls, turn_end=named.turn_end or found.turn_end
    )


def _with_habits(derived: Dialect, source: str) -> Dialect:
    """If a named dialect writes the same calls, its name, and what else its models write."""
    calls = [CALL._replace(arguments=CALL.arguments | LATER_CALL.arguments), LATER_CALL]
    calls = calls[: 1 if derived.calls.separator is None else 2]
    written = write_calls(derived.calls, calls).strip()
    for named in DIALECTS.values():
        if named is GENERIC or (named.calls.separator is None) != (len(calls) == 1):
            continue
        if write_calls(named.calls, calls).strip() != written or named.turn_end not in source:
            continue
        habitual = replace(named.calls, sign_off=derived.calls.sign_off)
        return replace(
            derived,
            name=named.name,
            calls=habitual if len(habitual.heads) > 1 else derived.calls,
            bridge=named.bridge if named.preamble else derived.bridge,
            preamble=named.preamble,
            turn_end=named.turn_end or derived.turn_end,
        )
    return derived
