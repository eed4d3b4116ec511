"""`response_format`, and the many places in which people put a schema."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from gramserve.protocols.body import Closed, JsonObject, from_text

_FORMAT_TYPES = ("text", "json_object", "json_schema", "structural_tag")
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_SHAPING_KEYWORDS = {
    "type",
    "properties",
    "items",
    "enum",
    "const",
    "$ref",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "pattern",
    "minimum",
    "maximum",
}


def unwrapped(value: Any) -> Any:
    """For where a bare schema belongs. Read as a schema, an envelope would allow anything."""
    value = from_text(value)
    is_wrapped = isinstance(value, dict) and isinstance(value.get("schema"), dict)
    return value["schema"] if is_wrapped and _SHAPING_KEYWORDS.isdisjoint(value) else value


Schema = Annotated[
    JsonObject | bool, BeforeValidator(unwrapped, json_schema_input_type=JsonObject | bool | str)
]


class NamedSchema(Closed):
    """OpenAI's envelope around a schema."""

    name: str = ""
    description: str = ""
    json_schema: Schema = Field(alias="schema")
    strict: bool = True

    def described(self) -> JsonObject | bool:
        """The schema, with the envelope's description where the model can be shown it."""
        if self.description and isinstance(self.json_schema, dict):
            return {"description": self.description} | self.json_schema
        return self.json_schema


def _wrap(value: Any) -> Any:
    """Put a bare schema in an envelope, and leave one that is meant as an envelope as it is."""
    value = from_text(value)
    if not isinstance(value, dict):
        return {"schema": value}
    if value.keys() - {"type"} == {"json_schema"} and value.get("type") not in _JSON_TYPES:
        return _wrap(value["json_schema"])  # a whole `response_format`
    if value.get("type") in _FORMAT_TYPES and "schema" in value:  # one in the flat form
        return {name: member for name, member in value.items() if name != "type"}
    labelled = not value.keys().isdisjoint({"name", "schema", "strict"})
    if isinstance(value.get("schema"), dict) or (labelled and _SHAPING_KEYWORDS.isdisjoint(value)):
        return value
    return {"schema": value}


AnySchema = Annotated[
    NamedSchema,
    BeforeValidator(_wrap, json_schema_input_type=NamedSchema | JsonObject | bool | str),
]


class TextFormat(Closed):
    type: Literal["text"]


class ObjectFormat(Closed):
    type: Literal["json_object"]
    json_schema: Schema = Field({"type": "object"}, alias="schema")


class SchemaFormat(Closed):
    type: Literal["json_schema"]
    json_schema: AnySchema

    @model_validator(mode="before")
    @classmethod
    def _nest(cls, data: Any) -> Any:
        """The Responses API and llama-server have the envelope's fields beside `type`."""
        if data.get("schema") is None or data.get("json_schema") is not None:
            return data
        envelope = {name: data[name] for name in data.keys() - {"type", "json_schema"}}
        return {"type": data["type"], "json_schema": envelope}


class TagFormat(Closed):
    """vLLM's structural tag, in either of its shapes."""

    type: Literal["structural_tag"]
    format: JsonObject | None = None
    structures: list[JsonObject] | None = Field(None, fail_fast=True)
    triggers: list[str] | None = Field(None, fail_fast=True)


def _label(value: Any) -> Any:
    """Give a type to a format that has none, and to a schema that stands in for a format."""
    value = from_text(value)
    if not isinstance(value, dict) or value.get("type") in _FORMAT_TYPES:
        return value
    kind = value.get("type")
    if kind is None and not value.keys().isdisjoint({"schema", "json_schema"}):
        return value | {"type": "json_schema"}
    if kind in _JSON_TYPES or not (isinstance(kind, str) or _SHAPING_KEYWORDS.isdisjoint(value)):
        return {"type": "json_schema", "json_schema": {"schema": value}}
    return value


_Format = TextFormat | ObjectFormat | SchemaFormat | TagFormat
ResponseFormat = Annotated[
    _Format,
    Field(discriminator="type"),
    BeforeValidator(_label, json_schema_input_type=_Format | JsonObject | str),
]
