"""From a request's bytes to its typed fields, or to an error that names the field at fault."""

import json
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from gramserve.protocols.errors import RequestError, field_path, invalid, unsupported
from gramserve.protocols.json_text import BadJson, one_request, parse_json

Fields = TypeVar("Fields", bound=BaseModel)


@one_request()
def parse_body(body: bytes, model: type[Fields]) -> Fields:
    try:
        fields = parse_json(body.decode(json.detect_encoding(body)))
    except UnicodeError as error:
        raise RequestError(f"The request body is not UTF-8: {error}", code="invalid_json") from None
    except BadJson as error:
        if error.steps:
            raise invalid(field_path(error.steps), str(error)) from None
        raise RequestError(f"The request body: {error}", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise RequestError("The request body must be a JSON object.", code="invalid_json")
    return validate_fields(fields, model)


def validate_fields(fields: dict[str, Any], model: type[Fields]) -> Fields:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise _validation_error(error.errors(include_url=False), fields) from None


def allow_nulls(schema: dict[str, Any]) -> None:
    """Say in the OpenAPI document what `Open` does: an optional field may be null."""
    for name, field in schema["properties"].items():
        if name not in schema.get("required", ()):
            members = field.pop("anyOf", None) or [field.copy()]
            members = [member for member in members if member != {"type": "null"}]
            schema["properties"][name] = {"anyOf": [*members, {"type": "null"}]}


class Open(BaseModel):
    """A part of a request. Null means absent, and unknown keys pass, as clients replay them."""

    model_config = ConfigDict(strict=True, frozen=True, json_schema_extra=allow_nulls)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        """Drop nulls, and read 60.0 as 60: JSON has one type of number."""
        if not isinstance(data, dict):
            return data
        return {
            name: int(value) if isinstance(value, float) and value.is_integer() else value
            for name, value in data.items()
            if value is not None
        }


class Closed(Open):
    """A part in which an unknown key is an error, since it may be a misspelt constraint."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _bound_unknown_keys(cls, data: Any) -> Any:
        """One is enough to report, and pydantic would build an error for each of a million."""
        if not isinstance(data, dict) or len(data) <= len(cls.model_fields):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        unknown = (name for name, value in data.items() if value is not None and name not in known)
        return {name: data[name] for name in (*(known & data.keys()), *islice(unknown, 1))}


def from_text(value: Any) -> Any:
    return parse_json(value.removeprefix("\ufeff")) if isinstance(value, str) else value


JsonObject = dict[str, Any]
ObjectOrText = Annotated[
    JsonObject, BeforeValidator(from_text, json_schema_input_type=JsonObject | str)
]
TokenId = Annotated[int, Field(ge=0, lt=2**31)]
TokenIds = Annotated[list[TokenId], Field(fail_fast=True)]
Texts = Annotated[list[str], Field(fail_fast=True)]


def _validation_error(problems: Sequence[Mapping[str, Any]], body: Any) -> RequestError:
    """The most specific of pydantic's problems: a union reports one for each of its members."""
    located = [(_steps(problem, body), problem) for problem in problems]
    steps, problem = max(
        located, key=lambda pair: (len(pair[0]), not pair[1]["type"].endswith("_type"))
    )
    param, context = field_path(steps), problem.get("ctx", {})
    match problem["type"]:
        case "missing":
            return invalid(param, "this field is required", "missing_required_parameter")
        case "extra_forbidden":
            return invalid(param, "this server has no such field", "unknown_parameter")
        case "none_required":
            return unsupported(param, "this field is not supported")
        case "literal_error":
            given = f"{problem['input']!r:.60}"
            return unsupported(param, f"{given} is not supported; use {context['expected']}")
        case "union_tag_invalid":
            given = f"{context['tag']!r:.60}"
            return unsupported(param, f"{given} is not supported; use {context['expected_tags']}")
        case "value_error":
            return invalid(param, str(context["error"]))
        case "model_type" | "model_attributes_type" | "dict_type":
            return invalid(param, "Input should be an object")
        case _:
            return invalid(param, problem["msg"])


def _steps(problem: Mapping[str, Any], body: Any) -> list[str | int]:
    """A problem's path through the body, less pydantic's labels for the members of a union."""
    steps = []
    for step in problem["loc"]:
        in_list = isinstance(body, list) and isinstance(step, int)
        if in_list or (isinstance(body, dict) and step in body):
            steps.append(step)
            body = body[step]
    if problem["type"] == "missing" and problem["loc"][-1] not in steps[-1:]:
        steps.append(problem["loc"][-1])
    return steps
