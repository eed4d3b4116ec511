"""Finds what is to blame in a schema under which no value is valid."""

from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches

from grammask.errors import Unsatisfiable
from grammask.limits import spend
from grammask.schema.document import Keyword
from grammask.schema.keywords import REFERENCES, SchemaNode
from grammask.schema.normal.algebra import NONE, Node
from grammask.schema.normal.arrays import Arrays
from grammask.schema.normal.objects import KeyRule, Objects

# Comparing names takes quadratic time, so a suggestion is sought among a few short ones.
_MOST_NAMES = 200
_LONGEST_NAME = 64


def unsatisfiable(root: Node) -> Unsatisfiable:
    """The error, at the innermost subschema that every value needs and none satisfies."""
    for node in reversed(_reached([root], _needs)):
        sources = [each for each in _reached(node.parts, _applies) if isinstance(each, SchemaNode)]
        if sources and node.is_empty(depth=1):
            subschema = sources[0].subschema
            return _forbidden_key(sources) or _error(subschema.document.pointer(subschema.fields))
    return _error("")


def _error(pointer: str) -> Unsatisfiable:
    return Unsatisfiable("no value is valid under this schema", pointer)


def _reached(starts: Iterable[Node], step: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The nearest first."""
    found = list(starts)
    seen = set(found)
    for node in found:
        for each in step(node):
            spend(1)
            if each not in seen:
                seen.add(each)
                found.append(each)
    return found


def _applies(node: Node) -> Iterator[Node]:
    """The subschemas that hold of the same value."""
    if isinstance(node, SchemaNode) and not node.nullable:
        yield from node.values.get("allOf", ())
        yield from (node.values[name] for name in REFERENCES if name in node.values)


def _needs(node: Node) -> Iterator[Node]:
    """The nodes that must each have a value if this one is to have any."""
    yield from _applies(node)
    match node.shapes:
        case [Objects() as shape]:
            yield from (shape.named[name] for name in sorted(shape.required))
        case [Arrays() as shape]:
            yield from map(shape.item, range(min(shape.least, len(shape.prefix) + 1)))


def _forbidden_key(sources: list[SchemaNode]) -> Unsatisfiable | None:
    """A required key that `additionalProperties: false` rules out, most often by a misspelling."""
    closed = [each.values for each in sources if each.values.get("additionalProperties") is NONE]
    for source in sources:
        required = source.values.get("required", ())
        for index, name in enumerate(required):
            for values in closed:
                spend(2)
                declared = values.get("properties", {})
                patterns = (KeyRule(*each) for each in values.get("patternProperties", ()))
                if name not in declared and not any(rule.covers(name) for rule in patterns):
                    return Unsatisfiable(
                        f"required: {name!r:.80} is not in properties, and additionalProperties "
                        f"is false{_suggestion(name, declared.keys() - set(required))}",
                        f"{Keyword(source.subschema, 'required').pointer}/{index}",
                    )
    return None


def _suggestion(name: str, others: Iterable[str]) -> str:
    short = sorted(other for other in others if len(other) <= _LONGEST_NAME)
    close = get_close_matches(name[:_LONGEST_NAME], short[:_MOST_NAMES], n=1)
    return f"; did you mean {close[0]!r}?" if close else ""
