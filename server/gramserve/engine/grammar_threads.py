"""Runs a reply's grammar on another thread, so that the engine need not wait when it is costly.

One mask may take a second, and nothing says beforehand which one will. So the engine waits a
moment for each task, which is nearly always enough. Otherwise the task is late, and the engine
steps on without that reply. With a single slot, the engine thread does the work itself.

Invariants:
- A sequence has one task at a time. While it is `busy`, only the task changes its reply.
- Only the engine thread sets `busy`, and it clears it only between steps.
- A task never touches the context or the slots.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

from gramserve.backend.cores import lower_priority
from gramserve.engine.events import Failure
from gramserve.engine.sequence import Sequence

# The longest wait for drafts, and again for sampled tokens, over all the replies of one step.
PATIENCE_SECONDS = 0.1
MAX_LATE_BYTES = 512 * 2**20  # for the states of all late grammars together


class GrammarThreads:
    """Not a `ThreadPoolExecutor`, which refuses work once a program's main thread has returned."""

    def __init__(self, slots: int) -> None:
        # With one slot, no other reply could step on. And lateness would change this one's
        # batches, which `--reproducible` needs to be the same wherever it allows only one.
        self._always_waits = slots == 1
        self._threads: list[threading.Thread] = []
        self._tasks = SimpleQueue[Callable[[], None] | None]()
        self._deadline = 0.0
        self._late: dict[Future[None], Sequence] = {}

    def start_clock(self, sequences: int) -> None:
        """Begin one sequence's share of the wait, in a step with so many sequences."""
        self._deadline = time.perf_counter() + PATIENCE_SECONDS / sequences

    def run(self, sequence: Sequence, work: Callable[[], object]) -> bool:
        """Whether the work ended in time, and the request is still open."""

        task = Future[None]()

        def isolated() -> None:
            try:
                with sequence.isolated():
                    work()
            finally:
                task.set_result(None)

        if sequence.request.grammar is None or self._always_waits:
            isolated()
        else:
            if len(self._threads) <= len(self._late):
                self._threads.append(
                    threading.Thread(target=self._work, name="grammar", daemon=True)
                )
                self._threads[-1].start()
            self._tasks.put(isolated)
            try:
                task.result(self._deadline - time.perf_counter())
            except TimeoutError:
                self._late[task], sequence.busy = sequence, True
        return not (sequence.busy or sequence.stream.ended)

    def collect(self) -> None:
        self._bound_states()
        for task in [task for task in self._late if task.done()]:
            sequence = self._late.pop(task)
            sequence.busy = False
            if not sequence.done:
                sequence.publish()  # by the end of the step it may be busy again

    def close(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()
        self.collect()

    def _work(self) -> None:
        lower_priority()
        while task := self._tasks.get():
            task()
            del task  # it holds a grammar

    def _bound_states(self) -> None:
        late = [sequence for sequence in self._late.values() if not sequence.stream.ended]
        sizes = {g: g.kept_bytes for sequence in late if (g := sequence.request.grammar)}
        if len(sizes) > 1 and sum(sizes.values()) > MAX_LATE_BYTES:
            largest = max(sizes, key=sizes.__getitem__)
            cause = "too complex: of several costly constraints at once, this has the most states"
            for sequence in late:
                if sequence.request.grammar is largest:
                    sequence.stream.put(Failure("constraint_too_complex", cause))
