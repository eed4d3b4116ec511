"""The one way from a job to its events: prompt, constraint, engine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import grammask
from gramserve import chat, engine
from gramserve.api import limits, peers, refusals
from gramserve.api.errors import busy
from gramserve.api.exchange import Exchange
from gramserve.api.generation import Generation
from gramserve.api.grammars import Grammars
from gramserve.api.job import Job
from gramserve.api.metrics import Metrics
from gramserve.api.prompts import tokens_of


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
        self._preparing = 0

    async def start(self, read_job: Callable[[], Job], exchange: Exchange) -> Generation:
        """Raises `ApiError` for all that can be known to be wrong before the first token."""
        if self._preparing >= limits.PREPARING:
            raise busy("Too many requests are waiting. Try again shortly.")
        self._preparing += 1
        try:
            return await self._start(await exchange.work(read_job), exchange)
        finally:
            self._preparing -= 1

    def prepare(self, job: Job, conversation: chat.Conversation) -> chat.Turn:
        try:
            return self.model.chat.prepare(conversation)
        except chat.ChatError as error:
            raise refusals.from_chat(error, job) from None

    async def _start(self, job: Job, exchange: Exchange) -> Generation:
        plan = await exchange.work(lambda: self._plan(job))
        peers.check_preserved_tokens(job.fields, self.tokenizer.special_tokens, plan.vocabulary)
        before = time.monotonic()
        grammar = await self._compile(job, plan, exchange)
        compile_seconds = time.monotonic() - before
        return Generation(
            job=job,
            exchange=exchange,
            model_name=self.model.name,
            created=int(time.time()),
            warnings=refusals.relaxations(grammar, job, plan.turn) if grammar else [],
            streams=await exchange.work(lambda: self._submit(job, plan, grammar, exchange)),
            new_parser=plan.turn.parser if plan.turn else None,
            tokenizer=self.tokenizer,
            metrics=self.metrics,
            compile_seconds=compile_seconds,
        )

    def _plan(self, job: Job) -> _Plan:
        source, model = job.source, self.model
        try:
            if isinstance(source, chat.Conversation):
                turn = self.prepare(job, source)
                prompts = [tokens_of(turn, model.engine)]
                return _Plan(prompts, model.chat.vocabulary, turn.constraint, turn)
            prompts = [tokens_of(prompt, model.engine) for prompt in source]
        except engine.Refused as refused:
            raise refusals.from_refused(refused, job) from None
        constraint = job.requested.constraint if job.requested else None
        return _Plan(prompts, self.tokenizer.vocabulary(), constraint, None)

    async def _compile(
        self, job: Job, plan: _Plan, exchange: Exchange
    ) -> grammask.CompiledGrammar | None:
        if plan.constraint is None:
            return None
        try:
            return await self._grammars.get(plan.constraint, plan.vocabulary, exchange)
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
