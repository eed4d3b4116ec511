"""The shortest text that a symbol stands for, by Knuth's extension of Dijkstra's algorithm."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from grammask.automata.symbols import Derivation, State, Symbol
from grammask.errors import TooComplex
from grammask.limits import spend


@dataclass
class _Candidate:
    symbol: Symbol
    derivation: Derivation
    length: int = 0
    unknown_parts: int = 0


def length(root: Symbol) -> int:
    """In bytes, with a token named by its id counting as one."""
    if _known(root) is None:
        _solve(root)
    if root.shortest is None:
        raise TooComplex("too complex: found no shortest ending")
    return root.shortest[0]


def text(root: Symbol) -> Iterator[bytes | int]:
    length(root)
    pending: list[Symbol | bytes | int] = [root]
    while pending:
        spend(1)
        part = pending.pop()
        if isinstance(part, Symbol):
            assert part.shortest
            pending += reversed(part.shortest[1])
        else:
            yield part


def _known(symbol: Symbol) -> tuple[int, Derivation] | None:
    """A shared state is never searched, or the first grammar to meet it would pay for the rest."""
    if symbol.shortest is None and isinstance(symbol, State) and symbol.shared:
        ending = symbol.ending()
        symbol.shortest = (len(ending), (ending,))
    return symbol.shortest


def _solve(root: Symbol) -> None:
    order = count()
    ready: list[tuple[int, int, _Candidate]] = []
    waiting: dict[Symbol, list[_Candidate]] = {root: []}
    unsolved = [root]
    for symbol in unsolved:
        for derivation in symbol.short_derivations():
            spend(4 + len(derivation))
            candidate = _Candidate(symbol, derivation)
            for part in derivation:
                if not isinstance(part, Symbol):
                    candidate.length += len(part) if isinstance(part, bytes) else 1
                elif known := _known(part):
                    candidate.length += known[0]
                else:
                    if part not in waiting:
                        unsolved.append(part)
                    waiting.setdefault(part, []).append(candidate)
                    candidate.unknown_parts += 1
            if not candidate.unknown_parts:
                heappush(ready, (candidate.length, next(order), candidate))

    while ready:
        best = heappop(ready)[2]
        if best.symbol not in waiting:
            continue
        best.symbol.shortest = (best.length, best.derivation)
        for candidate in waiting.pop(best.symbol):
            candidate.length += best.length
            candidate.unknown_parts -= 1
            if not candidate.unknown_parts:
                heappush(ready, (candidate.length, next(order), candidate))
