"""The one way from a job to its events: prompt, constraint, engine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from anyio import CapacityLimiter, to_thread

import grammask
from gramserve import chat, engine
from gramserve.api import limits, peers, refusals
from gramserve.api.exchange import Exchange
from gramserve.api.generation import Generation
from gramserve.api.grammars import Grammars
from gramserve.api.job import Job
from gramserve.api.metrics import Metrics
from gramserve.backend import Segment

_PREPARING_THREADS = 4  # few, because they compete with the engine for the GIL

T = TypeVar("T")


@dataclass(frozen=True)
class ServedModel:
    name: str
    engine: engine.Engine
    chat: chat.Chat


class _Plan(NamedTuple):
    prompts: list[tuple[int, ...]]
    vocabulary: grammask.Vocabulary
    constraint: grammask.Constraint | None
    turn: chat.Turn | None  # None for plain prompts


class Service:
    """Use it from one event loop."""

    def __init__(self, model: ServedModel) -> None:
        self.model = model
        self.tokenizer = model.engine.tokenizer
        self.metrics = Metrics(model.engine.stats)
        self.created = int(time.time())
        self._grammars = Grammars(self.metrics)
        self._threads = CapacityLimiter(_PREPARING_THREADS)
        self._preparing = 0

    async def work(self, function: Callable[[], T]) -> T:
        """Do a request's CPU work off the event loop."""
        return await to_thread.run_sync(function, limiter=self._threads)

    async def start(self, job: Job, exchange: Exchange) -> Generation:
        """Raises `ApiError` for all that can be known to be wrong before the first token."""
        if self._preparing >= limits.PREPARING:
            raise refusals.busy("Too many requests are waiting. Try again shortly.")
        self._preparing += 1
        try:
            return await self._start(job, exchange)
        finally:
            self._preparing -= 1

    async def prepare(self, job: Job, conversation: chat.Conversation) -> chat.Turn:
        try:
            return await self.work(lambda: self.model.chat.prepare(conversation))
        except chat.ChatError as error:
            raise refusals.from_chat(error, job) from None

    async def _start(self, job: Job, exchange: Exchange) -> Generation:
        plan = await self._plan(job)
        peers.check_preserved_tokens(job.fields, self.tokenizer.special_tokens, plan.vocabulary)
        before = time.monotonic()
        grammar = await self._compile(job, plan)
        compile_seconds = time.monotonic() - before
        return Generation(
            job=job,
            exchange=exchange,
            model_name=self.model.name,
            created=int(time.time()),
            warnings=refusals.relaxations(grammar, job, plan.turn) if grammar else [],
            streams=await self.work(lambda: self._submit(job, plan, grammar, exchange)),
            new_parser=plan.turn.parser if plan.turn else None,
            tokenizer=self.tokenizer,
            metrics=self.metrics,
            compile_seconds=compile_seconds,
        )

    async def _plan(self, job: Job) -> _Plan:
        source = job.source
        if isinstance(source, chat.Conversation):
            turn = await self.prepare(job, source)
            return _Plan([turn.tokens], self.model.chat.vocabulary, turn.constraint, turn)
        constraint = job.requested.constraint if job.requested else None
        prompts = await self.work(lambda: [self._tokens(prompt) for prompt in source])
        return _Plan(prompts, await self.work(self.tokenizer.vocabulary), constraint, None)

    def _tokens(self, prompt: str | list[int]) -> tuple[int, ...]:
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode([Segment(prompt)], add_bos=True)
        return tuple(prompt)

    async def _compile(self, job: Job, plan: _Plan) -> grammask.CompiledGrammar | None:
        if plan.constraint is None:
            return None
        try:
            return await self._grammars.get(plan.constraint, plan.vocabulary)
        except grammask.ConstraintError as error:
            raise refusals.from_constraint(error, job, plan.turn) from None

    def _submit(
        self, job: Job, plan: _Plan, grammar: grammask.CompiledGrammar | None, exchange: Exchange
    ) -> list[engine.Stream]:
        streams = []
        for prompt in plan.prompts:
            request = engine.Request(
                prompt=prompt,
                vocabulary=plan.vocabulary,
                grammar=grammar,
                sampling=job.fields.sampling(),
                n=job.n,
                max_tokens=None if job.max_tokens == -1 else job.max_tokens,
                stop=job.fields.stop_strings(),
                on_limit=job.fields.on_limit,
                logprobs=job.logprobs,
                thinking=plan.turn.thinking if plan.turn else None,
                trace=job.trace,
            )
            try:
                stream = self.model.engine.submit(request)
            except engine.Refused as refused:
                raise refusals.from_refused(refused, job) from None
            exchange.cleanup.callback(stream.cancel)
            streams.append(stream)
        return streams
