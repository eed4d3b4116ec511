"""A cache for the whole process, which saves a grammar time but none of its budget."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from grammask.limits import prepaid, running_meter

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

MOST_BYTES = 16 << 20


class Memo(Generic[Key, Value]):
    """`memo[key]` is `make(key)`. Each grammar pays `price(key)` once: its work, and its bytes.

    It is bounded by size, since one class of characters can weigh megabytes, and starts afresh
    when full.
    """

    def __init__(
        self, make: Callable[[Key], Value], price: Callable[[Key], tuple[int, int]]
    ) -> None:
        self._make, self._price = make, price
        self._values: dict[Key, Value] = {}
        self._kept_bytes = 0

    def __len__(self) -> int:
        return len(self._values)

    def clear(self) -> None:
        self._values, self._kept_bytes = {}, 0

    def __getitem__(self, key: Key) -> Value:
        meter = running_meter()
        if meter is None:
            return self._shared(key)
        paid_for = meter.arena.table(self)
        value: Value | None = paid_for.get(key)
        if value is None:
            meter.charge(*self._price(key))
            value = paid_for[key] = self._shared(key)
        return value

    def _shared(self, key: Key) -> Value:
        value = self._values.get(key)
        if value is None:
            value = prepaid(self._make, key)
            if self._kept_bytes > MOST_BYTES:
                self.clear()
            self._kept_bytes += self._price(key)[1]
            value = self._values.setdefault(key, value)
        return value
