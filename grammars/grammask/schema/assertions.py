"""The shapes that a subschema's `type` and per-type keywords describe."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from grammask.automata import terms
from grammask.automata.terms import ANYTHING, Term
from grammask.limits import UNBOUNDED
from grammask.schema import formats
from grammask.schema.document import Keyword, Subschema
from grammask.schema.normal.algebra import ANY, NONE, Listed, Node, Shape, Shapes, intersect
from grammask.schema.normal.arrays import Arrays, Tally
from grammask.schema.normal.objects import KeyRule, Objects
from grammask.schema.normal.scalars import Bound, Numbers, Strings, any_literal
from grammask.schema.normal.types import EVERYTHING, INTEGERS, WHOLE_TYPE

Values = Mapping[str, Any]
"""Keywords, with their values as the reader left them."""

_KEYWORDS_OF = {
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "string": {"minLength", "maxLength", "pattern", "format"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "contains", "uniqueItems"},
    "object": {
        *("properties", "patternProperties", "additionalProperties", "propertyNames"),
        *("required", "minProperties", "maxProperties"),
    },
}
_ASSERTIONS = {"type"}.union(*_KEYWORDS_OF.values())
_LONG_RUN = 32


def own_shapes(values: Values, subschema: Subschema) -> Shapes:
    if _ASSERTIONS.isdisjoint(values):
        return EVERYTHING
    types = values.get("type", WHOLE_TYPE)
    shapes: list[Shape] = []
    for name in dict.fromkeys(types):
        kind = "number" if name == "integer" else name
        whole = INTEGERS if name == "integer" else WHOLE_TYPE[kind]
        if name == "integer" and "number" in types:
            continue
        if kind not in _KEYWORDS_OF or _KEYWORDS_OF[kind].isdisjoint(values):
            shapes.append(whole)
        elif kind == "number":
            shapes += intersect([whole], [_numbers(values)])
        elif kind == "string":
            shapes += _strings(values)
        elif kind == "array":
            shapes.append(_arrays(values, subschema))
        else:
            shapes += _objects(values)
    return shapes


def types_left_alone(keyword: str) -> set[str]:
    """Those whose values all pass the keyword, whatever it says."""
    kind = next((kind for kind, names in _KEYWORDS_OF.items() if keyword in names), None)
    others = WHOLE_TYPE.keys() - {kind} if kind else set()
    return others | {"integer"} if "number" in others else others


def _numbers(values: Values) -> Numbers:
    def bounds(inclusive: str, exclusive: str, nudge: int) -> list[Bound]:
        found = []
        beside = values.get(exclusive, False)  # in draft 4, a flag on the inclusive keyword
        if inclusive in values:
            found.append((values[inclusive], nudge if beside is True else 0))
        if not isinstance(beside, bool):
            found.append((beside, nudge))
        return found

    lowest = max(bounds("minimum", "exclusiveMinimum", 1), default=None)
    highest = min(bounds("maximum", "exclusiveMaximum", -1), default=None)
    return Numbers(lowest, highest, values.get("multipleOf"))


def _strings(values: Values) -> Shapes:
    lengths = Strings(ANYTHING, values.get("minLength", 0), values.get("maxLength", UNBOUNDED))
    shapes = intersect([lengths], [_matching(values.get("pattern", ANYTHING))])
    return intersect(shapes, formats.shapes(values["format"])) if values.get("format") else shapes


def _matching(term: Term) -> Strings:
    """`^.{1,255}$` is a length limit, which costs one walk of the vocabulary rather than 255."""
    match term:
        case terms.Repeat(body=terms.Chars()) if _LONG_RUN < term.most < UNBOUNDED:
            return Strings(terms.repeat(term.body, 0), term.least, term.most)
    return Strings(term)


def _arrays(values: Values, subschema: Subschema) -> Arrays:
    prefix, rest = values.get("prefixItems", ()), values.get("items")
    if isinstance(rest, list):
        older, rest = rest, values.get("additionalItems")
        both = zip([*prefix, *[ANY] * len(older)], [*older, *[ANY] * len(prefix)], strict=True)
        prefix = [one & other for one, other in both][: max(len(prefix), len(older))]
    tallies: tuple[Tally, ...] = ()
    if "contains" in values:
        least, most = values.get("minContains", 1), values.get("maxContains", UNBOUNDED)
        tallies = (Tally(values["contains"], 0, least, most),)
    return Arrays(
        tuple(prefix),
        rest or ANY,
        values.get("minItems", 0),
        values.get("maxItems", UNBOUNDED),
        tallies,
        Keyword(subschema, "uniqueItems") if values.get("uniqueItems") else None,
        evaluated=UNBOUNDED if rest else len(prefix),
        evaluated_if_in=tuple(tally.node for tally in tallies),
    )


def _objects(values: Values) -> Shapes:
    properties: Mapping[str, Node] = values.get("properties", {})
    patterns = [KeyRule(*each) for each in values.get("patternProperties", ())]
    patterned = terms.union([rule.keys for rule in patterns])
    additional: Node | None = values.get("additionalProperties")
    rules = [*patterns, KeyRule(terms.complement(patterned), additional or ANY)]
    unnamed = Objects(rules=tuple(rule for rule in rules if rule.node is not ANY))

    named = dict(properties)
    for rule in patterns:
        named.update({name: node & rule.node for name, node in named.items() if rule.covers(name)})
    required = values.get("required", ())
    named.update({name: unnamed.member(name) for name in required if name not in named})
    shape = Objects(
        named,
        frozenset(required),
        unnamed.rules,
        values.get("minProperties", 0),
        values.get("maxProperties", UNBOUNDED),
        declared=tuple(properties) if "properties" in values else None,
        invites_more=bool(patterns) or additional not in (None, NONE) or "propertyNames" in values,
        evaluated=frozenset(properties),
        evaluated_keys=ANYTHING if additional else patterned,
    )
    if "propertyNames" not in values:
        return [shape]
    return intersect([shape], _keys_in(values["propertyNames"]))


def _keys_in(names: Node) -> Shapes:
    def only(shapes: Shapes) -> Objects:
        allowed = terms.union(
            any_literal(shape.values) if isinstance(shape, Listed) else shape.as_term()
            for shape in shapes
            if isinstance(shape, Strings | Listed) and shape.kind == "string"
        )
        return Objects(rules=(KeyRule(terms.complement(allowed), NONE),))

    sure = [shape for shape in names.shapes if shape.sure]
    if len(sure) == len(names.shapes):
        return [only(sure)]
    return [only(sure), replace(only(names.shapes), sure=False)]
