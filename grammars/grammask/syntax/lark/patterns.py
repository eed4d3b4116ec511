"""The regex of a terminal, put together as the `lark` package does it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from grammask.automata import charset
from grammask.errors import ConstraintError
from grammask.limits import UNBOUNDED, spend
from grammask.syntax import regex, regex_parser, tree
from grammask.syntax.tree import Node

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
    "C_COMMENT": r"/\*(?s:.)*?\*/",
    "SQL_COMMENT": "--.*",
}
"""What `%import common` offers."""


class Pattern(NamedTuple):
    node: Node
    shortest: int
    longest: int
    size: int
    """The length of its text in `lark`, which breaks ties between options."""
    quoting: int = 0
    """What escapes and flags add to that, inside another pattern."""
    is_open: bool = False
    """Whether it has a `|` outside any group."""


def of_string(text: str, flags: str) -> Pattern:
    spend(2 * len(text))
    escaped = re.escape(text)
    if flags:
        node = regex_parser.parse(f"(?{flags}){escaped}")
    else:
        node = tree.Concat([tree.Chars(charset.of(char)) for char in text])
    quoting = len(escaped) - len(text) + len("(?i:)") * len(flags)
    return Pattern(node, len(text), len(text), len(text), quoting)


def of_regex(text: str, flags: str = "") -> Pattern:
    """An error's location is a byte offset into `text`."""
    prefix = f"(?u{flags})"  # `\w` and `\d` are Unicode's, in Python as in Rust
    try:
        node = regex_parser.parse(prefix + text)
        _refuse_assertions(node)
    except ConstraintError as error:
        if isinstance(error.location, int):
            error.location -= len(prefix)
        raise
    is_open = (
        not flags
        and isinstance(node, tree.Alternation)
        and isinstance(regex_parser.parse(f"{prefix}x{text}"), tree.Alternation)
    )
    term = regex.lower(node)
    return Pattern(node, term.shortest, term.longest, len(text), len("(?i:)") * len(flags), is_open)


def _refuse_assertions(node: Node) -> None:
    match node:
        case tree.Chars():
            pass
        case tree.Concat(parts) | tree.Alternation(parts):
            for part in parts:
                _refuse_assertions(part)
        case tree.Repeat(body) | tree.Capture(body):
            _refuse_assertions(body)
        case tree.Anchor():
            raise ConstraintError("an anchor is not supported in a terminal", node.offset)
        case _:
            raise ConstraintError("a lookaround is not supported in a terminal", node.offset)


def joined(parts: Sequence[Pattern]) -> Pattern:
    if len(parts) == 1:
        return parts[0]
    return Pattern(
        tree.Concat([part.node for part in parts]),
        min(sum(part.shortest for part in parts), UNBOUNDED),
        min(sum(part.longest for part in parts), UNBOUNDED),
        sum(part.size + part.quoting for part in parts),
    )


def either(options: Sequence[Pattern]) -> Pattern:
    """The option that can be longest is tried first, so `"<" | "<="` takes all of `<=`."""
    if len(options) == 1:
        return options[0]
    options = sorted(options, key=lambda each: (-each.longest, -each.shortest, -each.size))
    return Pattern(
        tree.Alternation([option.node for option in options]),
        min(option.shortest for option in options),
        options[0].longest,
        sum(option.size + option.quoting + 1 for option in options) + len("(?:"),
    )


def repeated(body: Pattern, least: int, most: int) -> Pattern:
    is_one_sign = most == UNBOUNDED or (least, most) == (0, 1)
    sign = "*" if is_one_sign else f"{{{least}}}" if least == most else f"{{{least},{most}}}"
    return Pattern(
        tree.Repeat(body.node, least, most),
        min(body.shortest * least, UNBOUNDED),
        min(body.longest * most, UNBOUNDED),
        body.size + body.quoting + len(f"(?:){sign}"),
    )
