"""Lark, as OpenAI's custom tools take it.

`parser` reads the rules, and `patterns` builds the terminals. `lexing` works out where a terminal
may end, and `boundaries` rewrites the rules so that each does. What is left is a grammar like any
in GBNF.
"""

from collections.abc import Callable
from functools import partial

from grammask.automata.encoding import Encoding, Speller
from grammask.automata.symbols import Symbol
from grammask.constraints import Lark
from grammask.errors import Remark, Unsatisfiable
from grammask.syntax.context import Context
from grammask.syntax.lark.boundaries import Boundaries
from grammask.syntax.lark.lexing import Lexer
from grammask.syntax.lark.parser import ROOT, Parser
from grammask.syntax.left_recursion import without_left_recursion
from grammask.syntax.lowering import lowered
from grammask.syntax.rules import Rules
from grammask.syntax.source import GrammarSource


def lark(grammar: Lark, context: Context) -> Symbol:
    speller = Speller(Encoding.UTF8, context.alphabet)
    return lark_as(grammar, context, speller, partial(lowered, speller=speller))


def lark_as(
    grammar: Lark, context: Context, speller: Speller, lower: Callable[[Rules, str], Symbol | None]
) -> Symbol:
    """For a text that is not simply UTF-8. `lower` gets the rules, and the name of their root."""
    source = GrammarSource(grammar.text)
    rules, ignored = Parser(source).parse()
    boundaries = Boundaries(without_left_recursion(rules), ROOT, Lexer(ignored, speller))
    root = lower(boundaries.rules(), ROOT)
    for terminal, before in boundaries.shut_out():
        cause = f"{terminal.name} cannot follow {before.name}, which takes its text too"
        message, offset = source.placed(cause, terminal.index), source.offset(terminal.index)
        if root is None:
            raise Unsatisfiable(message, offset)
        context.notes.append(Remark(message, offset, grammar))
    if root is None:
        raise Unsatisfiable(source.placed("no text derives from the rule start", 0), 0)
    return root
