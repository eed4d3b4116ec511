"""The values that can occur in a text, each a rule: one for a node in a notation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Protocol

from grammask.arena import Owned
from grammask.automata.alphabet import Alphabet
from grammask.automata.symbols import Alternatives, Deferred, Rule, State, Symbol
from grammask.constraints import JsonSchema
from grammask.errors import ConstraintError
from grammask.limits import own, spend
from grammask.schema.keywords import SchemaNode
from grammask.schema.normal.algebra import Node, Shapes
from grammask.schema.writing.notation import Notation
from grammask.schema.writing.quoting import Quoting
from grammask.schema.writing.scalars import Lexemes

_OPTIONS = {
    "whitespace": ("flexible", "single_line", "compact"),
    "key_order": ("declared", "required", "any"),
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
        self.strings: dict[State, Quoting] = {}
        self.other_scalars: dict[State, str] = {}
        self.containers: dict[Container, str] = {}
        """Each with its JSON type."""
        self.users: list[tuple[Value, Container]] = []
        own(self)

    @property
    def scalars(self) -> list[State]:
        return [*self.strings, *self.other_scalars]

    @property
    def distinct_scalars(self) -> list[State]:
        """Those of one quoting, in which to count canonical words is to count values."""
        strings = (s for s, quoting in self.strings.items() if quoting is self.notation.strings[0])
        return [*strings, *self.other_scalars]

    @property
    def symbol(self) -> Symbol:
        """Itself, unless a lexeme says the same without a rule to expand."""
        scalars = self.scalars
        is_tagged = self.notation.after_others or self.notation.labels
        return scalars[0] if len(scalars) == 1 and not self.containers and not is_tagged else self

    @cached_property
    def only_containers(self) -> Symbol | None:
        writable = any(each.can_be_written() for each in self.containers)
        return Deferred(self._container_alternatives) if writable else None

    def _container_alternatives(self) -> Alternatives:
        writable = (each for each in self.containers if each.can_be_written())
        return [symbols for container in writable for symbols in container.alternatives()]

    def expand(self) -> Alternatives:
        labels, after = self.notation.labels, self.notation.after_others
        return [
            *((*labels.get("string", ()), state) for state in self.strings),
            *((*labels.get(kind, ()), state, *after) for state, kind in self.other_scalars.items()),
            *(
                (*labels.get(kind, ()), *symbols, *after)
                for container, kind in self.containers.items()
                if container.can_be_written()
                for symbols in container.alternatives()
            ),
        ]


class Values(Owned):
    """The values of one schema, and all else that the writers of its arrays and objects share."""

    def __init__(self, options: JsonSchema, alphabet: Alphabet) -> None:
        for name, allowed in _OPTIONS.items():
            if getattr(options, name) not in allowed:
                raise ConstraintError(f"{name} must be one of {', '.join(allowed)}")
        self.options = options
        self.alphabet = alphabet
        self.lexemes = Lexemes(alphabet)
        self.narrowings: list[tuple[str, str | None]] = []
        """Valid values that will not be written, and where the schema allows them."""
        self.checks: list[Callable[[], None]] = []
        """To run once it is known which values can be written."""
        self._values: dict[tuple[int, Notation, bool], Value] = {}
        self.found: list[Value] = []
        own(self)

    def of(self, node: Node, notation: Notation, canonical: bool = False) -> Value:
        """Nodes with the same shapes, as a `$ref` and its target have, are one value."""
        shapes = node.shapes
        key = (id(shapes), notation, canonical)
        value = self._values.get(key)
        if value is None:
            spend(10 + 5 * len(shapes))
            value = self._values[key] = Value(shapes, notation, canonical)
            self.found.append(value)
            if _is_narrowed(shapes):
                message = "only some of the values that its combinators allow are offered"
                self.narrow(message, _pointer(node))
        return value

    def narrow(self, message: str, pointer: str | None = None) -> None:
        self.narrowings.append((message, pointer))


def _is_narrowed(shapes: Shapes) -> bool:
    """Every format has doubtful strings, which are worth a note only if nothing else is left."""
    doubtful = [shape for shape in shapes if not shape.sure]
    return 0 < len(doubtful) == len(shapes) or any(shape.kind != "string" for shape in doubtful)


def _pointer(node: Node) -> str | None:
    sources = (part.subtracts or part for part in node.parts)
    source = next((each for each in sources if isinstance(each, SchemaNode)), None)
    return source.subschema.document.pointer(source.subschema.fields) if source else None
