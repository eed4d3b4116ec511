"""What a vocabulary's tokens can spell. Compiling rules out every text that needs anything else."""

from collections.abc import Sequence

from grammask.automata import charset
from grammask.automata.charset import CharSet

_UTF8_BYTES = frozenset(range(0xF5)) - {0xC0, 0xC1}
_STRAY = range(0xDC80, 0xDD00)  # what "surrogateescape" makes of a byte outside a whole character


class Alphabet:
    """A character can be spelled if a token holds it whole, or tokens hold each of its bytes.

    That is exact if each of them is a token by itself, as in a tokenizer that was built by
    merging. One that is found only inside longer tokens is kept, since it may fit where it is used.
    """

    def __init__(self, loose_bytes: bytes, whole_chars: str = "") -> None:
        self.loose_bytes = loose_bytes
        """Bytes that tokens have other than as part of a whole, longer character."""
        self.lacking = bytes(sorted(_UTF8_BYTES.difference(loose_bytes)))
        self._only_whole = frozenset(c for c in whole_chars if not self._has_bytes(c.encode()))
        self.only_whole: CharSet = charset.of("".join(self._only_whole))
        """Characters that can be spelled, but not byte by byte."""
        self.has_printable_ascii = self._has_bytes(bytes(range(0x20, 0x7F)))

    def _has_bytes(self, text: bytes) -> bool:
        return not text.translate(None, self.loose_bytes)

    def first_lacking(self, text: bytes) -> str | None:
        """The first character of a UTF-8 text that cannot be spelled."""
        if not self.lacking or self._has_bytes(text):
            return None
        unusual = (char for char in text.decode() if char not in self._only_whole)
        return next((char for char in unusual if not self._has_bytes(char.encode())), None)

    def can_spell(self, text: bytes) -> bool:
        return self.first_lacking(text) is None

    def spellable(self, words: list[bytes]) -> list[bytes]:
        if not self.lacking or self._has_bytes(b"".join(words)):
            return words
        return [word for word in words if self.can_spell(word)]

    def lack_of(self, char: str) -> str:
        """For an error's message."""
        byte = next(byte for byte in char.encode() if byte in self.lacking)
        return f"the model has no token for the byte {byte:#04x}, so cannot write {char!r}"


COMPLETE = Alphabet(bytes(range(256)))


def alphabet_of(pieces: Sequence[bytes]) -> Alphabet:
    if {piece[0] for piece in pieces if len(piece) == 1} >= _UTF8_BYTES:
        return COMPLETE
    found = set("".join(piece.decode(errors="surrogateescape") for piece in pieces))
    loose = {char for char in found if char.isascii() or ord(char) in _STRAY}
    return Alphabet(bytes(sorted(ord(char) & 0xFF for char in loose)), "".join(found - loose))
