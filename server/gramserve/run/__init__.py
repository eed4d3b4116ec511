"""The door for batch work: `gramserve run`, from a file of rows to a file of replies.

Reading order: `rows` and `folders` read the input, `tasks` makes a request of each row, `output`
keeps the replies, and `Run` here drives them.
"""

import hashlib
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

import anyio
from tqdm import tqdm

from gramserve.models import find_projector, resolve_model
from gramserve.models.gguf_files import all_parts
from gramserve.protocols.errors import RequestError
from gramserve.protocols.replies import Payload
from gramserve.run.folders import Folder
from gramserve.run.output import Origin, Output, digest, visible
from gramserve.run.rows import Input, Row, RunError
from gramserve.run.tasks import GREETING, BatchTask, SchemaTask, Task
from gramserve.runtime import Runtime
from gramserve.settings import ModelSettings

__all__ = ["BatchTask", "Input", "Run", "RunError", "SchemaTask"]

# Finished rows wait in memory for a slower one before them. With this many, no new one starts.
_WINDOW_ROWS_PER_SLOT = 64
_WINDOW_BYTES = 32 * 2**20
_ATTEMPTS = 3
_TICK_SECONDS = 0.2
_FIRST_LOG_SECONDS = 10
_LOG_SECONDS = 30

logger = logging.getLogger(__name__)


