"""Errors in Anthropic's shape. They keep `param`, `code` and `location`, which its clients skip."""

import re
from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from gramserve.protocols.errors import ErrorDetail, RequestError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
}
_OVERFLOW = re.compile(r"(\d+) tokens, and the maximum context length is (\d+)")


class ErrorObject(ErrorDetail):
    details: NotRequired[dict[str, str]]


class ErrorEnvelope(TypedDict):
    type: Literal["error"]
    error: ErrorObject
    request_id: str


def error_envelope(error: RequestError, request_id: str) -> ErrorEnvelope:
    described = cast(ErrorObject, error.body()["error"])
    described["type"] = _TYPES.get(error.status, "invalid_request_error")
    if error.code == "context_length_exceeded" and (sizes := _OVERFLOW.search(error.message)):
        # Agents know these words, and compact their history on them.
        described["message"] = f"prompt is too long: {sizes[1]} tokens > {sizes[2]} maximum"
    if error.param == "thread":
        # On this, the SDK's tool runner sends the whole conversation instead.
        described["details"] = {"error_code": "thread_unsupported_request"}
    return {"type": "error", "error": described, "request_id": request_id}
