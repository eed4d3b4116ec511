"""Reads text that arrives in pieces as if it were all there.

Each reading method is a generator, which yields whenever it needs more text. Nothing is looked at
twice but a held-back tail, which is shorter than the longest marker.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

T = TypeVar("T")
Waiting = Generator[None, None, T]


class Markers:
    """Texts to watch for. None of them may be in the middle of another."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted(filter(None, texts))

    def __bool__(self) -> bool:
        return bool(self._sorted)

    def __contains__(self, text: str) -> bool:
        return self._next_from(text) == text != ""

    def begin_with(self, text: str) -> bool:
        return self._next_from(text).startswith(text)

    def split(self, text: str) -> tuple[str, str]:
        """The text that cannot be part of a marker, and the tail that may be or is one."""
        start = 0
        while not self.begin_with(text[start:]):
            start += 1
        return text[:start], text[start:]

    def _next_from(self, text: str) -> str:
        index = bisect_left(self._sorted, text)
        return self._sorted[index] if index < len(self._sorted) else ""


class Cursor:
    def __init__(self) -> None:
        self._unread: deque[str] = deque()
        self._added = 0
        self._ended = False

    @property
    def position(self) -> int:
        """How many characters have been read."""
        return self._added - len(self._unread)

    def add(self, text: str) -> None:
        self._added += len(text)
        self._unread.extend(text)

    def end(self) -> None:
        self._ended = True

    def put_back(self, text: str) -> None:
        self._unread.extendleft(reversed(text))

    def character(self) -> Waiting[str]:
        """The next character, or "" at the end."""
        while not self._unread:
            if self._ended:
                return ""
            yield
        return self._unread.popleft()

    def take(self, markers: Markers) -> Waiting[str]:
        """The marker that comes next. If there is none, "", and nothing is read."""
        held = ""
        while markers and (character := (yield from self.character())):
            held += character
            if held in markers:
                return held
            if not markers.begin_with(held):
                break
        self.put_back(held)
        return ""

    def until(self, markers: Markers, emit: Callable[[str], None]) -> Waiting[str]:
        """Emit the text before the first marker, and return that marker, or "" at the end."""
        held = ""
        while character := (yield from self.character()):
            text, held = markers.split(held + character)
            emit(text)
            if held in markers:
                return held
        emit(held)
        return ""
