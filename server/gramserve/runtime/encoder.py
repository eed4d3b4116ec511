"""A loaded embedding model or reranker, which generates nothing and so needs no scheduler."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Self

import numpy as np

from gramserve import limits
from gramserve.backend import BackendError
from gramserve.backend.load import load_pooling_backend
from gramserve.backend.pooling import PoolingBackend, Rows, Tokens
from gramserve.errors import JobError, LoadError
from gramserve.models import ModelKind
from gramserve.runtime.batcher import Batcher, Encoded
from gramserve.runtime.encoder_jobs import EmbedJob, Framer, RerankJob
from gramserve.runtime.runtime import NotATextModel, Runtime
from gramserve.runtime.workers import Workers
from gramserve.settings import ModelSettings

ENCODER_SETTINGS = {"model", "threads", "context", "gpu_layers", "reproducible", "max_queue"}

logger = logging.getLogger(__name__)


class Encoder:
    """Owns a backend until it is closed. Run its jobs from one event loop."""

    def __init__(
        self, name: str, kind: ModelKind, backend: PoolingBackend, *, max_queue: int = 256
    ) -> None:
        self.name = name
        self.kind = kind
        self.created = int(time.time())
        self.tokenizer = backend.tokenizer
        self.ending = () if backend.frame.texts else backend.frame.tokens[-1]  # such as [SEP]
        self.workers = Workers()
        self.engine = Batcher(backend.context)
        self._backend = backend
        self._framer = Framer(backend.tokenizer, backend.frame, backend.context.size)
        self._max_queue = max_queue
        self._open = 0

    @classmethod
    def load(cls, name: str, kind: ModelKind, path: Path, settings: ModelSettings) -> Self:
        if settings.lora:
            raise LoadError(f"--lora is only for models that generate text, and {name} does not")
        for setting, field in ModelSettings.model_fields.items():
            if setting not in ENCODER_SETTINGS and getattr(settings, setting) != field.default:
                flag = setting.replace("_", "-")
                logger.warning("--%s has no effect: this model generates no text.", flag)
        try:
            backend = load_pooling_backend(
                path,
                ranks=kind == "reranking",
                threads=settings.threads,
                context=settings.context,
                gpu_layers=settings.gpu_layers,
                reproducible=settings.reproducible,
            )
        except BackendError as error:
            raise LoadError(str(error)) from error
        return cls(name, kind, backend, max_queue=settings.max_queue)

    def close(self) -> None:
        """Fail the jobs that are still open, and free the model."""
        self.engine.close()
        self._backend.close()

    async def run(self, job: EmbedJob | RerankJob, request_bytes: int | None = None) -> Encoded:
        """A row for each text: its vector, of length 1, or its score. Raises `JobError`.

        A job that came in no request is this process's own, and no limit on size or queue applies.
        """
        is_limited = request_bytes is not None
        if is_limited and self._open >= self._max_queue:
            raise JobError("queue_full", "Too many requests are waiting. Try again shortly.")
        self._open += 1
        try:
            inputs = await self.workers.read(
                lambda: self._inputs(job, is_limited), request_bytes or 0
            )
            encoded = await asyncio.wrap_future(self.engine.submit(inputs))
        finally:
            self._open -= 1
        if isinstance(job, RerankJob):
            return encoded
        return encoded._replace(rows=_normalized(encoded.rows[:, : job.dimensions]))

    def _inputs(self, job: EmbedJob | RerankJob, is_limited: bool) -> list[Tokens]:
        width = self._backend.context.width
        if isinstance(job, EmbedJob) and (job.dimensions or 0) > width:
            raise JobError("invalid_value", f"this model's vectors have {width}", "dimensions")
        if is_limited and len(job.texts) > limits.INPUTS:
            raise JobError("invalid_value", f"a request holds up to {limits.INPUTS} texts", "texts")
        inputs, total = [], 0
        try:
            for tokens in self._framer.inputs(job):
                inputs.append(np.array(tokens, np.int32))
                total += len(tokens)
                if is_limited and total > limits.INPUT_TOKENS:
                    cause = f"a request holds up to {limits.INPUT_TOKENS} tokens in all"
                    raise JobError("invalid_value", cause, "texts")
        except BackendError:  # the tokenizer's only complaint
            raise JobError("unavailable", "The model has been closed.") from None
        return inputs


def load_model(settings: ModelSettings) -> Runtime | Encoder:
    """Whichever kind of model the settings name. Raises `LoadError`."""
    try:
        return Runtime.load(settings)
    except NotATextModel as other:
        name, kind, path = other.name, other.kind, other.path
    return Encoder.load(name, kind, path, settings)


def _normalized(rows: Rows) -> Rows:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    scales = 1 / np.where(lengths, lengths, 1)
    return rows * scales.astype(np.float32)[:, None]
