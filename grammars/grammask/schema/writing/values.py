"""From the root node to a rule for each value that can occur in the text.

Compiling finds every such value and settles which can be written at all, so that no rule offers a
dead end. The rules themselves are expanded only when a text gets to them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

from grammask.arena import Owned
from grammask.automata.symbols import Alternatives, Deferred, OneOf, Rule, State, Symbol
from grammask.constraints import JsonSchema, Tagged
from grammask.errors import ConstraintError, Unsatisfiable
from grammask.limits import own, spend
from grammask.schema.keywords import SchemaNode
from grammask.schema.normal.algebra import Node, Shapes
from grammask.schema.normal.arrays import Arrays
from grammask.schema.normal.objects import Objects
from grammask.schema.writing.arrays import ArrayWriter
from grammask.schema.writing.notation import Notation, notation
from grammask.schema.writing.objects import object_writers
from grammask.schema.writing.scalars import Lexemes

_OPTIONS = {
    "whitespace": ("flexible", "single_line", "compact"),
    "key_order": ("declared", "any"),
    "extra_keys": ("allow", "omit"),
}


class Container(Protocol):
    """An array or object shape."""

    @property
    def parts(self) -> Sequence[Value]: ...

    def can_be_written(self) -> bool:
        """From the parts that are known so far to be writable."""

    def alternatives(self) -> Alternatives:
        """Asked only once that is known of every part."""


class Value(Rule):
    rank: int | None = None
    """None if it cannot be written. Otherwise it can be, from values of lower rank."""

    def __init__(self, shapes: Shapes, notation: Notation, canonical: bool) -> None:
        self.shapes, self.notation, self.canonical = shapes, notation, canonical
        self.strings: list[State] = []
        self.other_scalars: list[State] = []
        self.containers: list[Container] = []
        self.users: list[tuple[Value, Container]] = []
        own(self)

    @property
    def scalars(self) -> list[State]:
        return self.strings + self.other_scalars

    @property
    def symbol(self) -> Symbol:
        """Itself, unless a lexeme says the same without a rule to expand."""
        scalars = self.scalars
        alone = len(scalars) == 1 and not self.containers and not self.notation.after_others
        return scalars[0] if alone else self

    @cached_property
    def only_containers(self) -> Symbol | None:
        writable = any(each.can_be_written() for each in self.containers)
        return Deferred(self._container_alternatives) if writable else None

    def _container_alternatives(self) -> Alternatives:
        writable = (each for each in self.containers if each.can_be_written())
        return [symbols for container in writable for symbols in container.alternatives()]

    def expand(self) -> Alternatives:
        others = [*((state,) for state in self.other_scalars), *self._container_alternatives()]
        after = self.notation.after_others
        return [*((state,) for state in self.strings), *((*each, *after) for each in others)]


class Writer(Owned):
    def __init__(self, options: JsonSchema) -> None:
        for name, allowed in _OPTIONS.items():
            if getattr(options, name) not in allowed:
                raise ConstraintError(f"{name} must be one of {', '.join(allowed)}")
        self.options = options
        self.lexemes = Lexemes()
        self.narrowings: list[tuple[str, str | None]] = []
        """Valid values that will not be written, and where the schema allows them."""
        self.checks: list[Callable[[], None]] = []
        """To run once it is known which values can be written."""
        self._values: dict[tuple[int, Notation, bool], Value] = {}
        self._found: list[Value] = []
        own(self)

    def document(self, root: Node) -> Symbol:
        outer = notation(self.options.whitespace, self.options.notation)
        if isinstance(self.options.notation, Tagged):
            root &= Node(lambda: [Objects()])
        value = self.value(root, outer)
        for each in self._found:
            self._fill(each)
        self._rank()
        for check in self.checks:
            check()
        if value.rank is not None:
            return OneOf((*outer.margin, value, *outer.margin))
        if self.narrowings:
            message, pointer = self.narrowings[0]
            raise ConstraintError(f"found no valid value that can be written: {message}", pointer)
        raise Unsatisfiable("no value is valid under this schema", _culprit(root))

    def value(self, node: Node, notation: Notation, canonical: bool = False) -> Value:
        """Nodes with the same shapes, as a `$ref` and its target have, are one value."""
        shapes = node.shapes
        key = (id(shapes), notation, canonical)
        value = self._values.get(key)
        if value is None:
            spend(10 + 5 * len(shapes))
            value = self._values[key] = Value(shapes, notation, canonical)
            self._found.append(value)
            if _is_narrowed(shapes):
                message = "only some of the values that its combinators allow are offered"
                self.narrow(message, _pointer(node))
        return value

    def narrow(self, message: str, pointer: str | None = None) -> None:
        self.narrowings.append((message, pointer))

    def _fill(self, value: Value) -> None:
        for shape in value.shapes:
            if not shape.sure:
                continue
            if isinstance(shape, Objects):
                value.containers += object_writers(shape, self, value.notation)
            elif isinstance(shape, Arrays):
                value.containers.append(ArrayWriter(shape, self, value.notation))
            elif state := self.lexemes.of(shape, value.notation, value.canonical):
                (value.strings if shape.kind == "string" else value.other_scalars).append(state)
        for container in value.containers:
            for part in container.parts:
                part.users.append((value, container))

    def _rank(self) -> None:
        """The least fixed point: a recursive value is writable only if the recursion can stop."""
        ready = [value for value in self._found if value.strings or value.other_scalars]
        doubts = [(value, each) for value in self._found for each in value.containers]
        rank = 0
        while ready or doubts:
            for value in ready:
                value.rank = rank
            doubts += [user for value in ready for user in value.users]
            spend(len(doubts))
            writable = (
                v for v, each in dict.fromkeys(doubts) if v.rank is None and each.can_be_written()
            )
            ready, doubts, rank = list(dict.fromkeys(writable)), [], rank + 1


def _is_narrowed(shapes: Shapes) -> bool:
    """Every format has doubtful strings, which are worth a note only if nothing else is left."""
    doubtful = [shape for shape in shapes if not shape.sure]
    return 0 < len(doubtful) == len(shapes) or any(shape.kind != "string" for shape in doubtful)


def _pointer(node: Node) -> str | None:
    sources = (part.subtracts or part for part in node.parts)
    source = next((each for each in sources if isinstance(each, SchemaNode)), None)
    return source.subschema.document.pointer(source.subschema.fields) if source else None


def _culprit(root: Node) -> str:
    """Follows required keys down to a subschema that has no value by itself."""
    node, seen = root, {root}
    while len(node.shapes) == 1 and isinstance(shape := node.shapes[0], Objects):
        members = (shape.named[name] for name in sorted(shape.required))
        inner = next((each for each in members if each not in seen and each.is_empty()), None)
        if inner is None or _pointer(inner) is None:
            break
        seen.add(node := inner)
    return _pointer(node) or ""
