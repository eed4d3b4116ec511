"""Turns a reply's tokens into text that is safe to send.

Bytes are held back while they could begin a stop string or end in part of a character. A stop
string counts only outside thinking, and where the text before it satisfies the constraint. Of
those, the first to end wins, so the cut does not depend on the tokenization.
"""

from __future__ import annotations

import codecs
from bisect import bisect_right
from collections import deque
from copy import copy
from enum import Enum, auto
from operator import attrgetter
from typing import NamedTuple

import grammask
from gramserve.engine.events import Token
from gramserve.engine.request import Thinking


class Phase(Enum):
    UNDECIDED = auto()  # all so far could begin the opening marker
    THINKING = auto()
    CLOSED = auto()  # only whitespace has followed the closing marker
    ANSWERING = auto()


class ThinkingTracker:
    """A block opens only at the start of a reply; later, its marker is just text."""

    def __init__(self, thinking: Thinking | None) -> None:
        self.phase = Phase.ANSWERING
        self.answer_start = 0  # no stop string begins before this offset
        self._length = 0
        self._tail = b""  # may hold the start of a marker
        self._spent = 0
        self._budget = thinking.budget if thinking else None
        if thinking:
            self.phase = Phase.THINKING if thinking.already_open else Phase.UNDECIDED
            self._opening = thinking.opening.encode().strip()
            self._closing = thinking.closing.encode().strip()

    @property
    def over_budget(self) -> bool:
        return (
            self.phase is Phase.THINKING
            and self._budget is not None
            and self._spent >= self._budget
        )

    @property
    def is_mid_line(self) -> bool:
        return self._spent > 0 and not self._tail.endswith(b"\n")

    def is_answer(self, piece: bytes) -> bool:
        """Whether this piece, if it came next, would be outside the thought and its margins."""
        trial = copy(self)
        trial.add(piece)
        return self.phase is not Phase.THINKING and (not piece or trial.phase is Phase.ANSWERING)

    def add(self, piece: bytes) -> None:
        if self.phase is Phase.ANSWERING:
            return
        self._length += len(piece)
        self._spent += self.phase is Phase.THINKING
        text = self._tail + piece
        if self.phase is Phase.UNDECIDED:
            text = text.lstrip()
            if text.startswith(self._opening):
                self.phase, text = Phase.THINKING, text[len(self._opening) :]
            elif not self._opening.startswith(text):
                self.phase = Phase.ANSWERING
        if self.phase is Phase.THINKING:
            self.answer_start = self._length
            _, closed, after = text.partition(self._closing)
            if closed:
                self.phase, text = Phase.CLOSED, after
            else:
                text = text[-len(self._closing) :]
        if self.phase is Phase.CLOSED:
            text = text.lstrip()
            self.answer_start = self._length - len(text)
            if text:
                self.phase = Phase.ANSWERING
        self._tail = text


class Checkpoint(NamedTuple):
    """The constraint's state before a token."""

    offset: int
    piece: bytes
    matcher: grammask.Matcher


class ReplyText:
    def __init__(self, stops: tuple[str, ...], thinking: ThinkingTracker) -> None:
        self.stop_string: str | None = None
        self._stops = [stop.encode() for stop in stops if stop]
        self._thinking = thinking
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._released = 0  # the offset of `_held` in the reply
        self._held = b""
        self._searched = 0  # no stop string that ends by this offset counts
        self._checkpoints: deque[Checkpoint] = deque()
        self._reports: deque[tuple[int, Token]] = deque()
        self._ready: list[str] = []
        self._ended = False

    @property
    def mid_character(self) -> bool:
        return bool(self._decoder.getstate()[0])

    def add(self, piece: bytes, before: grammask.Matcher | None, report: Token | None) -> None:
        offset = self._released + len(self._held)
        if report:
            self._reports.append((offset, report))
        if before and self._stops:
            self._checkpoints.append(Checkpoint(offset, piece, before))
        self._held += piece
        self._thinking.add(piece)
        if not self._stops:
            self._release(len(self._held))
        elif self._thinking.phase is not Phase.UNDECIDED and not self._cut_at_stop():
            self._release(self._possible_stop())

    def end(self) -> None:
        """Release what is held. A character that never ended is dropped."""
        if self.stop_string is None and not self._cut_at_stop():
            self._release(len(self._held))
            self._ended = True

    def take(self) -> tuple[str, tuple[Token, ...]]:
        """The text released since the last call, and the tokens that begin in it."""
        text = "".join(self._ready)
        self._ready.clear()
        sent = self._released - len(self._decoder.getstate()[0])
        tokens = []
        while self._reports and (self._ended or self._reports[0][0] < sent):
            tokens.append(self._reports.popleft()[1])
        return text, tuple(tokens)

    def _cut_at_stop(self) -> bool:
        matches = []
        searched, self._searched = self._searched - self._released, self._released + len(self._held)
        for stop in self._stops:
            start = self._held.find(stop, max(self._first_stoppable(), searched - len(stop) + 1))
            while start >= 0 and not self._whole_before(self._released + start):
                start = self._held.find(stop, start + 1)
            if start >= 0:
                matches.append((start + len(stop), start, stop))
        if not matches:
            return False
        _, start, stop = min(matches)
        self._release(start)
        self.stop_string = stop.decode()
        return True

    def _possible_stop(self) -> int:
        """Where, in the held bytes, a stop string could still begin."""
        for start in range(self._first_stoppable(), len(self._held)):
            tail = self._held[start:]
            if any(len(stop) > len(tail) and stop.startswith(tail) for stop in self._stops):
                return start
        return len(self._held)

    def _first_stoppable(self) -> int:
        return max(0, self._thinking.answer_start - self._released)

    def _whole_before(self, offset: int) -> bool:
        if not self._checkpoints:
            return True
        index = bisect_right(self._checkpoints, offset, key=attrgetter("offset")) - 1
        start, piece, matcher = self._checkpoints[index]
        trial = matcher.copy()
        return trial.advance_bytes(piece[: offset - start]) and trial.can_end()

    def _release(self, count: int) -> None:
        self._ready.append(self._decoder.decode(self._held[:count]))
        self._held = self._held[count:]
        self._released += count
        while len(self._checkpoints) > 1 and self._checkpoints[1].offset <= self._released:
            self._checkpoints.popleft()
