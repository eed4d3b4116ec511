"""The keys that an object shape allows without naming them, in classes that share a value."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

from grammask.automata import terms
from grammask.automata.search import is_live
from grammask.automata.symbols import DONE, State
from grammask.automata.terms import ANYTHING, Term
from grammask.automata.unused import UnusedWords, has_plenty
from grammask.automata.words import WordTrie
from grammask.limits import UNBOUNDED, current_arena, spend
from grammask.schema.normal.algebra import ANY, NONE, Node
from grammask.schema.normal.objects import Objects, Witness
from grammask.schema.normal.scalars import Strings
from grammask.schema.writing.notation import Notation
from grammask.schema.writing.values import Value, Values

_SOME_FAILURES = "only some of the ways to fail a negated schema are offered"
_MOST_CLASSES = 32
_MOST_VARIANTS = 32


@dataclass(eq=False)
class OpenKeys:
    lexeme: State
    value: Value
    witnesses: int
    """Those of the shape's witnesses that any such member is."""
    is_twin: bool
    """Whether these keys are also offered in an earlier quoting, so must not be counted again."""

    def unused(self, used: WordTrie) -> State | None:
        return UnusedWords(self.lexeme, used, lambda word, guessed: DONE).start()


def open_keys(shape: Objects, values: Values, notation: Notation) -> list[OpenKeys]:
    if shape.witnesses:
        return _open_keys(shape, values, notation)
    known: dict[object, list[OpenKeys]] = current_arena().table(values)
    if (shape.rules, notation) not in known:  # most objects of a schema have the same
        known[shape.rules, notation] = _open_keys(shape, values, notation)
    return known[shape.rules, notation]


def _open_keys(shape: Objects, values: Values, notation: Notation) -> list[OpenKeys]:
    found: list[OpenKeys] = []
    for keys, inside, node in _classes(shape, values):
        quoted = (values.lexemes.string(Strings(keys), q, canonical=True) for q in notation.keys)
        lexemes = [lexeme for lexeme in quoted if lexeme]
        if not lexemes:
            continue
        wanted = {i: w.rule.node for i, w in enumerate(shape.witnesses) if w.rule.keys in inside}
        # A value that is not a witness in any case may be written so as to be one.
        special = [node & each for each in wanted.values() if not node.is_within(each)]
        nodes = [node, *special]
        if special and not has_plenty(lexemes[0]):
            nodes = [reduce(and_, special)]  # or the keys could run out before the witness came
            values.narrow(_SOME_FAILURES)
        for each in nodes:
            witnesses = sum(1 << i for i, w in wanted.items() if each.is_within(w))
            value = values.of(each, notation.inner or notation)
            found += (OpenKeys(one, value, witnesses, one is not lexemes[0]) for one in lexemes)
    return found


def _classes(shape: Objects, values: Values) -> list[tuple[Term, set[Term], Node]]:
    """Keys that the same patterns match: their term, those patterns, and their value."""
    nodes: dict[Term, Node] = {ANYTHING: ANY}
    for keys, node in [*shape.rules, *((w.rule.keys, ANY) for w in shape.witnesses)]:
        nodes[keys] = nodes.get(keys, ANY) & node
    classes = [(ANYTHING, {ANYTHING}, nodes.pop(ANYTHING))]
    most = max(_MOST_CLASSES, 2 * len(nodes))
    for pattern, asked in nodes.items():
        spend(10 * len(classes))
        split = []
        for keys, inside, node in classes:
            split.append((terms.both(keys, terms.complement(pattern)), inside, node))
            split.append((terms.both(keys, pattern), inside | {pattern}, node & asked))
        classes = [each for each in split if each[2] is not NONE and is_live(each[0])]
        if len(classes) > most:
            classes = sorted(classes, key=lambda each: len(each[1]))[:most]
            values.narrow("keys that match many patterns at once are not offered")
    return [each for each in classes if each[2] is not NONE]


def settled_witnesses(shape: Objects, values: Values) -> list[Objects]:
    """Variants of the shape, in which no named key needs a special value to be a witness."""
    variants = [shape]
    if len(shape.witnesses) > 1 and shape.most != UNBOUNDED:
        values.narrow(_SOME_FAILURES)
    # Under a tight count only the last may stay open, so it is one that no named key can be.
    for witness in sorted(shape.witnesses, key=lambda w: not any(map(w.may_be, shape.named))):
        variants = [variant for each in variants for variant in _settle(each, witness)]
        if len(variants) > _MOST_VARIANTS:
            variants = variants[:_MOST_VARIANTS]
            values.narrow(_SOME_FAILURES)
    return variants


def _settle(shape: Objects, witness: Witness) -> Iterator[Objects]:
    # Between a minimum and a maximum, one member that is several witnesses could upset the count.
    tight = shape.least > 0 and shape.most != UNBOUNDED
    if not tight or len(shape.witnesses) == 1:
        yield shape
    others = tuple(each for each in shape.witnesses if each != witness)
    for name, node in shape.named.items():
        spend(2)
        if not witness.may_be(name) or (node & witness.rule.node).is_empty():
            continue
        if shape.most != UNBOUNDED or not node.is_within(witness.rule.node):
            named = {**shape.named, name: node & witness.rule.node}
            yield replace(shape, named=named, required=shape.required | {name}, witnesses=others)
