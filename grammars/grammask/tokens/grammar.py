"""A grammar bound to a vocabulary: what the matchers of one constraint share."""

from grammask.arena import Arena
from grammask.automata import parser
from grammask.automata.free_text import Free
from grammask.automata.parser import Threads
from grammask.limits import Limits
from grammask.tokens.masks import Masks
from grammask.tokens.vocabulary import Vocabulary

_MOST_KEPT_THREADS = 8192


class Grammar:
    def __init__(
        self,
        start: Threads,
        arena: Arena,
        vocabulary: Vocabulary,
        limits: Limits,
        reserved: frozenset[int],
        token_triggers: frozenset[int],
    ) -> None:
        self.vocabulary = vocabulary
        self.trie = vocabulary._scans.trie
        self.start = start
        self.arena = arena
        self.reserved = reserved
        self.masks = Masks(vocabulary._scans, reserved, limits.cache_bytes // 4)
        self._token_triggers = token_triggers
        self.moves: dict[tuple[Threads, int], Threads] = {}
        """Recent steps. Keys and punctuation come again and again."""
        self._kept_threads = 0

    def move(self, threads: Threads, token: int) -> Threads:
        """A `step` that is taken, and so worth remembering."""
        if self._kept_threads > _MOST_KEPT_THREADS:
            self.moves, self._kept_threads = {}, 0
        if after := tuple(self.step(threads, token)):
            self.moves[threads, token] = after
            self._kept_threads += len(threads) + len(after)
        return after

    def step(self, threads: Threads, token: int) -> Threads:
        """The threads after a token other than end-of-text; none if it is refused."""
        piece = self.vocabulary.pieces[token]
        fires = token in self._token_triggers and self._is_watched(threads, token)
        if not piece or token in self.reserved or fires:
            return parser.join(parser.step_token(threads, token), ())
        by_text = parser.stay(threads, piece) or parser.step(threads, piece)
        # A negated token literal takes ordinary tokens by their id as well.
        return parser.join(by_text, parser.step_token(threads, token)) if self.reserved else by_text

    @staticmethod
    def _is_watched(threads: Threads, token: int) -> bool:
        return any(
            isinstance(state, Free) and token in state.watch.token_triggers
            for state, _ in parser.expanded(threads)
        )
