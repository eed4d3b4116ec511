"""Parses the regex syntax of Python, JavaScript and Rust, and refuses the rest at its offset."""

import re
from collections.abc import Callable
from typing import Literal

from grammask.automata import lookbehind, terms
from grammask.automata.charset import CharSet
from grammask.errors import ConstraintError
from grammask.limits import Nested
from grammask.syntax import tree
from grammask.syntax.regex_classes import ClassReader
from grammask.syntax.rust_classes import RustClassReader
from grammask.syntax.source import Source
from grammask.syntax.tree import Node

Syntax = Literal["python", "ecma", "rust"]

TEXT_START = terms.behind(terms.START)
TEXT_END = terms.ahead(terms.EMPTY)
_LINE_START = terms.behind(terms.START | terms.NEWLINE)
_LINE_END = terms.ahead(
    terms.union([terms.EMPTY, terms.concat(terms.literal("\n"), terms.ANYTHING)])
)


def negation(term: terms.Term) -> terms.Term:
    """Takes no character, and asserts that no match of `term` begins here."""
    return terms.ahead(terms.complement(terms.concat(term, terms.ANYTHING)))


def _word_boundary(wanted: bool, unicode_word: CharSet = ()) -> terms.Term:
    word = terms.chars(unicode_word or terms.WORD_CHARS)
    word_next = terms.concat(word, terms.ANYTHING)
    sides = [terms.ahead(word_next), terms.ahead(terms.complement(word_next))]
    if unicode_word:
        after_word = lookbehind.preceded_by(word)
        after_other = negation(after_word)
    else:
        after_word, after_other = terms.behind(terms.WORD), terms.behind(terms.ALWAYS & ~terms.WORD)
    return terms.union(
        [terms.concat(after_word, sides[wanted]), terms.concat(after_other, sides[not wanted])]
    )


_ESCAPED_ANCHORS = {
    "A": TEXT_START,
    "Z": TEXT_END,
    "z": TEXT_END,
    "b": _word_boundary(True),
    "B": _word_boundary(False),
}
_UNSUPPORTED_GROUPS = {
    "?>": "atomic groups are",
    "?P=": "backreferences are",
    "?(": "conditional groups are",
}

_REPEAT = re.compile(r"[*+?]|\{(?!\})([0-9]*)(,?)([0-9]*)\}")
_GROUP_NAME = re.compile(r"\?P?<[\w$]+>")
_FLAGS = re.compile(r"\?(?=[aimsux-])([aimsux]*)(?:-([imsx]+))?([:)])")
# Half boundaries of words, and spaces in a count. Elsewhere these are plain text.
_ONLY_IN_RUST = re.compile(r"\\[<>]|\\b\{[a-z-]++\}|\{\s*+[0-9][0-9,\s]*+\}")
_COMMENT = re.compile(r"(?:\(\?#[^)]*\))+")
_VERBOSE_FILLER = re.compile(r"(?a)(?:\s+|#[^\n]*|\(\?#[^)]*\))+")


def parse(pattern: str, syntax: Syntax = "python") -> Node:
    return _Parser(pattern, syntax).parse()


def parse_noting(pattern: str, syntax: Syntax) -> tuple[Node, int | None]:
    """With the offset of the first class that writes only ASCII's digits, and allows more."""
    parser = _Parser(pattern, syntax)
    return parser.parse(), parser.classes.first_narrowed


def ascii_by_default(pattern: str) -> list[str]:
    """Which of its escapes, such as `\\w`, the flag `u` would widen."""
    parser = _Parser(pattern, "python")
    parser.parse()
    return list(parser.classes.ascii_by_default)


