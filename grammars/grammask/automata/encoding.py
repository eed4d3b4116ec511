"""How characters are written as bytes: UTF-8, or the inside of a JSON or Python string."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import product
from typing import NamedTuple

from grammask.automata import charset
from grammask.automata.alphabet import COMPLETE, Alphabet
from grammask.automata.charset import CharSet
from grammask.memo import Memo

DELIMITER = 0x110000
"""Not a character: the quote around a string, as opposed to an escaped one inside it."""

Spelling = tuple[bytes, ...]
"""The bytes allowed at each position. One spelling covers a whole range of characters."""
Rests = frozenset[tuple[Spelling, int]]
"""The ways to finish a character that is begun, each with the number of its class."""

_SPELLING_BYTES = 250

_SHORT_ESCAPES = dict(zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True))
_MUST_ESCAPE = charset.union([charset.span(0, 0x1F), charset.of('"\\')])
_REPR_ESCAPES = dict(zip(b"'\\\n\r\t", b"'\\nrt", strict=True))
_PYTHON_ESCAPES = _SHORT_ESCAPES | _REPR_ESCAPES | dict(zip(b"\a\v", b"av", strict=True))
_CONTROLS = charset.span(0, 0x1F)
_PRINTABLE_ASCII = charset.span(0x20, 0x7E)
_NEVER_ESCAPED = charset.difference(_PRINTABLE_ASCII, charset.of('"\\/'))
_UTF8_FORMS = ((0, 0x7F, 0), (0x80, 0x7FF, 0xC0), (0x800, 0xFFFF, 0xE0), (0x10000, 0x10FFFF, 0xF0))


class Encoding(Enum):
    UTF8 = auto()
    LOSSY_UTF8 = auto()
    """Takes any bytes: what is not UTF-8 reads as U+FFFD."""
    JSON = auto()
    """Every spelling that JSON has."""
    READABLE_JSON = auto()
    """Printable ASCII never as `\\u00XX`, where a model hemmed in by a pattern would flee."""
    CANONICAL_JSON = auto()
    """One spelling for each character, that of `json.dumps`, so equal strings have equal bytes."""
    SINGLE_QUOTED = auto()
    DOUBLE_QUOTED = auto()
    """As `READABLE_JSON`, with Python's escapes too, and with raw tabs and line breaks."""
    CANONICAL_SINGLE_QUOTED = auto()
    """One spelling for each character. Between double quotes, JSON's serves for Python too."""

    __hash__ = object.__hash__  # it is in many keys, and Enum's own is written in Python

    def spellings(self, chars: CharSet) -> Iterator[Spelling]:
        if self in (Encoding.UTF8, Encoding.LOSSY_UTF8):
            return _utf8(chars)
        if self in (Encoding.JSON, Encoding.READABLE_JSON, Encoding.CANONICAL_JSON):
            return self._in_json(chars)
        return self._in_python(chars)

    def _in_json(self, chars: CharSet) -> Iterator[Spelling]:
        if charset.contains(chars, DELIMITER):
            yield (b'"',)
        if charset.is_within(chars, _NEVER_ESCAPED) and self is not Encoding.JSON:
            yield from _utf8(chars)
            return
        yield from _utf8(charset.difference(chars, _MUST_ESCAPE))
        yield from _short_escapes(chars, _SHORT_ESCAPES)
        if self is Encoding.CANONICAL_JSON:
            yield from _other_controls(chars, _SHORT_ESCAPES, b"\\u%04x")
            return
        if charset.contains(chars, ord("/")):
            yield (b"\\", b"/")
        if self is Encoding.READABLE_JSON:
            chars = charset.difference(chars, _PRINTABLE_ASCII)
        yield from _unicode_escapes(chars)

    def _in_python(self, chars: CharSet) -> Iterator[Spelling]:
        quote = '"' if self is Encoding.DOUBLE_QUOTED else "'"
        if charset.contains(chars, DELIMITER):
            yield (quote.encode(),)
        must_escape = charset.union([_CONTROLS, charset.of(quote + "\\")])
        yield from _utf8(charset.difference(chars, must_escape))
        if self is Encoding.CANONICAL_SINGLE_QUOTED:
            yield from _short_escapes(chars, _REPR_ESCAPES)
            yield from _other_controls(chars, _REPR_ESCAPES, b"\\x%02x")
            return
        yield from _utf8(charset.intersection(chars, charset.of("\t\n")))
        yield from _short_escapes(chars, _PYTHON_ESCAPES)
        if quote == '"' and charset.contains(chars, ord("/")):
            yield (b"\\", b"/")
        chars = charset.difference(chars, _PRINTABLE_ASCII)
        yield from _unicode_escapes(chars)
        for letter, width, highest in ((b"x", 2, 0xFF), (b"U", 8, 0x10FFFF)):
            for first, last in charset.ranges_within(chars, 0, highest):
                yield from _hex_escapes(first, last, letter, width)


