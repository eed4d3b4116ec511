"""The regex of a terminal: its syntax tree, and the texts that it matches."""

import re
from collections import deque

from grammask.automata import charset, terms
from grammask.automata.terms import Term
from grammask.errors import ConstraintError
from grammask.limits import UNBOUNDED, spend
from grammask.syntax import regex_parser, tree
from grammask.syntax.regex_parser import TEXT_END, TEXT_START
from grammask.syntax.tree import Node

_ESCAPE_OR_CLASS = re.compile(r"(?s)\\.|\[\^?\]?(?:\\.|[^\\\]])*+")
_SET_OPERATION = re.compile(r"&&|--(?=\[|\\[pP])")

_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_EXPONENT = "(?:[eE][+-]?[0-9]+)"
_FLOAT = f"(?:[0-9]+{_EXPONENT}|{_DECIMAL}{_EXPONENT}?)"
_NUMBER = rf"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+){_EXPONENT}?"

COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": _NUMBER,
    "SIGNED_NUMBER": f"[+-]?{_NUMBER}",
    "ESCAPED_STRING": r'"(?:[^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": "[a-zA-Z_][a-zA-Z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "C_COMMENT": r"/\*[^*]*\*+(?:[^/*][^*]*\*+)*/",
    "SQL_COMMENT": "--.*",
}
"""What `%import common` offers."""


def of_string(text: str, flags: str) -> Node:
    spend(2 * len(text))
    if flags:
        return regex_parser.parse(f"(?{flags}){re.escape(text)}")
    return tree.Concat([tree.Chars(charset.of(char)) for char in text])


def of_regex(text: str, flags: str = "") -> Node:
    """An error's location is a byte offset into `text`."""
    for found in _ESCAPE_OR_CLASS.finditer(text):
        # Rust's intersection and difference, which Python would read as members
        if sign := _SET_OPERATION.search(text, *found.span()):
            offset = len(text[: sign.start()].encode())
            raise ConstraintError(f"{sign[0]} between classes is not supported", offset)
    prefix = f"(?u{flags})"  # `\w` and `\d` are Unicode's, in Python as in Rust
    try:
        return _unanchored(regex_parser.parse(prefix + text), is_first=True, is_last=True)
    except ConstraintError as error:
        if isinstance(error.location, int):
            error.location -= len(prefix)
        raise


def _unanchored(node: Node, is_first: bool, is_last: bool) -> Node:
    """Less its groups, and the `^` and `$` at its ends, which llguidance passes over."""
    match node:
        case tree.Chars():
            return node
        case tree.Concat(parts):
            return tree.Concat(
                [
                    _unanchored(part, is_first and at == 1, is_last and at == len(parts))
                    for at, part in enumerate(parts, start=1)
                ]
            )
        case tree.Alternation(options):
            return tree.Alternation([_unanchored(each, is_first, is_last) for each in options])
        case tree.Capture(body):
            return _unanchored(body, is_first, is_last)
        case tree.Repeat(body, least, most, greedy):
            return tree.Repeat(_unanchored(body, False, False), least, most, greedy)
        case tree.Anchor(term):
            if (is_first and term is TEXT_START) or (is_last and term is TEXT_END):
                return tree.Concat([])
            raise ConstraintError("a terminal takes no anchor but an outer ^ and $", node.offset)
    raise ConstraintError("a lookaround is not supported in a terminal", node.offset)


def matched(node: Node) -> Term:
    spend(2)
    match node:
        case tree.Chars(members):
            return terms.chars(members)
        case tree.Alternation(options):
            return terms.union([matched(option) for option in options])
        case tree.Repeat(body, least, most, greedy=True):
            return terms.repeat(matched(body), least, most)
    pending = deque[Node]([node])
    row: list[Term] = []
    lazy: list[Term] = []  # a lazy repeat, and the text of fixed length after it
    while pending:
        spend(1)
        match part := pending.popleft():
            case tree.Concat(parts):
                pending.extendleft(reversed(parts))
            case tree.Repeat(body, least, most, greedy=False):
                row.append(_up_to_first(lazy))
                lazy = [terms.repeat(matched(body), least, most)]
            case _ if (term := matched(part)).shortest == term.longest and lazy:
                lazy.append(term)
            case _:
                row += [_up_to_first(lazy), term]
                lazy = []
    return terms.sequence([*row, _up_to_first(lazy)])


def _up_to_first(lazy: list[Term]) -> Term:
    """`.*?-->` is the matches of `.*-->` that do not start with a shorter one."""
    if not lazy:
        return terms.EMPTY
    if not terms.sequence(lazy[1:]).shortest:
        raise ConstraintError('a lazy repeat needs the text that ends it, as in /".*?"/')
    term = terms.sequence(lazy)
    longer = terms.concat(term, terms.repeat(terms.ANY_CHAR, 1, UNBOUNDED))
    return terms.both(term, terms.complement(longer))
