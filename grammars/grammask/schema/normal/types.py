"""The shapes of whole types, and of single values."""

from collections.abc import Mapping, Sequence
from typing import Any

from grammask.automata.terms import ANYTHING
from grammask.limits import spend
from grammask.schema.normal.algebra import ANY, NONE, Listed, Node, Shape, Shapes
from grammask.schema.normal.arrays import Arrays
from grammask.schema.normal.objects import KeyRule, Objects
from grammask.schema.normal.scalars import Numbers, Strings

WHOLE_TYPE: Mapping[str, Shape] = {
    "null": Listed("null", frozenset([None])),
    "boolean": Listed("boolean", frozenset([False, True])),
    "number": Numbers(),
    "string": Strings(),
    "array": Arrays(),
    "object": Objects(),
}
EVERYTHING: Shapes = tuple(WHOLE_TYPE.values())
ANY.define(EVERYTHING)
INTEGERS = Numbers(step=1, integer=True)
ONLY_TYPE: Mapping[str, Shapes] = {
    name: (shape,) for name, shape in {**WHOLE_TYPE, "integer": INTEGERS}.items()
}


def exactly(values: Sequence[Any]) -> Shapes:
    """The values are plain JSON, with exact numbers."""
    spend(len(values))
    scalars: dict[str, list[Any]] = {}
    shapes: list[Shape] = []
    for value in values:
        if isinstance(value, list):
            shapes.append(Arrays(tuple(map(_node, value)), NONE, len(value), len(value)))
        elif isinstance(value, dict):
            named = {name: _node(member) for name, member in value.items()}
            shapes.append(
                Objects(named, frozenset(named), (KeyRule(ANYTHING, NONE),), declared=tuple(named))
            )
        else:
            scalars.setdefault(_kind_of_scalar(value), []).append(value)
    return [*(Listed(kind, frozenset(each)) for kind, each in scalars.items()), *shapes]


def _kind_of_scalar(value: Any) -> str:
    if isinstance(value, str):
        return "string"
    return "null" if value is None else "boolean" if isinstance(value, bool) else "number"


def _node(value: Any) -> Node:
    return Node(lambda: exactly([value]))
