"""How values are spelled: JSON in some layout, or one of the notations of tool calls."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from json.encoder import encode_basestring

from grammask.arena import Arena
from grammask.automata import charset, terms
from grammask.automata.alphabet import Alphabet
from grammask.automata.dfa import shared_lexeme
from grammask.automata.encoding import DELIMITER, Encoding, Speller
from grammask.automata.symbols import OneOf, Symbol
from grammask.automata.terms import ANYTHING, Term
from grammask.constraints import BareKeys, Tagged
from grammask.errors import ConstraintError
from grammask.limits import UNBOUNDED, Apart
from grammask.syntax.regex import fullmatch

LONGEST_WHITESPACE = 64  # a line break and 15 levels of four spaces

_WHITESPACE = terms.repeat(terms.chars(charset.of(" \t\n\r")), 0, LONGEST_WHITESPACE)
_QUOTE = terms.chars(charset.span(DELIMITER, DELIMITER))
_BARE_KEY = fullmatch(r"[^\s:,<>\[\]{}]+")
_TAGGED_KEY = fullmatch(r'[^\n<>"]+')

Symbols = tuple[Symbol, ...]

UNSPELLABLE: Symbols = (OneOf(),)
"""Punctuation that the vocabulary has no token for. Nothing that needs it may be offered."""


class Quoting:
    """JSON's: between double quotes, with escapes."""

    marks = 2
    """How many characters it adds."""

    def enclose(self, term: Term) -> Term:
        return terms.sequence([_QUOTE, term, _QUOTE])

    def encoding(self, term: Term, canonical: bool) -> Encoding:
        if canonical:
            return Encoding.CANONICAL_JSON
        return Encoding.JSON if term is ANYTHING else Encoding.READABLE_JSON

    def spell(self, text: str) -> bytes | None:
        """None if it cannot be written."""
        return _utf8(encode_basestring(text))


_JSON_QUOTING = Quoting()


class _Raw(Quoting):
    """Unescaped, up to the first `closer`. Text that is not listed must also match `unlisted`."""

    def __init__(self, opener: str, closer: str, unlisted: Term = ANYTHING) -> None:
        if not closer:
            raise ConstraintError("a notation needs text after each key and each string")
        self._opener, self._closer, self._unlisted = opener, closer, unlisted
        self.marks = len(opener) + len(closer)

    def enclose(self, term: Term) -> Term:
        closer = terms.literal(self._closer)
        too_early = terms.sequence([ANYTHING, closer, terms.ANY_CHAR, ANYTHING])
        body = terms.concat(terms.both(term, self._unlisted), closer)
        return terms.concat(
            terms.literal(self._opener), terms.both(body, terms.complement(too_early))
        )

    def encoding(self, term: Term, canonical: bool) -> Encoding:
        return Encoding.UTF8

    def spell(self, text: str) -> bytes | None:
        closed = text + self._closer
        return _utf8(self._opener + closed) if closed.index(self._closer) == len(text) else None


def _utf8(text: str) -> bytes | None:
    try:
        return text.encode()
    except UnicodeEncodeError:  # a lone surrogate
        return None


@dataclass(frozen=True)
class Brackets:
    empty: Symbols
    open: Symbols
    comma: Symbols
    close: Symbols


@dataclass(frozen=True, eq=False)
class Notation:
    array: Brackets
    object: Brackets
    colon: Symbols
    margin: Symbols
    """Before and after the whole text."""
    key: Quoting
    string: Quoting
    python_scalars: bool = False
    after_others: Symbols = ()
    """After a value that is not a string."""
    inner: Notation | None = None
    """That of items and members, if it differs."""

    def most_entries(self, kind: str) -> int:
        """How many items or members its punctuation allows; -1 if not even an empty container."""
        brackets = self.array if kind == "array" else self.object
        if brackets.empty is UNSPELLABLE:
            return -1
        if kind == "object" and self.colon is UNSPELLABLE:
            return 0
        return 1 if brackets.comma is UNSPELLABLE else UNBOUNDED


@lru_cache(maxsize=64)
def notation(whitespace: str, variant: Tagged | BareKeys | None, alphabet: Alphabet) -> Notation:
    with Apart(Arena()):  # all grammars share it
        return _notation(whitespace, variant, Speller(Encoding.UTF8, alphabet))


def _notation(whitespace: str, variant: Tagged | BareKeys | None, speller: Speller) -> Notation:
    def text(literal: str) -> Symbols:
        return _lexeme(speller, terms.literal(literal))

    json = _json(whitespace, speller)
    match variant:
        case BareKeys(quote, python_scalars):
            return replace(
                json,
                key=_Raw("", ":", _BARE_KEY),
                colon=text(" ") if whitespace == "single_line" else json.margin,
                margin=(),
                string=_Raw(quote, quote),
                python_scalars=python_scalars,
            )
        case Tagged(before_key, after_key, after_value, separator, python_scalars):
            values = replace(
                json,
                string=_Raw("", after_value),
                python_scalars=python_scalars,
                after_others=text(after_value),
                inner=json,
            )
            key = _Raw(before_key, after_key, _TAGGED_KEY)
            members = Brackets((), (), text(separator), ())
            return replace(json, object=members, key=key, colon=(), margin=(), inner=values)
    return json


@lru_cache
def _json(whitespace: str, speller: Speller) -> Notation:
    gap = _WHITESPACE if whitespace == "flexible" else terms.EMPTY
    after_mark = terms.literal(" ") if whitespace == "single_line" else gap
    lexeme = partial(_lexeme, speller)

    def brackets(opener: Term, closer: Term) -> Brackets:
        comma = lexeme(gap, terms.literal(","), after_mark)
        return Brackets(
            lexeme(opener, gap, closer), lexeme(opener, gap), comma, lexeme(gap, closer)
        )

    array, members = (brackets(*map(terms.literal, pair)) for pair in ("[]", "{}"))
    colon = lexeme(gap, terms.literal(":"), after_mark)
    return Notation(array, members, colon, lexeme(gap), _JSON_QUOTING, _JSON_QUOTING)


def _lexeme(speller: Speller, *parts: Term) -> Symbols:
    term = terms.sequence(parts)
    if term is terms.EMPTY:
        return ()
    start = shared_lexeme(term, speller)
    if start is None:
        return UNSPELLABLE
    return () if start.finished else (start,)  # a gap, where no white space can be spelled
