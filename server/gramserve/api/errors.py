"""Errors in OpenAI's shape. Whatever goes wrong in a request leaves as an `ApiError`."""

from collections.abc import Mapping, Sequence

from fastapi.responses import JSONResponse
from typing_extensions import TypedDict

# Both quote the request, which may be megabytes long.
_LONGEST_MESSAGE = 2000
_LONGEST_PATH = 200

RETRY = {"Retry-After": "1"}

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str
    location: str | int | None
    """In a refused constraint: a JSON Pointer into the schema, or a byte offset into the text."""


class ErrorBody(TypedDict):
    error: ErrorDetail


class ApiError(Exception):
    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str = "invalid_value",
        status: int = 400,
        location: str | int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message[:_LONGEST_MESSAGE]
        self.param = param
        self.code = code
        self.status = status
        self.location = location
        self.headers = headers

    def body(self) -> ErrorBody:
        general = "server_error" if self.status >= 500 else "invalid_request_error"
        return {
            "error": {
                "message": self.message,
                "type": _TYPES.get(self.status, general),
                "param": self.param,
                "code": self.code,
                "location": self.location,
            }
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, self.headers)


def invalid(param: str, cause: str, code: str = "invalid_value") -> ApiError:
    """A 400 whose message names the field, because most clients show only the message."""
    return ApiError(f"{param}: {cause}", param=param, code=code)


def unsupported(param: str, cause: str) -> ApiError:
    return invalid(param, cause, "unsupported_parameter")


def busy(message: str) -> ApiError:
    return ApiError(message, code="queue_full", status=429, headers=RETRY)


def internal() -> ApiError:
    message = "The server failed on this request. Its log has the cause."
    return ApiError(message, code="internal_error", status=500)


def field_path(steps: Sequence[str | int]) -> str:
    """A field's name as OpenAI writes it: messages[0].content."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    path = path.removeprefix(".")
    return path if len(path) <= _LONGEST_PATH else path[:_LONGEST_PATH] + "..."
