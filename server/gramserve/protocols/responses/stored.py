"""Between requests and a store of responses: what goes in, what comes back, and what has gone."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from gramserve import limits
from gramserve.protocols.body import (
    BadJson,
    JsonObject,
    Open,
    one_request,
    parse_json,
    validate_fields,
)
from gramserve.protocols.errors import RequestError, invalid
from gramserve.protocols.responses.input import Item, Items
from gramserve.protocols.responses.reply import Response
from gramserve.protocols.responses.request import ResponseRequest

StoredItem = tuple[str, str]  # its id, and the rest of it as JSON


class Deleted(TypedDict):
    id: str
    object: Literal["response"]
    deleted: Literal[True]


class ItemList(TypedDict):
    object: Literal["list"]
    data: list[JsonObject]
    first_id: str
    last_id: str
    has_more: bool


class Page(BaseModel):
    """The query of a list of items."""

    after: str | None = None
    limit: int = Field(20, ge=1, le=limits.PAGE_ITEMS)
    order: Literal["asc", "desc"] = "desc"

    def of(self, items: Sequence[StoredItem]) -> ItemList:
        ordered = items if self.order == "asc" else items[::-1]
        ids = [id for id, _ in ordered]
        if self.after and self.after not in ids:
            raise no_such_item("after", self.after)
        start = ids.index(self.after) + 1 if self.after else 0
        data = [_whole(item) for item in ordered[start : start + self.limit]]
        return {
            "object": "list",
            "data": data,
            "first_id": data[0]["id"] if data else "",
            "last_id": data[-1]["id"] if data else "",
            "has_more": start + self.limit < len(ordered),
        }


class _Recalled(Open):
    input: Items


@one_request()
def recall(
    request: ResponseRequest, history: Sequence[StoredItem], referred: Sequence[StoredItem]
) -> ResponseRequest:
    """Stored items are held to the limits of a body, as if the client had sent them again."""
    try:
        fields = {"input": [_whole(item) for item in (*history, *referred)]}
        items = validate_fields(fields, _Recalled).input
    except (BadJson, RequestError) as error:
        raise too_long(request, str(error).removeprefix("input: ")) from None
    return request.with_stored(items[: len(history)], items[len(history) :])


def to_store(
    request: ResponseRequest, response: Response
) -> tuple[list[StoredItem], list[StoredItem]]:
    """The input and the output. An item is stored as it would be if a client sent it back."""
    output = validate_fields({"input": response["output"]}, _Recalled).input
    return list(map(_stored, request.items())), list(map(_stored, output))


def _stored(item: Item) -> StoredItem:
    return item.id, json.dumps(item.listed(), ensure_ascii=False, separators=(",", ":"))


def _whole(item: StoredItem) -> dict[str, Any]:
    id, text = item
    return {"id": id, **parse_json(text)}


def too_long(request: ResponseRequest, cause: str) -> RequestError:
    param = "previous_response_id" if request.previous_response_id else "input"
    return invalid(
        param, f"the stored conversation is too long: {cause}", "context_length_exceeded"
    )


def no_such_previous(id: str) -> RequestError:
    message = f"Previous response with id '{id:.100}' not found."
    return RequestError(message, param="previous_response_id", code="previous_response_not_found")


def no_such_response(id: str) -> RequestError:
    return RequestError(f"Response with id '{id:.100}' not found.", code="not_found", status=404)


def no_such_item(param: str, id: str) -> RequestError:
    message = f"Item with id '{id:.100}' not found."
    return RequestError(message, param=param, code="not_found", status=404)
