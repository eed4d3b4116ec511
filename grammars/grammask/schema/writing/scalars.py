"""Scalar shapes as lexemes."""

from dataclasses import replace
from functools import lru_cache

from grammask.arena import Arena
from grammask.automata.alphabet import Alphabet
from grammask.automata.counted import Counted, Lengths, SearchedLengths, length_apart
from grammask.automata.dfa import DfaState, lexeme, shared_lexeme
from grammask.automata.encoding import Encoding, Speller
from grammask.automata.symbols import State
from grammask.automata.terms import ANYTHING, Term
from grammask.automata.words import any_word
from grammask.limits import UNBOUNDED, Apart, spend
from grammask.schema import formats
from grammask.schema.normal.algebra import Listed, Shape
from grammask.schema.normal.scalars import Numbers, Strings
from grammask.schema.writing.notation import Notation
from grammask.schema.writing.numbers import COMMON_NUMBERS, number_term, spellings
from grammask.schema.writing.quoting import Quoting

_KEYWORDS = {None: b"null", False: b"false", True: b"true"}


class Lexemes:
    """The lexemes of one schema. With `canonical`, a value has only one spelling."""

    def __init__(self, alphabet: Alphabet) -> None:
        self._alphabet = alphabet
        self._made: dict[tuple[Shape, Notation | Quoting, bool], State | None] = {}
        self._by_term: dict[tuple[Term, Quoting, bool], DfaState | None] = {}
        self._lengths: dict[DfaState, Lengths | None] = {}

    def of(self, shape: Shape, notation: Notation, canonical: bool) -> State | None:
        """For any scalar but a string. None if no value of the shape can be written."""
        key = (shape, notation, canonical)
        if key not in self._made:
            if isinstance(shape, Listed):
                self._made[key] = _listed(shape, notation, canonical, self._alphabet)
            elif isinstance(shape, Numbers):
                self._made[key] = _number(shape, notation, canonical, self._alphabet)
        return self._made[key]

    def string(self, shape: Shape, quoting: Quoting, canonical: bool) -> State | None:
        key = (shape, quoting, canonical)
        if key not in self._made:
            if isinstance(shape, Listed):
                spend(5 + 2 * len(shape.values))
                words = [word for value in shape.values if (word := quoting.spell(value))]
                self._made[key] = _any_of(words, self._alphabet)
            elif isinstance(shape, Strings):
                self._made[key] = self._unlisted(shape, quoting, canonical)
        return self._made[key]

    def _unlisted(self, shape: Strings, quoting: Quoting, canonical: bool) -> State | None:
        if quoting.any_string and not canonical and shape == Strings():
            return shared_lexeme(quoting.any_string, Speller(Encoding.UTF8, self._alphabet))
        term, least, most = length_apart(shape.term)
        if term is not shape.term:
            least, most = max(least, shape.shortest), min(most, shape.longest)
            shape = replace(shape, term=term, shortest=least, longest=most)
        content = shape.content()
        key = (content, quoting, canonical)
        if key not in self._by_term:
            self._by_term[key] = _quoted(*key, self._alphabet)
        start = self._by_term[key]
        if not start or shape.shortest <= content.shortest <= content.longest <= shape.longest:
            return start

        if start not in self._lengths:
            self._lengths[start] = _shared_lengths(start) if start.shared else _lengths(start)
        lengths = self._lengths[start]
        if lengths is None and not start.shared:
            lengths = SearchedLengths(start.dfa.speller)
        if lengths is None:  # the count goes into the DFA, which is slower but built lazily
            return _quoted(shape.as_term(), quoting, canonical, self._alphabet)
        least = shape.shortest + quoting.marks
        most = min(shape.longest + quoting.marks, UNBOUNDED)
        return Counted(start, lengths, least, most).after(start, 0)


def _lengths(start: DfaState) -> Lengths | None:
    with start.dfa.at_work():
        return Lengths.of(start.terms[0], start.dfa.speller)


_shared_lengths = lru_cache(maxsize=256)(_lengths)


def _quoted(term: Term, quoting: Quoting, canonical: bool, alphabet: Alphabet) -> DfaState | None:
    speller = Speller(quoting.encoding(term, canonical), alphabet)
    if formats.is_common(term):
        return _shared_quoted(term, quoting, speller)
    return lexeme(quoting.enclose(term), speller)


@lru_cache(maxsize=256)
def _shared_quoted(term: Term, quoting: Quoting, speller: Speller) -> DfaState | None:
    with Apart(Arena()):
        quoted = quoting.enclose(term)
    any_json_string = term is ANYTHING and speller.encoding is not Encoding.UTF8
    return shared_lexeme(quoted, speller, any_json_string and speller.alphabet.has_printable_ascii)


def _number(
    shape: Numbers, notation: Notation, canonical: bool, alphabet: Alphabet
) -> State | None:
    speller = Speller(Encoding.UTF8, alphabet)
    if shape in COMMON_NUMBERS and not notation.is_compared:
        return shared_lexeme(COMMON_NUMBERS[shape], speller)
    return lexeme(number_term(shape, canonical), speller)


def _listed(shape: Listed, notation: Notation, canonical: bool, alphabet: Alphabet) -> State | None:
    spend(5 + (10 if shape.kind == "number" else 2) * len(shape.values))
    if shape.kind == "number":
        spelled = (spellings(value, shape.integer, notation.is_compared) for value in shape.values)
        words = [word for each in spelled for word in each]
    else:
        words = [_KEYWORDS[value] for value in shape.values]
        if notation.python_scalars and not canonical:
            words += [repr(value).encode() for value in shape.values]
    return _any_of(words, alphabet)


def _any_of(words: list[bytes], alphabet: Alphabet) -> State | None:
    words = alphabet.spellable(words)
    return any_word(words) if words else None
