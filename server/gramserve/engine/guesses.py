"""Guesses the next token of a reply, and learns how often each kind of guess is right.

There are three kinds: the text goes on copying an earlier passage; the model writes the
punctuation that it usually writes under this mask, such as a value's quotes; or it writes what a
draft model would.
"""

from typing import NamedTuple

import numpy as np

import grammask
from gramserve.backend.interface import FIRST_IMAGE_ID, Logits
from gramserve.engine.draft_stats import DraftStats, Guess
from gramserve.engine.prompt_lookup import Copy, PromptLookup

HABIT_PRIOR = 0.4
MODEL_PRIOR = 0.9  # hopeful, since a draft model that is not asked cannot prove itself
WORD_TOKENS = 8  # few words have more
LONG_MATCH = 32  # bytes; from here on its length says more than its surroundings


class _Choice(NamedTuple):
    """A position that the sampler will decide, if the draft before it holds."""

    position: int
    mask: int | None
    guesses: list[Guess]
    tallied: list[Guess]  # scored like the guesses, but never taken


class Guesser:
    """For one reply. Its `text` is the known tokens, and then the latest draft."""

    def __init__(self, vocabulary: grammask.Vocabulary, draft_stats: DraftStats) -> None:
        self.text = PromptLookup(vocabulary)
        self._known = 0
        self._pieces = vocabulary.pieces
        self._draft_stats = draft_stats
        self._mask = np.empty((len(self._pieces) + 31) // 32, np.int32)
        # The last draft's positions, and those after it. Guesses there are scored though they
        # were not evaluated, which is how drafting resumes once it would pay again.
        self._choices: list[_Choice] = []

    def catch_up(self, tokens: list[int]) -> None:
        """Score the last draft by what the reply has become, and drop it."""
        start, drafted = self._known, self.text.tokens
        for position, mask, guesses, tallied in self._choices:
            if position >= len(tokens) or tokens[start:position] != drafted[start:position]:
                break
            token = tokens[position]
            for guess in guesses + tallied:
                self._draft_stats.score(guess, token)
            if mask is not None:
                self._draft_stats.observe(mask, token, self._pieces[token])
        self._choices.clear()
        self.text.truncate(start)
        self.text.extend(tokens[start:])
        self._known = len(tokens)

    def consider(self, matcher: grammask.Matcher | None) -> None:
        """Turn to the choice after `text`, and make the guesses that cost nothing."""
        mask = None
        if matcher and not matcher.is_free():
            matcher.fill_bitmask(self._mask)
            mask = hash(self._mask.tobytes())
        guesses = []
        casing = None
        copy = self.text.find()
        if copy and _allows(matcher, copy.token):
            casing = _casing(self._last_word()), _casing(self._pieces[copy.token])
            guesses.append(self._copy_guess(copy, mask is None, casing))
        if mask is not None and (token := self._draft_stats.habit(mask)) is not None:
            guesses.append(Guess(token, (mask, casing), HABIT_PRIOR))
        self._choices.append(_Choice(len(self.text.tokens), mask, guesses, []))

    def consult(self, matcher: grammask.Matcher | None, logits: Logits) -> None:
        """Add a draft model's favourite under the mask. The surer it is, the more often right."""
        _, mask, guesses, tallied = self._choices[-1]
        if mask is not None:
            bits = np.unpackbits(self._mask.view(np.uint8), count=len(logits), bitorder="little")
            logits = np.where(bits, logits, -np.inf)
        token = int(logits.argmax())
        if np.isfinite(logits[token]) and self._pieces[token] and _allows(matcher, token):
            sure = 1 / float(np.exp(logits - logits[token]).sum())
            guesses.append(Guess(token, ("model", mask is None, int(10 * sure)), sure))
            tallied.append(self._any_models_guess(token))

    def best(self) -> tuple[float, int]:
        """The likeliest guess's chance, which is 0 if there is none, and its token."""
        chance, guesses = self._draft_stats.chance, self._choices[-1].guesses
        return max(((chance(guess), guess.token) for guess in guesses), default=(0, 0))

    def models_chance(self) -> float:
        """Of a draft model's guess, before it is asked."""
        return self._draft_stats.chance(self._any_models_guess(0))

    def _any_models_guess(self, token: int) -> Guess:
        return Guess(token, ("model", self._choices[-1].mask is None), MODEL_PRIOR)

    def _copy_guess(self, copy: Copy, is_free: bool, casing: object) -> Guess:
        bits = copy.matched.bit_length()
        if copy.matched >= LONG_MATCH:  # the longer a copy has gone on, the longer it will
            return Guess(copy.token, (is_free, bits), 1 - 8 / 2**bits)
        evidence = bits + self._pieces[copy.token][:1].isalnum() + (1 if is_free else 2)
        return Guess(copy.token, (is_free, bits, casing), 0.1 * evidence)

    def _last_word(self) -> bytes:
        tokens = self.text.tokens[-WORD_TOKENS:]
        tail = b"".join(self._pieces[token] for token in tokens if token < FIRST_IMAGE_ID)
        return tail.replace(b'"', b" ").rpartition(b" ")[2]


def _allows(matcher: grammask.Matcher | None, token: int) -> bool:
    return not matcher or matcher.copy().advance(token)


def _casing(piece: bytes) -> tuple[bool, ...]:
    """Whether it starts with a space, and then with a capital, a small letter or a digit."""
    first = piece.lstrip()[:1]
    return piece[:1].isspace(), first.isupper(), first.islower(), first.isdigit()
