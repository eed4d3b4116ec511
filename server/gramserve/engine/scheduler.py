"""Decides which sequences have a slot.

Invariants:
- Sequences start in order of arrival, but for those that wait for a shared prefix, a file or
  a reader, and for follow-ups, which go first.
- The oldest running sequence is never preempted and always fits, so every request ends.
"""

import time
from collections import deque

from gramserve.backend import Backend
from gramserve.engine.draft_stats import DraftStats
from gramserve.engine.events import Failure, Stats
from gramserve.engine.grammar_threads import GrammarThreads
from gramserve.engine.guesses import Guesser
from gramserve.engine.prefix_cache import SlotPool
from gramserve.engine.prefixes import cells_for, common_prefix
from gramserve.engine.reply import Reply
from gramserve.engine.running import Running
from gramserve.engine.sequence import Sequence

# A reader that is a whole backlog behind, and takes nothing for this long, has gone.
MAX_UNREAD_SECONDS = 30.0
# Starting a reply runs its grammar, which may be costly. The rest start in later steps.
MAX_ADMIT_SECONDS = 0.1
# A reply's follow-ups can be many. Past these they take turns, and evict no more cached prefixes.
MAX_EVICTING_FOLLOW_UPS = 2


class Scheduler:
    def __init__(
        self, backend: Backend, stats: Stats, grammar_threads: GrammarThreads, slots: SlotPool
    ) -> None:
        self.waiting: deque[Sequence] = deque()
        self.running: list[Running] = []  # oldest first
        self.slots = slots
        self._backend = backend
        self._context = backend.context
        self._stats = stats
        self._grammar_threads = grammar_threads
        self._draft_stats = DraftStats()
        # It does not fit in the KV pool. Those behind it wait too, until a running one leaves.
        self._too_large: Sequence | None = None
        self._reader: Sequence | None = None  # its prefix is coming from a file, one at a time

    @property
    def held_up(self) -> bool:
        """Whether the next step may well find nothing to do."""
        if self.running:
            return all(run.sequence.busy for run in self.running)
        if self.slots.saved.is_reading:
            return True
        waiting = self.waiting
        return any(each.busy for each in waiting) or all(each.stream.backed_up for each in waiting)

    def enqueue(self, sequence: Sequence) -> None:
        if sequence.request.is_follow_up:
            self.waiting.appendleft(sequence)
        else:
            self.waiting.append(sequence)

    def admit(self) -> None:
        deadline = time.perf_counter() + MAX_ADMIT_SECONDS
        # They count as running, which bounds the threads that grammars take.
        starting = sum(sequence.busy for sequence in self.waiting)
        for sequence in tuple(self.waiting):
            if len(self.running) + starting >= self._context.parallel:
                return
            if not (sequence.busy or sequence.done or sequence.stream.backed_up):
                if sequence is not self._too_large:
                    with sequence.isolated():
                        self._try_to_run(sequence)
                starting += sequence.busy
                if sequence is self._too_large or time.perf_counter() > deadline:
                    return

    def retire(self) -> None:
        """Free what is no longer needed, and only then tell the readers."""
        for run in tuple(self.running):
            if run.sequence.done or run.sequence.stream.backed_up:
                self._suspend(run)
                self._too_large = None
            else:
                run.sequence.publish()
        for sequence in tuple(self.waiting):
            stream = sequence.stream
            if stream.backed_up and stream.seconds_unread > MAX_UNREAD_SECONDS:
                stream.put(Failure("client_too_slow", "The reply was not being read."))
            if sequence.done or stream.backed_up:
                self._stop_reading(sequence)
            if sequence.done:
                self.waiting.remove(sequence)
                sequence.close()
                if sequence is self._too_large:
                    self._too_large = None

    def preempt(self) -> None:
        """Take the youngest sequence's cells. Its tokens are restored later, or evaluated again."""
        run = self.running[-1]
        self.slots.empty(run.slot)
        self._suspend(run)
        self._stats.preemptions += 1
        self._too_large = run.sequence

    def _suspend(self, run: Running) -> None:
        self.waiting.appendleft(run.sequence)
        self.running.remove(run)
        self.slots.release(run.slot, keep=not run.sequence.request.is_follow_up)

    def _try_to_run(self, sequence: Sequence) -> None:
        reply = sequence.reply or self._start(sequence)
        if sequence.busy or sequence.done:  # all of it may have been forced
            return
        prefix = sequence.cache_key[: reply.reusable]
        if any(
            common_prefix(prefix, run.sequence.cache_key) > len(run.slot.tokens)
            for run in self.running
            if not run.generating
        ):
            return  # another sequence is about to evaluate these tokens
        if sequence.request.is_follow_up and not self.slots.has_spare:
            follow_ups = sum(run.sequence.request.is_follow_up for run in self.running)
            if follow_ups >= MAX_EVICTING_FOLLOW_UPS:
                return
        if not self._fits(sequence.cache_key):
            self._too_large = sequence
            return
        if self._waits_for_file(sequence, prefix):
            return

        slot = self.slots.acquire(prefix)
        self._stop_reading(sequence)
        if sequence.cached_tokens is None:
            sequence.started_at = time.perf_counter()
            sequence.cached_tokens = min(len(slot.tokens), len(sequence.request.prompt))
            if not sequence.request.is_follow_up:
                self._stats.cached_tokens += sequence.cached_tokens
        vocabulary = sequence.request.vocabulary
        takes_drafts = self._context.rewinds or self._context.rollback
        guesser = Guesser(vocabulary, self._draft_stats) if takes_drafts else None
        self.running.append(Running(sequence, reply, slot, guesser, self._context))
        self.waiting.remove(sequence)

    def _start(self, sequence: Sequence) -> Reply:
        sequence.started_at = time.perf_counter()
        sequence.reply = Reply(sequence.request, sequence.choice, self._backend, self._stats)
        if not sequence.request.is_follow_up:
            self._stats.prompt_tokens += len(sequence.request.prompt)
        self._grammar_threads.start_clock(len(self.running) + 1)
        self._grammar_threads.run(sequence, sequence.reply.start)
        return sequence.reply

    def _fits(self, tokens: list[int]) -> bool:
        """Whether the pool can hold these tokens beside the running ones, as they are now."""
        lists = [*(run.sequence.cache_key for run in self.running), tokens]
        cells = self._context.cells
        return sum(map(len, lists)) <= cells or cells_for(lists) <= cells

    def _waits_for_file(self, sequence: Sequence, prefix: list[int]) -> bool:
        if sequence is self._reader:
            return self.slots.saved.is_reading
        file = self.slots.file_for(prefix)
        if file and not self._reader:
            self._reader = sequence
            self.slots.saved.start_reading(file)
        return file is not None

    def _stop_reading(self, sequence: Sequence) -> None:
        if sequence is self._reader:
            self._reader = None
            self.slots.saved.stop_reading()
