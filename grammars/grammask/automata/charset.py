"""Sets of code points, as the sorted boundaries of their half-open ranges."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator

from grammask.limits import spend
from grammask.memo import Memo

CharSet = tuple[int, ...]
Blocks = tuple[tuple[CharSet, tuple[int, ...]], ...]

EVERY_CHAR: CharSet = (0, 0xD800, 0xE000, 0x110000)  # surrogates have no UTF-8


def span(first: int, last: int) -> CharSet:
    return (first, last + 1)


def of(text: str) -> CharSet:
    return union(span(ord(char), ord(char)) for char in text)


def ranges(chars: CharSet) -> Iterator[tuple[int, int]]:
    """Each range's first and last code point."""
    return ((chars[i], chars[i + 1] - 1) for i in range(0, len(chars), 2))


def ranges_within(chars: CharSet, first: int, last: int) -> Iterator[tuple[int, int]]:
    """Its ranges, cut to one range."""
    for index in range(bisect_right(chars, first) & ~1, bisect_right(chars, last), 2):
        yield max(chars[index], first), min(chars[index + 1] - 1, last)


def is_within(chars: CharSet, others: CharSet) -> bool:
    starts = ((bisect_right(others, first), last) for first, last in ranges(chars))
    return all(index % 2 and last < others[index] for index, last in starts)


def size(chars: CharSet) -> int:
    return sum(chars[1::2]) - sum(chars[::2])


def contains(chars: CharSet, code: int) -> bool:
    return bisect_right(chars, code) % 2 == 1


def union(sets: Iterable[CharSet]) -> CharSet:
    merged: list[int] = []
    for first, last in sorted(each for chars in sets for each in ranges(chars)):
        if merged and first <= merged[-1]:
            merged[-1] = max(merged[-1], last + 1)
        else:
            merged += (first, last + 1)
    return tuple(merged)


def intersection(left: CharSet, right: CharSet) -> CharSet:
    return next((block for block, owners in partition((left, right)) if owners == (0, 1)), ())


def difference(left: CharSet, right: CharSet) -> CharSet:
    return next((block for block, owners in partition((left, right)) if owners == (0,)), ())


def complement(chars: CharSet) -> CharSet:
    return difference(EVERY_CHAR, chars)


def partition(sets: tuple[CharSet, ...]) -> Blocks:
    """Cuts overlapping sets into disjoint blocks, each with the indexes of the sets it is in."""
    return _partitions[sets] if len(sets) <= 16 else _partition(sets)


def _partition(sets: tuple[CharSet, ...]) -> Blocks:
    toggles: defaultdict[int, list[int]] = defaultdict(list)
    for index, chars in enumerate(sets):
        for boundary in chars:
            toggles[boundary].append(index)

    blocks: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    inside: set[int] = set()
    start = 0
    for boundary in sorted(toggles):
        if inside:
            spend(1 + len(inside) // 8)
            blocks[tuple(sorted(inside))] += (start, boundary)
        inside.symmetric_difference_update(toggles[boundary])
        start = boundary
    return tuple((tuple(block), owners) for owners, block in blocks.items())


def _partition_price(sets: tuple[CharSet, ...]) -> tuple[int, int]:
    boundaries = sum(map(len, sets))
    return boundaries, 500 + 100 * boundaries


_partitions = Memo(_partition, _partition_price)


def plainest(chars: CharSet) -> int:
    """A member that is short to write and easy to read."""
    for lowest in b"aA0 ":
        after = bisect_right(chars, lowest)
        if after % 2:
            return lowest
        if after < len(chars) and chars[after] < 0x7F:
            return chars[after]
    return chars[0]
