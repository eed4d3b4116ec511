"""The punctuation that arrays and objects have in common."""

from collections.abc import Iterable

from grammask.automata.symbols import Alternatives, Derivation, Rule
from grammask.limits import own
from grammask.schema.writing.notation import Brackets


def opening(brackets: Brackets, is_whole: bool, entries: Rule) -> Alternatives:
    """A whole container. `entries` is an item or member, and all that follows it."""
    return [
        *([brackets.empty] if is_whole else []),
        *([(*brackets.open, entries)] if entries.alternatives else []),
    ]


class Rest(Rule):
    """What follows an item or member."""

    def __init__(self, brackets: Brackets, is_whole: bool, entries: Rule) -> None:
        self._brackets, self._is_whole, self._entries = brackets, is_whole, entries
        own(self)

    def expand(self) -> Alternatives:
        return [
            *([self._brackets.close] if self._is_whole else []),
            *([(*self._brackets.comma, self._entries)] if self._entries.alternatives else []),
        ]

    def short_derivations(self) -> Iterable[Derivation]:
        return [self._brackets.close] if self._is_whole else self.alternatives
