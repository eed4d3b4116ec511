"""A run of guesses, to be evaluated with a reply's pending tokens.

A guess never changes what is sampled: it is kept only while the sampler draws the same token. So
the only question is whether it is worth its place. A draft is cut where it promises the most
choices for each second of the step.

A guess takes along the tokens that it would force, since only the choice after those saves a step.
"""

from contextlib import suppress
from typing import NamedTuple

import grammask
from gramserve.backend.interface import Logits
from gramserve.engine.batch_costs import Price
from gramserve.engine.guesses import Guesser
from gramserve.engine.reply import Reply

MAX_DRAFT = 63  # with a pending token, one tile of attention
# A draft model that does not pay is still asked at one position in so many, in case it would now.
RETRY_TOKENS = 32


class _Cut(NamedTuple):
    """A place where a draft could end, and what the step would then give and take."""

    length: int
    choices: float
    seconds: float

    @property
    def rate(self) -> float:
        return self.choices / self.seconds


class Draft:
    """Call `begin`, and then `answer` for as long as there is a `question`."""

    def __init__(self, reply: Reply, guesser: Guesser, limit: int, price: Price) -> None:
        self.question: list[int] | None = None  # tokens, whose next the draft model should guess
        self._reply = reply
        self._guesser = guesser
        self._limit = limit
        self._price = price
        self._trial: grammask.Matcher | None = None  # after `_tokens`

        self._tokens: list[int] = []
        self._chance = 1.0  # that all of them are right
        self._choices = 1.0  # that the step can be expected to make
        self._seconds = price.step  # that it takes, but for evaluating them
        self._cut = _Cut(0, 1.0, price.step)  # the best so far

    @property
    def tokens(self) -> list[int]:
        return self._tokens[: self._cut.length]

    def begin(self) -> None:
        self._guesser.catch_up(self._reply.tokens)
        self._trial = self._reply.matcher and self._reply.matcher.copy()
        with suppress(grammask.TooComplex):  # the reply may never go where a guess does
            self._grow()

    def answer(self, logits: Logits | None) -> None:
        """With None, the draft model had no time for the question."""
        self.question = None
        with suppress(grammask.TooComplex):
            if logits is not None:
                # The time is spent wherever the draft is cut, so an earlier cut pays for it too.
                self._seconds += self._price.question
                self._cut = self._cut._replace(seconds=self._cut.seconds + self._price.question)
                self._guesser.consult(self._trial, logits)
            if self._take_best():
                self._grow()

    def _grow(self) -> None:
        while True:
            self._guesser.consider(self._trial)
            if self._is_worth_asking():
                self.question = self._guesser.text.tokens
            if self.question or not self._take_best():
                return

    def _is_worth_asking(self) -> bool:
        if not self._price.question or len(self._tokens) == self._limit:
            return False
        chance = self._guesser.models_chance()
        if self._guesser.best()[0] >= chance:
            return False
        is_retry = not self._tokens and len(self._reply.tokens) % RETRY_TOKENS == 0
        return is_retry or self._may_gain(chance, self._price.token + self._price.question)

    def _may_gain(self, chance: float, seconds: float) -> bool:
        return self._chance * chance > self._cut.rate * seconds

    def _take_best(self) -> bool:
        """Append the likeliest guess, unless the draft should end here."""
        chance, token = self._guesser.best()
        if not self._may_gain(chance, self._price.token):
            return False
        run, room = [token], self._limit - len(self._tokens)
        if trial := self._trial:
            trial.advance(token)
            run += trial.forced_tokens()
            if len(run) > room or not all(map(trial.advance, run[1:])) or trial.must_end():
                return False
        if len(run) > room:
            return False
        self._guesser.text.extend(run)
        self._tokens += run
        self._chance *= chance
        self._choices += self._chance
        # If the guess is right, the tokens that it forces would have been evaluated anyway.
        self._seconds -= self._chance * (len(run) - 1) * self._price.token
        seconds = max(self._seconds + self._price.extra(len(self._tokens)), self._price.step)
        cut = _Cut(len(self._tokens), self._choices, seconds)
        if cut.rate > self._cut.rate:
            self._cut = cut
        return True
