"""Numbers with exact bounds and steps, as terms.

A state is the digits so far, and it is live if the numbers that begin with them include an
allowed one, which is arithmetic. Digits that nothing can tell apart from here on share a state.
All amounts are whole numbers of the smallest unit that is written.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from math import ceil, floor, inf, lcm, nextafter

from grammask.arena import Owned
from grammask.automata import charset, terms
from grammask.automata.terms import ALWAYS, NOTHING, Copies, Edge, Term
from grammask.errors import TooComplex
from grammask.limits import own, spend
from grammask.schema.normal.scalars import Bound, Number, Numbers
from grammask.schema.normal.types import INTEGERS
from grammask.syntax.regex import fullmatch

MOST_DIGITS = 20
"""On each side of the point, unless the bounds need more: any int64, and any double's digits."""

_WIDEST_STEP = 10**800
_NUMERALS = "0123456789."

_WHOLE = rf"(?:0|[1-9]\d{{0,{MOST_DIGITS - 1}}})"
_FRACTION = rf"(?:\.\d{{1,{MOST_DIGITS}}})?"
_EXPONENT = r"(?:[eE][+-]?(?:\d\d?|[01]\d\d|2[0-7]\d))?"  # so that the number fits a double

COMMON_NUMBERS = {
    Numbers(): fullmatch(f"-?{_WHOLE}{_FRACTION}{_EXPONENT}"),
    Numbers(lowest=(0, 0)): fullmatch(f"{_WHOLE}{_FRACTION}{_EXPONENT}"),
    INTEGERS: fullmatch(f"-?{_WHOLE}"),
    Numbers(lowest=(0, 0), step=1, integer=True): fullmatch(_WHOLE),
}
"""Only these have exponents. Under a bound, they would make any first digit allowed."""


def number_term(shape: Numbers, canonical: bool) -> Term:
    """With `canonical`, each number has one spelling: no zero ends a fraction."""
    given = [bound[0] for bound in (shape.lowest, shape.highest) if bound] + [shape.step or 0]
    # Step by step, since one call for them all could hold the GIL for seconds.
    multiples = accumulate((each.numerator for each in (shape.step or 1, *shape.off_steps)), lcm)
    if any(multiple > _WIDEST_STEP for multiple in multiples):
        raise TooComplex("too complex: the common multiple of its multipleOf is too large")
    if shape.integer:
        return _term(shape, 0, canonical)
    # Most clients parse doubles, to which 0.99999999999999999999 is 1.
    lowest, highest = _as_double(shape.lowest, inf), _as_double(shape.highest, -inf)
    term = _term(replace(shape, lowest=lowest, highest=highest), MOST_DIGITS, canonical)
    if term is NOTHING:
        return _term(shape, MOST_DIGITS + max(map(_decimal_places, given)), canonical)
    return term


def _as_double(bound: Bound | None, inward: float) -> Bound | None:
    """An exclusive bound, moved to the next double inside it."""
    if bound is None or bound[1] == 0 or not -1e300 < bound[0] < 1e300:
        return bound
    return (Fraction(repr(nextafter(bound[0], inward))), 0)


def _term(shape: Numbers, places: int, canonical: bool) -> Term:
    lowest, highest = _scaled(shape.lowest, places, 1), _scaled(shape.highest, places, -1)
    positive = _Magnitudes(shape, places, canonical, max(lowest or 0, 0), highest)
    opposite = None if lowest is None else -lowest
    negative = _Magnitudes(shape, places, canonical, max(-(highest or 0), 1), opposite)
    return terms.union([positive.start(), terms.concat(terms.literal("-"), negative.start())])


def spellings(number: Number, integer: bool, canonical: bool) -> list[bytes]:
    places = _decimal_places(number)
    found = [format(Decimal(f"{number * 10**places}e-{places}"), "f")]
    if not (integer or canonical) and -1e300 < number < 1e300:
        as_python_writes_it = repr(float(number))  # 1.0 and 1e-07
        if Fraction(as_python_writes_it) == number:
            found.append(as_python_writes_it)
    return [each.encode() for each in found]


def _decimal_places(number: Number) -> int:
    return next(
        n for n in range(number.denominator.bit_length()) if 10**n % number.denominator == 0
    )


def _scaled(bound: Bound | None, places: int, inward: int) -> int | None:
    if bound is None:
        return None
    exact, nudge = bound[0] * 10**places, bound[1]
    rounded: int = ceil(exact) if inward > 0 else floor(exact)
    return rounded + nudge if rounded == exact else rounded


