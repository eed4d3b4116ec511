"""How values are spelled: JSON in some layout, or one of the notations of tool calls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from grammask.arena import Arena
from grammask.automata import charset, terms
from grammask.automata.alphabet import Alphabet
from grammask.automata.dfa import shared_lexeme
from grammask.automata.encoding import Encoding, Speller
from grammask.automata.symbols import OneOf, Symbol
from grammask.automata.terms import Term
from grammask.constraints import BareKeys, NestedTags, PythonKeywords, Tagged, Variant
from grammask.errors import ConstraintError
from grammask.limits import UNBOUNDED, Apart
from grammask.schema.writing.quoting import JSON_QUOTINGS, PYTHON_QUOTINGS, Quoting, Raw
from grammask.syntax.regex import fullmatch

LONGEST_WHITESPACE = 64  # a line break and 15 levels of four spaces

_SPACES = " \t\n\r"
_WHITESPACE = terms.repeat(terms.chars(charset.of(_SPACES)), 0, LONGEST_WHITESPACE)
_BARE_KEY = fullmatch(r"[^\s:,<>\[\]{}]+")
_TAGGED_KEY = fullmatch(r'[^\n<>"]+')
_KEYWORD = fullmatch(r"""[^\s=,'"()<>\[\]{}]+""")
_TYPES = ("array", "boolean", "null", "number", "object", "string")

Symbols = tuple[Symbol, ...]

UNSPELLABLE: Symbols = (OneOf(),)
"""Punctuation that the vocabulary has no token for. Nothing that needs it may be offered."""


@dataclass(frozen=True)
class Brackets:
    empty: Symbols = ()
    open: Symbols = ()
    comma: Symbols = ()
    close: Symbols = ()


@dataclass(frozen=True, eq=False)
class Notation:
    array: Brackets
    object: Brackets
    colon: Symbols
    margin: Symbols
    """Before and after the whole text."""
    keys: tuple[Quoting, ...]
    strings: tuple[Quoting, ...]
    """Any of them may be used."""
    python_scalars: bool = False
    labels: Mapping[str, Symbols] = field(default_factory=dict)
    """Before a value of each type."""
    after_others: Symbols = ()
    """After a value that is not a string."""
    closing_key: Quoting | None = None
    """If a member ends with its key."""
    inner: Notation | None = None
    """That of items and members, if it differs."""
    is_compared: bool = False
    """Inside a unique item, a string has no needless escape, and a number no exponent."""

    def most_entries(self, kind: str) -> int:
        """How many items or members its punctuation allows; -1 if not even an empty container."""
        brackets = self.array if kind == "array" else self.object
        if brackets.empty is UNSPELLABLE:
            return -1
        if brackets.open is UNSPELLABLE or (kind == "object" and self.colon is UNSPELLABLE):
            return 0
        return 1 if brackets.comma is UNSPELLABLE else UNBOUNDED


@lru_cache(maxsize=64)
def notation(whitespace: str, variant: Variant | None, alphabet: Alphabet) -> Notation:
    with Apart(Arena()):  # all grammars share it
        return _notation(whitespace, variant, Speller(Encoding.UTF8, alphabet))


def _notation(whitespace: str, variant: Variant | None, speller: Speller) -> Notation:
    json = _json(whitespace, speller)
    match variant:
        case BareKeys(quote, python_scalars):
            return replace(
                json,
                keys=(Raw("", ":", _BARE_KEY, not_first=("}",)),),
                colon=_text(speller, " ") if whitespace == "single_line" else json.margin,
                margin=(),
                strings=(Raw(quote, quote),),
                python_scalars=python_scalars,
            )
        case Tagged():
            return _tagged(variant, json, speller)
        case NestedTags():
            return _nested_tags(variant, speller)
        case PythonKeywords():
            key = Raw("", "=", _KEYWORD, not_first=(")", *_SPACES))
            return _members(key, json.object.comma, _python(json))
    return json


def _members(key: Quoting, comma: Symbols, values: Notation) -> Notation:
    """An object with nothing around it."""
    return Notation(Brackets(), Brackets(comma=comma), (), (), (key,), (), inner=values)


def _python(json: Notation) -> Notation:
    return replace(json, keys=PYTHON_QUOTINGS, strings=PYTHON_QUOTINGS, python_scalars=True)


def _tagged(tags: Tagged, json: Notation, speller: Speller) -> Notation:
    if tags.labels and tuple(sorted(kind for kind, _ in tags.labels)) != _TYPES:
        raise ConstraintError(f"labels must have one text for each of {', '.join(_TYPES)}")
    strings = [Raw("", tags.after_value, not_first=tags.verbatim[:1] if tags.verbatim else ())]
    if tags.verbatim:
        opener, closer = tags.verbatim
        if not (opener and closer):
            raise ConstraintError("verbatim needs text before and after a string")
        strings.append(Raw(opener, closer + tags.after_value))
    inner = _python(json) if tags.python_literals else json
    values = replace(
        inner,
        strings=tuple(strings),
        python_scalars=tags.python_scalars or tags.python_literals,
        labels={kind: _text(speller, label) for kind, label in tags.labels},
        after_others=_text(speller, tags.after_value),
        inner=inner,
    )
    key = Raw(tags.before_key, tags.after_key, _TAGGED_KEY)
    return _members(key, _text(speller, tags.separator), values)


def _nested_tags(tags: NestedTags, speller: Speller) -> Notation:
    """Every value ends with `before_closing_key`, and its container writes the rest of that tag."""
    closing = tags.before_closing_key
    key = Raw(tags.before_key, tags.after_key, _TAGGED_KEY, not_first=(closing,))
    # A string that is the start of an opening tag must not be made a whole one by its closing tag.
    starts = (tags.before_key[:end] + closing for end in range(1, len(tags.before_key)))
    is_ambiguous = any(start.startswith(tags.before_key) for start in starts)
    if is_ambiguous or not (tags.before_key and key.spell(tags.item)):
        raise ConstraintError("opening and closing tags must be told apart by how they begin")
    item = tags.item + tags.after_key
    opening = tags.before_key + item
    values = Notation(
        Brackets((), *(_text(speller, text) for text in (opening, item + opening, item))),
        Brackets(),
        colon=(),
        margin=(),
        keys=(key,),
        strings=(Raw("", closing, not_inside=(tags.before_key,)),),
        after_others=_text(speller, closing),
        closing_key=Raw("", tags.after_key, _TAGGED_KEY),
    )
    return replace(values, after_others=(), inner=values)


def _text(speller: Speller, literal: str) -> Symbols:
    return _lexeme(speller, terms.literal(literal))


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
    return Notation(array, members, colon, lexeme(gap), JSON_QUOTINGS, JSON_QUOTINGS)


def _lexeme(speller: Speller, *parts: Term) -> Symbols:
    term = terms.sequence(parts)
    if term is terms.EMPTY:
        return ()
    start = shared_lexeme(term, speller)
    if start is None:
        return UNSPELLABLE
    return () if start.finished else (start,)  # a gap, where no white space can be spelled
