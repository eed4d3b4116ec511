"""Guesses the next tokens of a reply.

A guess never changes what is sampled: it is evaluated in the same batch, and kept only while
the sampler draws the same token. So the only question is whether it is worth its place.

There are two kinds of guess: the text goes on copying an earlier passage, or the model writes
the punctuation that it usually writes under this mask, such as a value's quotes. A guess takes
along the tokens that it would force, since only the choice after those saves a step.
"""

from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import grammask
from gramserve.engine.draft_stats import DraftStats, Guess

MAX_DRAFT = 16
# On a CPU, one more token in a batch costs this share of a step with one token.
TOKEN_COST = 0.45
HABIT_PRIOR = 0.4
WORD_TOKENS = 8  # few words have more

MAX_MATCH = 32  # bytes; a longer match says no more
MIN_MATCH_INSIDE = 4  # a shorter one that ends inside a token is not worth a tokenizer call
SEARCH_WINDOW = 32_768  # bytes; bounds the work for each token
# So that `"Senior` matches ` senior` in running text.
_FOLDED = bytes.maketrans(b'"', b" ").lower()


def break_even(tokens: int, sequences: int) -> float:
    """The chance at which a guess pays: a miss wastes its tokens, a hit saves a share of a step."""
    waste = TOKEN_COST * tokens
    return waste / (waste + (1 - TOKEN_COST) / sequences)


class _Choice(NamedTuple):
    """A position that the sampler will decide, if the draft before it holds."""

    position: int
    mask: int | None
    guesses: list[Guess]


class Drafter:
    def __init__(self, vocabulary: grammask.Vocabulary, draft_stats: DraftStats) -> None:
        self._pieces = vocabulary.pieces
        self._draft_stats = draft_stats
        self._lookup = PromptLookup(vocabulary)  # the known tokens, then the last draft
        self._known = 0
        self._mask = np.empty((len(self._pieces) + 31) // 32, np.int32)
        # The last draft's positions, and the one after it. Guesses there are scored though they
        # were not evaluated, which is how drafting resumes once it would pay again.
        self._choices: list[_Choice] = []

    def draft(
        self, tokens: list[int], matcher: grammask.Matcher | None, limit: int, sequences: int
    ) -> list[int]:
        """Up to `limit` tokens to follow `tokens`, in a batch of so many sequences."""
        self._learn(tokens)
        self._lookup.truncate(self._known)
        self._lookup.extend(tokens[self._known :])
        self._known = len(tokens)
        with suppress(grammask.TooComplex):  # the reply may never go where a guess does
            self._extend(matcher and matcher.copy(), min(limit, MAX_DRAFT), sequences)
        return self._lookup.tokens[self._known :]

    def _extend(self, trial: grammask.Matcher | None, room: int, sequences: int) -> None:
        chance = 1.0
        while guesses := self._guess(trial):
            best = max(guesses, key=self._draft_stats.chance)
            chance *= self._draft_stats.chance(best)
            if chance < break_even(1, sequences):
                return
            run = [best.token]
            if trial:
                trial.advance(best.token)
                run += trial.forced_tokens()
                if len(run) > room or not all(map(trial.advance, run[1:])) or trial.must_end():
                    return
            if len(run) > room or chance < break_even(len(run), sequences):
                return
            self._lookup.extend(run)
            room -= len(run)

    def _guess(self, trial: grammask.Matcher | None) -> list[Guess]:
        """What may come next, among the tokens that the grammar allows."""
        mask = None
        if trial and not trial.is_free():
            trial.fill_bitmask(self._mask)
            mask = hash(self._mask.tobytes())
        guesses = []
        casing = None
        copy = self._lookup.find()
        if copy and (not trial or trial.copy().advance(copy.token)):
            piece, bits = self._pieces[copy.token], copy.matched.bit_length()
            casing = _casing(self._last_word()), _casing(piece)
            evidence = bits + piece[:1].isalnum() + (-1 if mask is None else 2)
            guesses.append(Guess(copy.token, (mask is None, bits, casing), 0.1 * evidence))
        if mask is not None and (token := self._draft_stats.habit(mask)) is not None:
            guesses.append(Guess(token, (mask, casing), HABIT_PRIOR))
        self._choices.append(_Choice(len(self._lookup.tokens), mask, guesses))
        return guesses

    def _last_word(self) -> bytes:
        tail = b"".join(self._pieces[token] for token in self._lookup.tokens[-WORD_TOKENS:])
        return tail.replace(b'"', b" ").rpartition(b" ")[2]

    def _learn(self, tokens: list[int]) -> None:
        start, drafted = self._known, self._lookup.tokens
        for position, mask, guesses in self._choices:
            if position >= len(tokens) or tokens[start:position] != drafted[start:position]:
                break
            token = tokens[position]
            for guess in guesses:
                self._draft_stats.score(guess, token)
            if mask is not None:
                self._draft_stats.observe(mask, token, self._pieces[token])
        self._choices.clear()


def _casing(piece: bytes) -> tuple[bool, ...]:
    """Whether it starts with a space, and then with a capital, a small letter or a digit."""
    first = piece.lstrip()[:1]
    return piece[:1].isspace(), first.isupper(), first.islower(), first.isdigit()


class Copy(NamedTuple):
    token: int
    matched: int  # bytes


class PromptLookup:
    """Finds a text's last bytes earlier in it, and says which token would go on from there.

    Bytes are matched, not tokens, because a value copied into quotes loses its leading space, and
    with it its tokenization.
    """

    def __init__(self, vocabulary: grammask.Vocabulary) -> None:
        self.tokens: list[int] = []
        self._pieces = vocabulary.pieces
        self._encode = vocabulary.encode
        self._text = bytearray()
        self._starts = [0]  # of each token in `_text`, and of the one to come

    def extend(self, tokens: Iterable[int]) -> None:
        for token in tokens:
            self.tokens.append(token)
            self._text += self._pieces[token].translate(_FOLDED)
            self._starts.append(len(self._text))

    def truncate(self, length: int) -> None:
        del self.tokens[length:], self._text[self._starts[length] :], self._starts[length + 1 :]

    def find(self) -> Copy | None:
        end, matched = self._latest_longest_match()
        if not matched:
            return None
        index = bisect_right(self._starts, end) - 1
        token, offset = self.tokens[index], end - self._starts[index]
        if not offset:
            return Copy(token, matched)
        if not self._encode or matched < MIN_MATCH_INSIDE:
            return None
        rest = self._encode(self._pieces[token][offset:])
        return Copy(rest[0], matched) if rest else None

    def _latest_longest_match(self) -> tuple[int, int]:
        """Its end and its length."""
        text = self._text
        floor = max(0, len(text) - SEARCH_WINDOW)
        end, matched = len(text) - 1, 0
        for length in range(1, min(MAX_MATCH, len(text)) + 1):
            # A longer match cannot end later than a shorter one, so the text is scanned once.
            start = text.rfind(text[-length:], floor, end)
            if start < 0:
                break
            end, matched = start + length, length
        return end, matched