class _Parser:
    def __init__(self, pattern: str, syntax: Syntax) -> None:
        self._source = source = Source(pattern)
        self._is_rust = syntax == "rust"
        self._in_lookaround = False
        self.classes = (
            RustClassReader(source) if self._is_rust else ClassReader(source, syntax == "ecma")
        )

    def parse(self) -> Node:
        node = self._alternation()
        if self._source.peek():
            raise self._unpaired("this ) closes nothing", self._source.at)
        return node

    def _unpaired(self, message: str, index: int) -> ConstraintError:
        """A class that lacks its ] ends at the next one, and takes the parentheses on the way."""
        if (opened := self.classes.runaway) is not None:
            return self._source.error("this [ is not closed before the next one", opened)
        return self._source.error(message, index)

    def _alternation(self) -> Node:
        options = [self._concatenation()]
        while self._source.take("|"):
            options.append(self._concatenation())
        return options[0] if len(options) == 1 else tree.Alternation(options)

    def _concatenation(self) -> Node:
        parts = []
        while self._after_filler() not in ("", "|", ")"):
            if atom := self._atom():
                parts.append(self._repeated(atom))
        return parts[0] if len(parts) == 1 else tree.Concat(parts)

    def _after_filler(self) -> str:
        self._source.match(_VERBOSE_FILLER if "x" in self.classes.flags else _COMMENT)
        return self._source.peek()

    def _repeated(self, atom: Node) -> Node:
        source = self._source
        self._after_filler()
        found = source.match(_REPEAT)
        if not found:
            return atom
        least, most = source.repeat(found)
        if source.peek() == "+":
            raise source.error("possessive repeats are not supported")
        return tree.Repeat(atom, least, most, greedy=not source.take("?"))

    def _atom(self) -> Node | None:
        source, classes = self._source, self.classes
        start = source.at
        if source.match(_REPEAT):
            raise source.error("nothing to repeat", start)
        if self._is_rust and (found := source.match(_ONLY_IN_RUST)):
            raise source.error(f"{found[0]} is not supported", start)
        match source.next():
            case "(":
                return self._group(start)
            case "[":
                return self._class(classes.bracketed)
            case ".":
                return tree.Chars(classes.dot())
            case "^":
                anchor = _LINE_START if "m" in classes.flags else TEXT_START
            case "$":
                anchor = _LINE_END if "m" in classes.flags else TEXT_END
            case "\\" if source.peek() in _ESCAPED_ANCHORS:
                letter = source.next()
                anchor = _ESCAPED_ANCHORS[letter]
                if letter in "bB" and classes.is_unicode(letter):
                    anchor = _word_boundary(letter == "b", classes.unicode_class("w"))
            case "\\":
                return self._class(classes.escape)
            case char:
                return tree.Chars(classes.single(ord(char)))
        return tree.Anchor(anchor, source.offset(start))

    def _class(self, read: Callable[[], CharSet]) -> Node:
        """A lookaround writes nothing, and a negative one would gain what its classes lost."""
        return tree.Chars(read() if self._in_lookaround else self.classes.narrowed(read))

    def _group(self, start: int) -> Node | None:
        """None for bare flags, which hold to the end of the group around them."""
        source, classes = self._source, self.classes
        offset, outer_flags = source.offset(start), classes.flags
        if flags := source.match(_FLAGS):
            classes.set_flags(flags[1], flags[2] or "")
            if flags[3] == ")":
                return None
        kind = "?:" if flags else self._group_kind(start)

        was_in_lookaround = self._in_lookaround
        self._in_lookaround |= kind not in ("", "?:")
        with Nested():
            body = self._alternation()
        self._in_lookaround = was_in_lookaround
        if not source.take(")"):
            raise self._unpaired("this ( is never closed", start)
        classes.flags = outer_flags
        if kind == "?:":
            return body
        if kind.startswith("?<"):
            return tree.Lookbehind(body, kind == "?<!", offset)
        return tree.Lookahead(body, kind == "?!", offset) if kind else tree.Capture(body, offset)

    def _group_kind(self, start: int) -> str:
        source = self._source
        if source.match(_GROUP_NAME) or source.peek() != "?":
            return ""
        for kind in ("?:", "?=", "?!", "?<=", "?<!"):
            if source.take(kind):
                return kind
        what = next((w for k, w in _UNSUPPORTED_GROUPS.items() if source.take(k)), "this group is")
        raise source.error(f"{what} not supported", start)
