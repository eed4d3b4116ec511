"""JSON Schema: `reader` checks it, `keywords` puts it in `normal` form, `writing` spells that."""

from collections.abc import Mapping
from dataclasses import replace

from grammask.automata.symbols import Symbol
from grammask.constraints import JsonSchema
from grammask.errors import ConstraintError, Remark, Unsatisfiable
from grammask.schema.document import Document, KeywordError
from grammask.schema.intent import NEEDS_OFFSET
from grammask.schema.reader import Reader
from grammask.schema.relaxing import Relaxed
from grammask.schema.scopes import Scopes
from grammask.schema.writing.root import write
from grammask.schema.writing.values import Values
from grammask.syntax.context import Context


def json_schema(constraint: JsonSchema, context: Context) -> Symbol:
    schema = constraint.schema
    if isinstance(schema, bool):
        schema = {} if schema else {"not": True}
    if not isinstance(schema, Mapping):
        raise ConstraintError("a schema must be an object or a boolean", "")
    document, options, relaxed, scopes = Document(schema), constraint, Relaxed(), None
    while True:
        reader = Reader(document, constraint.strict, relaxed, scopes)
        values = Values(options, context.alphabet)
        root = reader.read()
        if reader.needs_scopes:  # few schemas do, and finding them takes a walk of the whole
            scopes = Scopes(document)
            continue
        errors = reader.errors
        if not errors:
            try:
                symbol = write(root, values)
                break
            except KeywordError as error:
                errors = [error.detached()]
            except ConstraintError as error:
                if options.extra_keys == "allow" or not isinstance(error, Unsatisfiable):
                    error.message = _explained(error, reader.notes)
                    raise
                options = replace(options, extra_keys="allow")  # the schema does ask for more
                continue
        if constraint.strict:
            raise errors[0].detached()
        for each in errors:
            relaxed.add(each, reader.users)

    warnings = relaxed.warnings | reader.warnings
    context.warnings += [Remark(message, at, constraint) for at, message in warnings.items()]
    context.notes += [Remark(message, at, constraint) for at, message in reader.notes.items()]
    context.notes += [Remark(message, at, constraint) for message, at in values.narrowings]
    return symbol


def _explained(error: ConstraintError, notes: Mapping[str, str]) -> str:
    """Its message, with any local time that is inside the subschema at fault."""
    for pointer, note in notes.items():
        if note.endswith(NEEDS_OFFSET) and pointer.startswith(f"{error.location}/"):
            is_cause = pointer == f"{error.location}/format"
            return note if is_cause else f"{error.message}; {pointer} {NEEDS_OFFSET}"
    return error.message