_ESCAPING_ALL = (
    Encoding.JSON,
    Encoding.READABLE_JSON,
    Encoding.SINGLE_QUOTED,
    Encoding.DOUBLE_QUOTED,
)


class Speller(NamedTuple):
    """An encoding, less the spellings that a vocabulary has no tokens for."""

    encoding: Encoding = Encoding.UTF8
    alphabet: Alphabet = COMPLETE

    @property
    def is_total(self) -> bool:
        """Whether every character is sure to have a spelling, if only an escape."""
        escapes = self.encoding in _ESCAPING_ALL
        return not self.alphabet.lacking or (escapes and self.alphabet.has_printable_ascii)

    def spellings(self, chars: CharSet) -> Iterator[Spelling]:
        lacking = self.alphabet.lacking
        if not lacking:
            yield from self.encoding.spellings(chars)
            return
        for spelling in self.encoding.spellings(chars):
            if all(left := tuple(allowed.translate(None, lacking) for allowed in spelling)):
                yield left
        if self.alphabet.only_whole:
            yield from _utf8(charset.intersection(chars, self.alphabet.only_whole))

    def example(self, chars: CharSet) -> bytes:
        """A member that is short to write and easy to read; empty if none has a spelling."""
        code = charset.plainest(chars)
        if 0x20 <= code < 0x7F and code not in b"\"'\\" and code not in self.alphabet.lacking:
            return bytes([code])
        return _examples[self, chars]


PLAIN_UTF8 = Speller()


def _example(key: tuple[Speller, CharSet]) -> bytes:
    speller, chars = key
    code = charset.plainest(chars)
    ways = [*speller.spellings(charset.span(code, code))] or speller.spellings(chars)
    return bytes(allowed[0] for allowed in min(ways, key=len, default=()))


_examples = Memo(_example, lambda key: (20 + 5 * len(key[1]), 300 + 40 * len(key[1])))


def _digits(first: int, last: int, base: int, width: int) -> Iterator[tuple[range, ...]]:
    """Cuts a range of numbers into pieces in which each digit varies by itself."""
    if width == 1:
        yield (range(first, last + 1),)
        return
    unit = base ** (width - 1)
    while first <= last:
        lead, rest = divmod(first, unit)
        leads = (last + 1) // unit - lead if rest == 0 else 0
        end = (lead + leads) * unit - 1 if leads else min(last, (lead + 1) * unit - 1)
        for lower in _digits(rest, end % unit, base, width - 1):
            yield (range(lead, lead + max(leads, 1)), *lower)
        first = end + 1


def _utf8(chars: CharSet) -> Iterator[Spelling]:
    for width, (lowest, highest, marker) in enumerate(_UTF8_FORMS, start=1):
        for first, last in charset.ranges_within(chars, lowest, highest):
            for lead, *rest in _digits(first, last, 64, width):
                yield (
                    bytes(marker | digit for digit in lead),
                    *(bytes(range(0x80 + each.start, 0x80 + each.stop)) for each in rest),
                )


