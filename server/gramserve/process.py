"""Tuning that affects the whole process. Only the commands call it, never the Python API."""

import gc
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from gramserve.engine import Engine
    from gramserve.runtime.batcher import Batcher

# The engine takes the GIL back several times a step. At Python's 5 ms, one thread that compiles
# a constraint makes each step several times as long.
SWITCH_SECONDS = 0.0005

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

LONG_SECONDS = 0.05
LULL_SECONDS = 2
# About a gigabyte. A server that never has a lull collects here, and then at each doubling.
MANY_BLOCKS = 10_000_000


def set_up_logging(level: str, layout: str = "%(asctime)s %(levelname)s %(message)s") -> None:
    logging.basicConfig(format=layout)
    logging.getLogger("gramserve").setLevel(level.upper())


@contextmanager
def on_stop_signals(stop: Callable[[], None]) -> Iterator[None]:
    """Ctrl-C and SIGTERM call `stop`."""
    before = {number: signal.signal(number, lambda *_: stop()) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, earlier in before.items():
            if signal.getsignal(number) != signal.SIG_DFL:  # or `interrupt` has begun the exit
                signal.signal(number, earlier)


def interrupt() -> NoReturn:
    """For `on_stop_signals`: clean up and exit. A second signal does not wait for that."""
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    raise KeyboardInterrupt


def tune_for(engine: "Engine | Batcher") -> None:
    """Keep the interpreter from holding up the engine. Call it once, after the model has loaded."""
    sys.setswitchinterval(SWITCH_SECONDS)
    Collector(engine).start()


def tune_for_router() -> None:
    """Keep the threads that parse requests, and the collector, from holding up its streams."""
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()


class Collector:
    """Keeps Python's garbage collections short, since each one stops every stream.

    A full collection visits every object, and costly constraints have millions. So whatever
    survives a long collection is frozen, and later ones pass it by. Grammars and request bodies
    are freed without the collector. What little other garbage is frozen waits for a lull.
    """

    def __init__(self, engine: "Engine | Batcher") -> None:
        self._engine = engine
        self._started = 0.0
        self._steps = 0
        self._owed = False  # something has been frozen that may since have become garbage
        self._most_blocks = MANY_BLOCKS

    def start(self) -> None:
        self._collect_all()
        gc.callbacks.append(self.on_collection)
        threading.Thread(target=self._watch, name="collector", daemon=True).start()

    def on_collection(self, phase: str, _: object) -> None:
        if phase == "start":
            self._started = time.thread_time()
        elif time.thread_time() - self._started > LONG_SECONDS:
            gc.freeze()
            self._owed = True

    def collect_if_due(self) -> None:
        stats = self._engine.stats()
        is_lull = stats.steps == self._steps and not (stats.running or stats.waiting)
        self._steps = stats.steps
        if self._owed and (is_lull or sys.getallocatedblocks() > self._most_blocks):
            self._collect_all()

    def _collect_all(self) -> None:
        gc.unfreeze()
        gc.collect()
        gc.freeze()
        self._owed = False
        self._most_blocks = max(MANY_BLOCKS, 2 * sys.getallocatedblocks())

    def _watch(self) -> None:
        while self._engine.health() == "ok":
            time.sleep(LULL_SECONDS)
            self.collect_if_due()