class Run:
    """Making one checks all that can be checked with no model loaded, and raises `RunError`."""

    def __init__(
        self, source: Input, output: Path, task: Task, settings: ModelSettings, max_tokens: int
    ) -> None:
        if source.path.is_dir() and not isinstance(task, SchemaTask):
            raise RunError(f"{source.path} is a folder: for its images, give --schema and --prompt")
        # A flag about a file's text shows that a file was meant.
        self._has_images = source.path.is_dir() and source == Input(source.path)
        rows = Folder(source.path) if self._has_images else source
        self.total = _survey(rows, task)
        self.failure: str | None = None  # what ended the run, when it was no row's fault
        self._task = task
        self._max_tokens = max_tokens
        self._stopping = False
        with suppress(OSError):  # there is none yet, or `Output` will say what is wrong
            if output.samefile(source.path):
                raise RunError(f"--output is the input itself, {source.path}: name another file")
        model = _model_digest(settings, self._has_images)
        origin = Origin(model, digest(task.schema), digest(task.prompt))
        with ExitStack() as on_failure:
            self._output = on_failure.enter_context(closing(Output(output, origin)))
            self._rows = iter(rows)
            self._output.resume(self._rows)
            on_failure.pop_all()
        self.summary = self._output.summary
        if 0 < self.summary.rows < self.total:
            logger.info(f"Resuming after row {self.summary.rows:,} of {self.total:,}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._output.close()

    @property
    def is_finished(self) -> bool:
        return self.summary.rows >= self.total

    def stop(self) -> None:
        """Safe in a signal handler. The rows under way are left for the next run."""
        self._stopping = True

    def answer_all(self, runtime: Runtime) -> None:
        """Returns when all rows are written, after `stop`, or with a `failure`."""
        if self._has_images and not runtime.sees_images:
            raise RunError(f"{runtime.name} cannot see images: it has no projector (see --mmproj)")
        anyio.run(self._answer_all, runtime)

    def report(self) -> Iterator[str]:
        yield from self.summary.lines()
        done, path = self.summary.rows, self._output.path
        if self.is_finished:
            yield f"Done: {done - self.summary.unanswered:,} of {done:,} rows answered, in {path}."
        else:
            yield (
                f"Stopped: {done:,} of {self.total:,} rows are in {path}."
                " Run the same command to go on."
            )

    async def _answer_all(self, runtime: Runtime) -> None:
        slots = runtime.engine.stats().parallel
        window = _Window(self._rows, self._output, _WINDOW_ROWS_PER_SLOT * slots)

        async def work(everyone: anyio.CancelScope) -> None:
            try:
                while taken := await window.take():
                    place, row = taken
                    record = self._task.record(row, await self._answer(row, runtime))
                    window.put(place, self._output.line(row, record))
            except (RequestError, RunError, OSError) as error:
                self._fail(error)
                everyone.cancel()

        try:
            await self._task.try_out(runtime)
        except RequestError as error:
            self._fail(error)
            return
        async with anyio.create_task_group() as everyone:
            everyone.start_soon(self._watch, window, slots, everyone.cancel_scope)
            async with anyio.create_task_group() as workers:
                # Twice the engine's slots, so that it never waits for the next prompt.
                for _ in range(2 * slots):
                    workers.start_soon(work, everyone.cancel_scope)
            everyone.cancel_scope.cancel()

    async def _answer(self, row: Row, runtime: Runtime) -> Payload | RequestError:
        """Returns an error that is the row's fault, and raises one that is the engine's.

        A failure inside the engine is the row's only if it comes back each time, while the
        engine still answers another prompt. Such a row must not block all later runs.
        """
        attempts = 0
        while True:
            attempts += 1
            try:
                return await self._task.call(row).reply(runtime, self._max_tokens)
            except RequestError as error:
                if error.status < 500 and error.code != "client_too_slow":
                    return error
                await GREETING.reply(runtime, max_tokens=1)
                if attempts == _ATTEMPTS:
                    return error

    def _fail(self, error: RequestError | RunError | OSError) -> None:
        cause = str(error)
        if isinstance(error, OSError):
            cause = f"cannot write {self._output.path}: {error.strerror}"
        self.failure = self.failure or cause

    async def _watch(self, window: "_Window", slots: int, everyone: anyio.CancelScope) -> None:
        """Shows progress: as a bar on a terminal, and otherwise as a line now and then."""
        began, before = time.monotonic(), self.summary.rows
        next_log = began + _FIRST_LOG_SECONDS
        with tqdm(total=self.total, initial=before, unit="row", smoothing=0, disable=None) as bar:
            try:
                while not self._stopping:
                    await anyio.sleep(_TICK_SECONDS)
                    done, now = self.summary.rows + len(window), time.monotonic()
                    status = f"{self.summary.unanswered:,} unanswered"
                    bar.n = done
                    bar.set_postfix_str(status)
                    if bar.disable and now >= next_log:
                        if done - before >= slots:  # the first rows finish together
                            left = (self.total - done) * (now - began) / (done - before)
                            status += f", {tqdm.format_interval(left)} left"
                        logger.info(f"{done:,} of {self.total:,} rows, {status}")
                        next_log = now + _LOG_SECONDS
            finally:
                bar.n = self.summary.rows
                bar.set_postfix_str(f"{self.summary.unanswered:,} unanswered")
        everyone.cancel()


class _Window:
    """Hands out rows, and writes their lines in the same order, however they finish."""

    def __init__(self, rows: Iterator[Row], output: Output, most: int) -> None:
        self._rows = enumerate(rows, output.summary.rows)
        self._output = output
        self._most = most
        self._lines: dict[int, bytes] = {}
        self._bytes = 0
        self._moved = anyio.Event()

    def __len__(self) -> int:
        return len(self._lines)

    async def take(self) -> tuple[int, Row] | None:
        await anyio.lowlevel.checkpoint()  # a row with an error waits for nothing else
        while len(self._lines) >= self._most or self._bytes >= _WINDOW_BYTES:
            await self._moved.wait()
        return next(self._rows, None)

    def put(self, place: int, line: bytes) -> None:
        self._lines[place] = line
        self._bytes += len(line)
        while due := self._lines.pop(self._output.summary.rows, None):
            self._output.write(due)
            self._bytes -= len(due)
            self._moved.set()
            self._moved = anyio.Event()


def _survey(source: Input | Folder, task: Task) -> int:
    """Counts the rows. Bad ones are told of now, while it is cheap to mend them."""
    total, bad, first = 0, 0, ""
    for row in source:
        total += 1
        try:
            task.check(row)
        except RequestError as error:
            bad += 1
            first = first or visible(f"Line {row.line}: {error.message}", 500)
    if not total:
        raise RunError(f"{source.path} has no rows")
    if bad == total:
        raise RunError(f"no row of {source.path} can be used. {first}")
    if bad:
        logger.warning(f"{bad:,} of {total:,} rows cannot be used. {first}")
    return total


def _model_digest(settings: ModelSettings, has_images: bool) -> str:
    """By the files' contents, since one model has many names, and a name can change its model."""
    first = resolve_model(settings.model)
    files = [*map(first.with_name, all_parts(first.name)), *filter(None, [settings.chat_template])]
    if has_images or settings.mmproj:
        files += filter(None, [find_projector(first, settings.mmproj)])
    digests = []
    for path in *files, *settings.lora.values():
        try:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise RunError(f"cannot read {path}: {error.strerror}") from None
    return digest([digests, settings.tool_dialect, *settings.lora])
