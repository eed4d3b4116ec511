"""A lexeme minus the words used so far: no key twice, and `uniqueItems`.

The inner lexeme must spell each value in one way only.

What follows such a word depends on the word, but a mask covers thousands of words at once. So a
mask is worked out with one unused word standing in for them all. That is exact, since counts do
not depend on which word was taken, until the same token reaches the container's *next* word. That
lexeme is marked `guessed`, and the few tokens that get so far are checked one by one.

A word that is longer than any token needs no stand-in, if it could have ended in another way: no
token can repeat it, and the other ending keeps each of its beginnings open.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from grammask.automata.counted import PLAINEST_FIRST
from grammask.automata.symbols import Derivation, State, Symbol
from grammask.automata.trail import BYTES, Trail, text_of
from grammask.automata.words import WordTrie
from grammask.limits import UNBOUNDED, current_arena, spend

_PLENTY = 1 << 20
_GLANCE_WIDTH, _GLANCE_DEPTH = 16, 256  # states at each length, and bytes


@dataclass(eq=False)
class UnusedWords:
    inner: State
    used: WordTrie
    then: Callable[[bytes, bool], Symbol]
    """What follows a word, given whether it is only a stand-in."""
    guessed: bool = False
    """Whether `used` holds a stand-in."""
    again: Symbol | None = None
    """What follows if no word is used up. Only where `inner` offers any next word too."""
    closing: Symbol | None = None
    """For a shortest ending: what follows any word, if no more are needed."""
    _follows: dict[tuple[bytes, bool], Symbol] = field(default_factory=dict)

    def start(self) -> Unused | None:
        """None if every word is used."""
        return self.state(self.inner, self.used, None, 0)

    def state(self, inner: State, used: WordTrie | None, text: Trail, size: int) -> Unused | None:
        if used and not self.has_unused(inner, used):
            return None
        return Unused(self, inner, used, text, size)

    def has_unused(self, inner: State, used: WordTrie) -> bool:
        return inner.endless or self.way_to_opening(inner, used) is not None

    def way_to_opening(self, inner: State, used: WordTrie) -> bytes | None:
        """The shortest text that ends an unused word, or after which a byte leaves the used ones.

        It is cached for each node of `used`, since one more word changes only one path through it.
        """
        if _is_opening(inner, used):
            return b""
        known: dict[WordTrie, bytes | None] = current_arena().table((UnusedWords, self.inner))
        closed = [(inner, used)] if used not in known else []
        for state, node in closed:
            spend(2 + 2 * len(node.children), 300)
            for byte, child in node.children.items():
                if child not in known:
                    target = state.step(byte)
                    if target and not _is_opening(target, child):
                        closed.append((target, child))
                    else:
                        known[child] = b"" if target else None
        for _, node in reversed(closed):
            onward = ((byte, known[child]) for byte, child in node.children.items())
            ways = (bytes([byte]) + way for byte, way in onward if way is not None)
            known[node] = min(ways, key=len, default=None)
        return known[used]

    def follow(self, word: bytes, stand_in: bool = False) -> Symbol:
        key = (word, stand_in)
        if key not in self._follows:
            spend(len(word) // 20, len(word))
            self._follows[key] = self.then(word, stand_in)
        return self._follows[key]

    @cached_property
    def stand_in(self) -> bytes:
        return Unused(self, self.inner, self.used, None, 0).ending()


def _is_opening(inner: State, used: WordTrie) -> bool:
    if inner.accepting and used.number is None:
        return True
    return any(byte not in used.children for byte in inner.next_bytes())


class Unused(State):
    """`used` holds the used words that begin with the text so far, if there are any."""

    def __init__(
        self, words: UnusedWords, inner: State, used: WordTrie | None, text: Trail, size: int
    ) -> None:
        self.words, self.inner, self.used = words, inner, used
        self._text, self._size = text, size
        self.accepting = inner.accepting and (used is None or used.number is None)
        self.finished = inner.finished

    def step(self, byte: int) -> Unused | None:
        inner = self.inner.step(byte)
        if inner is None:
            return None
        used = self.used and self.used.children.get(byte)
        return self.words.state(inner, used, (self._text, BYTES[byte]), self._size + 1)

    def inside(self, text: bytes) -> Unused | None:
        inner, used = self.inner.inside(text), self.used
        if inner is None:
            return None
        for byte in text:
            if used is None:
                break
            used = used.children.get(byte)
        return self.words.state(inner, used, (self._text, text), self._size + len(text))

    def next_bytes(self) -> Iterable[int]:
        return (byte for byte in self.inner.next_bytes() if self.step(byte))

    def follow(self) -> Symbol:
        return self.words.follow(self._word())

    def follow_any(self, horizon: int) -> Symbol:
        """For a mask: what follows, however the word ends."""
        words = self.words
        is_long = self.used is None and self._size > horizon
        if is_long and words.again and len([*islice(self.inner.next_bytes(), 2)]) == 2:
            return words.again
        return words.follow(words.stand_in, stand_in=True)

    def mask_key(self, horizon: int) -> Hashable:
        return (self.words, self.used, self._size > horizon, self.inner.mask_key(horizon))

    def ending(self) -> bytes:
        """The inner lexeme's own ending if that is unused, else the nearest way off the used."""
        ending = self.inner.ending()
        spend(4 + len(ending))
        if self.used is None or self._is_unused(ending):
            return ending
        way = self.words.way_to_opening(self.inner, self.used)
        assert way is not None, "a state is made only if it has an unused word"
        opening = self.walk(way)
        assert isinstance(opening, Unused)
        if opening._is_unused(ending := opening.inner.ending()):
            return way + ending
        steps = ((byte, opening.step(byte)) for byte in PLAINEST_FIRST)
        byte, off = next((byte, to) for byte, to in steps if to and to.used is None)
        return way + bytes([byte]) + off.inner.ending()

    def _is_unused(self, ending: bytes) -> bool:
        end = self.walk(ending)
        return end is not None and end.accepting

    def short_derivations(self) -> Iterable[Derivation]:
        ending = self.ending()
        return [(ending, self.words.closing or self.words.follow(self._word() + ending))]

    def _word(self) -> bytes:
        return text_of(self._text)


def has_plenty(lexeme: State, enough: int = _PLENTY) -> bool:
    """True only if it has that many words: by default, so many that no text will use them up.

    It takes just a glance, since the words of `a+` would have to be counted one by one.
    """
    return lexeme.endless or count_words([lexeme], enough, _GLANCE_WIDTH, _GLANCE_DEPTH) == enough


def count_words(
    lexemes: Iterable[State], enough: int, width: int = UNBOUNDED, depth: int = UNBOUNDED
) -> int:
    """How many different words the lexemes have between them, counting no further than `enough`.

    It misses the words of over `depth` bytes, and those off the `width` busiest ways.
    """
    found = 0
    level = [(list(lexemes), 1)]
    for _ in range(depth):
        if not level:
            break
        # Every prefix leads to a word, and prefixes of one length lead to different words.
        if found + sum(prefixes for states, prefixes in level if states) >= enough:
            return enough
        reached: dict[Hashable, list[State]] = {}
        ways: Counter[Hashable] = Counter()
        for states, prefixes in level:
            found += prefixes * any(state.accepting for state in states)
            for byte in {byte for state in states for byte in state.next_bytes()}:
                spend(4)
                targets = [target for state in states if (target := state.step(byte))]
                key = tuple(target.mask_key(UNBOUNDED) for target in targets)
                reached[key] = targets
                ways[key] += prefixes
        level = [(reached[key], prefixes) for key, prefixes in ways.most_common(width)]
    return found
