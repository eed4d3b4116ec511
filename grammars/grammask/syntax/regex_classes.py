"""The parts of a regex that stand for one character: escapes and bracketed classes."""

import re
import unicodedata
from collections.abc import Callable

from grammask.automata import charset
from grammask.automata.charset import CharSet
from grammask.automata.terms import WORD_CHARS
from grammask.limits import spend
from grammask.syntax import unicode
from grammask.syntax.source import Source

_ASCII = charset.span(0, 0x7F)
_SPACES = charset.union(
    [charset.of("\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000"), (0x2000, 0x200B)]
)
_PYTHON_SPACES = charset.union([_SPACES, charset.of("\x85")])
_ECMA_SPACES = charset.union([_SPACES, charset.of("\ufeff")])
_CONTROLS = dict(zip("afnrtv", b"\a\f\n\r\t\v", strict=True))

_SURROGATE_PAIR = re.compile(r"u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})")
_HEX = re.compile(
    r"(?a)[xu]\{([\da-fA-F]{1,8})\}|x([\da-fA-F]{2})|u([\da-fA-F]{4})|U([\da-fA-F]{8})"
)
_OCTAL = re.compile("0[0-7]{0,2}|[1-3][0-7]{2}")
_CONTROL = re.compile("c([a-zA-Z])")
_NAMED = re.compile(r"N\{([^}]{1,100})\}")
_PROPERTY = re.compile(r"(?a)([pP])(?:\{([\w =&.:-]{1,100})\}|([A-Z]))")
_POSIX_CLASS = re.compile(r"\[:\^?[a-z]+:\]")
_UP_TO_BRACKET = re.compile(r"(?:[^\\\[\]]|\\.)*+(.?)", re.DOTALL)