def _short_escapes(chars: CharSet, letters: dict[int, int]) -> Iterator[Spelling]:
    for code, letter in letters.items():
        if charset.contains(chars, code):
            yield (b"\\", bytes([letter]))


def _other_controls(chars: CharSet, letters: dict[int, int], form: bytes) -> Iterator[Spelling]:
    for code in range(0x20):
        if code not in letters and charset.contains(chars, code):
            yield tuple(bytes([byte]) for byte in form % code)


def _unicode_escapes(chars: CharSet) -> Iterator[Spelling]:
    for first, last in charset.ranges_within(chars, 0, 0xFFFF):
        yield from _hex_escapes(first, last)
    for first, last in charset.ranges_within(chars, 0x10000, 0x10FFFF):
        for high, low in _digits(first - 0x10000, last - 0x10000, 0x400, 2):
            highs = _hex_escapes(0xD800 + high[0], 0xD800 + high[-1])
            lows = _hex_escapes(0xDC00 + low[0], 0xDC00 + low[-1])
            yield from (high_half + low_half for high_half, low_half in product(highs, lows))


def _hex_escapes(first: int, last: int, letter: bytes = b"u", width: int = 4) -> Iterator[Spelling]:
    for digits in _digits(first, last, 16, width):
        lower = [b"0123456789abcdef"[each.start : each.stop] for each in digits]
        yield (b"\\", letter, *(bytes(dict.fromkeys(each + each.upper())) for each in lower))


class Decoder:
    """Reads one byte of a character that falls in one of some numbered classes.

    `outcomes[slots[byte] - 1]` is the class, once the character is whole. Before that it is the
    rest of its spellings, for `NEXT_DECODERS`, and the classes still possible, numbered anew there.
    Slot 0 is a refusal.
    """

    def __init__(self, spellings: Iterable[tuple[Spelling, int]]) -> None:
        by_first: dict[bytes, list[tuple[Spelling, int]]] = {}
        for spelling, index in spellings:
            by_first.setdefault(spelling[0], []).append((spelling[1:], index))
        firsts_of: dict[int, tuple[bytes, ...]] = {}
        for first in by_first:
            overlaps = {byte: (*firsts_of[byte], first) for byte in firsts_of.keys() & first}
            firsts_of |= dict.fromkeys(first, (first,)) | overlaps

        self.outcomes: list[int | tuple[Rests, tuple[int, ...]]] = []
        slot_of: dict[tuple[bytes, ...], int] = {}
        for firsts in dict.fromkeys(firsts_of.values()):
            rests = [rest for first in firsts for rest in by_first[first]]
            classes = tuple(sorted({index for _, index in rests}))
            if rests[0][0]:
                renumbered = frozenset([(rest, classes.index(index)) for rest, index in rests])
                self.outcomes.append((renumbered, classes))
            else:
                self.outcomes.append(classes[0])
            slot_of[firsts] = len(self.outcomes)
        slots = bytearray(256)
        for byte, firsts in firsts_of.items():
            slots[byte] = slot_of[firsts]
        self.slots = bytes(slots)
        self.first_bytes = bytes(sorted(firsts_of))


def _first_decoder(key: tuple[Speller, tuple[CharSet, ...]]) -> Decoder:
    speller, classes = key
    return Decoder(
        (spelling, index)
        for index, chars in enumerate(classes)
        for spelling in speller.spellings(chars)
    )


def _decoder_price(work_each: int, count: int) -> tuple[int, int]:
    return 60 + work_each * count, 1000 + _SPELLING_BYTES * count


FIRST_DECODERS = Memo(_first_decoder, lambda key: _decoder_price(30, sum(map(len, key[1]))))
"""By speller and classes."""
NEXT_DECODERS = Memo[Rests, Decoder](Decoder, lambda rests: _decoder_price(3, len(rests)))
