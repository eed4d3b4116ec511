"""Compares rendered texts by atoms, so that no boundary that we find falls inside a marker.

An atom is a special token, a tag, a placeholder, one character of white space or of JSON's
punctuation, or a run of anything else.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import accumulate, takewhile

import regex

from gramserve.chat.dialects import PLACEHOLDER

_LEFT, _RIGHT = r"[<[[\p{Ps}\p{Pi}]--\p{ASCII}]]", r"[>[[\p{Pe}\p{Pf}]--\p{ASCII}]]"
_TAG = rf"{_LEFT}[^\s{{}}{_LEFT}{_RIGHT}]+{_RIGHT}|\[/?\w[\w ]*\]"
_RUN = rf'{_LEFT}?[^\s\[\]{{}}(),"{_LEFT}{_RIGHT}]+'


class Atoms:
    def __init__(self, special_tokens: Iterable[str]) -> None:
        tokens = map(regex.escape, sorted(special_tokens, key=len, reverse=True))
        kinds = [PLACEHOLDER.pattern, *tokens, _TAG, _RUN, r"[\s\S]"]
        self._atom = regex.compile("|".join(kinds), regex.VERSION1)

    def of(self, text: str) -> list[str]:
        return [found[0] for found in self._atom.finditer(text)]

    def prefixes(self, text: str) -> Iterator[str]:
        """From "" to the whole text."""
        return accumulate(self.of(text), initial="")

    def suffixes(self, text: str) -> Iterator[str]:
        return accumulate(reversed(self.of(text)), lambda later, atom: atom + later, initial="")

    def common_prefix(self, one: str, other: str) -> str:
        return "".join(_shared(self.of(one), self.of(other)))

    def common_suffix(self, one: str, other: str) -> str:
        return "".join(_shared(self.of(one)[::-1], self.of(other)[::-1])[::-1])

    def beyond(self, text: str, start: str) -> str:
        """The text less what it shares with `start`. Templates are careless with white space."""
        ours, theirs = self.of(text)[::-1], self.of(start)[::-1]
        rest = len(ours)
        while ours and theirs:
            if ours[-1] == theirs[-1]:
                ours.pop(), theirs.pop()
                rest = len(ours)
            elif theirs[-1].isspace():
                theirs.pop()
            elif ours[-1].isspace():
                ours.pop()
            else:
                break
        atoms = self.of(text)
        return "".join(atoms[len(atoms) - rest :])

    def first_marker(self, text: str, unlike: Iterable[str] = ()) -> str:
        """The shortest start of the text that prose would not hold, and begins none of `unlike`."""
        others = tuple(unlike)
        for prefix in self.prefixes(text):
            if PLACEHOLDER.search(prefix):
                break
            if is_marker(prefix) and not any(other.startswith(prefix) for other in others):
                return prefix
        return ""


def is_marker(text: str) -> bool:
    """Whether it has a name in it and ends with a symbol, as `<think>` and `functools[` do."""
    return bool(regex.search(r"\w.*[^\w\s]\Z|\A[^\w\s]{3,}\Z", text, regex.DOTALL))


def _shared(one: list[str], other: list[str]) -> list[str]:
    return [a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))]
