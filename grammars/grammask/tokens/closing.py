"""The quickest way to a valid ending."""

from itertools import groupby

from grammask.automata import shortest
from grammask.automata.parser import Thread, Threads
from grammask.errors import Unsatisfiable
from grammask.limits import spend
from grammask.tokens.grammar import Grammar
from grammask.tokens.trie import Frontier


def closing_length(threads: Threads) -> int:
    """In bytes, which no number of tokens for the same text exceeds."""
    return min(map(_length, threads))


def closing_tokens(grammar: Grammar, threads: Threads) -> list[int]:
    state, stack = min(threads, key=_length)
    parts = [*shortest.text(state), *shortest.text(stack)]
    tokens: list[int] = []
    for _, run in groupby(parts, type):
        same_type = list(run)
        tokens += [part for part in same_type if isinstance(part, int)]
        tokens += _fewest_tokens(grammar, b"".join(p for p in same_type if isinstance(p, bytes)))
    return tokens


def _length(thread: Thread) -> int:
    return sum(map(shortest.length, thread))


def _fewest_tokens(grammar: Grammar, text: bytes) -> list[int]:
    best = {len(text): (0, 0, 0)}  # from an offset on: how many tokens, the first, and its end
    for start in reversed(range(len(text))):
        frontier: Frontier | None = grammar.trie.root
        end = start
        while frontier and end < len(text):
            tokens, frontier = frontier.below[text[end]]
            end += 1
            for token in tokens if end in best else ():
                shorter = start not in best or best[end][0] < best[start][0]
                if shorter and token not in grammar.reserved:
                    best[start] = (best[end][0] + 1, token, end)
        spend(1 + (end - start) // 2)
    if 0 not in best:  # it needs a byte that only longer tokens have; see `Alphabet`
        raise Unsatisfiable(f"the vocabulary cannot spell {text[:80]!r}")

    found, offset = [], 0
    while offset < len(text):
        _, token, offset = best[offset]
        found.append(token)
    return found
