"""A subschema's shapes: its own assertions, combined with the subschemas that it applies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from grammask.automata import terms
from grammask.automata.terms import ANYTHING
from grammask.errors import TooComplex
from grammask.limits import UNBOUNDED, Nested
from grammask.schema.assertions import own_shapes
from grammask.schema.document import Keyword, KeywordError, Subschema
from grammask.schema.normal.algebra import (
    ANY,
    NONE,
    Circular,
    Node,
    Shape,
    Shapes,
    affordable,
    branch,
    intersect,
    subtract,
    union,
)
from grammask.schema.normal.arrays import Arrays
from grammask.schema.normal.objects import KeyRule, Objects
from grammask.schema.normal.types import EVERYTHING, exactly

NEGATING = frozenset(["not", "oneOf", "if"])
"""Keywords under which a looser subschema can make the whole stricter."""
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

_FEW_DEPENDENCIES = 8  # which make 256 combinations


class CircularReference(Circular, KeywordError):
    """A look ahead for emptiness may run into one and back off; anywhere else it is an error."""

    def __init__(self, keyword: Keyword) -> None:
        KeywordError.__init__(self, keyword, "leads back to itself without going into the value")


class SchemaNode(Node):
    keeps_annotations = False
    """Whether the document has an `unevaluated*` keyword, which sees every branch that matched."""
    disputed: Set[str] = frozenset()
    """Keywords that the named draft ignores. We obey them, but a negation cannot rely on them."""
    nullable = False
    """Whether null is valid too, whatever the keywords say."""
    opposites: Mapping[str, Any] = MappingProxyType({})
    """What its negating keywords take away, where that is not their value: see `relaxing`."""

    def __init__(self, subschema: Subschema) -> None:
        super().__init__(lambda: self.applied_to(EVERYTHING))
        self.subschema = subschema
        self.values: dict[str, Any] = {}

    def applied_to(self, outer: Shapes) -> Shapes:
        shapes = self._apply(self.values, outer)
        if self.nullable:
            shapes = union([shapes, intersect(outer, exactly([None]))])
        if not self.disputed:
            return shapes
        agreed = {name: value for name, value in self.values.items() if name not in self.disputed}
        wider = [shape.unsure() for shape in self._apply(agreed, outer) if shape not in shapes]
        return [*shapes, *wider]

    def _apply(self, values: Mapping[str, Any], outer: Shapes) -> Shapes:
        name = "type"
        try:
            shapes = own_shapes(values, self.subschema)
            if _APPLICATORS.keys().isdisjoint(values):
                return intersect(outer, shapes)
            # Keys are ordered by their first declaration, so `properties` waits for its turn.
            if "properties" in values:
                shapes = [_declaring(shape, None) for shape in shapes]
            shapes = intersect(outer, shapes)
            for name in sorted(values, key=lambda name: name.startswith("unevaluated")):
                if name == "properties":
                    shapes = [_declaring(shape, tuple(values[name])) for shape in shapes]
                elif name in _APPLICATORS:
                    shapes = _APPLICATORS[name](self, shapes, values[name])
            return shapes
        except Circular as error:
            if isinstance(error, CircularReference):
                raise
            raise CircularReference(Keyword(self.subschema, name)) from None
        except TooComplex as error:
            if error.location is None:
                error.location = Keyword(self.subschema, name).pointer
            raise

    def negates(self) -> bool:
        return not NEGATING.isdisjoint(self.values)

    def reference(self, shapes: Shapes, target: Node) -> Shapes:
        return intersect(shapes, target.shapes)

    def constant(self, shapes: Shapes, value: Any) -> Shapes:
        return intersect(shapes, exactly([value]))

    def enumeration(self, shapes: Shapes, values: Sequence[Any]) -> Shapes:
        return intersect(shapes, exactly(values))

    def negation(self, shapes: Shapes, node: Node) -> Shapes:
        return subtract(shapes, self.opposites.get("not", node).shapes)

    def all_of(self, shapes: Shapes, nodes: Sequence[Node]) -> Shapes:
        for node in nodes:
            # A negation is cheaper, and more often exact, the more is known of what it cuts.
            if isinstance(node, SchemaNode) and node.negates() and not self.keeps_annotations:
                with Nested():
                    shapes = node.applied_to(shapes)
            else:
                shapes = intersect(shapes, node.shapes)
        return shapes

    def any_of(self, shapes: Shapes, nodes: Sequence[Node]) -> Shapes:
        if not self.keeps_annotations:
            return intersect(shapes, union(node.shapes for node in nodes))
        found: Shapes = ()
        for node in nodes:
            found = union(
                [intersect(shapes, node.shapes), intersect(found, union([EVERYTHING, node.shapes]))]
            )
        return found

    def one_of(self, shapes: Shapes, nodes: Sequence[Node]) -> Shapes:
        branches = [branch(shapes, node.shapes) for node in nodes]
        rivals = self.opposites.get("oneOf", nodes)
        for order in (range(len(nodes)), reversed(range(len(nodes)))):
            passed: Shapes = ()
            for index in order:
                branches[index] = subtract(branches[index], passed)
                passed = union([passed, rivals[index].shapes])
        return union(branches)

    def conditional(self, shapes: Shapes, condition: Node) -> Shapes:
        then, otherwise = self.values.get("then", ANY), self.values.get("else", ANY)
        if then is otherwise is ANY and not self.keeps_annotations:
            return shapes
        passing = intersect(condition.shapes, then.shapes)
        opposite = self.opposites.get("if", condition)
        failing = subtract(branch(shapes, otherwise.shapes), opposite.shapes)
        return affordable(union([branch(shapes, passing), failing]))

    def dependencies(self, shapes: Shapes, needs: Mapping[str, Node | list[str]]) -> Shapes:
        # What a dependent schema evaluates counts only if its key is there.
        saves_shapes = len(needs) > _FEW_DEPENDENCIES and not self.keeps_annotations
        for name, need in needs.items():
            if isinstance(need, Node) and saves_shapes:
                shapes = union(_split_by_need(shape, name, need) for shape in shapes)
            else:
                shapes = _split_by_key(shapes, name, need)
        return shapes

    def unevaluated_properties(self, shapes: Shapes, node: Node) -> Shapes:
        found: list[Shape] = []
        for shape in shapes:
            if not (isinstance(shape, Objects) and shape.sure):
                found.append(shape)
                continue
            rest = Objects(
                dict.fromkeys(sorted(shape.evaluated), ANY),
                rules=(KeyRule(terms.complement(shape.evaluated_keys), node),),
                invites_more=node is not NONE,
                evaluated_keys=ANYTHING,
            )
            found += intersect([shape], [rest])
        return found

    def unevaluated_items(self, shapes: Shapes, node: Node) -> Shapes:
        found: list[Shape] = []
        for shape in shapes:
            if not (isinstance(shape, Arrays) and shape.sure) or shape.evaluated == UNBOUNDED:
                found.append(shape)
                continue
            rest = _any_of([node, *shape.evaluated_if_in])
            found += intersect(
                [shape], [Arrays((ANY,) * shape.evaluated, rest, evaluated=UNBOUNDED)]
            )
        return found


def _split_by_key(shapes: Shapes, name: str, need: Node | list[str]) -> Shapes:
    """Objects without the key, and those with it and what it needs. Each key doubles them."""
    present: Shapes = [_with_keys([name] if isinstance(need, Node) else [name, *need])]
    if isinstance(need, Node):
        present = intersect(present, need.shapes)
    others = [shape for shape in EVERYTHING if shape.kind != "object"]
    return intersect(shapes, [*others, Objects({name: NONE}), *present])


def _split_by_need(shape: Shape, name: str, need: Node) -> Shapes:
    """Objects that meet the need, and those that do not, without the key.

    Where many keys ask for one tag's values, that makes about a shape for each value.
    """
    if shape.kind != "object" or not shape.sure:
        return [shape]
    failing = subtract([shape], need.shapes)
    if len(failing) > 1 or not all(each.sure for each in failing):
        return _split_by_key([shape], name, need)
    meeting = () if shape in failing else intersect([shape], need.shapes)
    return [*meeting, *intersect(failing, [Objects({name: NONE})])]


def _any_of(nodes: Sequence[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else Node(lambda: union(node.shapes for node in nodes))


def _with_keys(names: Sequence[str]) -> Objects:
    return Objects(dict.fromkeys(names, ANY), frozenset(names))


def _declaring(shape: Shape, names: tuple[str, ...] | None) -> Shape:
    if not isinstance(shape, Objects):
        return shape
    if names is not None:
        names = tuple(dict.fromkeys((shape.declared or ()) + names))
    return replace(shape, declared=names)


_APPLICATORS: Mapping[str, Callable[[SchemaNode, Shapes, Any], Shapes]] = {
    **dict.fromkeys(REFERENCES, SchemaNode.reference),
    "const": SchemaNode.constant,
    "enum": SchemaNode.enumeration,
    "not": SchemaNode.negation,
    "allOf": SchemaNode.all_of,
    "anyOf": SchemaNode.any_of,
    "oneOf": SchemaNode.one_of,
    "if": SchemaNode.conditional,
    "dependencies": SchemaNode.dependencies,
    "dependentRequired": SchemaNode.dependencies,
    "dependentSchemas": SchemaNode.dependencies,
    "unevaluatedProperties": SchemaNode.unevaluated_properties,
    "unevaluatedItems": SchemaNode.unevaluated_items,
}
