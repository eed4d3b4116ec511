"""The one way from a job to its events: plan the prompt, compile the constraint, submit."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import anyio

import grammask
from gramserve import chat, engine, limits
from gramserve.backend import Backend, BackendError, Sampling
from gramserve.backend.load import load_backend
from gramserve.errors import JobError, JobErrorCode, LoadError
from gramserve.models import ModelKind, find_projector, model_kind, resolve_model
from gramserve.runtime.confidence import Assessor
from gramserve.runtime.generation import Generation
from gramserve.runtime.grammar_cache import GrammarCache, GrammarKey
from gramserve.runtime.images import ImageChecker, Shown
from gramserve.runtime.job import Job, Prompts, Remark, Start
from gramserve.runtime.prompt_caches import choose_cache_bytes, open_prefix_files
from gramserve.runtime.prompts import Fitter
from gramserve.runtime.sampling_defaults import sampling_defaults
from gramserve.runtime.screening import Screening, screen
from gramserve.runtime.workers import Workers
from gramserve.settings import ModelSettings

_RETRY_SECONDS = 0.05
_MOST_NOTES = 16

logger = logging.getLogger(__name__)


class NotATextModel(LoadError):
    """The file that the settings name is one for an `Encoder`."""

    def __init__(self, name: str, kind: ModelKind, path: Path) -> None:
        super().__init__(f"{name} generates no text: it is for {kind}")
        self.name, self.kind, self.path = name, kind, path


class _Plan(NamedTuple):
    prompts: list[tuple[int, ...]]
    vocabulary: grammask.Vocabulary
    constraint: grammask.Constraint | None  # on the whole reply
    grammar_key: GrammarKey | None
    turn: chat.Turn | None  # None for plain prompts


class Runtime:
    """Owns a backend until it is closed. Start its jobs from one event loop."""

    kind: ModelKind = "text"

    def __init__(
        self,
        name: str,
        backend: Backend,
        *,
        template: chat.Sources | str | None = None,
        dialect: str | None = None,
        max_queue: int = 256,
        cache_bytes: int = 0,
        files: engine.PrefixFiles | None = None,
        reproducible: bool = False,
        adapters: Iterable[str] = (),  # the names of the backend's, in order
    ) -> None:
        self.name = name
        self.adapters = {adapter: number for number, adapter in enumerate(adapters, 1)}
        self.created = int(time.time())
        self.tokenizer = backend.tokenizer
        seed = 0 if reproducible else None
        self.sampling = replace(sampling_defaults(backend.metadata), seed=seed)
        self.workers = Workers()
        self.grammars = GrammarCache()
        self.sees_images = backend.vision is not None
        self.chat = chat.Chat(
            self.tokenizer, template, dialect, self.grammars.get_from_worker, backend.vision
        )
        _ = self.chat.vocabulary  # built on first use, which should not be a request's
        self.engine = engine.Engine(
            backend, max_queue=max_queue, cache_bytes=cache_bytes, files=files
        )
        self._backend = backend
        self._images = ImageChecker(self.sees_images)
        self._preparing = 0

    @classmethod
    def load(cls, settings: ModelSettings) -> Self:
        """Downloads and converts the model if need be. Raises `LoadError`."""
        if settings.tool_dialect not in (None, *chat.DIALECTS):
            raise LoadError(f"--tool-dialect must be one of {', '.join(chat.DIALECTS)}")
        if public_name(settings.model) in settings.lora:
            raise LoadError("--lora: an adapter needs another name than the model's")
        try:
            template = (
                chat.read_template(settings.chat_template) if settings.chat_template else None
            )
            path = resolve_model(settings.model)
            if (kind := model_kind(path)) != "text":
                raise NotATextModel(public_name(settings.model), kind, path)
            projector = find_projector(path, settings.mmproj)
            backend = load_backend(
                path,
                threads=settings.threads,
                context=settings.context,
                parallel=settings.parallel,
                gpu_layers=settings.gpu_layers,
                kv_type=settings.kv_type,
                reproducible=settings.reproducible,
                draft=_find_draft(settings.draft_model),
                adapters=list(settings.lora.values()),
                projector=projector,
                needs_projector=settings.mmproj is not None,
            )
            with ExitStack() as on_failure:
                on_failure.callback(backend.close)
                runtime = cls(
                    public_name(settings.model),
                    backend,
                    template=template,
                    dialect=settings.tool_dialect,
                    max_queue=settings.max_queue,
                    cache_bytes=choose_cache_bytes(settings, backend),
                    files=open_prefix_files(settings, backend, path, projector),
                    reproducible=settings.reproducible,
                    adapters=settings.lora,
                )
                on_failure.pop_all()
        except (BackendError, chat.ChatError) as error:
            raise LoadError(str(error)) from error
        _log_findings(runtime.chat.findings)
        return runtime

    def close(self) -> None:
        """Fail the jobs that are still open, and free the model."""
        self.engine.drain(0)
        self.engine.close()
        self._backend.close()

    async def start(self, job: Job, request_bytes: int = 0) -> Generation:
        """Raises `JobError` for all that can be known to be wrong before the first token.

        The caller must close the generation. `request_bytes` tells a large job from a small one.
        """
        if self._preparing >= limits.PREPARING:
            raise JobError("queue_full", "Too many requests are waiting. Try again shortly.")
        self._preparing += 1
        try:
            unseen: tuple[Remark, ...] = ()
            if isinstance(job.source, chat.Conversation):
                conversation, unseen = await self._with_sound_images(job.source)
                job = replace(job, source=conversation)
            before = time.monotonic()
            screening = await self._screen(job.source, request_bytes)
            compile_seconds = time.monotonic() - before
            plan = await self.workers.run(lambda: self._plan(job, screening), request_bytes)
            before = time.monotonic()
            grammar = await self._compile(job, plan)
            compile_seconds += time.monotonic() - before
            with ExitStack() as cleanup:
                cleanup.callback(self.grammars.trim)
                streams = await self.workers.run(
                    lambda: self._submit(job, plan, grammar, cleanup.callback), request_bytes
                )
                echoes: list[str] = []
                if job.echo and isinstance(source := job.source, Prompts):  # their ids are checked
                    echoes = await self.workers.run(
                        lambda: list(map(self._text, source.each)), request_bytes
                    )
                warnings = _placed(grammar.warnings if grammar else (), job, plan.turn)
                start = Start(
                    job.model if job.model in self.adapters else self.name,
                    int(time.time()),
                    len(streams) * job.n,
                    sum(map(len, plan.prompts)),
                    (*unseen, *screening.left_out.values(), *warnings),
                    _placed(_few(grammar.notes) if grammar else (), job, plan.turn),
                    job.sampling.over(self.sampling),
                )
                assessor = None
                if grammar and job.confidence:
                    assessor = Assessor(
                        job, plan.turn, grammar, plan.vocabulary, self.engine, self._adapter(job)
                    )
                return Generation(
                    job,
                    start,
                    streams,
                    echoes,
                    plan.turn,
                    None if self.sampling.seed is None else job.sampling.over(self.sampling).seed,
                    assessor,
                    self.tokenizer,
                    compile_seconds,
                    cleanup.pop_all(),
                )
        finally:
            self._preparing -= 1

    async def start_in_turn(self, job: Job) -> Generation:
        """Like `start`, for a caller who would rather wait than be told that the queue is full."""
        while True:
            try:
                return await self.start(job)
            except JobError as error:
                if error.code != "queue_full":
                    raise
            await anyio.sleep(_RETRY_SECONDS)

    async def count_tokens(self, conversation: chat.Conversation, request_bytes: int = 0) -> int:
        """The length of the prompt, whether or not it would fit. Raises `JobError`."""
        turn = await self.turn(conversation, request_bytes)
        return await self.workers.run(lambda: len(self._healed(turn)), request_bytes)

    async def turn(self, conversation: chat.Conversation, request_bytes: int = 0) -> chat.Turn:
        """The one that a job would be given. Raises `JobError`."""
        conversation, _ = await self._with_sound_images(conversation)
        screening = await self._screen(conversation, request_bytes)
        with screening.applied_to(conversation) as usable:
            return await self.workers.run(
                lambda: self._fitter.turn(self.chat, usable, None), request_bytes
            )

    @property
    def _fitter(self) -> Fitter:
        return Fitter(self.tokenizer, self.engine.context_size)

    async def _with_sound_images(self, conversation: chat.Conversation) -> Shown:
        if not conversation.images:
            return Shown(conversation)
        # However small the request, its pixels make it a large one.
        return await self.workers.run(lambda: self._images.shown(conversation), limits.BODY_BYTES)

    async def _screen(self, source: chat.Conversation | Prompts, request_bytes: int) -> Screening:
        if isinstance(source, Prompts):
            return Screening({})
        return await screen(source, self.chat, self.grammars, self.workers, request_bytes)

    def _healed(self, turn: chat.Turn) -> tuple[int, ...]:
        """Without a prefill's last space, which belongs to the next word. Alone, it derails."""
        is_lone = turn.prefill.endswith(" ") and self.tokenizer.piece(turn.tokens[-1]) == b" "
        return turn.tokens[:-1] if is_lone else turn.tokens

    def _plan(self, job: Job, screening: Screening) -> _Plan:
        if isinstance(job.source, chat.Conversation):
            with screening.applied_to(job.source) as usable:
                turn = self._fitter.turn(self.chat, usable, job.max_tokens)
            tokens = self._fitter.tokens(turn)
            # A forced ending, which may have to come at once, would not bring the space.
            prompts = [tokens if job.on_limit == "close" else self._healed(turn)]
            vocabulary, constraint = self.chat.vocabulary, turn.constraint
        else:
            turn = None
            prompts = list(map(self._fitter.tokens, job.source.each))
            vocabulary, constraint = self.tokenizer.vocabulary(), job.source.constraint
        _check_preserved(job.preserved_tokens, vocabulary)
        key = GrammarKey.of(constraint, vocabulary) if constraint else None
        return _Plan(prompts, vocabulary, constraint, key, turn)

    async def _compile(self, job: Job, plan: _Plan) -> grammask.CompiledGrammar | None:
        if plan.constraint is None or plan.grammar_key is None:
            return None
        try:
            return await self.grammars.get(plan.grammar_key, plan.constraint)
        except grammask.ConstraintError as error:
            part, index = _part_at_fault(error.constraint, job, plan.turn)
            raise JobError(_code(error), str(error), part, index, error.location) from None

    def _submit(
        self,
        job: Job,
        plan: _Plan,
        grammar: grammask.CompiledGrammar | None,
        at_close: Callable[[Callable[[], None]], object],
    ) -> list[engine.Stream]:
        streams = []
        for prompt in plan.prompts:
            request = engine.Request(
                prompt=prompt,
                vocabulary=plan.vocabulary,
                grammar=grammar,
                sampling=self._sampling(job, plan.vocabulary),
                tiles=plan.turn.tiles if plan.turn else {},
                adapter=self._adapter(job),
                n=job.n,
                max_tokens=job.max_tokens,
                stop=job.stop,
                stop_tokens=frozenset(job.stop_tokens),
                prefill=plan.turn.prefill if plan.turn else "",
                owes_space=bool(plan.turn and len(prompt) < len(plan.turn.tokens)),
                on_limit=job.on_limit,
                logprobs=job.logprobs,
                echo=job.echo and job.logprobs is not None,
                thinking=_thinking(job, plan.turn),
                trace=job.trace,
                scores=job.confidence,
            )
            streams.append(self.engine.submit(request))
            at_close(streams[-1].cancel)
        return streams

    def _adapter(self, job: Job) -> int:
        return self.adapters.get(job.model, 0)

    def _sampling(self, job: Job, vocabulary: grammask.Vocabulary) -> Sampling:
        sampling = job.sampling.over(self.sampling)
        if not job.ignore_eos:
            return sampling
        # As in llama-server. A text that its constraint has completed ends with no sampling.
        bans = dict.fromkeys(set(vocabulary.eos_ids) - set(job.stop_tokens), -math.inf)
        return replace(sampling, logit_bias={**sampling.logit_bias, **bans})

    def _text(self, prompt: str | list[int]) -> str:
        if isinstance(prompt, str):
            return prompt
        return b"".join(map(self.tokenizer.piece, prompt)).decode(errors="replace")


