"""A lexeme that is one of some listed words: choices, constants, an object's declared keys."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby

from grammask.automata.symbols import Derivation, State, Symbol
from grammask.limits import spend

ALL_WORDS = -1

Entry = tuple[bytes, int]
Endings = Iterable[Entry]
"""The rest of each word that is still possible, and its number."""


class WordTrie:
    """A trie of numbered words, split on first use. A set of words is a bit mask of numbers."""

    __slots__ = ("_chain", "_children", "depth", "entries", "number", "numbers", "shortest")

    def __init__(
        self, entries: Sequence[Entry], depth: int = 0, same_as: WordTrie | None = None
    ) -> None:
        """`entries` are sorted. `same_as` has the same ones, which saves a pass over them."""
        self.entries = entries
        self.depth = depth
        self.number = entries[0][1] if entries and len(entries[0][0]) == depth else None
        self.numbers: int = same_as.numbers if same_as else 0
        self.shortest: bytes | None = same_as.shortest if same_as else None
        for word, number in () if same_as else entries:
            self.numbers |= 1 << number
            if self.shortest is None or len(word) < len(self.shortest):
                self.shortest = word
        self._children: dict[int, WordTrie] | None = None
        self._chain: dict[int, WordTrie] | None = None

    def inside(self, text: bytes) -> WordTrie | None:
        """The node after `text`, if no word ends earlier. A lone word gets no node on the way."""
        node = self
        for taken, byte in enumerate(text):
            if len(node.entries) == 1:
                rest = text[taken:]
                is_on_it = node.entries[0][0].startswith(rest, node.depth)
                return node._further(len(rest)) if is_on_it else None
            if node.number is not None or not (child := node.children.get(byte)):
                return None
            node = child
        return node

    def _further(self, length: int) -> WordTrie:
        if self._chain is None:
            self._chain = {}
        if length not in self._chain:
            spend(2, 400)
            self._chain[length] = WordTrie(self.entries, self.depth + length, same_as=self)
        return self._chain[length]

    @property
    def children(self) -> dict[int, WordTrie]:
        if self._children is None:
            spend(2, 400)
            self._children = self._split()
        return self._children

    def _split(self) -> dict[int, WordTrie]:
        entries, depth = self.entries, self.depth
        if entries and self.number is None and entries[0][0][depth] == entries[-1][0][depth]:
            return {entries[0][0][depth]: WordTrie(entries, depth + 1, same_as=self)}
        spend(len(entries) // 3, 8 * len(entries))
        longer = (entry for entry in entries if len(entry[0]) > depth)
        groups = groupby(longer, lambda entry: entry[0][depth])
        return {byte: WordTrie(list(group), depth + 1) for byte, group in groups}

    def plus(self, word: bytes) -> WordTrie:
        """A trie that also has `word`, and shares all other paths with this one.

        It serves to look words up, not to list them.
        """
        root = copy = WordTrie(())
        original = self
        for depth, byte in enumerate(word, start=1):
            spend(2, 400 + 20 * len(original.children))
            copy.number = original.number
            children = copy._children = dict(original.children)
            if byte not in children:
                children[byte] = WordTrie([(word, 0)], depth)
                return root
            original = children[byte]
            copy = children[byte] = WordTrie(())
        copy.number, copy._children = 0, original.children
        return root


class Words(State):
    """The `allowed` words below `node`. `then` says what each word calls for next.

    With `then` comes `derive`, which makes the `short_derivations` of some endings.
    """

    def __init__(
        self,
        node: WordTrie,
        allowed: int = ALL_WORDS,
        then: Callable[[int], Symbol] | None = None,
        derive: Callable[[Endings], Iterable[Derivation]] | None = None,
    ) -> None:
        self.node, self.allowed, self.then, self._derive = node, allowed, then, derive
        if node.number is not None and allowed >> node.number & 1:
            self.accepting = True
            longer = node.children.values() if len(node.entries) > 1 else ()
            self.finished = not any(child.numbers & allowed for child in longer)

    def step(self, byte: int) -> Words | None:
        child = self.node.children.get(byte)
        if child and child.numbers & self.allowed:
            return Words(child, self.allowed, self.then, self._derive)
        return None

    def inside(self, text: bytes) -> Words | None:
        node = self.node.inside(text)
        if node and node.numbers & self.allowed:
            return Words(node, self.allowed, self.then, self._derive)
        return None

    def next_bytes(self) -> Iterable[int]:
        return [byte for byte, child in self.node.children.items() if child.numbers & self.allowed]

    def follow(self) -> Symbol | None:
        assert self.node.number is not None
        return self.then(self.node.number) if self.then else None

    def mask_key(self, horizon: int) -> Hashable:
        return (self.node, self.node.numbers & self.allowed, self.then)

    def ending(self) -> bytes:
        if self.allowed == ALL_WORDS and self.node.shortest is not None:
            return self.node.shortest[self.node.depth :]
        return min((text for text, _ in self._endings()), key=len)

    def short_derivations(self) -> Iterable[Derivation]:
        if self._derive is None:
            return super().short_derivations()
        spend(len(self.node.entries))
        return self._derive(self._endings())

    def _endings(self) -> Endings:
        node = self.node
        return ((word[node.depth :], n) for word, n in node.entries if self.allowed >> n & 1)


def any_word(words: Iterable[bytes]) -> Words:
    """There must be at least one. Nothing tells them apart, so they share a number."""
    return Words(WordTrie([(word, 0) for word in sorted(words)]))
