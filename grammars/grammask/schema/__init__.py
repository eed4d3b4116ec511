"""JSON Schema: `reader` checks it, `keywords` puts it in `normal` form, `writing` spells that."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product

from grammask.automata.symbols import Symbol
from grammask.constraints import JsonSchema
from grammask.errors import ConstraintError, Remark, Unsatisfiable
from grammask.limits import spend
from grammask.schema.document import Document, Keyword, KeywordError
from grammask.schema.keywords import NEGATING
from grammask.schema.reader import Reader
from grammask.schema.writing.root import write
from grammask.schema.writing.values import Values
from grammask.syntax.context import Context

_LEANS_ON = {
    "properties": "additionalProperties",
    "patternProperties": "additionalProperties",
    "prefixItems": "items",
}
_EVALUATING = {*_LEANS_ON, "$ref", "$dynamicRef", "$recursiveRef", "oneOf", "if"}


def json_schema(constraint: JsonSchema, context: Context) -> Symbol:
    schema = constraint.schema
    if isinstance(schema, bool):
        schema = {} if schema else {"not": True}
    if not isinstance(schema, Mapping):
        raise ConstraintError("a schema must be an object or a boolean", "")
    document, options = Document(schema), constraint
    relaxed: dict[tuple[int, str], Remark] = {}
    while True:
        reader, values = Reader(document, relaxed.keys()), Values(options, context.alphabet)
        root = reader.read()
        errors = reader.errors
        if not errors:
            try:
                symbol = write(root, values)
                break
            except KeywordError as error:
                errors = [error.detached()]
            except Unsatisfiable:
                if options.extra_keys == "allow":
                    raise
                options = replace(options, extra_keys="allow")  # the schema does ask for more
                continue
        if constraint.strict:
            raise errors[0].detached()
        for each in errors:
            for keyword in _to_relax(each.keyword, reader):
                why = each.message if keyword is each.keyword else f"{keyword.name}, since {each}"
                relaxed[keyword.key] = Remark(f"not enforced: {why}", keyword.pointer, constraint)

    context.warnings += relaxed.values()
    for keyword in reader.unknown_formats:
        message = f"format: {keyword.subschema.fields['format']!r:.80} is not a standard format"
        context.notes.append(Remark(f"{message}, so it asks nothing", keyword.pointer, constraint))
    context.notes += [
        Remark(message, pointer, constraint) for message, pointer in values.narrowings
    ]
    return symbol


def _to_relax(keyword: Keyword, reader: Reader) -> list[Keyword]:
    """The keyword, and all that would get stricter without it."""
    reached = {keyword.key}
    around = [keyword]
    for inner in around:
        spend(2)
        for user in reader.users.get(id(inner.subschema.fields), ()):
            if user.key not in reached:
                reached.add(user.key)
                around.append(user)
    relaxed = [keyword, *(each for each in around[1:] if each.name in NEGATING)]
    siblings = [(keyword, _LEANS_ON.get(keyword.name))]
    if any(each.name in _EVALUATING for each in relaxed):
        siblings += product(around, ["unevaluatedProperties", "unevaluatedItems"])
    return relaxed + [
        Keyword(each.subschema, name)
        for each, name in siblings
        if name and name in each.subschema.fields
    ]
