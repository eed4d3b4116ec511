"""From a request's bytes to its typed fields, or to an error that names the field at fault.

Nothing after this has to be defensive. The JSON is shallow enough to recurse over, holds only
finite numbers and text that can be written as UTF-8, and remembers each decimal that a float
would round.
"""

import json
import math
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from gramserve import limits
from gramserve.protocols.errors import RequestError, field_path, invalid, unsupported

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")
_PROSE_FIELDS = ("messages", "input", "prompt", "instructions", "system", "query", "documents")
_IMAGE_FIELDS = ("url", "image_url", "data")
_TOO_DEEP = f"JSON is nested more than {limits.JSON_DEPTH} levels deep"

_counts = ContextVar[list[int]]("counts")

Fields = TypeVar("Fields", bound=BaseModel)


class BadJson(ValueError):
    """`steps` leads to the value at fault, and is empty when the whole text is."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.steps: list[str | int] = []


class WrittenFloat(float):
    """A float whose repr is its source text, which is where grammask reads a schema's decimals."""

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __getnewargs__(self) -> tuple[Any]:
        return (self._text,)

    def __repr__(self) -> str:
        return self._text


@contextmanager
def one_request() -> Iterator[None]:
    """The texts inside share one limit on values: a body, and the JSON in its strings."""
    token = _counts.set([0])
    try:
        yield
    finally:
        _counts.reset(token)


def count_values(text: str) -> None:
    """Done before parsing, because the parser holds the GIL while it builds the values."""
    most_strings = 2 * limits.JSON_VALUES  # a key and a string for each value
    bare, strings = _STRING.subn("", text, count=most_strings + 1)
    total = _counts.get([0])
    total[0] += sum(map(bare.count, ",[{"))
    if total[0] > limits.JSON_VALUES or strings > most_strings:
        raise BadJson(f"the request's JSON holds more than {limits.JSON_VALUES} values")


def parse_json(text: str) -> Any:
    count_values(text)
    try:
        value = json.loads(text, parse_float=_decimal)
    except RecursionError:
        raise BadJson(_TOO_DEEP) from None
    except ValueError as error:
        raise BadJson(f"not valid JSON: {error}") from None
    return _checked(value, depth=0, is_prose=False, is_request=True)


def _decimal(text: str) -> float:
    is_exact = len(text) <= sys.float_info.dig and "e" not in text and "E" not in text
    return float(text) if is_exact else WrittenFloat(text)


def _checked(value: Any, depth: int, is_prose: bool, is_request: bool = False) -> Any:
    """Agents cut text in mid-character. Prose can do without the half; a constraint cannot."""
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):
            if not is_prose:
                raise BadJson("text holds a lone surrogate, which is half of a character")
            return _SURROGATE.sub("\ufffd", value)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise BadJson("a number must be finite")
        if isinstance(value, WrittenFloat):
            _check_digits(repr(value))
    elif isinstance(value, (dict, list)):
        if depth >= limits.JSON_DEPTH:
            raise BadJson(_TOO_DEEP)
        if isinstance(value, dict) and not "".join(value).isascii():
            value = {_checked(key, depth, is_prose): member for key, member in value.items()}
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            describes = key == "description" and isinstance(member, str)
            holds_prose = is_prose or describes or (is_request and key in _PROSE_FIELDS)
            holds_request = not depth and key == "body"  # in a row of a batch
            try:
                value[key] = _checked(member, depth + 1, holds_prose, holds_request)
            except BadJson as error:
                error.steps.insert(0, key)
                raise
    return value


def _check_digits(number: str) -> None:
    digits, _, exponent = number.lower().partition("e")
    if len(digits) > limits.NUMBER_CHARACTERS or len(exponent.lstrip("+-0")) > 3:
        raise BadJson("the number has too many digits")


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
    if len(body) > limits.TEXT_BYTES and len(body) - _image_bytes(fields) > limits.TEXT_BYTES:
        message = f"The request body has more than {limits.TEXT_BYTES} bytes besides its images."
        raise RequestError(message, code="request_too_large", status=413)
    return validate_fields(fields, model)


def _image_bytes(value: Any, key: str = "") -> int:
    if isinstance(value, dict):
        return sum(map(_image_bytes, value.values(), value))
    if isinstance(value, list):
        return sum(map(_image_bytes, value))
    return len(value) if key in _IMAGE_FIELDS and isinstance(value, str) else 0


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
