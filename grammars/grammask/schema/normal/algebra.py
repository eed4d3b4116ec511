"""Sets of JSON values, and their algebra.

A *shape* is a set of values of one type, cut out by that type's keywords, with no combinator left
in it. A *node* is a set of values whose shapes are worked out on first use. The parts of an array
or object shape are nodes, which is what lets a schema recurse.

Some sets cannot be held exactly: a format is wider than our regex for it, and a complement may
have too many shapes. So a shape is either `sure`, and all of it is in the set, or not, and some of
it may be. Only sure shapes are written, and a complement keeps clear of both kinds, so an
approximation can lose valid values but never lets in an invalid one, however often it is negated.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from grammask.arena import Owned
from grammask.limits import Nested, has_depth_to_spare, has_work_to_spare, own, spend

# Each shape is a parser thread until the text rules it out, so their number costs time per token.
_MOST_PIECES = 32
_FEW_PIECES = 3
_MOST_SCALAR_PIECES = 1024
_MOST_COMBINATIONS = 256
_PROBE_DEPTH = 3


@dataclass(frozen=True)
class Shape:
    sure: bool = field(default=True, kw_only=True)

    @property
    def kind(self) -> str:
        """JSON's name for the type."""
        raise NotImplementedError

    def meet(self, other: Any) -> Shape | None:
        """The intersection with a shape of the same class; None if it is plainly empty."""
        raise NotImplementedError

    def complement(self) -> Iterable[Shape]:
        """The other values of this type, the most ordinary ways to differ first."""
        raise NotImplementedError

    def admits(self, value: Any) -> bool:
        """For scalars."""
        raise NotImplementedError

    def without(self, values: frozenset[Any]) -> Iterable[Shape]:
        """For scalars."""
        raise NotImplementedError

    def is_empty(self, depth: int) -> bool:
        """True only if it is. Looks at most `depth` levels into a value."""
        return False

    def is_disjoint(self, other: Any, depth: int) -> bool:
        common = _meet(self, other)
        return common is None or common.is_empty(depth)

    def unsure(self) -> Shape:
        return replace(self, sure=False)


