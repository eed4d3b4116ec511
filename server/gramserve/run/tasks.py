"""What a row asks of the model, and how the answer is recorded: one class for each kind of input.

Both make ordinary requests, so a row gets the reply that the server would give it.
"""

import json
import logging
import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import grammask
from gramserve.check.checker import Checker
from gramserve.protocols.body import from_text, one_request, validate_fields
from gramserve.protocols.chat import ChatRequest, ChatWriter
from gramserve.protocols.chat.request import ChatMessage
from gramserve.protocols.completions import CompletionRequest, CompletionWriter
from gramserve.protocols.errors import RequestError, invalid
from gramserve.protocols.fields import GenerationFields
from gramserve.protocols.messages import MessageRequest, MessageWriter
from gramserve.protocols.replies import Payload, Writer
from gramserve.protocols.responses import ResponseRequest, ResponseWriter
from gramserve.run.output import CUT_SHORT, Record, Verbatim
from gramserve.run.rows import Format, Row, RunError
from gramserve.runtime import Runtime

NewWriter = Callable[[Any, str], Writer]

_ROUTES: dict[str, tuple[type[GenerationFields], NewWriter]] = {
    "/v1/chat/completions": (ChatRequest, ChatWriter),
    "/v1/completions": (CompletionRequest, CompletionWriter),
    "/v1/messages": (MessageRequest, MessageWriter),
    "/v1/responses": (ResponseRequest, ResponseWriter),
}
# {name}, or {{name}} for the braces themselves. An example of JSON has quotes, and is neither.
_PLACEHOLDER = re.compile(r'\{(\{[^{}"\n]+\})\}|\{([^{}"\n]+)\}')

logger = logging.getLogger(__name__)


class Call(NamedTuple):
    request: GenerationFields
    new_writer: NewWriter

    async def reply(self, runtime: Runtime, max_tokens: int) -> Payload:
        """`max_tokens` is for a request with no limit of its own. Raises `RequestError`."""
        with self.request.naming_errors():
            job = self.request.job()
            if job.max_tokens is None:
                job = replace(job, max_tokens=max_tokens)
            with await runtime.start_in_turn(job) as generation:
                events = [event async for event in generation.events()]
        return self.new_writer(self.request, secrets.token_hex(12)).whole(events)


# What any working engine answers.
GREETING = Call(validate_fields({"prompt": "Hello"}, CompletionRequest), CompletionWriter)


class BatchTask:
    """Each row is a request, in OpenAI's batch format."""

    format: Format | None = "jsonl"  # whatever the file's name
    schema = prompt = None

    async def try_out(self, runtime: Runtime) -> None:
        """These rows share nothing that could be wrong for all of them."""

    def check(self, row: Row) -> None:
        """Raises `RequestError` for a row that is not of this kind. It is quick."""
        self._route(row)

    @one_request()
    def call(self, row: Row) -> Call:
        fields, new_writer = self._route(row)
        request = validate_fields(row.value["body"], fields)
        if request.stream:
            raise invalid("stream", "a batch's replies are not streamed")
        return Call(request, new_writer)

    def record(self, row: Row, outcome: Payload | RequestError) -> Record:
        status, body = 200, outcome
        if isinstance(outcome, RequestError):
            status, body = outcome.status, outcome.body()
        request_id = secrets.token_hex(12)
        return {
            "id": f"batch_req_{request_id}",
            "custom_id": row.value.get("custom_id") if isinstance(row.value, dict) else None,
            "response": {"status_code": status, "request_id": request_id, "body": body},
            "error": _error(outcome) if isinstance(outcome, RequestError) else None,
        }

    def _route(self, row: Row) -> tuple[type[GenerationFields], NewWriter]:
        if not _is_request(_value(row)):
            raise _bad_row(
                'A request in batch format has a "url" and an object as its "body". For rows of'
                " data, give --schema and --prompt."
            )
        if row.value.get("method") not in (None, "POST"):
            raise invalid("method", "it must be POST")
        if (url := "/v1" + str(row.value["url"]).removeprefix("/v1")) not in _ROUTES:
            raise invalid("url", f"it must be one of {', '.join(_ROUTES)}", "unknown_route")
        return _ROUTES[url]


