"""A reply that is a list of choices, as in chat and text completions: its envelope and chunks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Generic, NotRequired, TypeVar

from typing_extensions import TypedDict

from gramserve.protocols import replies
from gramserve.protocols.errors import ErrorBody, RequestError
from gramserve.protocols.fields import GenerationFields
from gramserve.runtime import Event, Piece, Start, Totals

Choice = TypeVar("Choice")
Chunk = TypeVar("Chunk")
T = TypeVar("T")


class Completion(TypedDict, Generic[Choice]):
    id: str
    object: str
    created: int
    model: str
    choices: list[Choice]
    warnings: NotRequired[list[replies.Relaxation]]
    usage: NotRequired[replies.Usage]
    timings: NotRequired[replies.Timings]


class ChoicesWriter(ABC, Generic[Choice, Chunk]):
    """A stream's first chunk has the warnings, and its last one the timings."""

    typed_events = False
    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, request: GenerationFields, request_id: str) -> None:
        self._request = request
        self._id = f"{self.id_prefix}-{request_id}"

    @abstractmethod
    def whole_choice(self, piece: Piece) -> Choice: ...

    @abstractmethod
    def chunk_choice(self, piece: Piece) -> Chunk: ...

    def opening_chunk(self, choice: int) -> Chunk | None:
        return None

    def whole(self, events: Sequence[Event]) -> Completion[Choice]:
        start, *pieces, totals = events
        assert isinstance(start, Start) and isinstance(totals, Totals)
        self._begin(start)
        joined = [Piece(choice) for choice in range(start.choices)]
        for piece in pieces:
            assert isinstance(piece, Piece)
            joined[piece.choice].extend(piece)
        reply = self._envelope(self.whole_object, *map(self.whole_choice, joined))
        reply["usage"], reply["timings"] = replies.usage(totals), replies.timings(totals)
        return reply

    def stream(self, event: Event) -> Iterator[Completion[Chunk]]:
        match event:
            case Start():
                self._begin(event)
                for opening in filter(None, map(self.opening_chunk, range(event.choices))):
                    yield self._envelope(self.chunk_object, opening)
            case Piece():
                self._last = self._envelope(self.chunk_object, self.chunk_choice(event))
                self._unfinished -= event.finish_reason is not None
                if self._unfinished:  # otherwise it waits for the timings
                    yield self._last
            case Totals():
                if self._request.stream_options.include_usage:
                    yield self._last
                    self._last = self._envelope(self.chunk_object)
                    self._last["usage"] = replies.usage(event)
                self._last["timings"] = replies.timings(event)
                yield self._last

    def failure(self, error: RequestError) -> list[ErrorBody]:
        return [error.body()]

    def _begin(self, start: Start) -> None:
        self._start = start
        self._unfinished = start.choices
        self._unsent_warnings = replies.warnings(start, self._request)

    def _envelope(self, kind: str, *choices: T) -> Completion[T]:
        envelope: Completion[T] = {
            "id": self._id,
            "object": kind,
            "created": self._start.created,
            "model": self._start.model,
            "choices": list(choices),
        }
        if self._unsent_warnings:
            envelope["warnings"], self._unsent_warnings = self._unsent_warnings, []
        return envelope