@dataclass(frozen=True)
class Listed(Shape):
    """Finitely many scalars of one type: what `enum`, `const`, `null` and `boolean` become."""

    of_kind: str
    values: frozenset[Any]
    integer: bool = False
    """Whether a number must be written without a fraction."""

    @property
    def kind(self) -> str:
        return self.of_kind

    def admits(self, value: Any) -> bool:
        return value in self.values

    def where(self, keep: Callable[[Any], bool], integer: bool = False) -> Listed | None:
        spend(len(self.values) // 2)
        values = frozenset(filter(keep, self.values))
        return (
            Listed(self.kind, values, self.integer or integer, sure=self.sure) if values else None
        )


Shapes = Sequence[Shape]


class Circular(Exception):
    """A node's shapes depend on themselves."""


class Node(Owned):
    def __init__(self, evaluate: Callable[[], Shapes] | None, parts: Sequence[Node] | None = None):
        self._evaluate = evaluate
        self._shapes: Shapes | None = None
        self._negated: Node | None = None
        self._meets: dict[tuple[Node, ...], Node] = {}
        self.parts: Sequence[Node] = (self,) if parts is None else parts
        """What it is the intersection of. The order is that of first declaration."""
        self.subtracts: Node | None = None
        own(self)

    def define(self, shapes: Shapes) -> None:
        """For a node that was made with nothing to evaluate."""
        self._shapes = shapes

    @property
    def shapes(self) -> Shapes:
        if self._shapes is None:
            evaluate, self._evaluate = self._evaluate, None
            if evaluate is None:
                raise Circular
            try:
                with Nested():
                    self._shapes = evaluate()
            finally:
                self._evaluate = evaluate
        return self._shapes

    def __and__(self, other: Node) -> Node:
        """Interned, so that intersecting recursive schemas makes finitely many nodes."""
        if self is ANY or other is NONE or self is other:
            return other
        if other is ANY or self is NONE:
            return self
        spend(2)
        parts = tuple(dict.fromkeys((*self.parts, *other.parts)))
        if len(parts) == len(self.parts):
            return self
        if any(part.subtracts in parts for part in parts):
            return NONE
        meets = parts[0]._meets
        if parts not in meets:
            spend(len(parts) // 4, 500)
            meets[parts] = Node(lambda: self._narrowed_by(parts[len(self.parts) :]), parts)
        return meets[parts]

    def _narrowed_by(self, parts: Sequence[Node]) -> Shapes:
        """Subtracts last, from as little as possible, and never builds a complement by itself."""
        if self._shapes is None:
            shapes, parts = ANY.shapes, (*self.parts, *parts)
        else:
            shapes = self._shapes
        for part in parts:
            if not part.subtracts:
                shapes = intersect(shapes, part.shapes)
        for part in parts:
            if part.subtracts:
                shapes = subtract(shapes, part.subtracts.shapes)
        return shapes

    def __invert__(self) -> Node:
        if self._negated is None:
            self._negated = Node(lambda: subtract(ANY.shapes, self.shapes))
            self._negated._negated = self._negated.subtracts = self
        return self._negated

    def ways_to_fail(self) -> list[Node]:
        """Nodes whose union is the complement. Unlike `~`, they add nothing new to intersect."""
        return [~part for part in self.parts]

    def is_empty(self, depth: int = _PROBE_DEPTH) -> bool:
        """True only if it is."""
        if self is NONE or self is ANY or depth == 0:
            return self is NONE
        if self._shapes is None and not has_depth_to_spare():
            return False
        spend(1)
        try:
            return all(shape.is_empty(depth - 1) for shape in self.shapes)
        except Circular:
            return False

    def is_within(self, other: Node) -> bool:
        """True only if it is."""
        return all((self & failure).is_empty() for failure in other.ways_to_fail())


ANY = Node(None, parts=())
"""Every value. Its arrays and objects hold ANY again, so it is declared here, ahead of their
classes, and `types` defines it."""
NONE = Node(None)
NONE.define(())
ANY._negated, NONE._negated = NONE, ANY


def union(groups: Iterable[Iterable[Shape]]) -> Shapes:
    shapes: dict[object, Shape] = {}
    for group in groups:
        for shape in group:
            spend(1)
            if not isinstance(shape, Listed):
                shapes[shape] = shape
                continue
            key = (shape.kind, shape.integer, shape.sure)
            if isinstance(earlier := shapes.get(key), Listed):
                spend(len(earlier.values) // 50)
                shape = replace(shape, values=earlier.values | shape.values)
            shapes[key] = shape
    return tuple(shapes.values())


def intersect(left: Shapes, right: Shapes) -> Shapes:
    if left is ANY.shapes or right is ANY.shapes:
        return right if left is ANY.shapes else left
    several = len(left) > 1 and len(right) > 1
    most = max(_MOST_COMBINATIONS if has_work_to_spare() else 0, len(left), len(right))
    found: list[Shape] = []
    for one in left:
        spend(1 + len(right) // 4)
        if len(found) >= most and one.kind in ("array", "object"):
            found += [shape.unsure() for shape in ANY.shapes if shape.kind == one.kind]
            continue
        for other in right:
            if one.kind == other.kind and not (several and one.is_disjoint(other, _PROBE_DEPTH)):
                found += filter(None, [_meet(one, other)])
    return union([found]) if len(found) > 1 else found


def branch(shapes: Shapes, asked: Shapes) -> Shapes:
    """The intersection, as one of several that will be united.

    Empty objects are left out, or each union in a row of them would multiply their number.
    """
    found = intersect(shapes, asked)
    if len(shapes) == 1 or len(asked) > 1:  # which cannot multiply, or has left them out
        return found
    return [each for each in found if each.kind != "object" or not each.is_empty(_PROBE_DEPTH)]


def affordable(shapes: Shapes) -> Shapes:
    """Only the last of very many objects, once work is short."""
    objects = [shape for shape in shapes if shape.kind == "object"]
    if len(objects) <= _MOST_COMBINATIONS or has_work_to_spare():
        return shapes
    others = [shape for shape in shapes if shape.kind != "object"]
    doubtful = [shape.unsure() for shape in ANY.shapes if shape.kind == "object"]
    return [*others, *objects[-_MOST_PIECES:], *doubtful]


def subtract(shapes: Shapes, removed: Shapes) -> Shapes:
    return union(_outside(shape, removed) for shape in shapes) if removed else shapes


def _outside(shape: Shape, removed: Shapes) -> Shapes:
    """Exact up to a number of pieces. Past it, keeps the few that differ in the plainest ways."""
    pieces = {shape: 0}  # each with how unusual its ways to differ are
    lost = False
    for other in removed:
        if other.kind != shape.kind:
            continue
        most = _MOST_PIECES if has_work_to_spare() and not lost else _FEW_PIECES
        if shape.kind not in ("array", "object"):
            most = _MOST_SCALAR_PIECES
        ranked = [
            (rank + own_rank, piece)
            for whole, rank in pieces.items()
            for own_rank, piece in enumerate(islice(_minus(whole, other), most + 1))
        ]
        pieces = {}
        for rank, piece in sorted(ranked, key=lambda each: each[0]):
            pieces.setdefault(piece, rank)
        if len(ranked) > most:
            pieces, lost = dict(islice(pieces.items(), most)), True
    return [*pieces, shape.unsure()] if lost else list(pieces)


def _minus(shape: Shape, other: Shape) -> Iterator[Shape]:
    spend(2)
    if not shape.sure or shape.is_disjoint(other, _PROBE_DEPTH):
        yield shape
        return
    if isinstance(shape, Listed):
        yield from filter(None, [shape.where(lambda value: not other.admits(value))])
    elif isinstance(other, Listed):
        yield from shape.without(other.values)
    else:
        for way in other.complement():
            piece = _meet(shape, way)
            if piece and not piece.is_empty(_PROBE_DEPTH):
                yield piece
    if not other.sure:
        yield from filter(None, [_meet(shape, other)])


def _meet(one: Shape, other: Shape) -> Shape | None:
    spend(5)
    if isinstance(other, Listed) and not (
        isinstance(one, Listed) and len(one.values) < len(other.values)
    ):
        one, other = other, one
    if isinstance(one, Listed):
        common: Shape | None = one.where(other.admits, getattr(other, "integer", False))
    else:
        common = one.meet(other)
    return common.unsure() if common and not (one.sure and other.sure) else common
