"""Unicode properties and case folding, read out of the `regex` package's tables."""

import re
from functools import cache

import numpy as np
import regex

from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.memo import Memo


@cache
def _all_code_points() -> str:
    return np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")


@cache
def _cased_characters() -> str:
    return "".join(regex.findall(r"\p{Changes_When_Casemapped}", _all_code_points()))


def _with_property(name: str) -> CharSet | None:
    """None if there is no such property."""
    try:
        runs = regex.compile(rf"\p{{{name}}}+")
    except regex.error:
        return None
    return _matched_by(runs)


def _in_python_class(letter: str) -> CharSet:
    """By `re`, which is what Python's validators use. The `regex` package has a wider `\\w`."""
    return _matched_by(re.compile(rf"\{letter}+"))


def _matched_by(runs: "re.Pattern[str] | regex.Pattern[str]") -> CharSet:
    members = tuple(edge for run in runs.finditer(_all_code_points()) for edge in run.span())
    return charset.intersection(members, charset.EVERY_CHAR)


def _in_either_case(members: CharSet) -> CharSet:
    if not members:
        return members
    ranges = "".join(rf"\U{first:08x}-\U{last:08x}" for first, last in charset.ranges(members))
    others = regex.findall(f"(?i)[{ranges}]", _cased_characters())
    return charset.union([members, charset.of("".join(others))])


WITH_PROPERTY = Memo(_with_property, lambda name: (20_000, 50_000))
IN_PYTHON_CLASS = Memo(_in_python_class, lambda letter: (20_000, 50_000))
IN_EITHER_CASE = Memo(
    _in_either_case, lambda members: (300 + 20 * len(members), 1000 + 100 * len(members))
)
