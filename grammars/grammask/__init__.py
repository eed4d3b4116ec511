"""Constraints in, token masks out.

    vocabulary = Vocabulary(pieces, eos_ids=[2])
    matcher = compile(JsonSchema({"type": "integer"}), vocabulary).matcher()
    matcher.fill_bitmask(mask)
    matcher.advance(token)

A reading order: `automata.terms` and `automata.dfa` (lexemes), `automata.parser` (the stack),
`tokens.scans` and `tokens.masks` (why it is fast), then `schema`.
"""

from grammask.compiler import CompiledGrammar, compile
from grammask.constraints import (
    AnyOf,
    BareKeys,
    Choice,
    Constraint,
    FreeText,
    Gbnf,
    JsonSchema,
    Lark,
    Lazy,
    NestedTags,
    Part,
    Pattern,
    PythonKeywords,
    Regex,
    Repeat,
    Sequence,
    StringArgument,
    StructuralTag,
    Tagged,
    Token,
    Trigger,
    Word,
)
from grammask.errors import ConstraintError, Remark, TooComplex, Unsatisfiable
from grammask.limits import Limits
from grammask.logits import apply_bitmask
from grammask.tokens.matcher import Matcher
from grammask.tokens.vocabulary import Vocabulary

__all__ = [
    "AnyOf",
    "BareKeys",
    "Choice",
    "CompiledGrammar",
    "Constraint",
    "ConstraintError",
    "FreeText",
    "Gbnf",
    "JsonSchema",
    "Lark",
    "Lazy",
    "Limits",
    "Matcher",
    "NestedTags",
    "Part",
    "Pattern",
    "PythonKeywords",
    "Regex",
    "Remark",
    "Repeat",
    "Sequence",
    "StringArgument",
    "StructuralTag",
    "Tagged",
    "Token",
    "TooComplex",
    "Trigger",
    "Unsatisfiable",
    "Vocabulary",
    "Word",
    "apply_bitmask",
    "compile",
]
