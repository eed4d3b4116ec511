"""What runs of tokens have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

SALT = 2**22  # more than any vocabulary has


@dataclass(frozen=True, eq=False)
class Prefix:
    """The tokens of a state that is, or could be, saved outside the KV pool."""

    tokens: list[int]
    rewinds: bool  # if not, it serves only the prompts that start with all of it

    def gives(self, tokens: list[int]) -> int:
        """How many of `tokens` would need no evaluating after this state was restored."""
        length = common_prefix(self.tokens, tokens)
        return length if self.rewinds or length == len(self.tokens) else 0


def salted(tokens: list[int], adapter: int) -> list[int]:
    """As the caches know them. An adapter changes every cell, so its prefixes are its own."""
    return [tokens[0] + adapter * SALT, *tokens[1:]] if adapter and tokens else tokens


def common_prefix(a: Sequence[int], b: Sequence[int]) -> int:
    """By bisection, so that the comparing is done in C."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        if a[low:middle] == b[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def cells_for(lists: list[list[int]]) -> int:
    """The cells that these take, if all that they can share is shared."""
    lists = sorted(lists)  # then each shares the most with its neighbour
    return sum(map(len, lists)) - sum(map(common_prefix, lists, lists[1:]))
