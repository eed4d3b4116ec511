"""The route class of every POST: a bounded body, read as JSON whatever its Content-Type says."""

import asyncio
import json
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from anyio import CancelScope, move_on_after
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect

from gramserve.api import limits
from gramserve.api.errors import ApiError, field_path, invalid
from gramserve.api.exchange import Exchange
from gramserve.api.json_text import BadJson, one_request, parse_json
from gramserve.api.wire import validation_error

Fields = TypeVar("Fields", bound=BaseModel)


class JsonRoute(APIRoute):
    """FastAPI would parse and validate on the event loop, where a large body stalls streams."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        [parameter] = self.dependant.body_params
        model = cast(type[BaseModel], parameter.field_info.annotation)

        async def handle_json(request: Request) -> Response:
            body = await _read(request)
            with _while_connected(request):
                fields = await Exchange.of(request).work(lambda: parse_body(body, model))
                return await handle(_ParsedRequest(request, body, fields))

        return handle_json


@contextmanager
def _while_connected(request: Request) -> Iterator[None]:
    """Stop the work inside when the client leaves. After the body, nothing else is received."""
    with CancelScope() as scope:
        leaving = asyncio.ensure_future(request.receive())
        leaving.add_done_callback(lambda _: scope.cancel())
        try:
            yield
        finally:
            leaving.cancel()
    if scope.cancelled_caught:
        raise ClientDisconnect


class _ParsedRequest(Request):
    def __init__(self, request: Request, body: bytes, fields: BaseModel) -> None:
        # curl -d labels its data as a form. Pages from other origins are stopped by `Guard`.
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
        super().__init__(request.scope, request.receive)
        self._body = body
        self._fields = fields

    async def json(self) -> BaseModel:
        return self._fields


async def _read(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    with move_on_after(limits.BODY_SECONDS):
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body))
            Exchange.of(request).received(len(chunk))
        return bytes(body)
    message = f"The request body did not arrive within {limits.BODY_SECONDS} seconds."
    raise ApiError(message, code="request_timeout", status=408, headers={"Connection": "close"})


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        message = f"The request body is larger than the limit of {limits.BODY_BYTES} bytes."
        raise ApiError(message, code="request_too_large", status=413)


@one_request()
def parse_body(body: bytes, model: type[Fields]) -> Fields:
    try:
        fields = parse_json(body.decode(json.detect_encoding(body)))
    except UnicodeError as error:
        raise ApiError(f"The request body is not UTF-8: {error}", code="invalid_json") from None
    except BadJson as error:
        if error.steps:
            raise invalid(field_path(error.steps), str(error)) from None
        raise ApiError(f"The request body: {error}", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise ApiError("The request body must be a JSON object.", code="invalid_json")
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise validation_error(error.errors(include_url=False), fields) from None
