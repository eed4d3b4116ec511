"""Tokens that the grammar leaves no choice about.

Forced *bytes* are easy; the trap is their tokenization. A model that is fed `"` where it would
have written `":` stands at a boundary that it never saw in training. So the bytes are tokenized
by the model's own tokenizer, and any tail that a longer allowed token could cover is held back.
"""

from collections.abc import Sequence
from itertools import accumulate, islice

from grammask.automata import parser
from grammask.automata.free_text import Free
from grammask.automata.parser import Threads
from grammask.automata.symbols import OneToken
from grammask.tokens.grammar import Grammar

_MOST_BYTES = 512  # at a time; the next call goes on from there


def forced_tokens(grammar: Grammar, threads: Threads, previous: int | None) -> list[int]:
    text, after = forced_text(threads)
    if not text:
        token = _forced_id(grammar, threads)
        return [] if token is None else [token]

    tokens = tokenized(grammar, text, previous)
    pieces = grammar.vocabulary.pieces
    safe = _first_straddle(grammar, text, after)
    ends = accumulate(len(pieces[token]) for token in tokens)
    return [token for token, end in zip(tokens, ends, strict=True) if end <= safe]


def next_bytes(threads: Threads, enough: int) -> set[int] | None:
    """Up to about `enough` of the bytes that may come next; None if a token may, by its id."""
    found: set[int] = set()
    for state, _ in parser.expanded(threads):
        if isinstance(state, OneToken | Free):
            return None
        found.update(islice(state.next_bytes(), enough))
    return found


def forced_text(threads: Threads) -> tuple[bytes, Threads]:
    text = bytearray()
    while len(text) < _MOST_BYTES:
        allowed = next_bytes(threads, 2)
        if allowed is None or len(allowed) != 1 or parser.can_end(threads):
            break
        text.extend(allowed)
        threads = parser.step(threads, allowed)
    return bytes(text), threads


def _forced_id(grammar: Grammar, threads: Threads) -> int | None:
    if not grammar.reserved or parser.can_end(threads):
        return None
    tokens: set[int] = set()
    for state, _ in parser.expanded(threads):
        if isinstance(state, OneToken):
            tokens.update(islice(state.tokens, 2))
        elif any(True for _ in state.next_bytes()):
            return None
    return tokens.pop() if len(tokens) == 1 else None


def tokenized(grammar: Grammar, text: bytes, previous: int | None) -> Sequence[int]:
    """The tokenizer's tokens for the whole characters of `text`, after `previous` if it agrees."""
    encode, pieces = grammar.vocabulary.encode, grammar.vocabulary.pieces
    whole = text.decode(errors="ignore").encode()
    if encode is None or not whole or not text.startswith(whole):
        return []
    tokens: Sequence[int] = []
    if previous is not None and pieces[previous].isascii():
        tokens = encode(pieces[previous] + whole)
    tokens = tokens[1:] if tokens and tokens[0] == previous else encode(whole)
    spelled = [pieces[token] for token in tokens]
    exact = all(spelled) and b"".join(spelled) == whole and grammar.reserved.isdisjoint(tokens)
    return tokens if exact else []


def _first_straddle(grammar: Grammar, text: bytes, after: Threads) -> int:
    """The first offset in `text` from which an allowed token runs past its end."""
    for start in range(max(len(text) - grammar.trie.height, 0), len(text)):
        frontier = grammar.trie.root
        for byte in text[start:]:
            further = frontier.below[byte][1]
            if further is None:
                break
            frontier = further
        else:
            scans = grammar.masks.scans([(after, frontier)])
            if any(scan.tokens or scan.doubtful or scan.mask is not None for scan in scans):
                return start
    return len(text)
