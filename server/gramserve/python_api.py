"""The door for Python programs: `gramserve.load`, with no socket.

A call's fields are read as a chat request's, so they mean what they mean over HTTP. The runtime
gets an event loop of its own on another thread, which is why a notebook's loop is no obstacle.
"""

import atexit
import json
import secrets
import threading
import weakref
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike, fspath
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, Self, TypeGuard, TypeVar, overload

import anyio
import numpy as np
from anyio.from_thread import start_blocking_portal
from numpy.typing import NDArray
from PIL.Image import Image as Picture
from pydantic import BaseModel, ValidationError

import grammask
from gramserve import limits, runtime
from gramserve.errors import LoadError
from gramserve.images import as_png, data_url
from gramserve.protocols import replies
from gramserve.protocols.body import parse_body
from gramserve.protocols.chat import ChatRequest, ChatWriter
from gramserve.protocols.chat.reply import ChatChoice, ChunkChoice
from gramserve.protocols.embeddings import EmbeddingRequest, RerankRequest
from gramserve.protocols.errors import Remark, RequestError, invalid, wrong_kind
from gramserve.settings import ModelSettings

__all__ = [
    "Choice",
    "Event",
    "LoadError",
    "Model",
    "Ranked",
    "Reply",
    "RequestError",
    "ToolCall",
    "load",
]

Messages = str | Sequence[Mapping[str, Any] | BaseModel]

_SCHEMA_KEYS = (
    "json_schema",
    "response_format",
    "schema",
    "guided_json",
    "structured_outputs",
    "json",
)

T = TypeVar("T")


@dataclass(frozen=True)
class ToolCall:
    """In an `Event` it is part of a call, and only the first part has the `id` and `name`."""

    index: int
    id: str
    name: str
    arguments: str  # JSON text; of a custom tool, its input


@dataclass(frozen=True)
class Choice:
    text: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    finish_reason: runtime.FinishReason
    confidence: list[replies.ValueConfidence] | None
    logprobs: list[replies.Logprob] | None = field(repr=False)
    trace: list[replies.TracedToken] | None = field(repr=False)
    message: dict[str, Any] = field(repr=False)  # to append to the messages of the next turn
    _parse: Callable[[str], Any] | None = field(repr=False, compare=False)

    @cached_property
    def parsed(self) -> Any:
        """The JSON's value, or an instance if the schema was a Pydantic class.

        None if there was no schema, or the reply is a tool call or was cut short.
        """
        return self._parse(self.text) if self._parse else None


@dataclass(frozen=True)
class Reply(Choice):
    """Its own fields are those of the first of its `n` choices."""

    choices: tuple[Choice, ...] = field(repr=False)
    usage: replies.Usage = field(repr=False)
    timings: replies.Timings = field(repr=False)
    warnings: list[Remark]
    notes: list[Remark]


@dataclass(frozen=True)
class Event:
    """More of one choice. The stream's last event also has the whole `reply`."""

    choice: int
    text: str
    reasoning: str
    tool_calls: tuple[ToolCall, ...]
    finish_reason: runtime.FinishReason | None
    reply: Reply | None = None


@dataclass(frozen=True)
class Ranked:
    """A document, its place in the list that was given, and how well it answers the query."""

    index: int
    score: float
    text: str


def load(
    model: str | PathLike[str] | None = None,
    *,
    threads: int | None = None,
    context: int | None = None,
    parallel: int | None = None,
    gpu_layers: int | None = None,
    chat_template: str | PathLike[str] | None = None,
    tool_dialect: str | None = None,
    max_queue: int | None = None,
    kv_type: str | None = None,
    cache_ram: int | None = None,
    cache_dir: str | PathLike[str] | None = None,
    cache_disk: int | None = None,
    draft_model: str | PathLike[str] | None = None,
    mmproj: str | PathLike[str] | None = None,
    lora: Mapping[str, str | PathLike[str]] | None = None,
    reproducible: bool | None = None,
) -> "Model":
    """Load a model. The arguments are the flags of `gramserve serve`. Raises `LoadError`."""
    given = {
        name: fspath(value) if isinstance(value, PathLike) else value
        for name, value in locals().items()
        if value is not None
    }
    try:
        settings = ModelSettings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LoadError(f"{problem['loc'][0]}: {problem['msg']}") from None
    return Model(runtime.load_model(settings))