def public_name(spec: str) -> str:
    """A repository's name in full, but no more of a path than its last part."""
    path = Path(spec).expanduser()
    return path.absolute().name if path.exists() else spec


def _log_findings(findings: chat.Findings) -> None:
    level = logging.WARNING if findings.round_trip is False else logging.INFO
    logger.log(level, "Tool dialect: %s (%s)", findings.dialect.name, findings.reason)
    if findings.dialect.reasoning:
        default = "on" if findings.thinks_by_default else "off"
        logger.info("Thinking: %s where a request does not say, as the template has it", default)


def _thinking(job: Job, turn: chat.Turn | None) -> engine.Thinking | None:
    if not (turn and turn.thinking and isinstance(job.source, chat.Conversation)):
        return None
    marks, budget = turn.thinking, job.source.thinking_limit
    return engine.Thinking(
        marks.opening, marks.closing, turn.in_thinking, budget, marks.closes_on_new_line
    )


def _check_preserved(tokens: Sequence[str], vocabulary: grammask.Vocabulary) -> None:
    for text in tokens:
        token = vocabulary.special_tokens.get(text)
        if token is not None and not vocabulary.pieces[token]:
            cause = f"{text} is a control token, which is never written into a reply"
            raise JobError("unsupported_parameter", cause, "preserved_tokens")


