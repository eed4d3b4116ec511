"""The two things that a grammar is made of: lexeme states, which take bytes, and rules.

Every front end must keep one invariant: from every state and every alternative that it offers,
some text leads to an end. That is why a mask never leads into a dead end.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from grammask.arena import Owned
from grammask.limits import UNBOUNDED, own

Derivation = Sequence["Symbol | bytes | int"]
"""One way to write a symbol out: other symbols, text and token ids."""


class Symbol:
    shortest: tuple[int, Derivation] | None = None
    """The length and first step of a shortest text, once `shortest.length` has found them."""

    def short_derivations(self) -> Iterable[Derivation]:
        """A few ways to write the symbol, among them a shortest one."""
        raise NotImplementedError


class State(Symbol):
    """A position in a lexeme. As a symbol, it stands for the rest of that lexeme."""

    accepting = False
    finished = False
    """Accepting, and takes nothing more."""
    endless = False
    """Known to have endlessly many endings, as has each unfinished state after it."""
    shared = False
    """Common to all grammars, so its masks are cached with the vocabulary."""
    due: bytes | None = None
    """At the start of a key: one that the object must have, and that rules out no other."""

    def step(self, byte: int) -> State | None:
        return None

    def inside(self, text: bytes) -> State | None:
        """The state after `text`, if the lexeme cannot end earlier. None means: ask `step`."""
        return None

    def step_token(self, token: int) -> State | None:
        """Takes a token by its id rather than by its text."""
        return None

    def next_bytes(self) -> Iterable[int]:
        """Exactly the bytes that `step` takes."""
        return ()

    def follow(self) -> Symbol | None:
        """What the text taken so far calls for next, if the lexeme ends here."""
        return None

    def mask_key(self, horizon: int) -> Hashable:
        """Equal for states that no text of up to `horizon` bytes can tell apart."""
        return self

    def ending(self) -> bytes:
        """A shortest text that leads to an accepting state."""
        return b""

    def short_derivations(self) -> Iterable[Derivation]:
        return [(self.ending(),)]

    def walk(self, text: bytes) -> State | None:
        state: State | None = self
        for byte in text:
            state = state and state.step(byte)
        return state


class Finished(State):
    accepting = finished = True

    def __init__(self, then: Symbol | None = None) -> None:
        self._then = then

    def follow(self) -> Symbol | None:
        return self._then

    def short_derivations(self) -> Iterable[Derivation]:
        return [(self._then,) if self._then else ()]


DONE = Finished()
DONE.shared = True


class OneToken(State):
    """Takes one of some tokens, by id, and only from the start of a token."""

    def __init__(self, tokens: frozenset[int]) -> None:
        self.tokens = tokens

    def step_token(self, token: int) -> State | None:
        return DONE if token in self.tokens else None

    def short_derivations(self) -> Iterable[Derivation]:
        return [(min(self.tokens),)]


Alternatives = Sequence[Sequence[Symbol]]


class Rule(Symbol, Owned):
    """A nonterminal. Rules are expanded on first use, so a grammar may have endlessly many."""

    _alternatives: Alternatives | None = None

    @property
    def alternatives(self) -> Alternatives:
        if self._alternatives is None:
            self._alternatives = self.expand()
        return self._alternatives

    def expand(self) -> Alternatives:
        raise NotImplementedError

    def short_derivations(self) -> Iterable[Derivation]:
        return self.alternatives


class OneOf(Rule):
    def __init__(self, *alternatives: Sequence[Symbol]) -> None:
        self._alternatives = alternatives


class Deferred(Rule):
    """A rule whose alternatives may refer to rules that do not exist yet, itself included."""

    def __init__(self, given: Callable[[], Alternatives]) -> None:
        self.given = given
        own(self)

    def expand(self) -> Alternatives:
        return self.given()


class Repeated(Rule):
    def __init__(self, body: Sequence[Symbol], least: int, most: int) -> None:
        self._body, self._least, self._most = body, least, most
        own(self)

    def expand(self) -> Alternatives:
        if self._most == 0:
            return [()]
        most = self._most if self._most == UNBOUNDED else self._most - 1
        counted = self._least or most != UNBOUNDED
        rest = Repeated(self._body, max(self._least - 1, 0), most) if counted else self
        return [(*self._body, rest)] if self._least else [(), (*self._body, rest)]

    def short_derivations(self) -> Iterable[Derivation]:
        return self.alternatives[:1]
