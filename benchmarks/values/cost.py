"""The time that `confidence` adds. It needs a machine that is otherwise idle."""

import json
import time
from collections.abc import Sequence
from statistics import median

from benchmarks.serving.client import Body
from benchmarks.values.notes import Note
from benchmarks.values.replies import ask

ROUNDS = 4  # an even number, so that each way goes first equally often


def time_ratios(url: str, notes: Sequence[Note]) -> list[float]:
    """For each round, the time with `confidence` over the time without.

    A round takes one note of each task that has no `options`. It is sent once unmeasured, so
    both ways find all of its prompt cached, and no prompt's time dilutes the difference.
    """
    tasks: dict[str, list[Body]] = {}
    for note in notes:
        if not (note.forced or _has_options(note.body)):
            tasks.setdefault(note.task, []).append(note.body)
    ratios = []
    for number in range(ROUNDS):
        seconds = dict.fromkeys([False, True] if number % 2 else [True, False], 0.0)
        for bodies in tasks.values():
            ask(url, bodies[number])  # in full, since a forced first token evaluates nothing
            for confidence in seconds:
                started = time.perf_counter()
                ask(url, bodies[number] | {"confidence": confidence})
                seconds[confidence] += time.perf_counter() - started
        ratios.append(seconds[True] / seconds[False])
    return ratios


def summary(ratios: Sequence[float]) -> str:
    extra = [ratio - 1 for ratio in ratios]
    return f"{median(extra):+.1%} (rounds: {min(extra):+.1%} to {max(extra):+.1%})"


def _has_options(body: Body) -> bool:
    schema = json.dumps(body["response_format"])
    return '"enum"' in schema or '"boolean"' in schema
