"""GBNF, parsed as llama.cpp parses it."""

import re

from grammask.automata import charset, terms
from grammask.automata.encoding import Encoding, Speller
from grammask.automata.symbols import Symbol
from grammask.automata.terms import Term
from grammask.errors import ConstraintError, TooComplex, Unsatisfiable
from grammask.limits import Nested, spend
from grammask.syntax.context import Context
from grammask.syntax.left_recursion import without_left_recursion
from grammask.syntax.lowering import lowered
from grammask.syntax.rules import Expression, Group, Reference, Repeat, Rules
from grammask.syntax.source import GrammarSource

_NAME = re.compile("[a-zA-Z0-9_-]+")  # llama.cpp has no underscore, but vLLM and SGLang do
_SPACE = re.compile(r"(?:[ \t]+|#[^\r\n]*)*+")
_SPACE_AND_LINES = re.compile(r"(?:[ \t\r\n]+|#[^\r\n]*)*+")
_HEX = re.compile("x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}")
_REPEAT = re.compile(r"[*+?]|\{\s*([0-9]+)\s*(?:(,)\s*([0-9]*)\s*)?\}")
_TOKEN_IDS = re.compile(r"<\[([0-9]+(?:-[0-9]+)?(?:,[0-9]+(?:-[0-9]+)?)*+)\]>")
_TOKEN_NAME = re.compile(r"<(?!\[)[^>]*>")
_LINE_BREAK = re.compile(r"[\r\n]")
_NEXT_RULE = re.compile(rf"[\r\n][ \t]*+{_NAME.pattern}[ \t]*::=")
_LONE_COLON = re.compile(":(?![:=])")
_LARK = "; this looks like Lark, not GBNF"
_HINTS = {"|": "; a line that goes on must end with |", "?": _LARK, "%": _LARK}
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {char: char for char in '\\"[]-'}


def gbnf(text: str, context: Context) -> Symbol:
    rules = without_left_recursion(_Parser(text, context).parse())
    if root := lowered(rules, "root", Speller(Encoding.UTF8, context.alphabet)):
        return root
    raise Unsatisfiable("no text derives from the rule root", 0)


class _Parser:
    def __init__(self, text: str, context: Context) -> None:
        self._source = GrammarSource(text)
        self._context = context
        self._references: list[re.Match[str]] = []
        self._rule_start = 0
        self._literals: dict[int, int] = {}  # and classes: where each starts, and how far it got
        self._rules: Rules = {}
        self._uses: dict[str, list[re.Match[str]]] = {}

    def parse(self) -> Rules:
        try:
            self._read_rules()
            self._check_names()
        except TooComplex:
            raise
        except ConstraintError:
            if (start := self._runaway()) is None:
                raise
            message = f"this {self._source.text[start]} is not closed on its line"
            raise self._source.error(message, start) from None
        return self._rules

    def _runaway(self) -> int | None:
        """The literal or class that is to blame for an error further on, if there is one.

        Either may hold line breaks, so one that lacks its closer just ends at a later one. It is
        suspect if it is in the rule that failed, or has swallowed the start of another.
        """
        for start, end in self._literals.items():
            sign = _LINE_BREAK if start > self._rule_start else _NEXT_RULE
            if sign.search(self._source.text, start, end):
                return start
        return None

    def _read_rules(self) -> None:
        source = self._source
        source.take("\ufeff")
        while self._skip(lines=True):
            self._rule_start = source.at
            name = source.match(_NAME)
            if not name:
                raise self._expected(f"a rule's name{_HINTS.get(source.peek(), '')}")
            self._skip(lines=False)
            if not self._take_joint("::="):
                is_lark = _LONE_COLON.match(source.text, source.at)
                raise self._expected(f"::={_LARK if is_lark else ''}")
            self._references = self._uses[name[0]] = []
            self._rules[name[0]] = self._group(nested=False)
            if source.peek() not in ("", "\r", "\n"):
                closes = source.peek() == ")"
                raise source.error(
                    "this ) closes nothing" if closes else "expected the end of the line"
                )
        self._rule_start = source.at

    def _check_names(self) -> None:
        if "root" not in self._rules:
            raise self._source.error("there is no rule named root", 0)
        for name in (each for references in self._uses.values() for each in references):
            if name[0] not in self._rules:
                raise self._source.error(f"the rule {name[0]} is not defined", name.start())

    def _expected(self, what: str) -> ConstraintError:
        return self._source.error(f"expected {what}")

    def _skip(self, lines: bool) -> str:
        self._source.match(_SPACE_AND_LINES if lines else _SPACE)
        return self._source.peek()

    def _take_joint(self, joint: str, nested: bool = False) -> bool:
        """Takes `::=` or `|`, after which a rule may go on in a later line."""
        source = self._source
        start = source.at
        if not source.take(joint):
            return False
        after = source.at
        self._skip(lines=True)
        line = max(source.text.rfind(end, after, source.at) for end in "\r\n")
        if not nested and line >= 0 and _NEXT_RULE.match(source.text, line):
            raise source.error(f"nothing follows this {joint} in its rule", start)
        return True

    def _group(self, nested: bool) -> Group:
        options = [self._sequence(nested)]
        while self._take_joint("|", nested):
            options.append(self._sequence(nested))
        return Group(options)

    def _sequence(self, nested: bool) -> list[Expression]:
        items = []
        while (item := self._atom()) is not None:
            items.append(self._repeated(item, nested))
        if self._source.peek() in ("*", "+", "?", "{"):
            raise self._source.error("nothing to repeat")
        return items

    def _repeated(self, item: Expression, nested: bool) -> Expression:
        char = self._skip(nested)
        if found := self._source.match(_REPEAT):
            with Nested():
                return self._repeated(Repeat(item, *self._source.repeat(found)), nested)
        if char == "{":
            raise self._expected("{m}, {m,} or {m,n}")
        return item

    def _atom(self) -> Expression | None:
        source = self._source
        start = source.at
        if name := source.match(_NAME):
            self._references.append(name)
            return Reference(name[0])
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
        if source.take(")"):
            return group
        if not source.peek() or source.take("::="):  # it has run into the next rule
            raise source.error("this ( is never closed", start)
        raise self._expected(")")

    def _closes(self, closer: str, start: int) -> bool:
        source = self._source
        self._literals[start] = source.at
        if not source.peek():
            raise source.error(f"this {source.text[start]} is never closed", start)
        return source.take(closer)

    def _bracketed(self, start: int) -> Term:
        source = self._source
        negated = source.take("^")
        ranges = []
        while not self._closes("]", start):
            first = last = self._character()
            if source.take_range_dash():
                last = self._character()
            if first <= last:
                ranges.append(charset.span(first, last))
        return terms.chars(charset.complement(charset.union(ranges))) if negated else _class(ranges)

    def _character(self) -> int:
        source = self._source
        if not source.take("\\"):
            return ord(source.next())
        if found := source.match(_HEX):
            return int(found[0][1:], 16)
        if source.peek() not in _ESCAPES:
            raise source.error(f"unknown or incomplete escape \\{source.peek()}", source.at - 1)
        return ord(_ESCAPES[source.next()])

    def _tokens(self) -> frozenset[int]:
        source, vocabulary = self._source, self._context.vocabulary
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
            raise self._source.error(f"{name} is not one token of this model", start)
        return vocabulary.pieces.index(name.encode())


def _class(ranges: list[charset.CharSet]) -> Term:
    return terms.chars(charset.intersection(charset.union(ranges), charset.EVERY_CHAR))
