"""Reads one call's arguments, in any notation, and emits them as JSON, or a custom tool's as text.

All that is emitted has first been accepted by a JSON matcher of the tool's schema, and the
arguments end when that matcher says so. So finished arguments are valid by construction.
"""

from grammask import BareKeys, NestedTags, PythonKeywords, StringArgument, Tagged
from gramserve.chat.arguments.custom import InputDecoder
from gramserve.chat.arguments.nested import read_nested_tags
from gramserve.chat.arguments.output import Draft, Emit, Output
from gramserve.chat.arguments.quoted import read_bare_keys, read_json, read_python_keywords
from gramserve.chat.arguments.tagged import read_tagged
from gramserve.chat.cursor import Cursor, Waiting
from gramserve.chat.grammar import ReplySpec


def read_arguments(cursor: Cursor, spec: ReplySpec, tool: str, emit: Emit) -> Waiting[None]:
    """Leaves on the cursor whatever follows the arguments."""
    matcher, arguments = spec.json_matcher(tool), spec.tools[tool]
    schema = None if isinstance(arguments, StringArgument) else arguments.schema
    if isinstance(arguments, StringArgument):
        emit = InputDecoder(emit).write
    match spec.dialect.calls.arguments:
        case Tagged() as tags:
            return read_tagged(cursor, tags, schema, Draft(matcher), emit)
        case NestedTags() as tags:
            return read_nested_tags(cursor, tags, schema, Draft(matcher), emit)
        case PythonKeywords():
            return read_python_keywords(cursor, Output(matcher, emit))
        case BareKeys(quote):
            return read_bare_keys(cursor, quote, Output(matcher, emit))
    return read_json(cursor, Output(matcher, emit))
