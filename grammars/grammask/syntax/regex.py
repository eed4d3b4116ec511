"""Regexes as terms."""

from grammask.automata import terms
from grammask.automata.terms import ANYTHING, Term
from grammask.syntax import tree
from grammask.syntax.regex_parser import TEXT_END, TEXT_START, parse
from grammask.syntax.tree import Node


def fullmatch(pattern: str) -> Term:
    """The texts that `pattern` matches from end to end."""
    return terms.whole(padded(parse(pattern), terms.EMPTY, terms.EMPTY))


def search(pattern: str) -> Term:
    """The texts in which `pattern` is found, as JSON Schema means it."""
    return terms.whole(padded(parse(pattern, ecma=True), ANYTHING, ANYTHING))


def padded(node: Node, before: Term, after: Term) -> Term:
    """`node` between two paddings.

    An outermost `^` or `$` just takes its padding away, which leaves most patterns with no
    assertion, and so with no need to search for dead ends.
    """
    match node:
        case tree.Alternation(options):
            return terms.union([padded(option, before, after) for option in options])
        case tree.Capture(body):
            return padded(body, before, after)
    parts = [lower(part) for part in (node.parts if isinstance(node, tree.Concat) else [node])]
    parts = parts[1:] if parts[:1] == [TEXT_START] else [before, *parts]
    parts = parts[:-1] if parts[-1:] == [TEXT_END] else [*parts, after]
    return terms.sequence(parts)


def lower(node: Node) -> Term:
    match node:
        case tree.Chars(members):
            return terms.chars(members)
        case tree.Concat(parts):
            return terms.sequence([lower(part) for part in parts])
        case tree.Alternation(options):
            return terms.union([lower(option) for option in options])
        case tree.Repeat(body, least, most):
            return terms.repeat(lower(body), least, most)
        case tree.Capture(body):
            return lower(body)
        case tree.Lookahead(body, negated):
            rest = terms.concat(lower(body), ANYTHING)
            return terms.ahead(terms.complement(rest) if negated else rest)
        case tree.Anchor(term):
            return term
