"""The engine's events for one request, parsed. Every endpoint reads these, streamed or not."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import grammask
from gramserve import chat, engine
from gramserve.api import reports
from gramserve.api.exchange import Exchange
from gramserve.api.job import Job
from gramserve.api.metrics import Metrics
from gramserve.api.refusals import from_failure
from gramserve.api.workers import in_thread
from gramserve.backend import Segment, Tokenizer

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass
class Piece:
    """More of one choice. Its last piece has a finish reason."""

    choice: int
    deltas: list[chat.Delta] = field(default_factory=list)
    tokens: list[engine.Token] = field(default_factory=list)
    finish_reason: FinishReason | None = None

    def content(self) -> str:
        return "".join(d.text for d in self.deltas if isinstance(d, chat.ContentDelta))

    def reasoning(self) -> str:
        return "".join(d.text for d in self.deltas if isinstance(d, chat.ReasoningDelta))


@dataclass(frozen=True)
class Totals:
    usage: reports.Usage
    timings: reports.Timings


@dataclass
class Generation:
    job: Job
    exchange: Exchange
    model_name: str
    created: int
    warnings: list[reports.Relaxation]
    streams: Sequence[engine.Stream]  # one for each prompt
    new_parser: Callable[[], chat.ReplyParser] | None  # None: the reply is plain text
    tokenizer: Tokenizer
    metrics: Metrics
    compile_seconds: float

    @property
    def choices(self) -> int:
        return len(self.streams) * self.job.n

    async def events(self) -> AsyncIterator[Piece | Totals]:
        """The pieces of all choices as they come, then the totals. Raises `ApiError`."""
        readers = [_Reader(choice, self.new_parser) for choice in range(self.choices)]
        finishes: dict[int, engine.Finish] = {}
        started = False
        async for prompt, event in _merged(self.streams):
            if isinstance(event, engine.Failure):
                raise from_failure(event)
            if not started:
                started = True
                self.metrics.first_token_seconds.observe(self.exchange.seconds())
            choice = prompt * self.job.n + event.choice
            if isinstance(event, engine.Finish):
                finishes[choice] = event
            piece = await self._read(readers[choice], event)
            if piece.deltas or piece.tokens or piece.finish_reason:
                yield piece
        reasoning = "".join(text for reader in readers for text in reader.reasoning)
        yield await self._totals([finishes[choice] for choice in sorted(finishes)], reasoning)

    async def collect(self) -> tuple[list[Piece], Totals]:
        """The events, joined into one piece for each choice."""
        whole = [Piece(choice) for choice in range(self.choices)]
        async for event in self.events():
            if isinstance(event, Totals):
                totals = event
            else:
                whole[event.choice].deltas += event.deltas
                whole[event.choice].tokens += event.tokens
                whole[event.choice].finish_reason = event.finish_reason
        return whole, totals

    async def _read(self, reader: "_Reader", event: engine.Delta | engine.Finish) -> Piece:
        source = self.job.source
        if not (isinstance(source, chat.Conversation) and source.tools):
            return reader.read(event)
        try:  # reading a call may compile its tool's schema
            return await in_thread(lambda: reader.read(event))
        except grammask.TooComplex as error:
            raise from_failure(engine.Failure("constraint_too_complex", str(error))) from None

    async def _totals(self, finishes: list[engine.Finish], reasoning: str) -> Totals:
        reasoning_tokens = 0
        if reasoning:
            segments = [Segment(reasoning, literal=True)]
            reasoning_tokens = len(await in_thread(lambda: self.tokenizer.encode(segments)))
        usage = reports.usage(finishes, self.job.n, reasoning_tokens)
        for finish in finishes:
            self.metrics.queue_seconds.observe(finish.timings.queue_seconds)
        self.metrics.request_seconds.observe(self.exchange.seconds())
        self.exchange.counts = {
            "prompt_tokens": usage["prompt_tokens"],
            "cached_tokens": usage["prompt_tokens_details"]["cached_tokens"],
            "completion_tokens": usage["completion_tokens"],
        }
        return Totals(usage, reports.timings(finishes, usage, self.compile_seconds))


class _Reader:
    """Turns one choice's events into pieces."""

    def __init__(self, choice: int, new_parser: Callable[[], chat.ReplyParser] | None) -> None:
        self.reasoning: list[str] = []
        self._choice = choice
        self._parser = new_parser() if new_parser else None
        self._called = False

    def read(self, event: engine.Delta | engine.Finish) -> Piece:
        piece = Piece(self._choice)
        if isinstance(event, engine.Delta):
            piece.tokens += event.tokens
            if self._parser:
                piece.deltas += self._parser.feed(event.text)
            elif event.text:
                piece.deltas.append(chat.ContentDelta(event.text))
        elif self._parser:
            piece.deltas += self._parser.finish()

        self._called |= any(isinstance(delta, chat.CallStart) for delta in piece.deltas)
        if reasoning := piece.reasoning():
            self.reasoning.append(reasoning)
        if isinstance(event, engine.Finish):
            called = self._called and event.reason == "stop"
            piece.finish_reason = "tool_calls" if called else event.reason
        return piece


async def _merged(streams: Sequence[engine.Stream]) -> AsyncIterator[tuple[int, engine.Event]]:
    """Every stream's events as they come, each with its stream's number."""
    if len(streams) == 1:  # the usual case needs no task for each token
        async for event in streams[0]:
            yield 0, event
        return
    iterators = [aiter(stream) for stream in streams]
    reading = {asyncio.ensure_future(anext(it, None)): index for index, it in enumerate(iterators)}
    try:
        while reading:
            done, _ = await asyncio.wait(reading, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                index = reading.pop(task)
                if (next_event := task.result()) is not None:
                    yield index, next_event
                    reading[asyncio.ensure_future(anext(iterators[index], None))] = index
    finally:
        for task in reading:
            task.cancel()
