"""From a request's fields to its one grammask constraint."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import grammask
from gramserve.api import peers
from gramserve.api.errors import invalid
from gramserve.api.fields import GenerationFields, Trigger
from gramserve.api.formats import NamedSchema, ObjectFormat, ResponseFormat, SchemaFormat, TagFormat
from gramserve.api.peers import Spelling

# Narrower than grammask's defaults, because a fixed layout forces more tokens.
_REPLY_DEFAULTS: dict[str, Any] = {
    "whitespace": "single_line",
    "key_order": "declared",
    "extra_keys": "omit",
}


@dataclass(frozen=True)
class Requested:
    """The constraint on the answer, and the field that it came in."""

    param: str
    constraint: grammask.Constraint


def requested_constraint(
    fields: GenerationFields, response_format: ResponseFormat | None, format_param: str
) -> Requested | None:
    spellings = [*_spellings(fields, response_format, format_param), *peers.spellings(fields)]
    given = [spelling for spelling in spellings if spelling.source is not None]
    triggers = [*map(_trigger, fields.triggers), *peers.triggers(fields)]
    if len(given) > 1:
        raise invalid(
            given[1].param, f"a reply has one constraint, and {given[0].param} is set as well"
        )
    if not given:
        if triggers:
            param = "triggers" if fields.triggers else "grammar_triggers"
            raise invalid(param, "there is no constraint for a trigger to start")
        return None
    constraint = _constraint(given[0], _REPLY_DEFAULTS | json_options(fields))
    return Requested(
        given[0].param, grammask.Lazy(constraint, triggers) if triggers else constraint
    )


def json_options(fields: GenerationFields) -> dict[str, Any]:
    """The options that the request sets. Replies and tool arguments have their own defaults."""
    return peers.json_options(fields) | fields.json_options.model_dump(exclude_none=True)


def trigger_param(fields: GenerationFields, trigger: grammask.Trigger) -> str:
    ours = [*map(_trigger, fields.triggers)]
    if trigger in ours:
        return f"triggers[{ours.index(trigger)}]"
    return f"grammar_triggers[{peers.triggers(fields).index(trigger)}]"


def _spellings(
    fields: GenerationFields, response_format: ResponseFormat | None, format_param: str
) -> Iterator[Spelling]:
    match response_format:
        case ObjectFormat(json_schema=schema):
            yield Spelling(format_param, "json_schema", NamedSchema(schema=schema))
        case SchemaFormat(json_schema=named):
            yield Spelling(format_param, "json_schema", named)
        case TagFormat():
            given = {name: value for name, value in response_format if value is not None}
            yield Spelling(format_param, "structural_tag", given)
    yield Spelling("json_schema", "json_schema", fields.json_schema)
    yield Spelling("regex", "regex", fields.regex)
    yield Spelling("choice", "choice", fields.choice)
    yield Spelling("grammar", "grammar", fields.grammar)


def _constraint(spelling: Spelling, options: dict[str, Any]) -> grammask.Constraint:
    source = spelling.source
    match spelling.kind:
        case "json_schema":
            return grammask.JsonSchema(source.described(), strict=source.strict, **options)
        case "regex":
            return grammask.Regex(source)
        case "choice":
            return grammask.Choice(tuple(source))
        case "grammar":
            return grammask.Gbnf(source.removeprefix("\ufeff"))
        case "structural_tag":
            return grammask.StructuralTag(source, **options)


def _trigger(trigger: Trigger) -> grammask.Trigger:
    if trigger.token is not None:
        return grammask.Token(trigger.token, include=trigger.include)
    if trigger.pattern is not None:
        return grammask.Pattern(trigger.pattern, include=trigger.include)
    return grammask.Word(trigger.word or "", include=trigger.include)
