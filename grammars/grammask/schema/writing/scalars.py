"""Scalar shapes as lexemes."""

from functools import lru_cache

from grammask.arena import Arena
from grammask.automata.counted import Counted, Lengths
from grammask.automata.dfa import DfaState, lexeme, shared_lexeme
from grammask.automata.encoding import Encoding
from grammask.automata.search import is_live
from grammask.automata.symbols import State
from grammask.automata.terms import ANYTHING, NOTHING, Term
from grammask.automata.words import any_word
from grammask.limits import UNBOUNDED, Apart, spend
from grammask.schema import formats
from grammask.schema.normal.algebra import Listed, Shape
from grammask.schema.normal.scalars import Numbers, Strings
from grammask.schema.writing.notation import Notation, Quoting
from grammask.schema.writing.numbers import COMMON_NUMBERS, number_term, spellings

_KEYWORDS = {None: b"null", False: b"false", True: b"true"}


class Lexemes:
    """The lexemes of one schema. With `canonical`, a value has only one spelling."""

    def __init__(self) -> None:
        self._made: dict[tuple[Shape, Notation, bool], State | None] = {}
        self._by_term: dict[tuple[Term, Quoting, bool], DfaState | None] = {}
        self._lengths: dict[DfaState, Lengths | None] = {}

    def of(self, shape: Shape, notation: Notation, canonical: bool) -> State | None:
        """None if no value of the shape can be written."""
        key = (shape, notation, canonical)
        if key not in self._made:
            if isinstance(shape, Listed):
                self._made[key] = _listed(shape, notation, canonical)
            elif isinstance(shape, Numbers):
                self._made[key] = _number(shape, canonical)
            elif isinstance(shape, Strings):
                self._made[key] = self.string(shape, notation.string, canonical)
        return self._made[key]

    def string(self, shape: Strings, quoting: Quoting, canonical: bool) -> State | None:
        content = shape.content()
        key = (content, quoting, canonical)
        if key not in self._by_term:
            self._by_term[key] = _quoted(*key)
        start = self._by_term[key]
        if not start or shape.shortest <= content.shortest <= content.longest <= shape.longest:
            return start

        if start not in self._lengths:
            self._lengths[start] = _shared_lengths(start) if start.shared else _lengths(start)
        lengths = self._lengths[start]
        if lengths is None:  # the count goes into the DFA, which is slower but built lazily
            return _quoted(shape.as_term(), quoting, canonical)
        least = shape.shortest + quoting.marks
        most = min(shape.longest + quoting.marks, UNBOUNDED)
        return Counted(start, lengths, least, most).after(start, 0)


def _lengths(start: DfaState) -> Lengths | None:
    with start.dfa.at_work():
        return Lengths.of(start.terms[0])


_shared_lengths = lru_cache(maxsize=256)(_lengths)


def _quoted(term: Term, quoting: Quoting, canonical: bool) -> DfaState | None:
    encoding = quoting.encoding(term, canonical)
    if formats.is_common(term):
        return _shared_quoted(term, quoting, encoding)
    quoted = quoting.enclose(term)
    return lexeme(quoted, encoding) if is_live(quoted) else None


@lru_cache(maxsize=256)
def _shared_quoted(term: Term, quoting: Quoting, encoding: Encoding) -> DfaState | None:
    with Apart(Arena()):
        quoted = quoting.enclose(term)
        if not is_live(quoted):
            return None
    endless = term is ANYTHING and encoding is not Encoding.UTF8
    return shared_lexeme(quoted, encoding, endless)


def _number(shape: Numbers, canonical: bool) -> State | None:
    if shape in COMMON_NUMBERS and not canonical:
        return shared_lexeme(COMMON_NUMBERS[shape])
    term = number_term(shape, canonical)
    return None if term is NOTHING else lexeme(term)


def _listed(shape: Listed, notation: Notation, canonical: bool) -> State | None:
    spend(5 + (10 if shape.kind == "number" else 2) * len(shape.values))
    if shape.kind == "string":
        words = [word for value in shape.values if (word := notation.string.spell(value))]
    elif shape.kind == "number":
        words = [
            word for value in shape.values for word in spellings(value, shape.integer, canonical)
        ]
    else:
        words = [_KEYWORDS[value] for value in shape.values]
        if notation.python_scalars and not canonical:
            words += [repr(value).encode() for value in shape.values]
    return any_word(words) if words else None
