"""Parses Lark into rules over terminals, and refuses the rest at its line and column."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from grammask.automata import charset, terms
from grammask.automata.terms import Term
from grammask.errors import ConstraintError, TooComplex
from grammask.limits import Nested, spend
from grammask.syntax import rules, tree
from grammask.syntax.lark import patterns
from grammask.syntax.lark.lexing import not_empty
from grammask.syntax.lark.patterns import COMMON
from grammask.syntax.rules import Expression, Group, Reference, Rules, Terminal
from grammask.syntax.source import GrammarSource
from grammask.syntax.tree import Node

ROOT = "the text"
"""The rule for `start` and the ignored text before it."""

_WORD = re.compile(r"[a-zA-Z_](?:[a-zA-Z0-9_]|-(?!>))*+")
_TERMINAL_NAME = re.compile("_*[A-Z][A-Z0-9_-]*")
_RULE_NAME = re.compile("_*[a-z][a-z0-9_-]*")
_TREE_SHAPING = re.compile(r"!\??|\?!?")
_PRIORITY = re.compile(r"\.[ \t]*[+-]?[0-9]+")
_SPACE = re.compile(r"(?:[ \t]+|(?://|#)[^\r\n]*|\\ *\r?\n)*+")
_SPACE_AND_LINES = re.compile(r"(?:[ \t\r\n]+|(?://|#)[^\r\n]*)*+")
_BAR = re.compile(rf"{_SPACE_AND_LINES.pattern}\|")
_STRING = re.compile(r'"((?:[^"\\\n]|\\.)*+)"(i?)')
_REGEX = re.compile(r"(?s)/((?:[^/\\]|\\.)++)/([imslux]*)")
_SURROGATE_PAIR = r"u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_HEX = "x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}"
_ESCAPE = re.compile(rf"\\(?:({_SURROGATE_PAIR})|({_HEX})|(.))")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "b": "\b"} | {char: char for char in '"/\\'}
_REPEAT = re.compile(r"[*+?]|\{(?!\s*\})\s*+([0-9]*+)\s*+(?:(,)\s*+([0-9]*+)\s*+)?\}")
_TILDE_REPEAT = re.compile(r"~[ \t]*([0-9]+)(?:[ \t]*(\.\.)[ \t]*([0-9]+))?")
_NO_OPTIONS = re.compile(r"[ \t]*\{\s*\}")
_DIRECTIVE = re.compile("%[a-zA-Z_]*")
_UNSUPPORTED = {
    "'": "a string in single quotes is",
    "{": "a template is",
    "<": "a special token is",
    "&": "intersection with & is",
    "~": "negation with ~ is",
    "@": "a reference to another grammar is",
    "::": "a rule's parameter is",
}


@dataclass
class _Name:
    text: str
    index: int


@dataclass
class _Literal:
    text: str
    index: int
    pattern: Node


@dataclass
class _Repeat:
    body: _Item
    least: int
    most: int


@dataclass
class _Options:
    rows: list[list[_Item]]
    index: int


_Item = _Name | _Literal | _Repeat | _Options


class Parser:
    def __init__(self, source: GrammarSource) -> None:
        self._source = source
        self._definitions: dict[str, _Item] = {}
        self._ignored: list[_Options] = []
        self._patterns: dict[str, Node | None] = {}  # None while it is being built
        self._tokens: dict[str, Expression] = {}
        self._gap: list[Expression] = []

    def parse(self) -> tuple[Rules, Terminal]:
        """The rules, and the text that they ignore."""
        source = self._source
        source.take("\ufeff")
        while source.match(_SPACE_AND_LINES) and source.peek():
            if source.peek() == "%":
                self._directive()
            else:
                self._definition()
            if self._skip() not in ("", "\r", "\n"):
                raise self._expected("the end of the line")
        if "start" not in self._definitions:
            raise source.error("there is no rule named start", 0)

        each = tuple(not_empty(self._matched(item)) for item in self._ignored)
        ignored = Terminal("ignored text", 0, each, is_ignored=True)
        self._gap = [rules.Repeat(ignored, 0, 1)] if each else []
        found: Rules = {ROOT: Group([[*self._gap, Reference("start")]])}
        for name, item in self._definitions.items():
            if _RULE_NAME.fullmatch(name):
                found[name] = self._expression(item)
            else:
                self._pattern(_Name(name, 0))  # for its errors, even if no rule uses it
        return found, ignored

    def _skip(self) -> str:
        self._source.match(_SPACE)
        return self._source.peek()

    def _take(self, literal: str) -> bool:
        self._skip()
        return self._source.take(literal)

    def _expected(self, what: str) -> ConstraintError:
        source = self._source
        start = source.at
        if directive := source.match(_DIRECTIVE):
            return source.error(f"{directive[0]} is not supported here", start)
        feature = next((name for sign, name in _UNSUPPORTED.items() if source.take(sign)), None)
        return source.error(f"{feature} not supported" if feature else f"expected {what}", start)

    def _name(self) -> _Name:
        self._skip()
        if not (word := self._source.match(_WORD)):
            raise self._expected("a name")
        if not (_RULE_NAME.fullmatch(word[0]) or _TERMINAL_NAME.fullmatch(word[0])):
            message = f"{word[0]} must be in lower case for a rule, or upper case for a terminal"
            raise self._source.error(message, word.start())
        return _Name(word[0], word.start())

    def _define(self, name: _Name, item: _Item) -> None:
        if name.text in self._definitions:
            raise self._source.error(f"{name.text} is defined twice", name.index)
        self._definitions[name.text] = item

    def _definition(self) -> None:
        """Marks, priorities and aliases only shape or choose the tree, so they are passed over."""
        source = self._source
        source.match(_TREE_SHAPING)
        name = self._name()
        self._skip()
        source.match(_PRIORITY)
        if self._skip() == "[":
            raise source.error("attributes such as [lazy] and [stop=...] are not supported")
        if source.text.startswith("::=", source.at):
            raise source.error("expected a colon; ::= belongs to GBNF")
        if source.text.startswith("::", source.at) or not source.take(":"):
            raise self._expected("a colon")
        self._define(name, self._options())

    def _directive(self) -> None:
        source = self._source
        directive = source.match(_DIRECTIVE)
        assert directive
        if directive[0] == "%import":
            self._import()
        elif directive[0] == "%ignore":
            self._ignored.append(self._options())
        elif directive[0] != "%llguidance" or not source.match(_NO_OPTIONS):
            what = "an option of %llguidance" if directive[0] == "%llguidance" else directive[0]
            raise source.error(f"{what} is not supported", directive.start())

    def _import(self) -> None:
        self._skip()
        if (module := self._source.match(_WORD)) is None or module[0] != "common":
            at = module.start() if module else None
            raise self._source.error("only %import common is supported", at)
        if self._take("."):
            name = self._name()
            self._import_as(name, self._name() if self._take("->") else name)
            return
        separator = "("
        while self._take(separator):
            name, separator = self._name(), ","
            self._import_as(name, name)
        if separator == "(" or not self._take(")"):
            raise self._expected("common.NAME or common (NAME, NAME)")

    def _import_as(self, name: _Name, alias: _Name) -> None:
        if name.text not in COMMON:
            raise self._source.error(f"common has no terminal {name.text}", name.index)
        earlier = self._definitions.get(alias.text)
        if not (isinstance(earlier, _Literal) and earlier.text == name.text):
            pattern = patterns.of_regex(COMMON[name.text])
            self._define(alias, _Literal(name.text, name.index, pattern))

    def _options(self) -> _Options:
        self._skip()
        options = _Options([], self._source.at)
        while not options.rows or self._source.match(_BAR):
            options.rows.append([])
            while item := self._atom():
                options.rows[-1].append(self._repeated(item))
            if self._take("->"):
                self._name()
        return options

    def _repeated(self, item: _Item) -> _Item:
        self._skip()
        found = self._source.match(_REPEAT) or self._source.match(_TILDE_REPEAT)
        return _Repeat(item, *self._source.repeat(found)) if found else item

    def _atom(self) -> _Item | None:
        source = self._source
        char, start = self._skip(), source.at
        if char in ("(", "["):
            source.next()
            with Nested():
                options = self._options()
            closer = ")" if char == "(" else "]"
            if self._take(closer):
                return options if char == "(" else _Repeat(options, 0, 1)
            if source.peek() in ("", "\r", "\n"):
                raise source.error(f"this {char} is not closed on its line", start)
            raise self._expected(closer)
        if char in ('"', "/"):
            pattern = self._string_or_range() if char == '"' else self._regex()
            return _Literal(source.text[start : source.at].rstrip(), start, pattern)
        if char in ("*", "+", "?"):
            raise source.error("nothing to repeat")
        return self._name() if _WORD.match(char) else None

    def _string_or_range(self) -> Node:
        source = self._source
        start = source.at
        text, flags = self._string()
        end = source.at
        if not self._take(".."):
            source.at = end
            return patterns.of_string(text, flags)
        last, last_flags = self._string() if self._skip() == '"' else ("", "")
        if len(text) != 1 or len(last) != 1 or last < text or flags or last_flags:
            raise source.error('a range goes up from one character to another: "a".."z"', start)
        return tree.Chars(
            charset.intersection(charset.span(ord(text), ord(last)), charset.EVERY_CHAR)
        )

    def _string(self) -> tuple[str, str]:
        source = self._source
        if not (found := source.match(_STRING)):
            raise source.error('this " is not closed on its line')

        def character(escape: re.Match[str]) -> str:
            pair, digits, letter = escape.groups()
            if pair:  # as a program that writes strings with JSON has them
                return str(json.loads(f'"{escape[0]}"'))
            if letter and letter not in "xuU":
                return _ESCAPES.get(letter, escape[0])
            if digits and charset.contains(charset.EVERY_CHAR, int(digits[1:], 16)):
                return chr(int(digits[1:], 16))
            raise source.error(f"{escape[0]} is not a character", found.start(1) + escape.start())

        return _ESCAPE.sub(character, found[1]), found[2]

    def _regex(self) -> Node:
        source = self._source
        start = source.at
        found = source.match(_REGEX)
        if not found or ("\n" in found[1] and "x" not in found[2]):
            raise source.error("this / is not closed on its line", start)
        if "l" in found[2]:
            raise source.error("the flag l is not supported", found.start(2))
        try:
            return patterns.of_regex(found[1], found[2])
        except TooComplex:
            raise
        except ConstraintError as error:
            offset = error.location if isinstance(error.location, int) else 0
            index = found.start(1) + len(found[1].encode()[:offset].decode())
            raise source.error(error.message, index) from None

    def _defined(self, name: _Name) -> _Item:
        if name.text not in self._definitions:
            raise self._source.error(f"{name.text} is not defined", name.index)
        return self._definitions[name.text]

    def _expression(self, item: _Item) -> Expression:
        spend(2)
        match item:
            case _Options(rows):
                return self._group([[self._expression(part) for part in row] for row in rows])
            case _Repeat(body, least, most):
                return rules.Repeat(self._expression(body), least, most)
            case _Name(name) if _RULE_NAME.fullmatch(name):
                self._defined(item)
                return Reference(name)
        if item.text not in self._tokens:
            self._tokens[item.text] = self._token(item)
        return self._tokens[item.text]

    def _group(self, rows: list[list[Expression]]) -> Expression:
        """Options that are each one terminal share the ignored text after them, and so a lexeme."""
        lone, others = [], []
        for row in rows:
            match row:
                case [Group([[Terminal() as terminal, *gap]])] if gap == self._gap:
                    lone.append(terminal)
                case _:
                    others.append(row)
        if len(lone) < 2:
            return Group(rows)
        return Group([[Group([[each] for each in lone]), *self._gap], *others])

    def _token(self, item: _Name | _Literal) -> Expression:
        """A terminal, with the ignored text after it."""
        term = self._matched(item)
        if term is terms.EMPTY:
            return term
        token = Group([[Terminal(item.text, item.index, (not_empty(term),)), *self._gap]])
        return rules.Repeat(token, 0, 1) if term.nullable else token

    def _matched(self, item: _Name | _Literal | _Options) -> Term:
        pattern = self._pattern(item)
        try:
            return patterns.matched(pattern)
        except TooComplex:
            raise
        except ConstraintError as error:
            raise self._source.error(error.message, item.index) from None

    def _pattern(self, item: _Item) -> Node:
        spend(2)
        match item:
            case _Literal():
                return item.pattern
            case _Repeat(body, least, most):
                return tree.Repeat(self._pattern(body), least, most)
            case _Name():
                return self._named_pattern(item)
        with Nested():
            rows: list[Node] = [tree.Concat(list(map(self._pattern, row))) for row in item.rows]
        return rows[0] if len(rows) == 1 else tree.Alternation(rows)

    def _named_pattern(self, name: _Name) -> Node:
        definition = self._defined(name)
        if _RULE_NAME.fullmatch(name.text):
            raise self._source.error(f"a terminal cannot hold the rule {name.text}", name.index)
        if name.text not in self._patterns:
            self._patterns[name.text] = None
            self._patterns[name.text] = self._pattern(definition)
        if (pattern := self._patterns[name.text]) is None:
            message = f"the terminal {name.text} holds itself, which only a rule may"
            raise self._source.error(message, name.index)
        return pattern