class Model:
    """A loaded model, from `load`. Calls from several threads are batched together.

    Its methods raise `RequestError`. Leaving its `with` block frees the weights.
    """

    def __init__(self, loaded: runtime.Runtime | runtime.Encoder) -> None:
        self.name = loaded.name
        self._runtime = loaded
        resources = ExitStack()
        self._portal = resources.enter_context(start_blocking_portal())
        resources.callback(loaded.close)  # first, so that open calls end with an error
        self._resources = resources
        atexit.register(resources.close)
        resources.callback(atexit.unregister, resources.close)
        # A model that is dropped is closed too. The collector may run on a thread that closing
        # waits for, so it takes a new one.
        closer = threading.Thread(target=resources.close, name="close")
        self._finalizer = weakref.finalize(self, closer.start)
        self._finalizer.atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._finalizer.detach():
            self._resources.close()

    def chat(self, messages: Messages, **fields: Any) -> Reply:
        """`messages` may be a user's text. The other fields are those of a chat completion.

        `images` go before the user's last message: paths, files' bytes or Pillow's images.
        """
        model, call = self._text_model(), _Call({"messages": messages, **fields})
        return self._wait(lambda: call.answer(model))

    def stream(self, messages: Messages, **fields: Any) -> Generator[Event, None, None]:
        """Like `chat`, as the reply is written. Closing the generator stops the reply."""
        return self._stream(self._text_model(), _Call({"messages": messages, **fields}))

    @overload
    def batch(
        self, requests: Iterable[Mapping[str, Any]], *, return_errors: Literal[False] = False
    ) -> list[Reply]: ...

    @overload
    def batch(
        self, requests: Iterable[Mapping[str, Any]], *, return_errors: bool
    ) -> list[Reply | RequestError]: ...

    def batch(
        self, requests: Iterable[Mapping[str, Any]], *, return_errors: bool = False
    ) -> list[Any]:
        """The replies to any number of requests, in order. Each holds `chat`'s arguments.

        The first error ends the batch, unless `return_errors` puts it in its reply's place.
        """
        model, requests = self._text_model(), list(requests)
        results: list[Reply | RequestError | None] = [None] * len(requests)
        unstarted = enumerate(requests)

        async def work(batch: anyio.CancelScope) -> None:
            for index, request in unstarted:
                try:
                    results[index] = await _Call(request).answer(model)
                except RequestError as error:
                    error.add_note(f"In request {index} of the batch.")
                    results[index] = error
                    if not return_errors:
                        batch.cancel()
                        return

        async def run_all() -> None:
            async with anyio.create_task_group() as group:
                # Twice the engine's slots, so that it never waits for the next prompt.
                for _ in range(2 * model.engine.stats().parallel):
                    group.start_soon(work, group.cancel_scope)

        self._wait(run_all)
        for result in results:
            if isinstance(result, RequestError) and not return_errors:
                raise result
        return results

    def embed(
        self, texts: str | Iterable[str], *, dimensions: int | None = None, truncate: bool = False
    ) -> NDArray[np.float32]:
        """A text's vector, of length 1. For any number of texts, a matrix with a row for each."""
        given = texts if isinstance(texts, str) else list(texts)
        fields = {"input": given, "dimensions": dimensions, "truncate": truncate}
        request = parse_body(_as_body(fields), EmbeddingRequest)
        rows = self._encode("embedding", request).rows
        return rows[0] if isinstance(texts, str) else rows

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        top_n: int | None = None,
        truncate: bool = False,
    ) -> list[Ranked]:
        """The documents, best first."""
        given = documents if isinstance(documents, str) else list(documents)  # a str is refused
        fields = {"query": query, "documents": given, "top_n": top_n, "truncate": truncate}
        request = parse_body(_as_body(fields), RerankRequest)
        results = request.reply(self.name, self._encode("reranking", request))["results"]
        return [Ranked(r["index"], r["relevance_score"], r["document"]["text"]) for r in results]

    def _text_model(self) -> runtime.Runtime:
        if not isinstance(self._runtime, runtime.Runtime):
            raise wrong_kind(self.name, self._runtime.kind, "text")
        return self._runtime

    def _encode(
        self, kind: runtime.ModelKind, request: EmbeddingRequest | RerankRequest
    ) -> runtime.Encoded:
        encoder = self._runtime
        if not (isinstance(encoder, runtime.Encoder) and encoder.kind == kind):
            raise wrong_kind(self.name, encoder.kind, kind)
        with request.naming_errors():
            return self._wait(lambda: encoder.run(request.job()))

    def _wait(self, work: Callable[[], Awaitable[T]]) -> T:
        future = self._begin(work)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, the model should not write on

    def _begin(self, work: Callable[[], Awaitable[T]]) -> Future[T]:
        if not self._finalizer.alive:
            raise RequestError("The model has been closed.", code="unavailable")
        return self._portal.start_task_soon(work)

    def _stream(self, model: runtime.Runtime, call: "_Call") -> Generator[Event, None, None]:
        # Unbounded, so that a reader who pauses keeps the reply. The context limits its length.
        queue = SimpleQueue[Event | None]()
        future = self._begin(lambda: call.stream(model, queue.put))
        future.add_done_callback(lambda _: queue.put(None))
        try:
            yield from iter(queue.get, None)
            future.result()
        finally:
            future.cancel()


