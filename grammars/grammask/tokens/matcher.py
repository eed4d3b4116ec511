"""One text's progress through a grammar."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import NDArray

from grammask.automata import parser
from grammask.automata.free_text import Free
from grammask.automata.parser import Threads
from grammask.limits import Meter
from grammask.tokens import closing, forced, mending
from grammask.tokens.grammar import Grammar

_MENDING_SHARE = 16


class Matcher:
    """Any method may raise `TooComplex`, and then leaves the matcher as it was."""

    __slots__ = ("_grammar", "_meter", "_previous", "_threads")

    def __init__(
        self, grammar: Grammar, meter: Meter, threads: Threads, previous: int | None = None
    ) -> None:
        self._meter = meter
        self._grammar = grammar
        self._threads = threads
        self._previous = previous

    def copy(self) -> Matcher:
        return Matcher(self._grammar, self._meter, self._threads, self._previous)

    def fill_bitmask(self, out: NDArray[np.int32]) -> None:
        """Sets bit i of `out`, an int32[(len(vocabulary) + 31) // 32], if token i is allowed."""
        grammar, threads = self._grammar, self._threads
        mask = grammar.masks.cached(threads)
        if mask is None or mask.doubtful:
            with self._meter:
                mask = mask or grammar.masks.build(threads)
                if mask.doubtful:
                    mask = mask.decided(partial(grammar.step, threads))
        mask.write(out)

    def advance(self, token_id: int) -> bool:
        """Takes a token. Returns False, and changes nothing, if it is not allowed."""
        grammar = self._grammar
        if threads := grammar.moves.get((self._threads, token_id)):
            self._threads, self._previous = threads, token_id
            return True
        if not 0 <= token_id < len(grammar.vocabulary.pieces):
            return False
        if token_id in grammar.vocabulary.eos_ids:
            return self.can_end() and self._move(parser.ENDED, None)
        with self._meter:
            return self._move(grammar.move(self._threads, token_id), token_id)

    def advance_bytes(self, data: bytes) -> bool:
        """Like `advance`, for text."""
        threads = self._threads
        for start in range(0, len(data), 64):  # the budget is for a token, not for any length
            with self._meter:
                threads = parser.step(threads, data[start : start + 64])
        return self._move(threads, None)

    def _move(self, threads: Threads, previous: int | None) -> bool:
        if not threads:
            return False
        self._threads, self._previous = tuple(threads), previous
        return True

    def can_end(self) -> bool:
        """Whether the text so far is whole."""
        with self._meter:
            return parser.can_end(self._threads)

    def must_end(self) -> bool:
        """Whether nothing but end-of-text is allowed."""
        with self._meter:
            return forced.next_bytes(self._threads, 1) == set()

    def next_bytes(self) -> set[int] | None:
        """The bytes that may come next. None in free text, or if a token may come by its id."""
        with self._meter:
            return forced.next_bytes(self._threads, 256)

    def is_free(self) -> bool:
        """Whether this is free text: before a trigger has fired, or inside `FreeText`."""
        with self._meter:
            return any(isinstance(state, Free) for state, _ in parser.expanded(self._threads))

    def forced_tokens(self) -> list[int]:
        """Tokens that must come next, as the model's tokenizer cuts them. Never end-of-text."""
        with self._meter:
            return forced.forced_tokens(self._grammar, self._threads, self._previous)

    def mend(
        self, token_id: int, logits: NDArray[np.float32], pick: mending.Pick | None = None
    ) -> int:
        """The token to take for one that was sampled under the mask: nearly always the same.

        `logits` are the model's, before the mask. No token whose logit is -inf is put in. `pick`
        chooses among better tokens, by default the likeliest. It has a small share of a mask's
        budget; after `TooComplex`, take the sampled token.
        """
        pick = pick or partial(max, key=logits.item)
        whole = self._meter
        meter = Meter(whole.limits, whole.work // _MENDING_SHARE, "mending", whole.arena)
        with meter:
            token_id = mending.mended(
                self._grammar, self._threads, self._previous, token_id, logits, pick
            )
        whole.kept_bytes += meter.kept_bytes
        return token_id

    def closing_tokens(self) -> list[int]:
        """A shortest valid ending, in as few tokens as it can be cut into. No end-of-text."""
        with self._meter:
            return closing.closing_tokens(self._grammar, self._threads)

    def can_close_within(self, tokens: int) -> bool:
        """Whether `closing_tokens` are at most this many. Cheap unless it is close."""
        with self._meter:
            length = closing.closing_length(self._threads)
        if length > tokens * self._grammar.trie.height:
            return False
        return length <= tokens or len(self.closing_tokens()) <= tokens
