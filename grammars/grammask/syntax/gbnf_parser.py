"""Parses GBNF as llama.cpp does, into named expressions."""

from __future__ import annotations

import re
from dataclasses import dataclass

from grammask.automata import charset, terms
from grammask.automata.terms import Term
from grammask.errors import ConstraintError
from grammask.limits import Nested, spend
from grammask.syntax.context import Context
from grammask.syntax.source import Source


@dataclass(eq=False)
class Reference:
    name: str
    index: int


@dataclass(eq=False)
class Group:
    options: list[list[Expression]]


@dataclass(eq=False)
class Repeat:
    body: Expression
    least: int
    most: int


Expression = Term | frozenset[int] | Reference | Group | Repeat
"""A term is a literal or class; a set is tokens, by id."""

_NAME = re.compile("[a-zA-Z0-9_-]+")  # llama.cpp has no underscore, but vLLM and SGLang do
_SPACE = re.compile(r"(?:[ \t]+|#[^\r\n]*)*+")
_SPACE_AND_LINES = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*+")
_HEX = re.compile("x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}")
_REPEAT = re.compile(r"[*+?]|\{\s*([0-9]+)\s*(?:(,)\s*([0-9]*)\s*)?\}")
_TOKEN_IDS = re.compile(r"<\[([0-9]+(?:-[0-9]+)?(?:,[0-9]+(?:-[0-9]+)?)*+)\]>")
_TOKEN_NAME = re.compile(r"<(?!\[)[^>]*>")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {char: char for char in '\\"[]-'}


class GrammarSource(Source):
    def error(self, message: str, index: int | None = None) -> ConstraintError:
        lines = re.split(r"\r\n?|\n", self.text[: self.at if index is None else index])
        return super().error(f"line {len(lines)}, column {len(lines[-1]) + 1}: {message}", index)


class Parser:
    def __init__(self, text: str, context: Context) -> None:
        self.source = GrammarSource(text)
        self._context = context
        self._references: list[Reference] = []
        self.rules: dict[str, Group] = {}
        self.uses: dict[str, list[Reference]] = {}

    def parse(self) -> None:
        source = self.source
        source.take("\ufeff")
        while self._skip(lines=True):
            name = source.match(_NAME)
            if not name:
                hint = "; a line that goes on must end with |" if source.peek() == "|" else ""
                raise source.error(f"expected a rule's name{hint}")
            self._skip(lines=False)
            if not source.take("::="):
                raise self._expected("::=")
            self._skip(lines=True)
            self._references = self.uses[name[0]] = []
            self.rules[name[0]] = self._group(nested=False)
            if source.peek() not in ("", "\r", "\n"):
                raise self._expected("the end of the line")

        if "root" not in self.rules:
            raise source.error("there is no rule named root", 0)
        for reference in (each for references in self.uses.values() for each in references):
            if reference.name not in self.rules:
                raise self._undefined(reference)

    def _undefined(self, reference: Reference) -> ConstraintError:
        return self.source.error(f"the rule {reference.name} is not defined", reference.index)

    def _expected(self, what: str) -> ConstraintError:
        return self.source.error(f"expected {what}")

    def _skip(self, lines: bool) -> str:
        self.source.match(_SPACE_AND_LINES if lines else _SPACE)
        return self.source.peek()

    def _group(self, nested: bool) -> Group:
        options = [self._sequence(nested)]
        while self.source.take("|"):
            self._skip(lines=True)
            options.append(self._sequence(nested))
        return Group(options)

    def _sequence(self, nested: bool) -> list[Expression]:
        items = []
        while (item := self._atom()) is not None:
            items.append(self._repeated(item, nested))
        if self.source.peek() in ("*", "+", "?", "{"):
            raise self.source.error("nothing to repeat")
        return items

    def _repeated(self, item: Expression, nested: bool) -> Expression:
        char = self._skip(nested)
        if found := self.source.match(_REPEAT):
            with Nested():
                return self._repeated(Repeat(item, *self.source.repeat(found)), nested)
        if char == "{":
            raise self._expected("{m}, {m,} or {m,n}")
        return item

    def _atom(self) -> Expression | None:
        source = self.source
        start = source.at
        if name := source.match(_NAME):
            self._references.append(Reference(name[0], start))
            return self._references[-1]
        if source.take('"'):
            codes = []
            while not self._closes('"', start):
                codes.append(self._character())
            return terms.sequence([_class([charset.span(code, code)]) for code in codes])
        if source.take("["):
            return self._bracketed(start)
        if source.take("."):
            return terms.ANY_CHAR
        if source.peek() in ("<", "!"):
            return self._tokens()
        if not source.take("("):
            return None
        self._skip(lines=True)
        with Nested():
            group = self._group(nested=True)
        if not source.take(")"):
            raise self._expected(")")
        return group

    def _closes(self, closer: str, start: int) -> bool:
        if not self.source.peek():
            raise self.source.error(f"this {self.source.text[start]} is never closed", start)
        return self.source.take(closer)

    def _bracketed(self, start: int) -> Term:
        source = self.source
        negated = source.take("^")
        ranges = []
        while not self._closes("]", start):
            first = last = self._character()
            if not source.text.startswith("-]", source.at) and source.take("-"):
                last = self._character()
            if first <= last:
                ranges.append(charset.span(first, last))
        return terms.chars(charset.complement(charset.union(ranges))) if negated else _class(ranges)

    def _character(self) -> int:
        source = self.source
        if not source.take("\\"):
            return ord(source.next())
        if found := source.match(_HEX):
            return int(found[0][1:], 16)
        if source.peek() not in _ESCAPES:
            raise source.error(f"unknown or incomplete escape \\{source.peek()}", source.at - 1)
        return ord(_ESCAPES[source.next()])

    def _tokens(self) -> frozenset[int]:
        source, vocabulary = self.source, self._context.vocabulary
        start = source.at
        negated = source.take("!")
        named: set[int] = set()
        if found := source.match(_TOKEN_IDS):
            for each in found[1].split(","):
                ends = [source.count(digits) for digits in each.split("-")]
                if not ends[0] <= ends[-1] < len(vocabulary):
                    raise source.error(f"{each} is not among the model's tokens", start)
                spend((ends[-1] - ends[0]) // 10)
                named.update(range(ends[0], ends[-1] + 1))
        elif found := source.match(_TOKEN_NAME):
            named.add(self._token_named(found[0], start))
        else:
            raise self._expected("a token, as in <[12]> or <think>")

        self._context.reserved |= named - vocabulary.eos_ids
        if negated:
            spend(len(vocabulary) // 10, 64 * len(vocabulary))
            return frozenset(range(len(vocabulary))) - named - vocabulary.eos_ids
        if named <= vocabulary.eos_ids:
            raise source.error("end-of-text needs no mention: it follows the grammar's end", start)
        return frozenset(named) - vocabulary.eos_ids

    def _token_named(self, name: str, start: int) -> int:
        vocabulary = self._context.vocabulary
        if name in vocabulary.special_tokens:
            return vocabulary.special_tokens[name]
        spend(len(vocabulary) // 50)
        if name.encode() not in vocabulary.pieces:
            raise self.source.error(f"{name} is not one token of this model", start)
        return vocabulary.pieces.index(name.encode())


def _class(ranges: list[charset.CharSet]) -> Term:
    return terms.chars(charset.intersection(charset.union(ranges), charset.EVERY_CHAR))
