"""What one lexeme state does with the tokens below one frontier.

A scan knows nothing of the stack, so it is cached by (state, frontier), and for a shared state
across all grammars. The long walk over the trie for the inside of a string happens once.
Each grammar is still charged for a shared scan, so that who came first does not matter.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from grammask.automata.counted import Counted
from grammask.automata.dfa import DfaState, shared_lexeme
from grammask.automata.encoding import PLAIN_UTF8
from grammask.automata.free_text import Free
from grammask.automata.recorded import Doubt, ItemEnd, Recorded
from grammask.automata.symbols import Finished, OneToken, State, Symbol
from grammask.automata.terms import ANY_CHAR
from grammask.automata.unused import Unused, UnusedWords
from grammask.automata.widening import widened
from grammask.automata.words import Words, WordTrie
from grammask.limits import UNBOUNDED, prepaid, spend
from grammask.tokens.bits import Bits
from grammask.tokens.kernels import (
    ACCEPTING,
    ANY_STATE,
    CHARACTERS,
    NODE,
    ORIGIN,
    STATE,
    TOKEN,
    Ints,
)
from grammask.tokens.rivals import rival_paths, sure_tokens
from grammask.tokens.table import Table, Walk
from grammask.tokens.trie import Frontier, Trie

_FEW_TOKENS = 24  # up to here a list is faster than a mask
_SHARED_BYTES = 64 << 20

Exits = Sequence[tuple[Symbol | None, Frontier]]
_Used = tuple[list[int], list[Frontier]]
"""The tokens that leave no unused word, and where others go on past the end of a used one."""


@dataclass(slots=True)
class Scan:
    tokens: Sequence[int] = ()
    mask: Ints | None = None
    """Between them, the tokens that end inside the lexeme or at its end."""
    exits: Exits = ()
    """Where tokens leave the lexeme with bytes to spare, and what its text calls for next."""
    by_id: Ints | None = None
    """A mask of tokens that it takes by their id."""
    doubtful: Sequence[int] = ()
    """Tokens that must be tried one by one."""
    price: int = 0
    """The work that each grammar is charged for it, if its state is shared."""


class ScanCache:
    """What all the grammars of one vocabulary share."""

    def __init__(self, trie: Trie, pieces: Sequence[bytes], eos_ids: frozenset[int]) -> None:
        self.trie = trie
        self.bits = Bits(len(pieces))
        self.eos_ids = eos_ids
        self.blank_tokens = frozenset(t for t, piece in enumerate(pieces) if not piece) - eos_ids
        self.blank_mask = self.bits.of(self.blank_tokens)
        self.store = Store(trie)
        # Numba compiles each kernel at its first call, which should not be in somebody's reply.
        any_char = shared_lexeme(ANY_CHAR, PLAIN_UTF8)
        assert any_char
        self.store.table.walk(any_char, trie.root, ACCEPTING)
        trie.child(trie.root.nodes, 0)
        trie.root.leads_to(0)


class Store:
    def __init__(self, trie: Trie) -> None:
        self.table = Table(trie)
        self.scans: dict[Hashable, Scan] = {}
        self.walks: dict[Hashable, Walk] = {}
        self.used: dict[Hashable, _Used] = {}
        self.kept_bytes = 0

    def keep(self, key: Hashable, scan: Scan, most_bytes: int) -> None:
        if self.kept_bytes > most_bytes:
            self.scans, self.walks, self.used, self.kept_bytes = {}, {}, {}, 0
        self.kept_bytes += 400 + 8 * len(scan.tokens) + 40 * len(scan.doubtful)
        self.kept_bytes += 0 if scan.mask is None else scan.mask.nbytes
        self.scans[key] = scan


class Scanner:
    """Scans the states of one grammar."""

    def __init__(self, common: ScanCache, reserved: frozenset[int], most_bytes: int) -> None:
        self._common = common
        self._trie = common.trie
        self._reserved = reserved
        self._own = Store(common.trie)
        self._own_limit = most_bytes
        self._rooms: dict[tuple[DfaState, Frontier], int] = {}

    def scan(self, state: State, frontier: Frontier, last: bool = False) -> Scan:
        """If nothing can follow the lexeme, `last` saves listing what may be all of the trie."""
        key = (state.mask_key(self._trie.height), frontier, last)
        scan = self._own.scans.get(key)
        if scan is None:
            if isinstance(key[0], DfaState):  # so that one key has one price, whoever asks first
                state = key[0]
            if state.shared:
                scan = self._common.store.scans.get(key) or prepaid(self._scan_shared, state, key)
                spend(scan.price)
            else:
                scan = self._scan(state, frontier, self._own, last)
            self._own.keep(key, scan, self._own_limit)
        return scan

    def _scan_shared(self, state: State, key: tuple[Hashable, Frontier, bool]) -> Scan:
        _, frontier, last = key
        scan = self._scan(state, frontier, self._common.store, last)
        self._common.store.keep(key, scan, _SHARED_BYTES)
        return scan

    def _scan(self, state: State, frontier: Frontier, store: Store, last: bool) -> Scan:
        match state:
            case DfaState() | Counted() if wide := widened(
                state, self._trie.height, partial(self._room_needed, frontier)
            ):
                return self.scan(wide, frontier, last)
            case Words():
                return _scan_words(state, frontier, self._trie.height)
            case DfaState():
                walk = store.table.walk(state, frontier, 0 if last else ACCEPTING)
                return self._from_walk(state, frontier, walk.taken[:, NODE], walk.exits[:, NODE])
            case Counted():
                return self._scan_counted(state, frontier, store, last)
            case Unused():
                return self._scan_unused(state, frontier)
            case Recorded():
                return self._scan_recorded(state, frontier)
            case Doubt():
                sure, unsure, places = sure_tokens(state, frontier)
                unsure += [token for place in places for token in self._tokens_from(place.nodes)]
                return Scan(sure, doubtful=unsure)
            case ItemEnd():
                return Scan(exits=[(state.guess() or state.follow(), frontier)])
            case Free():
                return self._scan_free(state, frontier, store, last)
            case OneToken() if frontier.at_token_start:
                spend(len(state.tokens) // 20)
                return Scan(by_id=self._common.bits.of(state.tokens))
            case Finished():
                return Scan(exits=[(state.follow(), frontier)])
        return Scan()

    def _room_needed(self, frontier: Frontier, state: DfaState) -> int:
        if (state, frontier) not in self._rooms:
            spend(2, 200)
            self._rooms[state, frontier] = self._own.table.walk(state, frontier, 0).room_needed()
        return self._rooms[state, frontier]

    def _from_walk(self, state: State, frontier: Frontier, tokens: Ints, exits: Ints) -> Scan:
        if state.accepting:
            exits = np.concatenate([frontier.nodes, exits])
        spend(10 + len(exits) // 20)
        beyond = self._trie.frontier(exits) if len(exits) else None
        price = 20 + len(tokens) // 100 + len(exits) // 20
        scan = Scan(exits=[(None, beyond)] if beyond else (), price=price)
        if len(tokens) > _FEW_TOKENS:
            scan.mask = self._common.bits.of(tokens)
        else:
            scan.tokens = tokens.tolist()
        return scan

    def _kept_walk(
        self, state: DfaState, frontier: Frontier, store: Store, exit_flags: int = ACCEPTING
    ) -> Walk:
        key = (state, frontier, exit_flags)
        walk = store.walks.get(key)
        if walk is None:
            walk = store.walks[key] = store.table.walk(state, frontier, exit_flags)
            store.kept_bytes += walk.taken.nbytes + walk.exits.nbytes
        return walk

    def _scan_counted(self, state: Counted, frontier: Frontier, store: Store, last: bool) -> Scan:
        """One walk serves every count: it knows each token's characters and last state."""
        walk = self._kept_walk(state.inner, frontier, store, 0 if last else ACCEPTING)
        outcomes, outcome_of_token = walk.outcomes
        work = 3 * len(outcomes) + len(outcome_of_token) // 200
        spend(work)
        fits = np.array([state.after(*outcome) is not None for outcome in outcomes], bool)
        lengths = walk.exits[:, CHARACTERS]
        exits = walk.exits[(state.least <= lengths) & (lengths <= state.most), NODE]
        scan = self._from_walk(state, frontier, walk.taken[:, NODE][fits[outcome_of_token]], exits)
        scan.price += work
        return scan

    def _scan_unused(self, state: Unused, frontier: Frontier) -> Scan:
        """The inner lexeme's scan, corrected along the few paths that spell a used word."""
        words, inner = state.words, self.scan(state.inner, frontier)
        if words.guessed:
            return self._in_doubt(state, frontier, inner)

        banned, used_up = self._used(words, state.inner, state.used, frontier)
        rests = (self._trie.difference(place, used_up) for _, place in inner.exits)
        exits = [rest for rest in rests if rest]
        follow = state.follow_any(self._trie.height) if exits else None
        return self._without(inner, banned, [(follow, place) for place in exits])

    def _used(self, words: UnusedWords, at: State, used: WordTrie | None, place: Frontier) -> _Used:
        """Cached for each node of `used`, since one more word changes only one path through it."""
        if used is None:
            return [], []
        if at.endless and used.number is None and not place.leads_to(at.ending()[-1]):
            return [], []  # only its closing quote could use a word up
        key = (words.inner, used, place)
        if found := self._own.used.get(key):
            return found
        spend(2 + len(used.children))
        banned: list[int] = []
        used_up = [] if used.number is None else [place]
        for byte, used_next in used.children.items():
            tokens, further = place.below[byte]
            if (tokens or further) and (target := at.step(byte)):
                if tokens and not words.has_unused(target, used_next):
                    banned += tokens
                if further:
                    deeper = self._used(words, target, used_next, further)
                    banned += deeper[0]
                    used_up += deeper[1]
        self._own.kept_bytes += 400 + 8 * (len(banned) + len(used_up))
        self._own.used[key] = banned, used_up
        return banned, used_up

    def _in_doubt(self, state: Unused, frontier: Frontier, inner: Scan) -> Scan:
        """Doubts the tokens that finish the word, or leave so few endings that all may be used."""
        lexeme, room = state.inner, UNBOUNDED
        if isinstance(lexeme, Counted):
            room = lexeme.most - 2  # for one more character, and the quote
            lexeme = lexeme.inner
        if not isinstance(lexeme, DfaState):
            beyond = [t for _, place in inner.exits for t in self._tokens_from(place.nodes)]
            return Scan(doubtful=[*inner.tokens, *beyond])
        if lexeme.shared:  # its price was in that of the inner scan
            walk = prepaid(self._kept_walk, lexeme, frontier, self._common.store)
        else:
            walk = self._kept_walk(lexeme, frontier, self._own)
        tight = walk.taken[walk.taken[:, CHARACTERS] > room] if lexeme.endless else walk.taken
        doubtful = tight[:, NODE].tolist() + self._tokens_from(walk.exits[:, NODE])
        return Scan(inner.tokens, inner.mask, doubtful=doubtful)

    def _scan_recorded(self, state: Recorded, frontier: Frontier) -> Scan:
        """The inner lexeme's scan, corrected along the paths that spell an earlier item's word."""
        inner = self.scan(state.inner, frontier)
        banned, repeats = rival_paths(state, frontier, self._trie.height)
        ends = ((state.walk(text), place) for text, place in repeats)
        exits = [(end.follow(), place) for end, place in ends if end and end.accepting]
        for follow, place in inner.exits:
            if rest := self._trie.difference(place, [each for _, each in repeats]):
                exits.append((state.slot.after_new_word(follow), rest))
        scan = self._without(inner, banned, exits)
        # From several nodes, a token that is banned by way of one may be fine by way of another.
        scan.doubtful = [*inner.doubtful, *(banned if len(frontier.nodes) > 1 else ())]
        return scan

    def _scan_free(self, state: Free, frontier: Frontier, store: Store, last: bool) -> Scan:
        """Every token is fine, except that one which fires a trigger must suit what follows."""
        exit_flags = ANY_STATE if state.accepting and not last else ACCEPTING
        walk = self._kept_walk(state.search, frontier, store, exit_flags)
        fired = np.array([each.accepting for each in walk.states])[walk.exits[:, STATE]]
        scan = self._from_walk(state, frontier, walk.taken[:, NODE], walk.exits[~fired, NODE])

        banned: list[int] = []
        nodes_after: dict[State, list[int]] = {}
        for node, origin in walk.exits[fired][:, [NODE, ORIGIN]].tolist():
            text = self._trie.text_between(origin, node)
            spend(3 + len(text))
            if end := state.walk(text):
                nodes_after.setdefault(end, []).append(node)
            elif (token := int(self._trie.nodes[node, TOKEN])) >= 0:
                banned.append(token)
        exits = list(scan.exits)
        for end, nodes in nodes_after.items():
            if beyond := self._trie.frontier(np.array(nodes, np.int32)):
                exits.append((end.follow(), beyond))

        scan = self._without(scan, banned, exits)
        if len(frontier.nodes) > 1:
            scan.doubtful = banned  # the same token may be fine from another of the nodes
        if frontier.at_token_start:
            scan.by_id = self._common.blank_mask
            scan.doubtful = [*scan.doubtful, *state.watch.token_triggers, *self._reserved]
        return scan

    def _without(self, scan: Scan, banned: Sequence[int], exits: Exits) -> Scan:
        if not banned:
            return Scan(scan.tokens, scan.mask, exits)
        less = frozenset(banned)
        mask = None if scan.mask is None else self._common.bits.joined([scan.mask], less)
        return Scan([token for token in scan.tokens if token not in less], mask, exits)

    def _tokens_from(self, nodes: Ints) -> list[int]:
        spend(2 * len(nodes))
        return [token for node in nodes.tolist() for token in self._trie.tokens_from(node)]


def _scan_words(state: Words, frontier: Frontier, horizon: int) -> Scan:
    tokens: list[int] = []
    exits: list[tuple[Symbol | None, Frontier]] = []
    allowed, then = state.allowed, state.then
    pending = [(state.node, frontier)]
    for node, place in pending:
        if len(node.entries) == 1:  # as most are, a few bytes in; it needs no more nodes
            [(word, number)] = node.entries
            for byte in word[node.depth : node.depth + horizon]:
                ending_here, further = place.below[byte]
                tokens += ending_here
                if further is None:
                    break
                place = further
            else:
                exits.append((then(number) if then else None, place))
            continue
        if node.number is not None and allowed >> node.number & 1:
            exits.append((then(node.number) if then else None, place))
        for byte, child in node.children.items():
            if child.numbers & allowed:
                ending_here, further = place.below[byte]
                tokens += ending_here
                if further:
                    pending.append((child, further))
    spend(2 + 2 * len(pending))
    return Scan(tokens, None, exits)