def _code(error: grammask.ConstraintError) -> JobErrorCode:
    if isinstance(error, grammask.TooComplex):
        return "constraint_too_complex"
    if isinstance(error, grammask.Unsatisfiable):
        return "constraint_unsatisfiable"
    return "invalid_constraint"


def _placed(
    remarks: Sequence[grammask.Remark], job: Job, turn: chat.Turn | None
) -> tuple[Remark, ...]:
    pieces = {id(each.constraint): each.constraint for each in remarks}
    parts = {key: _part_at_fault(piece, job, turn) for key, piece in pieces.items()}
    return tuple(Remark(r.message, *parts[id(r.constraint)], r.location) for r in remarks)


def _few(notes: Sequence[grammask.Remark]) -> list[grammask.Remark]:
    """Each message at its first place. Tools made from OpenAPI have the same note on every key."""
    first: dict[str, grammask.Remark] = {}
    for note in notes:
        first.setdefault(note.message, note)
    return list(first.values())[:_MOST_NOTES]


def _part_at_fault(
    piece: grammask.Constraint | grammask.Trigger | None, job: Job, turn: chat.Turn | None
) -> tuple[str, int | None]:
    """The part of the job that a piece of the whole reply's constraint came from."""
    source = job.source
    if isinstance(source.constraint, grammask.Lazy) and piece in source.constraint.triggers:
        return "triggers", source.constraint.triggers.index(piece)
    if turn and isinstance(source, chat.Conversation) and (name := turn.tool_at_fault(piece)):
        return "tools", [tool.name for tool in source.tools].index(name)
    if source.constraint is None:
        return "tools", None
    return "triggers" if isinstance(piece, grammask.Lazy) else "constraint", None


def _find_draft(name: str | None) -> Path | Literal["self"] | None:
    if name == "self":
        return "self"
    return resolve_model(name) if name else None
