"""A job that the engine is working on: its text, parsed into events."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Self

import grammask
from gramserve import chat, engine
from gramserve.backend import Segment, Tokenizer
from gramserve.errors import JobError
from gramserve.runtime.confidence import Assessor
from gramserve.runtime.job import Confidence, Echo, Event, Job, Piece, Start, Totals
from gramserve.runtime.workers import in_thread


@dataclass
class Generation:
    """Leaving its `with` block cancels whatever has not finished."""

    _job: Job
    _start: Start
    _streams: Sequence[engine.Stream]  # one for each prompt
    _echoes: Sequence[str]  # the text of each prompt, if it is to be echoed
    _turn: chat.Turn | None  # None: the reply is plain text
    _id_seed: int | None  # for the ids of calls; None draws fresh ones
    _assessor: Assessor | None  # None: no confidence was asked for, or nothing is constrained
    _tokenizer: Tokenizer
    _compile_seconds: float
    _cleanup: ExitStack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    async def events(self) -> AsyncGenerator[Event]:
        """Read them once. Raises `JobError` if the job fails in mid-reply."""
        yield self._start
        if self._echoes and self._job.logprobs is None:  # otherwise they wait for the model
            for choice in range(self._start.choices):
                yield Piece(choice, echo=Echo(self._echoes[choice // self._job.n]))
        readers = [_ChoiceReader(c, self._turn, self._id_seed) for c in range(self._start.choices)]
        finishes: dict[int, engine.Finish] = {}
        unassessed = []  # they wait for all choices, since one that goes unread is given up
        async for prompt, event in _merged(self._streams):
            if isinstance(event, engine.Failure):
                raise self._error(event)
            choice = prompt * self._job.n + event.choice
            if isinstance(event, engine.Echo):
                yield Piece(choice, echo=Echo(self._echoes[prompt], event.tokens))
                continue
            if isinstance(event, engine.Finish):
                finishes[choice] = event
            piece = await self._read(readers[choice], event)
            if piece.finish_reason and self._job.confidence:
                unassessed.append(piece)
            elif piece.deltas or piece.tokens or piece.finish_reason:
                yield piece
        for piece in unassessed:
            piece.confidence = await self._assess(readers[piece.choice], finishes[piece.choice])
            yield piece
        reasoning = "".join(reader.whole.reasoning() for reader in readers)
        yield await self._totals([finishes[choice] for choice in sorted(finishes)], reasoning)

    async def _read(self, reader: "_ChoiceReader", event: engine.Delta | engine.Finish) -> Piece:
        if not (self._turn and self._turn.parsing_compiles):
            return reader.read(event)
        with _within_limits():
            return await in_thread(lambda: reader.read(event))

    async def _assess(self, reader: "_ChoiceReader", finish: engine.Finish) -> list[Confidence]:
        if self._assessor is None:
            return []
        with _within_limits():
            return await self._assessor.assess(reader.whole, "".join(reader.texts), finish)

    def _error(self, failure: engine.Failure) -> JobError:
        is_biased = failure.code == "no_token_allowed" and self._job.sampling.logit_bias
        return JobError(failure.code, failure.message, "logit_bias" if is_biased else None)

    async def _totals(self, finishes: list[engine.Finish], reasoning: str) -> Totals:
        reasoning_tokens = 0
        if reasoning:
            segments = [Segment(reasoning, literal=True)]
            reasoning_tokens = len(await in_thread(lambda: self._tokenizer.encode(segments)))
        counts, times = [each.usage for each in finishes], [each.timings for each in finishes]
        n = self._job.n
        by_prompt = [counts[start : start + n] for start in range(0, len(counts), n)]
        completion_tokens = sum(count.completion_tokens for count in counts)
        return Totals(
            prompt_tokens=sum(group[0].prompt_tokens for group in by_prompt),
            cached_tokens=sum(min(count.cached_tokens for count in group) for group in by_prompt),
            completion_tokens=completion_tokens,
            forced_tokens=sum(count.forced_tokens for count in counts),
            drafted_tokens=sum(count.drafted_tokens for count in counts),
            sampled_tokens=sum(count.sampled_tokens for count in counts),
            reasoning_tokens=min(reasoning_tokens, completion_tokens),
            compile_seconds=self._compile_seconds,
            queue_seconds=tuple(time.queue_seconds for time in times),
            prompt_seconds=max(time.prompt_seconds for time in times),
            completion_seconds=max(time.completion_seconds for time in times),
        )


@contextmanager
def _within_limits() -> Iterator[None]:
    try:
        yield
    except grammask.TooComplex as error:
        raise JobError("constraint_too_complex", str(error)) from None


class _ChoiceReader:
    """Turns one choice's text into content, reasoning and calls."""

    def __init__(self, choice: int, turn: chat.Turn | None, id_seed: int | None) -> None:
        self.whole = Piece(choice)  # so far, and with no tokens
        self.texts: list[str] = []  # as the model wrote them
        seed = None if id_seed is None else f"{id_seed}:{choice}"
        self._parser = turn.parser(seed) if turn else None
        self._called = False

    def read(self, event: engine.Delta | engine.Finish) -> Piece:
        piece = Piece(self.whole.choice)
        if isinstance(event, engine.Delta):
            self.texts.append(event.text)
            piece.tokens += event.tokens
            if self._parser:
                piece.deltas += self._parser.feed(event.text)
            elif event.text:
                piece.deltas.append(chat.ContentDelta(event.text))
        elif self._parser:
            piece.deltas += self._parser.finish()

        self._called |= any(isinstance(delta, chat.CallStart) for delta in piece.deltas)
        if isinstance(event, engine.Finish):
            called = self._called and event.reason == "stop"
            piece.finish_reason = "tool_calls" if called else event.reason
            piece.stop = event.stop_string
        self.whole.extend(replace(piece, tokens=[]))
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
