"""The few paths through the vocabulary that `uniqueItems` treats apart; see `automata.recorded`."""

from typing import NamedTuple

from grammask.automata.recorded import Doubt, Recorded
from grammask.automata.symbols import State
from grammask.limits import spend
from grammask.tokens.trie import Frontier


class RivalPaths(NamedTuple):
    banned: list[int]
    """The tokens after which the item could only be an earlier one."""
    repeats: list[tuple[bytes, Frontier]]
    """Where tokens leave the lexeme after a rival's word, and the text that leads there."""


def rival_paths(state: Recorded, place: Frontier, horizon: int) -> RivalPaths:
    """Each branch is cached, since one more item changes only one path through the rivals."""
    paths = RivalPaths([], [])
    if state.is_repeat and _is_left(state.inner, place):
        paths.repeats.append((b"", place))
    memo = state.slot.memo
    for byte in state.rival_bytes():
        tokens, further = place.below[byte]
        if (tokens or further) and (target := state.unchecked_step(byte)):
            spend(5)
            key = (target.key_in_slot(horizon), place, byte)
            if (branch := memo.get(key)) is None:
                branch = rival_paths(target, further, horizon) if further else RivalPaths([], [])
                branch.banned.extend(tokens if tokens and not target.is_live() else ())
                entries = len(branch.banned) + len(branch.repeats)
                spend(0, 500 + target.rivals.bit_length() // 8 + 80 * entries)
                memo[key] = branch
            paths.banned.extend(branch.banned)
            paths.repeats.extend((bytes([byte]) + text, end) for text, end in branch.repeats)
    return paths


def _is_left(lexeme: State, place: Frontier) -> bool:
    """Most often, the tokens that go on after a number only add digits to it."""
    if lexeme.finished:
        return True
    spend(30)
    return any(any(place.below[byte]) for byte in set(range(256)).difference(lexeme.next_bytes()))


def sure_tokens(state: Doubt, frontier: Frontier) -> tuple[list[int], list[int], list[Frontier]]:
    """The tokens that it is sure of, those that it is not, and the places below which it is not."""
    sure: list[int] = []
    unsure: list[int] = []
    beyond: list[Frontier] = []
    pending = [(state, frontier)]
    for at, place in pending:
        if not at.is_sure:
            beyond.append(place)
            continue
        for byte in at.next_bytes():
            spend(1)
            tokens, further = place.below[byte]
            if (tokens or further) and isinstance(target := at.step(byte), Doubt):
                (sure if target.is_sure else unsure).extend(tokens)
                pending += [(target, further)] if further else []
    return sure, unsure, beyond
