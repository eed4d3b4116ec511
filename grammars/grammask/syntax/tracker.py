"""Follows trigger patterns through free text, to know where the constraint starts when one fires.

This is a Pike VM: all the matches in progress, in a backtracking engine's order of preference,
one for each place in the patterns. Where Pike's threads hold offsets into the text, these hold
the constraint's own parse of the text since that offset. So no text is kept or read twice, and a
character costs the same after a megabyte as after a kilobyte.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from grammask.automata import charset, lookbehind, parser
from grammask.automata.parser import Thread
from grammask.automata.symbols import OneOf, Symbol
from grammask.automata.terms import Term
from grammask.errors import ConstraintError
from grammask.limits import UNBOUNDED, spend
from grammask.syntax import regex, tree
from grammask.syntax.regex_parser import TEXT_END, TEXT_START
from grammask.syntax.tree import Node

Parse = tuple[Thread, ...]
"""Empty once the constraint has refused the text."""

_Place = tuple[Node, int, "_Place"] | None
"""A node, how far through it the match is, and where to go after it."""

_Behind = tuple[tuple[tree.Lookbehind, Term], ...]
"""Each lookbehind, with its state after the text so far."""


@dataclass(eq=False)
class Tripwire:
    pattern: Node
    then: Parse
    """The constraint at its start."""
    include: bool = False
    anchored: bool = False


class _Match(NamedTuple):
    wire: Tripwire
    place: _Place
    parse: Parse | None
    """Of the text since the constraint's start, if that is behind."""
    group: tree.Capture | None = None
    """The first group that took text."""
    opened: tree.Capture | None = None
    """The outermost group that has begun at this very position."""


@dataclass(frozen=True)
class PatternTracker:
    wires: tuple[Tripwire, ...] = field(compare=False)
    matches: tuple[_Match, ...]
    behind: _Behind

    @staticmethod
    def at_start(wires: tuple[Tripwire, ...]) -> PatternTracker:
        nodes = (node for wire in wires for node in _lookbehinds(wire.pattern))
        behind = tuple((node, lookbehind.ending_in(regex.lower(node.body))) for node in nodes)
        matches = _settled([_new_match(wire) for wire in wires], behind, at_start=True)
        return PatternTracker(wires, matches, behind)

    @property
    def kept_bytes(self) -> int:
        return 350 * len(self.matches) + 70 * len(self.behind)

    def read(self, data: bytes) -> PatternTracker:
        matches, behind = self.matches, self.behind
        fresh = [_new_match(wire) for wire in self.wires if not wire.anchored]
        for char in data.decode(errors="replace"):
            moved = [after for match in matches if (after := _take(match, char))]
            behind = tuple((node, lookbehind.after(state, char)) for node, state in behind)
            matches = _settled(moved + fresh, behind, at_start=False)
        return PatternTracker(self.wires, matches, behind)

    def fire(self) -> Symbol | None:
        match = next(match for match in self.matches if match.place is None)
        parse = match.wire.then if match.parse is None else match.parse
        return OneOf(*parse) if parse else None


def _lookbehinds(node: Node) -> Iterator[tree.Lookbehind]:
    match node:
        case tree.Concat(parts) | tree.Alternation(parts):
            for part in parts:
                yield from _lookbehinds(part)
        case tree.Repeat(body) | tree.Capture(body):
            yield from _lookbehinds(body)
        case tree.Lookbehind():
            yield node


def _new_match(wire: Tripwire) -> _Match:
    return _Match(wire, (wire.pattern, 0, None), wire.then if wire.include else None)


def _take(match: _Match, char: str) -> _Match | None:
    if match.place is None:
        return None
    node, _, after = match.place
    if not (isinstance(node, tree.Chars) and charset.contains(node.members, ord(char))):
        return None
    parse = match.wire.then if match.opened else match.parse
    parse = parse and tuple(parser.step(parse, char.encode()))
    return _Match(match.wire, after, parse, match.group or match.opened)


def _settled(matches: list[_Match], behind: _Behind, at_start: bool) -> tuple[_Match, ...]:
    """Moves each match on to where it needs a character, or is complete."""
    spend(len(behind))
    failing = {node for node, state in behind if bool(state.nullable) == node.negated}
    settled = []
    seen = set()
    pending = matches[::-1]
    while pending:
        spend(3)
        match = pending.pop()
        if (match.wire, match.place) in seen:
            continue  # a preferred match got here first
        seen.add((match.wire, match.place))
        if match.place is None or isinstance(match.place[0], tree.Chars):
            settled.append(match)
            continue
        node, progress, _ = match.place
        if node in failing:
            continue
        if isinstance(node, tree.Capture) and match.group is None:
            if progress == 0:
                match = match._replace(opened=match.opened or node)
            elif match.opened is node:
                match = match._replace(opened=None)
        pending += [match._replace(place=to) for to in reversed(_onward(match.place, at_start))]
    return tuple(settled)


def _onward(place: _Place, at_start: bool) -> list[_Place]:
    assert place
    node, progress, after = place
    match node:
        case tree.Concat(parts) if progress < len(parts):
            return [(parts[progress], 0, (node, progress + 1, after))]
        case tree.Alternation(options):
            return [(option, 0, after) for option in options]
        case tree.Capture(body) if progress == 0:
            return [(body, 0, (node, 1, after))]
        case tree.Repeat(body, least, most, greedy) if progress < most:
            rounds = min(progress + 1, least) if most == UNBOUNDED else progress + 1
            again: _Place = (body, 0, (node, rounds, after))
            return [again] if progress < least else [again, after] if greedy else [after, again]
        case tree.Anchor() if not at_start:
            return []
    return [after]


def trackable(node: Node, last: bool = True, untracked: str = "") -> Node:
    """`node` without its final `$`, which any text so far meets. Refuses the untrackable.

    `untracked` says why a capture group could not be tracked here.
    """
    match node:
        case tree.Concat(parts):
            end = len(parts) - 1
            return tree.Concat(
                [trackable(part, last and i == end, untracked) for i, part in enumerate(parts)]
            )
        case tree.Alternation(options):
            return tree.Alternation([trackable(option, last, untracked) for option in options])
        case tree.Repeat(body, least, most, greedy):
            body = trackable(body, last and most <= 1, "that repeats" if most > 1 else untracked)
            return tree.Repeat(body, least, most, greedy)
        case tree.Capture(body, offset):
            if untracked:
                raise ConstraintError(
                    f"a trigger cannot track a capture group {untracked}; write (?:...)", offset
                )
            return tree.Capture(trackable(body, last, untracked), offset)
        case tree.Lookbehind(body, negated, offset):
            return tree.Lookbehind(trackable(body, False, "in a lookbehind"), negated, offset)
        case tree.Anchor(term) if term is TEXT_END and last:
            return tree.Concat([])
        case tree.Anchor(term, offset) if term is not TEXT_START:
            raise ConstraintError("a trigger takes no anchor but ^ and a final $", offset)
        case tree.Lookahead(_, _, offset):
            raise ConstraintError(
                "a trigger cannot look ahead: it fires on the text so far", offset
            )
    return node
