"""A cache for the whole process, bounded by size: one class of characters can weigh megabytes."""

from collections.abc import Callable, Hashable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

MOST_BYTES = 16 << 20


class Memo(dict[Key, Value]):
    """`memo[key]` is `make(key)`. It starts afresh when full, so that a hit is one look-up."""

    def __init__(self, make: Callable[[Key], Value], weigh: Callable[[Key], int]) -> None:
        self._make, self._weigh = make, weigh
        self._kept_bytes = 0

    def clear(self) -> None:
        super().clear()
        self._kept_bytes = 0

    def __missing__(self, key: Key) -> Value:
        value = self._make(key)
        if self._kept_bytes > MOST_BYTES:
            self.clear()
        self._kept_bytes += self._weigh(key)
        return self.setdefault(key, value)
