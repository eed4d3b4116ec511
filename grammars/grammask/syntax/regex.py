"""Regexes as terms."""

from grammask.automata import lookbehind, terms
from grammask.automata.terms import ANYTHING, Term
from grammask.constraints import Regex
from grammask.errors import ConstraintError, Remark
from grammask.limits import spend
from grammask.syntax import tree
from grammask.syntax.regex_parser import TEXT_END, TEXT_START, negation, parse, parse_noting
from grammask.syntax.tree import Node

_ASCII_DIGITS = r"\d writes only the digits 0 to 9. For those of every script, use \p{Nd}"


def fullmatch(pattern: str) -> Term:
    """The texts that `pattern` matches from end to end."""
    return _whole(parse(pattern))


def term_of(regex: Regex, notes: list[Remark]) -> Term:
    """Like `fullmatch`, in the constraint's syntax. What that leaves out is added to `notes`."""
    node, narrowed = parse_noting(regex.pattern, regex.syntax)
    if narrowed is not None:
        notes.append(Remark(_ASCII_DIGITS, narrowed, regex))
    return _whole(node)


def _whole(node: Node) -> Term:
    return lookbehind.whole(padded(node, terms.EMPTY, terms.EMPTY))


def search(pattern: str) -> Term:
    """The texts in which `pattern` is found, as JSON Schema means it."""
    return lookbehind.whole(padded(parse(pattern, "ecma"), ANYTHING, ANYTHING))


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
            found = lower(body)
            return negation(found) if negated else terms.ahead(terms.concat(found, ANYTHING))
        case tree.Lookbehind(body, negated, offset):
            found = _preceded_by(body, offset)
            return negation(found) if negated else found
        case tree.Anchor(term):
            return term


def _preceded_by(body: Node, offset: int) -> Term:
    """A lookbehind sees only the text so far, so assertions at its end are moved out of it."""
    if not _reach(body):
        return lookbehind.preceded_by(lower(body))
    match body:
        case tree.Alternation(options):
            return terms.union([_preceded_by(option, offset) for option in options])
        case tree.Capture(inner):
            return _preceded_by(inner, offset)
        case tree.Concat([*parts, last]) if lower(last).longest == 0:
            return terms.concat(_preceded_by(tree.Concat(parts), offset), lower(last))
    if (assertion := lower(body)).longest == 0:
        return assertion
    raise ConstraintError(
        "an assertion that looks past the end of a lookbehind must come last in it", offset
    )


def _reach(node: Node) -> int:
    """At most how many characters after its own match the node looks at."""
    spend(1)
    match node:
        case tree.Concat(parts):
            reach = 0
            for part in parts:
                reach = max(reach and reach - lower(part).shortest, _reach(part))
            return reach
        case tree.Alternation(options):
            return max(map(_reach, options))
        case tree.Repeat(body) | tree.Capture(body) | tree.Lookbehind(body):
            return _reach(body)
        case tree.Lookahead(body):
            return lower(body).longest + _reach(body)
        case tree.Anchor(term):
            return int(term.looks_ahead)
    return 0
