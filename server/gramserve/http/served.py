"""What the routes know of the models: one in this process, or several behind the `Router`."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Literal, NamedTuple, Protocol, cast

from gramserve.http.metrics import Families, model_registry
from gramserve.protocols import tokens
from gramserve.runtime import (
    Conversation,
    EmbedJob,
    Encoded,
    Encoder,
    Event,
    Health,
    Job,
    ModelKind,
    RerankJob,
    Runtime,
    Workers,
)

Status = Literal["unloaded", "loading", "loaded", "failed"]


class Card(NamedTuple):
    """One of the names that /v1/models lists."""

    name: str
    kind: ModelKind
    created: int
    context_size: int | None  # unknown until the model first loads
    status: Status = "loaded"
    takes_images: bool = False


class Reply(Protocol):
    def events(self) -> AsyncGenerator[Event]: ...


class Model:
    """A model in this process. Arguments and results are plain data, so a child can serve it."""

    def __init__(self, loaded: Runtime | Encoder) -> None:
        self.name = loaded.name
        self._loaded = loaded
        self._registry = model_registry(loaded)
        # `Models.choose` has seen to the kind.
        self._runtime, self._encoder = cast(Runtime, loaded), cast(Encoder, loaded)

    async def start(self, job: Job, request_bytes: int) -> AbstractContextManager[Reply]:
        return await self._runtime.start(job, request_bytes)

    async def count_tokens(self, conversation: Conversation, request_bytes: int) -> int:
        return await self._runtime.count_tokens(conversation, request_bytes)

    async def prompt(self, conversation: Conversation, request_bytes: int) -> str:
        return (await self._runtime.turn(conversation, request_bytes)).text

    async def encode(self, job: EmbedJob | RerankJob, request_bytes: int) -> Encoded:
        return await self._encoder.run(job, request_bytes)

    async def tokenize(self, body: tokens.TokenizeRequest, request_bytes: int) -> tokens.Tokens:
        loaded = self._loaded
        ending = loaded.ending if isinstance(loaded, Encoder) else ()
        return await loaded.workers.run(
            lambda: tokens.tokenize(loaded.tokenizer, body, ending), request_bytes
        )

    async def detokenize(
        self, body: tokens.DetokenizeRequest, request_bytes: int
    ) -> tokens.Content:
        loaded = self._loaded
        return await loaded.workers.run(
            lambda: tokens.detokenize(loaded.tokenizer, body), request_bytes
        )

    async def metrics(self) -> Families:
        return list(self._registry.collect())


class Models(Protocol):
    are_several: bool  # then replies, the log and the metrics say more, to tell them apart
    workers: Workers

    def cards(self) -> Sequence[Card]: ...

    def choose(self, name: str, kind: ModelKind | None, has_images: bool) -> Model:
        """For a request that needs a `kind` which some card has. Raises `RequestError`."""

    async def metrics(self) -> list[tuple[str, Families]]:
        """Each part's, with the model that they are labelled with, if any."""

    def running(self) -> AbstractAsyncContextManager[None]:
        """The server runs inside this."""

    def health(self) -> Health: ...

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and fail those still open after `seconds`. Does not block."""


class OneModel:
    """Every name reaches it. The caller closes what is loaded."""

    are_several = False

    def __init__(self, loaded: Runtime | Encoder) -> None:
        self.workers = loaded.workers
        self._loaded = loaded
        self._model = Model(loaded)

    def cards(self) -> list[Card]:
        loaded = self._loaded
        adapters = loaded.adapters if isinstance(loaded, Runtime) else ()
        return [
            Card(name, loaded.kind, loaded.created, loaded.engine.context_size)
            for name in (loaded.name, *adapters)
        ]

    def choose(self, name: str, kind: ModelKind | None, has_images: bool) -> Model:
        return self._model

    async def metrics(self) -> list[tuple[str, Families]]:
        return [("", await self._model.metrics())]

    def running(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    def health(self) -> Health:
        return self._loaded.engine.health()

    def drain(self, seconds: float) -> None:
        self._loaded.engine.drain(seconds)


def as_models(served: Runtime | Encoder | Models) -> Models:
    return OneModel(served) if isinstance(served, Runtime | Encoder) else served
