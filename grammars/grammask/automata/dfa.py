"""A term, lowered to a lazy DFA over bytes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from weakref import proxy

from grammask.arena import Arena, Owned
from grammask.automata import charset
from grammask.automata.encoding import FIRST_DECODERS, NEXT_DECODERS, Encoding, Rests, Speller
from grammask.automata.search import is_live, live_edges, shortest_match
from grammask.automata.symbols import State
from grammask.automata.terms import EMPTY, Copies, Term
from grammask.limits import Apart, current_arena, own, spend

_EVERY_BYTE = bytes(range(256))


class Dfa(Owned):
    """Interns the states of one lexeme. A `shared` one serves all grammars, at no cost to them."""

    def __init__(self, speller: Speller, shared: bool = False, endless: bool = False) -> None:
        self.speller = speller
        self.endless = endless
        self.shared = shared
        self._states: dict[Hashable, DfaState] = {}
        self.arena: Arena = Arena() if shared else proxy(current_arena())
        if not shared:
            own(self)

    def at_work(self) -> AbstractContextManager[None]:
        """Surrounds all work on its terms, so that a shared lexeme's stay in its own arena."""
        return Apart(self.arena) if self.shared else nullcontext()

    def release(self) -> None:
        while self._states:
            vars(self._states.popitem()[1]).clear()

    def state(self, term: Term) -> DfaState:
        """The state between two characters at which `term` is left. The term must be live."""
        return self._states.get(term) or self._states.setdefault(term, DfaState(self, (term,)))

    def inside_character(
        self, rests: Rests, terms: tuple[Term, ...], if_broken: DfaState | None
    ) -> DfaState:
        key = (rests, terms, if_broken)
        return self._states.get(key) or self._states.setdefault(
            key, DfaState(self, terms, rests, if_broken)
        )


class DfaState(State):
    """Between characters, `terms` is the one term left. Inside one, each term it may lead to."""

    slots = b""
    targets: Sequence[DfaState | None] = ()
    """After `expand`, a byte leads to `targets[slots[byte]]`."""
    _next_bytes = b""
    _ending: bytes | None = None
    _alike: tuple[int, DfaState] | None = None

    def __init__(
        self,
        dfa: Dfa,
        terms: tuple[Term, ...],
        rests: Rests | None = None,
        if_broken: DfaState | None = None,
    ) -> None:
        spend(3, 500)
        self.dfa = dfa
        self.terms = terms
        self.shared = dfa.shared
        self.between_characters = rests is None
        self.accepting = rests is None and bool(terms[0].nullable)
        self.finished = rests is None and terms[0] is EMPTY
        self.endless = dfa.endless and not self.finished
        self._rests = rests
        self._if_broken = if_broken

    def step(self, byte: int) -> DfaState | None:
        if not self.targets:
            self.expand()
        return self.targets[self.slots[byte]]

    def inside(self, text: bytes) -> DfaState | None:
        state: DfaState | None = self
        for byte in text:
            if state is None or state.accepting or not state.targets:
                return None
            state = state.targets[state.slots[byte]]
        return state

    def next_bytes(self) -> Iterable[int]:
        self.expand()
        return self._next_bytes

    def expand(self) -> None:
        if not self.targets:
            with self.dfa.at_work():
                self._expand()

    def _expand(self) -> None:
        dfa, terms, if_broken = self.dfa, self.terms, self._if_broken
        lossy = dfa.speller.encoding is Encoding.LOSSY_UTF8
        if self._rests:
            decoder = NEXT_DECODERS[self._rests]
        else:
            # Free text is searched for triggers, and the search is over at its first match.
            edges = () if lossy and self.accepting else live_edges(terms[0], dfa.speller)
            decoder = FIRST_DECODERS[dfa.speller, tuple(chars for chars, _ in edges)]
            terms = tuple(term for _, term in edges)
            if lossy and edges:
                if_broken = dfa.state(next(t for c, t in edges if charset.contains(c, 0xFFFD)))

        targets: list[DfaState | None] = [None]
        for outcome in decoder.outcomes:
            if isinstance(outcome, int):
                targets.append(dfa.state(terms[outcome]))
            else:
                rests, classes = outcome
                possible = tuple([terms[index] for index in classes])
                targets.append(dfa.inside_character(rests, possible, if_broken))
        spend(4 + len(targets), 8 * len(targets))

        slots, next_bytes = decoder.slots, decoder.first_bytes
        if if_broken:
            targets = [
                targets[slot] or self._broken(if_broken, byte) for byte, slot in enumerate(slots)
            ]
            slots, next_bytes = _EVERY_BYTE, bytes(byte for byte in _EVERY_BYTE if targets[byte])
            spend(60, 2048)
        self.slots, self._next_bytes = slots, next_bytes
        self.targets = targets  # last, since other threads take it as the sign of a whole state

    def _broken(self, after: DfaState, byte: int) -> DfaState | None:
        """A stray byte reads as U+FFFD. So does a character cut short, before the cutting byte."""
        return after if self.between_characters else after.step(byte)

    def mask_key(self, horizon: int) -> DfaState:
        """So `.{0,5000}` takes one walk of the vocabulary until its end comes within reach."""
        alike = self._alike
        if alike is None or alike[0] != horizon:
            state = self
            if self.between_characters and self.terms[0].longest > horizon + 1:
                with Apart(self.dfa.arena):  # a cached mask is looked up with no meter running
                    state = self.dfa.state(self.terms[0].within(horizon))
            alike = self._alike = (horizon, state)
        return alike[1]

    def ending(self) -> bytes:
        if self._ending is None:
            if self.between_characters:
                with self.dfa.at_work():
                    self._ending = shortest_match(self.terms[0], self.dfa.speller)
            else:
                ways = {self.step(byte): byte for byte in self.next_bytes()}
                endings = [bytes([byte]) + state.ending() for state, byte in ways.items() if state]
                self._ending = min(endings, key=len)
        return self._ending


def spellable(term: Term, speller: Speller) -> Term:
    """The term as a `Dfa` needs it: less the classes of which no member can be spelled."""
    return term if speller.is_total else Copies(speller.example)[term]


def lexeme(term: Term, speller: Speller) -> DfaState | None:
    """None if no match can be spelled."""
    term = spellable(term, speller)
    return Dfa(speller).state(term) if is_live(term, speller) else None


@lru_cache(maxsize=256)
def shared_lexeme(term: Term, speller: Speller, endless: bool = False) -> DfaState | None:
    """A lexeme that does not come from any one schema: a plain string, a number, a comma.

    Its term must be a constant, not one that some grammar made.
    """
    dfa = Dfa(speller, shared=True, endless=endless)
    with dfa.at_work():
        # Always a copy, or a loop would come back to a twin of its state, with masks of its own.
        term = Copies(speller.example)[term]
        return dfa.state(term) if is_live(term, speller) else None