class ClassReader:
    """`flags` holds the inline flags in force. With `ecma`, `.` and `\\s` are JavaScript's."""

    def __init__(self, source: Source, ecma: bool) -> None:
        self._source = source
        self._ecma = ecma
        self.flags: frozenset[str] = frozenset()
        self.runaway: int | None = None
        """The start of a class that may lack its ], since it holds a parenthesis and then a [."""
        self.ascii_by_default: dict[str, None] = {}
        """The escapes so far that are ASCII only because no flag says otherwise."""
        self.first_narrowed: int | None = None
        """The offset of the first class that `narrowed` took members from."""

    def set_flags(self, on: str, off: str) -> None:
        """`a` and `u` each undo the other."""
        undone = "u" if "a" in on else "a" if "u" in on else ""
        self.flags = self.flags.union(on).difference(off + undone)

    def is_unicode(self, letter: str) -> bool:
        """Whether the escape with this letter means here what it does in Python."""
        if letter not in "sS" and self.flags.isdisjoint("au"):
            self.ascii_by_default[f"\\{letter}"] = None
        return "u" in self.flags

    def unicode_class(self, letter: str) -> CharSet:
        """What `\\d`, `\\s` or `\\w` stands for under the flag `u`."""
        return unicode.IN_PYTHON_CLASS[letter]

    def narrowed(self, read: Callable[[], CharSet]) -> CharSet:
        """Those that are worth writing, of the members that `read` gives."""
        return read()

    def dot(self) -> CharSet:
        line_ends = "" if "s" in self.flags else "\n\r\u2028\u2029" if self._ecma else "\n"
        return charset.complement(charset.of(line_ends))

    def single(self, code: int) -> CharSet:
        return self._range(code, code)

    def escape(self) -> CharSet:
        """Reads what follows a backslash."""
        found = self._escape()
        return self.single(found) if isinstance(found, int) else found

    def bracketed(self) -> CharSet:
        """Reads what follows an opening bracket."""
        source = self._source
        opened = source.at - 1
        negated = source.take("^")
        parts = []
        holds_parenthesis = False
        closable = not (source.peek() == "]" and self._first_bracket_is_a_member())
        while not (closable and source.take("]")):
            closable = True
            if not source.peek():
                raise source.error("this [ is never closed", opened)
            holds_parenthesis = holds_parenthesis or source.peek() in "()"
            if holds_parenthesis and source.peek() == "[" and self.runaway is None:
                self.runaway = opened
            parts.append(self._member_or_range())
        spend(sum(map(len, parts)))
        members = charset.union(parts)
        return charset.complement(members) if negated else members

    def _first_bracket_is_a_member(self) -> bool:
        """`[]]` is Python's way to write a bracket; `[]` and `[^]` are JavaScript's classes."""
        source = self._source
        rest = _UP_TO_BRACKET.match(source.text, source.at + 1)
        spend(len(source.text) // 100)
        if rest and rest[1] == "[" and "]" in source.text[rest.end() :]:
            raise source.error(r"Python and JavaScript read this ] differently; write \] or [\s\S]")
        return bool(rest and rest[1] == "]")

    def _member_or_range(self) -> CharSet:
        source = self._source
        start = source.at
        if source.match(_POSIX_CLASS):
            raise source.error(r"POSIX classes are not supported; use a range or \p{...}", start)
        first = self._member()
        if not isinstance(first, int):
            return first
        if not source.take_range_dash():
            return self.single(first)
        last = self._member()
        if not isinstance(last, int):
            return charset.union([self.single(first), charset.of("-"), last])
        if last < first:
            raise source.error("this range runs backwards", start)
        return self._range(first, last)

    def _member(self) -> int | CharSet:
        if self._source.take(r"\b"):
            return ord("\b")
        char = self._source.next()
        return self._escape() if char == "\\" else ord(char)

    def _range(self, first: int, last: int) -> CharSet:
        members = charset.span(first, last)
        if last >= 0xD800:
            members = charset.intersection(members, charset.EVERY_CHAR)
        return self._folded(members)

    def _folded(self, members: CharSet) -> CharSet:
        if "i" not in self.flags:
            return members
        if "a" not in self.flags:
            return unicode.IN_EITHER_CASE[members]
        letters = unicode.IN_EITHER_CASE[charset.intersection(members, _ASCII)]
        return charset.union([members, charset.intersection(letters, _ASCII)])

    def _escape(self) -> int | CharSet:
        source = self._source
        start = source.at - 1
        if found := source.match(_PROPERTY):
            members = unicode.WITH_PROPERTY[found[2] or found[3]]
            if members is None:
                raise source.error(f"unknown Unicode property {found[2] or found[3]!r}", start)
            members = self._folded(members)
            return members if found[1] == "p" else charset.complement(members)
        if (code := self._code_point(start)) is not None:
            return code

        if not source.peek():
            raise source.error("nothing follows this backslash", start)
        char = source.next()
        if char in "dDwWsS":
            letter = char.lower()
            is_unicode = self.is_unicode(char)
            members = self.unicode_class(letter) if is_unicode else self._shorthand(letter)
            return members if char.islower() else charset.complement(members)
        if char in _CONTROLS:
            return _CONTROLS[char]
        if char in "123456789kg":
            raise source.error("backreferences are not supported", start)
        if char.isascii() and char.isalnum():
            raise source.error(f"unknown or incomplete escape \\{char}", start)
        return ord(char)

    def _code_point(self, start: int) -> int | None:
        source = self._source
        if found := source.match(_SURROGATE_PAIR):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := source.match(_HEX):
            code = int("".join(found.groups("")), 16)
            if code > 0x10FFFF:
                raise source.error("there is no such code point", start)
            return code
        if found := source.match(_OCTAL):
            return int(found[0], 8)
        if found := source.match(_CONTROL):
            return ord(found[1]) % 32
        if found := source.match(_NAMED):
            try:
                return ord(unicodedata.lookup(found[1]))
            except (KeyError, TypeError):
                raise source.error(f"no character is named {found[1]!r}", start) from None
        return None

    def _shorthand(self, letter: str) -> CharSet:
        if letter != "s":
            return WORD_CHARS if letter == "w" else charset.span(ord("0"), ord("9"))
        if "a" in self.flags:
            return charset.intersection(_SPACES, _ASCII)
        return _ECMA_SPACES if self._ecma else _PYTHON_SPACES
