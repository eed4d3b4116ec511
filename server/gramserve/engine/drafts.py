"""Guesses the next tokens of a reply.

A guess never changes what is sampled: it is evaluated in the same batch, and kept only while
the sampler draws the same token. So the only question is whether it is worth its place.

There are two kinds of guess: the text goes on copying an earlier passage, or the model writes
the punctuation that it usually writes under this mask, such as a value's quotes. A guess takes
along the tokens that it would force, since only the choice after those saves a step.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

import grammask
from gramserve.engine.copies import CopyFinder
from gramserve.engine.experience import Experience, Guess

MAX_DRAFT = 16
# On a CPU, one more token in a batch costs this share of a step with one token.
TOKEN_COST = 0.45
HABIT_PRIOR = 0.4
WORD_TOKENS = 8  # few words have more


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
    def __init__(self, vocabulary: grammask.Vocabulary, experience: Experience) -> None:
        self._pieces = vocabulary.pieces
        self._experience = experience
        self._copies = CopyFinder(vocabulary)  # the known tokens, then the last draft
        self._known = 0
        self._mask = np.empty((len(self._pieces) + 31) // 32, np.int32)
        # Those of the last draft, and one more, whose guesses are scored for free. That is how
        # drafting resumes after it has backed off.
        self._choices: list[_Choice] = []

    def draft(
        self, tokens: list[int], matcher: grammask.Matcher | None, limit: int, sequences: int
    ) -> list[int]:
        """Up to `limit` tokens to follow `tokens`, in a batch of so many sequences."""
        self._learn(tokens)
        self._copies.truncate(self._known)
        self._copies.extend(tokens[self._known :])
        self._known = len(tokens)
        with suppress(grammask.TooComplex):  # the reply may never go where a guess does
            self._extend(matcher and matcher.copy(), min(limit, MAX_DRAFT), sequences)
        return self._copies.tokens[self._known :]

    def _extend(self, trial: grammask.Matcher | None, room: int, sequences: int) -> None:
        chance = 1.0
        while guesses := self._guess(trial):
            best = max(guesses, key=self._experience.chance)
            chance *= self._experience.chance(best)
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
            self._copies.extend(run)
            room -= len(run)

    def _guess(self, trial: grammask.Matcher | None) -> list[Guess]:
        """What may come next, among the tokens that the grammar allows."""
        mask = None
        if trial and not trial.is_free():
            trial.fill_bitmask(self._mask)
            mask = hash(self._mask.tobytes())
        guesses = []
        outlook = None
        copy = self._copies.find()
        if copy and (not trial or trial.copy().advance(copy.token)):
            piece, bits = self._pieces[copy.token], copy.matched.bit_length()
            outlook = _shape(self._last_word()), _shape(piece)
            evidence = bits + piece[:1].isalnum() + (-1 if mask is None else 2)
            guesses.append(Guess(copy.token, (mask is None, bits, outlook), 0.1 * evidence))
        if mask is not None and (token := self._experience.habit(mask)) is not None:
            guesses.append(Guess(token, (mask, outlook), HABIT_PRIOR))
        self._choices.append(_Choice(len(self._copies.tokens), mask, guesses))
        return guesses

    def _last_word(self) -> bytes:
        tail = b"".join(self._pieces[token] for token in self._copies.tokens[-WORD_TOKENS:])
        return tail.replace(b'"', b" ").rpartition(b" ")[2]

    def _learn(self, tokens: list[int]) -> None:
        start, drafted = self._known, self._copies.tokens
        for position, mask, guesses in self._choices:
            if position >= len(tokens) or tokens[start:position] != drafted[start:position]:
                break
            token = tokens[position]
            for guess in guesses:
                self._experience.score(guess, token)
            if mask is not None:
                self._experience.observe(mask, token, self._pieces[token])
        self._choices.clear()


def _shape(piece: bytes) -> tuple[bool, ...]:
    """Whether it starts with a space, and then with a capital, a small letter or a digit."""
    first = piece.lstrip()[:1]
    return piece[:1].isspace(), first.isupper(), first.islower(), first.isdigit()
