"""Puts right a sampled token that the mask has bent.

A mask drops the model's wish together with its spelling, and what is left can mislead:

- A model that wants a number writes a lone space. If a string must follow, its quote stands at a
  boundary never seen in training, where the tokenizer has one token for both. Junk comes next.
- A model that copies "21 October" writes `21`. If a year must follow, it becomes 2110.
- A model that wants to end a string is refused, since the string is no URI yet, or since it wrote
  `"}` where `",` is due. The next best token goes on with the string, often for ever.

Only allowed tokens are ever put in, so this changes nothing about which texts are valid.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from grammask.automata import parser
from grammask.automata.counted import Counted
from grammask.automata.dfa import DfaState
from grammask.automata.parser import Threads
from grammask.automata.recorded import Recorded
from grammask.automata.symbols import State
from grammask.automata.unused import Unused
from grammask.limits import UNBOUNDED, spend
from grammask.tokens import forced
from grammask.tokens.grammar import Grammar

Logits = NDArray[np.float32]
Pick = Callable[[list[int]], int]

_MOST_WAYS = 10  # the digits; JSON's other values have fewer ways to start
_LIKELIEST = 32  # tokens among which to look for a better one
_CLOSE_LOGITS = 5  # other digits that are less likely by more would be a guess


def mended(
    grammar: Grammar, threads: Threads, previous: int | None, token: int, logits: Logits, pick: Pick
) -> int:
    choice = _Choice(grammar, threads, previous, logits)
    for remedy in (choice.ways_out, choice.url_starts, choice.whole_numbers, choice.whole_marks):
        if token in grammar.vocabulary.eos_ids or token in grammar.reserved:
            break
        if better := choice.usable(remedy(token)):
            token = pick(better)
    return token


class _Choice:
    """One place in a text. Each remedy lists the tokens that would be better there, if any are."""

    def __init__(
        self, grammar: Grammar, threads: Threads, previous: int | None, logits: Logits
    ) -> None:
        self._grammar, self._threads, self._previous = grammar, threads, previous
        self._logits = logits
        self._pieces = grammar.vocabulary.pieces

    def usable(self, tokens: Iterable[int]) -> list[int]:
        logits, step = self._logits, self._grammar.step
        return [t for t in sorted(set(tokens)) if logits[t] > -np.inf and step(self._threads, t)]

    def ways_out(self, token: int) -> Iterable[int]:
        """If the model wanted to end a lexeme, the tokens that bring its end nearer."""
        grammar, pieces = self._grammar, self._pieces
        wanted = int(self._logits.argmax())
        if wanted == token or grammar.step(self._threads, wanted):
            return ()
        lexemes = [
            lexeme
            for state, _ in self._threads
            if (lexeme := _dfa_state(state)) and not lexeme.accepting
            if wanted in grammar.vocabulary.eos_ids or _would_close(lexeme, pieces[wanted])
        ]

        def nears_end(token: int) -> bool:
            return any(_nears_end(lexeme, pieces[token]) for lexeme in lexemes)

        if not lexemes or nears_end(token):
            return ()
        on_shortest_way, _ = grammar.trie.root.below[lexemes[0].ending()[0]]
        return filter(nears_end, [*self._likeliest(), *on_shortest_way])

    def url_starts(self, token: int) -> Iterable[int]:
        """To a URI's grammar, `www.example.com` is a scheme that still lacks its colon."""
        threads = self._threads
        if self._pieces[token] != b"www":
            return ()
        bare = parser.step(threads, b"www.example.com")
        if parser.can_end(bare) or parser.step(bare, b'"') or parser.step(bare, b"/"):
            return ()
        if not parser.step(threads, b"https://www.example.com/"):
            return ()
        return forced.tokenized(self._grammar, b"https", self._previous)[:1]

    def whole_numbers(self, token: int) -> Iterable[int]:
        """Many tokenizers cut digits in threes. There, `21` says that no digit follows."""
        if not self._cuts_digits_short(token):
            return ()
        cut = forced.tokenized(self._grammar, b"1234567890", None)
        if [len(self._pieces[each]) for each in cut] != [3, 3, 3, 1]:
            return ()
        # Where a date begins, a day or a month is sure to become a wrong year.
        is_date = parser.step(self._threads, b"2025-10-21")
        least = -np.inf if is_date else self._logits[token] - _CLOSE_LOGITS
        likely = (other for other in self._likeliest() if self._logits[other] > least)
        whole = self.usable(other for other in likely if not self._cuts_digits_short(other))
        best = max(whole, key=self._logits.item, default=token)
        # To pad the number would hide that it is too short: the next token shows that.
        return () if self._pieces[best].startswith(self._pieces[token]) else whole

    def whole_marks(self, token: int) -> Iterable[int]:
        """The tokenizer's longer punctuation, if it has one for each way for the text to go on."""
        piece = self._pieces[token]
        if not _is_punctuation(piece):
            return ()
        after = self._grammar.step(self._threads, token)
        following = _bytes_due(after)
        # A lone quote says that no comma follows, so among several ways the model must choose.
        if len(following) > (_MOST_WAYS if piece.isspace() else 1):
            return ()
        longer = []
        for byte in sorted(following):
            text, _ = forced.forced_text(parser.step(after, [byte]))
            cut = forced.tokenized(self._grammar, piece + bytes([byte]) + text, self._previous)
            if not cut or len(self._pieces[cut[0]]) <= len(piece):
                return ()
            longer.append(cut[0])
        # With `"}` comes `"},`: to take the shorter would say that no comma follows.
        starts = tuple(self._pieces[each] for each in longer)
        likeliest = self._likeliest() if longer else []
        return [*longer, *(each for each in likeliest if self._pieces[each].startswith(starts))]

    def _cuts_digits_short(self, token: int) -> bool:
        piece = self._pieces[token]
        if len(piece) > 2 or not piece.isdigit():
            return False
        return bytes(_bytes_due(self._grammar.step(self._threads, token))).isdigit()

    def _likeliest(self) -> list[int]:
        count = min(_LIKELIEST, len(self._logits))
        tokens: list[int] = np.argpartition(self._logits, -count)[-count:].tolist()
        return tokens


