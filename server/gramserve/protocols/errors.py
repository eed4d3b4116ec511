"""Errors in OpenAI's shape, and warnings. Whatever goes wrong leaves as a `RequestError`."""

from collections.abc import Mapping, Sequence

from typing_extensions import TypedDict

# Both quote the request, which may be megabytes long.
_LONGEST_MESSAGE = 2000
_LONGEST_PATH = 200

_STATUSES = {"queue_full": 429, "internal_error": 500, "unavailable": 503}
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_KINDS = {
    "text": "a text model",
    "embedding": "an embedding model",
    "reranking": "a reranking model",
}


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str
    location: str | int | None
    """In a refused constraint: a JSON Pointer into the schema, or a byte offset into the text."""


class ErrorBody(TypedDict):
    error: ErrorDetail


class Remark(TypedDict):
    """A warning that a field or keyword is not obeyed as it is written, or a note on one."""

    message: str
    param: str | None
    location: str | int | None


class RequestError(Exception):
    """A request was refused, or failed. `param` names the field, and `code` the kind of cause."""

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        code: str = "invalid_value",
        location: str | int | None = None,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.message = message[:_LONGEST_MESSAGE]
        super().__init__(self.message)
        self.param = param
        self.code = code
        self.location = location
        self.status = status or _STATUSES.get(code, 400)
        self.headers = {"Retry-After": "1"} if self.status in (429, 503) else headers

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


def invalid(
    param: str, cause: str, code: str = "invalid_value", location: str | int | None = None
) -> RequestError:
    """Its message names the field, because most clients show only the message."""
    return RequestError(f"{param}: {cause}", param=param, code=code, location=location)


def unsupported(param: str, cause: str) -> RequestError:
    return invalid(param, cause, "unsupported_parameter")


def wrong_kind(name: str, kind: str, needed: str) -> RequestError:
    cause = f"{name} is {_KINDS[kind]}, and this request needs {_KINDS[needed]}"
    return invalid("model", cause, "wrong_model_kind")


def warning(param: str, cause: str) -> Remark:
    return {"message": cause, "param": param, "location": None}


def field_path(steps: Sequence[str | int]) -> str:
    """A field's name as OpenAI writes it: messages[0].content."""
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    path = path.removeprefix(".")
    return path if len(path) <= _LONGEST_PATH else path[:_LONGEST_PATH] + "..."
