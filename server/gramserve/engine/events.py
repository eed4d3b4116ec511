"""What the engine tells other threads: each request's stream of events, and its own counts.

Each of a request's `n` choices yields an `Echo` if asked, any number of `Delta`s, then one
`Finish`; choices interleave. A `Failure` ends the whole stream at once.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from gramserve.errors import JobErrorCode

# free: sampled with no constraint in force. sampled: under the mask. forced: appended with no
# sampling. drafted: sampled, and equal to a guess that the model had already evaluated.
TokenKind = Literal["free", "sampled", "forced", "drafted"]

# With this many events unread, a request gives up its slots until its reader has caught up.
MAX_BACKLOG = 512


@dataclass(frozen=True, slots=True)
class Candidate:
    """A token, with the model's own log-probability: before mask, bias and temperature."""

    id: int
    piece: bytes
    logprob: float


@dataclass(frozen=True, slots=True)
class Token:
    """One token of a reply, reported when the request asks for logprobs or a trace."""

    id: int
    piece: bytes  # may hold part of a character
    kind: TokenKind
    logprob: float | None = None  # with logprobs: always; with a trace: unless forced
    top: tuple[Candidate, ...] = ()  # with logprobs: the likeliest tokens, best first
    wanted: Candidate | None = None  # with a trace: the model's favourite, if the mask refused it
    trigger: bool = False  # with a trace: free text ended, and a constraint began, in this token


@dataclass(frozen=True, slots=True)
class PromptToken:
    piece: bytes  # a special token is spelled out
    logprob: float | None = None  # nothing predicts the first one
    top: tuple[Candidate, ...] = ()


class Alternative(NamedTuple):
    piece: bytes  # empty for end-of-text
    probability: float  # the model's own: before mask, bias and temperature
    allowed: bool


@dataclass(frozen=True, slots=True)
class Score:
    """What the model would have written at one position, and what the constraint allowed."""

    position: int  # counted from the start of the prompt
    taken: float  # the probability of the token that stands there
    allowed: float  # that of all allowed tokens together
    alternatives: tuple[Alternative, ...]  # the likeliest, the likeliest allowed, and the one taken


@dataclass(frozen=True, slots=True)
class Echo:
    choice: int
    tokens: tuple[PromptToken, ...]


@dataclass(frozen=True, slots=True)
class Delta:
    """More of a reply: whole characters, and no part of a stop string that ends it."""

    choice: int
    text: str
    tokens: tuple[Token, ...] = ()  # those that begin in `text`; end-of-text only with `echo`


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int  # of the prompt, not evaluated for this choice
    completion_tokens: int  # forced + drafted + sampled; end-of-text is not counted
    forced_tokens: int
    drafted_tokens: int
    sampled_tokens: int  # free ones too


@dataclass(frozen=True, slots=True)
class Timings:
    """Consecutive stretches of wall-clock time."""

    queue_seconds: float  # until the choice got a slot
    prompt_seconds: float  # then until the prompt was evaluated
    completion_seconds: float  # then until the end


@dataclass(frozen=True, slots=True)
class Finish:
    choice: int
    reason: Literal["stop", "length"]
    usage: Usage
    timings: Timings
    stop_string: str | None = None
    tokens: tuple[int, ...] = ()  # with scores: the prompt's, and then the reply's
    scores: tuple[Score, ...] = ()


@dataclass(frozen=True, slots=True)
class Failure:
    code: JobErrorCode
    message: str


Event = Echo | Delta | Finish | Failure


class Stream:
    """Read it once with `async for`, and call `cancel` in a `finally`."""

    def __init__(self, choices: int) -> None:
        self.ended = False  # nothing more will be put
        self.backed_up = False
        self._unfinished = choices
        self._events: deque[Event] = deque()
        self._last_read = time.monotonic()
        self._lock = threading.Lock()
        self._wake_reader: Callable[[], object] | None = None

    async def __aiter__(self) -> AsyncIterator[Event]:
        ready = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, ready.set)
        try:
            while True:
                self._last_read = time.monotonic()
                with self._lock:
                    event = self._events.popleft() if self._events else None
                    if event is None:
                        if self.ended:
                            return
                        self.backed_up = False
                        ready.clear()
                        self._wake_reader = wake
                if event is None:
                    await ready.wait()
                else:
                    yield event
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Give up the request. Safe on any thread, and harmless after the end."""
        with self._lock:
            self.ended = True
            self._wake()

    def put(self, event: Event) -> None:
        with self._lock:
            if self.ended:
                return
            self._events.append(event)
            self.backed_up |= len(self._events) >= MAX_BACKLOG
            self._unfinished -= isinstance(event, Finish)
            self.ended = isinstance(event, Failure) or not self._unfinished
            self._wake()

    @property
    def seconds_unread(self) -> float:
        return time.monotonic() - self._last_read

    def _wake(self) -> None:
        if self._wake_reader:
            with suppress(RuntimeError):  # its loop has closed
                self._wake_reader()
            self._wake_reader = None


@dataclass
class Stats:
    """Gauges, then totals since the start."""

    waiting: int = 0  # choices
    running: int = 0
    cached_prefixes: int = 0
    parallel: int = 0
    ram_prefixes: int = 0
    ram_bytes: int = 0
    disk_prefixes: int = 0
    disk_bytes: int = 0

    prompt_tokens: int = 0
    cached_tokens: int = 0
    ram_tokens: int = 0  # that a saved state gave, beyond what the pool had
    disk_tokens: int = 0
    forced_tokens: int = 0
    drafted_tokens: int = 0
    sampled_tokens: int = 0
    rejected_drafts: int = 0
    preemptions: int = 0
    evictions: int = 0
    steps: int = 0
    step_seconds: float = 0.0  # includes the next three
    decode_seconds: float = 0.0
    mask_seconds: float = 0.0
    copy_seconds: float = 0.0  # saving and restoring states

    def count(self, kind: TokenKind) -> None:
        if kind == "forced":
            self.forced_tokens += 1
        elif kind == "drafted":
            self.drafted_tokens += 1
        else:
            self.sampled_tokens += 1