class SchemaTask:
    """Each row is data, and all have one prompt and one schema. Raises `RunError` for a bad one."""

    format: Format | None = None

    def __init__(self, schema: str, prompt: str, model: str = "") -> None:
        if not prompt.strip():
            raise RunError("--prompt is empty: say what to do with each row")
        if re.search("[\ud800-\udfff]", prompt):
            raise RunError("--prompt is not text in this terminal's encoding")
        self.prompt = prompt
        self._is_template = any(name for _, name in _PLACEHOLDER.findall(prompt))
        fields = {
            "model": model,
            "messages": [{"role": "user", "content": prompt}],
            "json_schema": schema,
            "temperature": 0,
            "confidence": True,
            "reasoning_effort": "none",  # thinking would take many times the answer's tokens
        }
        try:
            self._request = validate_fields(fields, ChatRequest)
            constraint = self._request.constraint()
            assert isinstance(constraint, grammask.JsonSchema)
            warnings = Checker(constraint).compiled.warnings
        except RequestError as error:
            raise RunError(f"--schema: {error.message.removeprefix('json_schema: ')}") from None
        except grammask.ConstraintError as error:
            raise RunError(f"--schema cannot be enforced: {error}") from None
        for warning in warnings:
            logger.warning("The schema is not strict: %r", str(warning))
        self.schema = from_text(fields["json_schema"])

    async def try_out(self, runtime: Runtime) -> None:
        """What this model refuses with no row at all, it would refuse with each of them."""
        try:
            await Call(self._request, ChatWriter).reply(runtime, max_tokens=1)
        except RequestError as error:
            if error.status >= 500:
                raise
            raise RunError(f"no row could be answered: {error.message}") from None

    def check(self, row: Row) -> None:
        """Raises `RequestError` for a row that does not fit the prompt. It is quick."""
        self._messages(row)

    def call(self, row: Row) -> Call:
        messages = [
            validate_fields({"role": role, "content": content}, ChatMessage)
            for role, content in self._messages(row).items()
        ]
        return Call(self._request.model_copy(update={"messages": messages}), ChatWriter)

    def record(self, row: Row, outcome: Payload | RequestError) -> Record:
        record: Record = {"input": row.value, "result": None, "confidence": None, "error": None}
        if isinstance(outcome, RequestError):
            return record | {"error": _error(outcome)}
        [choice] = outcome["choices"]
        text = choice["message"]["content"]
        if choice["finish_reason"] == "length":
            tokens = outcome["usage"]["completion_tokens"]
            cause = f"The reply reached --max-tokens, or the context's end, after {tokens} tokens."
            return record | {"error": {"code": CUT_SHORT, "message": cause, "text": text}}
        return record | {"result": Verbatim(text), "confidence": choice["confidence"]}

    def _messages(self, row: Row) -> dict[str, Any]:
        """By role. The prompt comes first, so that the model evaluates it once for all rows."""
        value = _value(row)
        if _is_request(value) and "custom_id" in value:
            raise _bad_row(
                "This is a request in batch format, which needs no --schema or --prompt."
            )
        if not isinstance(value, dict | str):
            raise _bad_row("A row of JSONL must be an object or a string.")
        fields = value if isinstance(value, dict) else {"text": value}
        # One pass over the prompt alone, so that braces in a row's text stay text.
        prompt = _PLACEHOLDER.sub(lambda found: found[1] or _field(fields, found[2]), self.prompt)
        if row.image_url:  # models are trained with the image first
            image = {"type": "image_url", "image_url": row.image_url}
            return {"user": [image, {"type": "text", "text": prompt}]}
        if self._is_template:
            return {"user": prompt}
        if isinstance(value, dict):
            value = "\n".join(f"{name}: {_as_text(member)}" for name, member in value.items())
        return {"system": prompt, "user": value}


Task = BatchTask | SchemaTask


def _field(fields: dict[str, Any], name: str) -> str:
    alike = (each for each in fields if each.casefold() == name.strip().casefold())
    if (key := name if name in fields else next(alike, None)) is None:
        raise _bad_row(
            f"The prompt has {{{name}}}, and the row has only {list(fields)!r:.300}."
            f" For the braces themselves, write {{{{{name}}}}}."
        )
    return _as_text(fields[key])


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _is_request(value: Any) -> bool:
    return isinstance(value, dict) and "url" in value and isinstance(value.get("body"), dict)


def _value(row: Row) -> Any:
    if row.error:
        raise _bad_row(row.error)
    return row.value


def _bad_row(cause: str) -> RequestError:
    return RequestError(cause, code="invalid_row")


def _error(error: RequestError) -> dict[str, str]:
    return {"code": error.code, "message": error.message}