class _Magnitudes(Owned):
    """The allowed numbers of one sign."""

    def __init__(
        self, shape: Numbers, places: int, canonical: bool, lowest: int, highest: int | None
    ) -> None:
        self.places, self.canonical = places, canonical
        self.one: int = 10**places
        self._step = (shape.step * self.one).numerator if shape.step else 1
        self._off_steps = [(off * self.one).numerator for off in shape.off_steps]
        self._cycle = lcm(self._step, *self._off_steps)
        digits = max(MOST_DIGITS, len(str(max(lowest, self._step) // self.one)) + 1)
        widest = 10**digits * self.one - 1
        self._lowest, self._highest = lowest, widest if highest is None else min(highest, widest)
        self._whole_digits = [str(bound // self.one) for bound in (self._lowest, self._highest)]
        self._states: dict[Hashable, Term] = {}
        own(self)

    def start(self) -> Term:
        if not self.has_any(0, self._highest):
            return NOTHING
        return _Digits(self, 0, None, accepting=False, at_start=True)

    def has_any(self, first: int, last: int) -> bool:
        first, last = max(first, self._lowest), min(last, self._highest)
        if any(self._step % off == 0 for off in self._off_steps):
            return False
        for amount in range(first + -first % self._step, last + 1, self._step):
            spend(1)
            if all(amount % off for off in self._off_steps):
                return True
        return False

    def before_point(self, amount: int) -> Term:
        written = str(amount // self.one)
        sides = [
            (written > b[: len(written)], written < b[: len(written)]) for b in self._whole_digits
        ]
        key = (len(written), *sides, amount % self._cycle, amount == 0)
        if key not in self._states:
            spend(10, 600)
            self._states[key] = self._whole_part(amount, len(written))
        return self._states[key]

    def _whole_part(self, amount: int, written: int) -> Term:
        for more in range(len(self._whole_digits[1]) - written + 1 if amount else 1):
            if self.has_any(amount * 10**more, (amount + self.one) * 10**more - 1):
                state = _Digits(self, amount, None, self.has_any(amount, amount))
                state.shortest = more
                return state
        return NOTHING

    def after_point(self, amount: int, written: int, ends_in_zero: bool) -> Term:
        last = amount + 10 ** (self.places - written) - 1
        if last < self._lowest or amount > self._highest:
            return NOTHING
        unfinished = written == 0 or (self.canonical and ends_in_zero)
        key = (
            written,
            amount < self._lowest,
            last > self._highest,
            amount % self._cycle,
            unfinished,
        )
        if key not in self._states:
            spend(10, 600)
            live = self.has_any(amount + (self.canonical and unfinished), last)
            accepting = not unfinished and self.has_any(amount, amount)
            self._states[key] = _Digits(self, amount, written, accepting) if live else NOTHING
        return self._states[key]


class _Digits(Term):
    """`decimals` is how many digits follow the point, once there is one."""

    def __init__(
        self,
        numbers: _Magnitudes,
        amount: int,
        decimals: int | None,
        accepting: bool,
        at_start: bool = False,
    ) -> None:
        self._numbers, self._amount, self._decimals = numbers, amount, decimals
        self._at_start = at_start
        self.nullable = ALWAYS if accepting else 0

    def rebuilt(self, copies: Copies) -> Term:
        """Its arithmetic counts on every digit. Without one, it takes a search to find it live."""
        usable = "".join(char for char in _NUMERALS if copies.can_spell(charset.of(char)))
        if usable == _NUMERALS:
            return self
        return terms.both(self, terms.repeat(terms.chars(charset.of(usable)), 0))

    def derive(self, tail: Term, before: int) -> Sequence[Edge]:
        numbers, amount, decimals = self._numbers, self._amount, self._decimals
        spend(25)
        targets: dict[str, Term] = {}
        if decimals is None:
            for digit in range(10 if amount or self._at_start else 0):
                targets[str(digit)] = numbers.before_point(amount * 10 + digit * numbers.one)
            if numbers.places and not self._at_start:
                targets["."] = numbers.after_point(amount, 0, False)
        elif decimals < numbers.places:
            unit = 10 ** (numbers.places - decimals - 1)
            for digit in range(10):
                targets[str(digit)] = numbers.after_point(
                    amount + digit * unit, decimals + 1, digit == 0
                )
        return [(charset.span(ord(c), ord(c)), terms.concat(to, tail)) for c, to in targets.items()]
