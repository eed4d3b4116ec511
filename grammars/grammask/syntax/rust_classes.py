"""Classes as Rust's `regex` crate reads them: Unicode's, nested, and with operations on sets."""

import re
from collections.abc import Callable

from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.limits import Nested, spend
from grammask.syntax import unicode
from grammask.syntax.regex_classes import ClassReader
from grammask.syntax.source import Source

_POSIX = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
"""The first and last character of each range."""
_PROPERTIES = {
    "d": ("Nd",),
    "s": ("White_Space",),
    "w": ("Alphabetic", "M", "Nd", "Pc", "Join_Control"),
}
_OPERATIONS: dict[str, Callable[[CharSet, CharSet], CharSet]] = {
    "&&": charset.intersection,
    "--": charset.difference,
    "~~": lambda a, b: charset.union([charset.difference(a, b), charset.difference(b, a)]),
}

_DIGITS = re.compile(r"\\[dD]")
_POSIX_CLASS = re.compile(rf"\[:(\^?)({'|'.join(_POSIX)}):\]")
_OPERATION = re.compile("|".join(_OPERATIONS))
_END_OF_UNION = re.compile(rf"\]|{_OPERATION.pattern}|\Z")
_LITERAL_START = re.compile(r"\]|-*")
_RANGE_DASH = re.compile(r"-(?=[^\]-])")
_VERBOSE_FILLER = re.compile(r"(?:\s+|#[^\n]*)+")


class RustClassReader(ClassReader):
    def __init__(self, source: Source) -> None:
        super().__init__(source, ecma=False)
        self.flags = frozenset("u")
        self._has_ascii_digits = False

    def narrowed(self, read: Callable[[], CharSet]) -> CharSet:
        """A model that may write any script's digits mixes them, so `\\d` writes only 0 to 9.

        The class is read both ways, and keeps what both allow. So a negation gains nothing.
        """
        source, start = self._source, self._source.at
        exact = read()
        if not _DIGITS.search(source.text, start - 1, source.at):
            return exact
        source.at, self._has_ascii_digits = start, True
        members = charset.intersection(exact, read()) or exact
        self._has_ascii_digits = False
        if members != exact and self.first_narrowed is None:
            self.first_narrowed = source.offset(start - 1)
        return members

    def unicode_class(self, letter: str) -> CharSet:
        if letter == "d" and self._has_ascii_digits:
            return self._shorthand(letter)
        sets = [unicode.WITH_PROPERTY[name] or () for name in _PROPERTIES[letter]]
        spend(sum(map(len, sets)))
        return charset.union(sets)

    def bracketed(self) -> CharSet:
        source = self._source
        opened = source.at - 1
        negated = source.take("^")
        start = source.match(_LITERAL_START)
        with Nested():
            members = charset.union([charset.of(start[0] if start else ""), self._union()])
            while operation := source.match(_OPERATION):
                members = _OPERATIONS[operation[0]](members, self._union())
        if not source.take("]"):
            raise source.error("this [ is never closed", opened)
        return charset.complement(members) if negated else members

    def _union(self) -> CharSet:
        source, parts = self._source, []
        while not _END_OF_UNION.match(source.text, self._past_filler()):
            parts.append(self._item())
        spend(sum(map(len, parts)))
        return charset.union(parts)

    def _past_filler(self) -> int:
        if "x" in self.flags:
            self._source.match(_VERBOSE_FILLER)
        return self._source.at

    def _item(self) -> CharSet:
        source = self._source
        if found := source.match(_POSIX_CLASS):
            ends = [*map(ord, _POSIX[found[2]])]
            members = charset.union(map(self._range, ends[::2], ends[1::2]))
            return charset.complement(members) if found[1] else members
        if source.take("["):
            return self.bracketed()
        start, first = source.at, self._member()
        if not isinstance(first, int):
            return first
        self._past_filler()
        if not source.match(_RANGE_DASH):
            return self.single(first)
        self._past_filler()
        if not isinstance(last := self._member(), int) or last < first:
            raise source.error("a range goes up from one character to another", start)
        return self._range(first, last)
