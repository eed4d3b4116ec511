"""One choice of one request, from its submission to its last event."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import grammask
from gramserve.backend.interface import NoTokenAllowed
from gramserve.engine.events import Delta, Echo, Failure, Finish, Stream, Timings, Usage
from gramserve.engine.prefixes import salted
from gramserve.engine.reply import Reply
from gramserve.engine.request import Request

logger = logging.getLogger(__name__)


class Sequence:
    def __init__(self, request: Request, choice: int, stream: Stream) -> None:
        self.request = request
        self.choice = choice
        self.stream = stream
        self.reply: Reply | None = None  # from its first turn on
        self.busy = False  # its grammar is still at work on another thread
        self.cached_tokens: int | None = None
        self.submitted_at = time.perf_counter()
        self.started_at = 0.0
        self.prompt_done_at: float | None = None

    @property
    def done(self) -> bool:
        return not self.busy and (self.stream.ended or bool(self.reply and self.reply.finished))

    @property
    def cache_key(self) -> list[int]:
        return salted(self.reply.tokens, self.request.adapter) if self.reply else []

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """Turns an exception into the failure of this request alone."""
        try:
            yield
        except grammask.TooComplex as error:
            self.stream.put(Failure("constraint_too_complex", str(error)))
        except NoTokenAllowed as error:
            self.stream.put(Failure("no_token_allowed", str(error)))
        except Exception as error:
            logger.exception("a request failed")
            self.stream.put(Failure("internal_error", f"Generation failed: {error}"))

    def publish(self) -> None:
        """Send the reply's new text, and its end if that has come."""
        if self.reply is None or self.busy:
            return
        reply = self.reply
        if len(reply.echo) == len(self.request.prompt):
            self.prompt_done_at = self.prompt_done_at or time.perf_counter()
            self.stream.put(Echo(self.choice, tuple(reply.echo)))
            reply.echo.clear()
        text, tokens = reply.text.take()
        if text or tokens:
            self.stream.put(Delta(self.choice, text, tokens))
        if reply.reason and reply.finished:
            scores = reply.scorer.scores
            self.stream.put(
                Finish(
                    self.choice,
                    reply.reason,
                    self._usage(reply),
                    self._timings(),
                    reply.text.stop_string,
                    tokens=tuple(reply.tokens) if scores else (),
                    scores=scores,
                )
            )

    def close(self) -> None:
        self.publish()
        if self.reply:
            self.reply.close()

    def _usage(self, reply: Reply) -> Usage:
        return Usage(
            prompt_tokens=len(self.request.prompt),
            cached_tokens=self.cached_tokens or 0,
            completion_tokens=reply.counts.total(),
            forced_tokens=reply.counts["forced"],
            drafted_tokens=reply.counts["drafted"],
            sampled_tokens=reply.counts["sampled"],
        )

    def _timings(self) -> Timings:
        prompt_done_at = self.prompt_done_at or self.started_at
        return Timings(
            queue_seconds=self.started_at - self.submitted_at,
            prompt_seconds=prompt_done_at - self.started_at,
            completion_seconds=time.perf_counter() - prompt_done_at,
        )
