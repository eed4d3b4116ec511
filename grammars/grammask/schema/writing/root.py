"""From the root node to a rule for each value that can occur in the text.

Compiling finds every such value and settles which can be written at all, so that no rule offers a
dead end. The rules themselves are expanded only when a text gets to them.
"""

from dataclasses import replace

from grammask.automata.symbols import OneOf, Symbol
from grammask.constraints import NestedTags, PythonKeywords, Tagged
from grammask.errors import ConstraintError
from grammask.limits import UNBOUNDED, spend
from grammask.schema.culprit import unsatisfiable
from grammask.schema.normal.algebra import Node, Shape
from grammask.schema.normal.arrays import Arrays
from grammask.schema.normal.objects import Objects
from grammask.schema.writing.arrays import ArrayWriter
from grammask.schema.writing.notation import UNSPELLABLE, Notation, notation
from grammask.schema.writing.objects import object_writers
from grammask.schema.writing.values import Value, Values


def write(root: Node, values: Values) -> Symbol:
    outer = notation(values.options.whitespace, values.options.notation, values.alphabet)
    if isinstance(values.options.notation, Tagged | NestedTags | PythonKeywords):
        root &= Node(lambda: [Objects()])
    value = values.of(root, outer)
    for each in values.found:  # which grows, as containers ask for their parts
        _fill(each, values)
    _rank(values.found)
    for check in values.checks:
        check()
    if value.rank is not None:
        return OneOf((*outer.margin, value, *outer.margin))
    if values.narrowings:
        message, pointer = values.narrowings[0]
        raise ConstraintError(f"found no valid value that can be written: {message}", pointer)
    raise unsatisfiable(root)


def _fill(value: Value, values: Values) -> None:
    notation = value.notation
    if notation.after_others is UNSPELLABLE:  # it closes strings too
        return
    for each in value.shapes:
        shape = _punctuated(each, notation) if each.sure else None
        if shape is None or notation.labels.get(shape.kind) is UNSPELLABLE:
            continue
        if isinstance(shape, Objects):
            for variant in shape.with_shared_witnesses():
                writers = object_writers(variant, values, notation)
                value.containers |= dict.fromkeys(writers, shape.kind)
        elif isinstance(shape, Arrays):
            value.containers[ArrayWriter(shape, values, notation)] = shape.kind
        elif shape.kind == "string":
            for quoting in notation.strings:
                if state := values.lexemes.string(shape, quoting, notation.is_compared):
                    value.strings[state] = quoting
        elif state := values.lexemes.of(shape, notation, value.canonical):
            value.other_scalars[state] = shape.kind
    for container in value.containers:
        for part in container.parts:
            part.users.append((value, container))


def _punctuated(shape: Shape, notation: Notation) -> Shape | None:
    """Less the arrays or objects that need punctuation which the vocabulary lacks."""
    if not isinstance(shape, Arrays | Objects):
        return shape
    most = notation.most_entries(shape.kind)
    if most == UNBOUNDED:
        return shape
    return replace(shape, most=min(shape.most, most)) if shape.least <= most else None


def _rank(found: list[Value]) -> None:
    """The least fixed point: a recursive value is writable only if the recursion can stop."""
    ready = [value for value in found if value.strings or value.other_scalars]
    doubts = [(value, each) for value in found for each in value.containers]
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