class _Call:
    """One request, from Python's values to a `Reply`."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._request = parse_body(_as_body(fields), ChatRequest)
        if self._request.stream:
            raise invalid("stream", "call the model's `stream` method instead")
        if self._request.functions:
            raise invalid("functions", "give them as `tools`")
        self._job = self._request.job()
        self._schema_class = _schema_class(fields)
        self._id = secrets.token_hex(12)

    async def answer(self, model: runtime.Runtime) -> Reply:
        events: list[runtime.Event] = []
        await self._run(model, events.append)
        return self._reply(events)

    async def stream(self, model: runtime.Runtime, emit: Callable[[Event], None]) -> None:
        events: list[runtime.Event] = []
        writer = ChatWriter(self._request, self._id)

        def on_event(event: runtime.Event) -> None:
            events.append(event)
            for chunk in writer.stream(event):
                if chunk["choices"] and not isinstance(event, runtime.Start):
                    reply = self._reply(events) if isinstance(event, runtime.Totals) else None
                    emit(_event(chunk["choices"][0], reply))

        await self._run(model, on_event)

    async def _run(self, model: runtime.Runtime, on_event: Callable[[runtime.Event], None]) -> None:
        with self._request.naming_errors(), await model.start_in_turn(self._job) as generation:
            async for event in generation.events():
                on_event(event)

    def _reply(self, events: Sequence[runtime.Event]) -> Reply:
        whole = ChatWriter(self._request, self._id).whole(events)
        choices = tuple(map(self._choice, whole["choices"]))
        return Reply(
            **vars(choices[0]),
            choices=choices,
            usage=whole["usage"],
            timings=whole["timings"],
            warnings=whole.get("warnings", []),
            notes=whole.get("notes", []),
        )

    def _choice(self, choice: ChatChoice) -> Choice:
        message, reason = choice["message"], choice["finish_reason"]
        assert reason is not None and reason != "function_call"
        calls = _tool_calls(message.get("tool_calls", ()))
        is_whole = not calls and (reason == "stop" or self._job.on_limit == "close")
        parse = self._schema_class.model_validate_json if self._schema_class else json.loads
        is_json = isinstance(self._job.source.constraint, grammask.JsonSchema)
        return Choice(
            text=message["content"] or "",
            reasoning=message.get("reasoning_content", ""),
            tool_calls=calls,
            finish_reason=reason,
            logprobs=choice["logprobs"]["content"] if choice["logprobs"] else None,
            trace=choice.get("trace"),
            confidence=choice.get("confidence"),
            message=dict(message),
            _parse=parse if is_json and is_whole else None,
        )


def _event(choice: ChunkChoice, reply: Reply | None) -> Event:
    delta: dict[str, Any] = choice["delta"]
    assert choice["finish_reason"] != "function_call"
    return Event(
        choice=choice["index"],
        text=delta.get("content", ""),
        reasoning=delta.get("reasoning_content", ""),
        tool_calls=_tool_calls(delta.get("tool_calls", ())),
        finish_reason=choice["finish_reason"],
        reply=reply,
    )


def _tool_calls(calls: Iterable[Mapping[str, Any]]) -> tuple[ToolCall, ...]:
    return tuple(_tool_call(index, call) for index, call in enumerate(calls))


def _tool_call(index: int, call: Mapping[str, Any]) -> ToolCall:
    called = call.get("function") or call["custom"]
    text = called["arguments"] if "function" in call else called["input"]
    return ToolCall(call.get("index", index), call.get("id", ""), called.get("name", ""), text)


def _as_body(fields: Mapping[str, Any]) -> bytes:
    if not isinstance(fields, Mapping):
        raise RequestError(
            "A request must be a dict of `messages` and fields.", code="invalid_json"
        )
    if isinstance(text := fields.get("messages"), str):
        fields = {**fields, "messages": [{"role": "user", "content": text}]}
    if "images" in fields:
        fields = _with_images(**fields)
    try:
        return json.dumps(fields, default=_as_json).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"The request is not JSON: {error}", code="invalid_json") from None


def _with_images(images: Any, messages: Any = (), **fields: Any) -> dict[str, Any]:
    images = [images] if isinstance(images, str | bytes | PathLike | Picture) else images or ()
    parts = [
        {"type": "image_url", "image_url": data_url(_file_of(image, f"images[{index}]"))}
        for index, image in enumerate(images)
    ]
    messages = list(messages)
    match messages[-1:]:
        case _ if not parts:
            pass
        case [{"role": "user", "content": str(text)} as last]:
            messages[-1] = {**last, "content": [*parts, {"type": "text", "text": text}]}
        case [{"role": "user", "content": [*others]} as last]:
            messages[-1] = {**last, "content": [*parts, *others]}
        case _:
            raise invalid("images", "they go with the last message, which must be the user's")
    return {"messages": messages, **fields}


def _file_of(image: object, param: str) -> bytes:
    if isinstance(image, bytes):
        return image
    try:
        if isinstance(image, Picture):
            return as_png(image)
        if isinstance(image, str | PathLike):
            with Path(image).open("rb") as file:
                return file.read(limits.IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise invalid(param, f"cannot read it: {error!s:.300}") from None
    raise invalid(param, "it must be a path, a file's bytes or a Pillow image")


def _as_json(value: object) -> object:
    if _is_pydantic_class(value):
        return value.model_json_schema()
    if isinstance(value, BaseModel):  # such as a message from the OpenAI SDK
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r:.80} is neither JSON data nor a Pydantic class")


def _schema_class(value: object) -> type[BaseModel] | None:
    """The Pydantic class that is the whole reply's schema, in whichever field or envelope."""
    if isinstance(value, Mapping):
        return next(filter(None, (_schema_class(value.get(key)) for key in _SCHEMA_KEYS)), None)
    return value if _is_pydantic_class(value) else None


def _is_pydantic_class(value: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(value, type) and issubclass(value, BaseModel)