def _bytes_due(threads: Threads) -> set[int]:
    """The bytes of which one must come next, or enough of them to show that there are many."""
    following = forced.next_bytes(threads, _MOST_WAYS + 1)
    return following if following and not parser.can_end(threads) else set()


def _dfa_state(state: State) -> DfaState | None:
    """Without its limits on length: text that is too short is best left to the model."""
    while isinstance(state, Counted | Unused | Recorded):
        state = state.inner
    return state if isinstance(state, DfaState) else None


def _would_close(lexeme: DfaState, piece: bytes) -> bool:
    """Whether the piece is the lexeme's closing mark: a quote, say, and what may follow it."""
    if not _is_punctuation(piece):
        return False
    ending = lexeme.ending()
    spend(len(ending))
    # What a lexeme of bounded length still lacks, such as a time's zone, the model may well know.
    can_run_away = any(term.longest == UNBOUNDED for term in lexeme.terms)
    tails = (ending[start:] for start in range(len(ending) if can_run_away else 1))
    # A quote before any other mark, as in `")`, belongs to the text and lacks only its backslash.
    return any(
        tail.startswith(piece) or (piece.startswith(tail) and piece[len(tail)] in b" \n,]}")
        for tail in tails
    )


def _nears_end(lexeme: DfaState, piece: bytes) -> bool:
    state = lexeme
    for byte in piece:
        further = state.step(byte)
        if further is None or further.accepting:
            return further is not None
        state = further
    return len(state.ending()) < len(lexeme.ending())


def _is_punctuation(piece: bytes) -> bool:
    return bool(piece) and piece.isascii() and not any(chr(byte).isalnum() for byte in piece)
