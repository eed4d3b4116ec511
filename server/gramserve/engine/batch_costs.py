"""What a batch costs on this machine with this model, learnt from the batches so far.

A batch's time is a sum of a few terms, whose weights are fitted to recent timings. Kernels work on
several tokens at once, so each small size also keeps its own departure from that sum.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from gramserve.backend.interface import Span

# For the terms of `Load.terms`, until timings say otherwise: a small model on a CPU.
_PRIOR = np.array([0.55, 0.15, 0.45, 0.26, 0.04, 6e-4, 3e-4, 7e-5])
SMALL_BATCH = 16
GROUP = 4  # tokens that a CPU multiplies at once. Any left over take another pass over the weights.
DEPARTURE_RANGE = (0.75, 1.3)  # more than this is noise, not a kernel
KEPT_TIMINGS = 8  # of each kind of batch
FORGOTTEN_AFTER = 2048  # batches; a size that was timed in a bad moment then gets another chance
SUDDENLY_FASTER = 0.6
FIT_EVERY = 128  # batches
FIT_ROUNDS = 50


class Load(NamedTuple):
    tokens: int = 0
    outputs: int = 0
    cells: int = 0  # that the batch's sequences hold
    pairs: int = 0  # of a token and a cell that it attends to

    @classmethod
    def of(cls, spans: Sequence[Span]) -> Self:
        load = cls()
        for span in spans:
            outputs = span.outputs + len(span.more_outputs)
            load = load.plus(len(span.tokens), span.position, outputs, span.position)
        return load

    def plus(self, tokens: int, position: int, outputs: int = 0, cells: int = 0) -> Self:
        pairs = self.pairs + tokens * position + tokens**2 // 2
        return type(self)(self.tokens + tokens, self.outputs + outputs, self.cells + cells, pairs)

    def terms(self, tile: int) -> tuple[int, ...]:
        is_ragged = tile > 0 and self.tokens > GROUP and self.tokens % GROUP > 0
        sizes = 1, self.tokens > 1, is_ragged, self.tokens, self.outputs, self.cells
        if 0 < tile <= self.tokens:  # a tile costs the same however full it is
            return *sizes, 0, self.pairs * (self.tokens + -self.tokens % tile) // self.tokens
        return *sizes, self.pairs, 0


class Price(NamedTuple):
    """What a draft is weighed against, in seconds."""

    step: float  # a sequence's share of a step that makes one choice for each
    token: float  # one more token, on average, in a draft of the cheapest length
    extra: Callable[[int], float]  # so many more tokens in this batch
    question: float = 0.0  # one to the draft model; 0 if there is none


class _Timing(NamedTuple):
    load: Load
    seconds: float
    batch: int  # its number


class BatchCosts:
    def __init__(self, tile: int) -> None:
        self._tile = tile
        self._weights: list[float] = (_PRIOR * 1e-6).tolist()  # all but free, until timed
        self._departures: dict[int, float] = {}  # factors, by the number of tokens
        self._timings = defaultdict[tuple[int, int], deque[_Timing]](
            lambda: deque(maxlen=KEPT_TIMINGS)
        )
        self._batches = 0

    def seconds(self, load: Load) -> float:
        total = sum(map(float.__mul__, self._weights, load.terms(self._tile)))
        return total * self._departures.get(load.tokens, 1)

    def record(self, spans: Sequence[Span], seconds: float) -> None:
        load = Load.of(spans)
        size = load.tokens if load.tokens <= SMALL_BATCH else -load.tokens.bit_length()
        kind = size, (load.pairs // load.tokens >> 6).bit_length()
        self._batches += 1
        timing, earlier = _Timing(load, seconds, self._batches), self._timings[kind]
        usual = self._slowness(timing) / SUDDENLY_FASTER
        if earlier and all(self._slowness(each) > usual for each in earlier):
            self._timings.clear()  # they were taken while the machine was busy
        self._timings[kind].append(timing)
        is_new = len(self._timings[kind]) in (1, 2, 4)
        if is_new or self._batches % FIT_EVERY == 0:
            self._fit()

    def _fit(self) -> None:
        for kind, timings in tuple(self._timings.items()):
            if timings[-1].batch < self._batches - FORGOTTEN_AFTER:
                del self._timings[kind]
        typical = [self._typical(timings) for timings in self._timings.values()]
        trust = np.array([len(timings) / (len(timings) + 2) for timings in self._timings.values()])
        terms = np.array([each.load.terms(self._tile) for each in typical], float)
        seconds = np.array([each.seconds for each in typical])

        # Multiplicative updates (Lee and Seung's, for relative errors) keep every weight positive,
        # and leave the prior's proportions where the timings say nothing.
        weights = _PRIOR * np.median(seconds / (terms @ _PRIOR))
        for _ in range(FIT_ROUNDS):
            predicted = terms @ weights
            pull = (trust * seconds / predicted**2) @ terms
            weights *= (pull + 1e-9) / ((trust / predicted) @ terms + 1e-9)
        self._weights = weights.tolist()

        departures = defaultdict[int, list[float]](list)
        for each, factor in zip(typical, (seconds / (terms @ weights)) ** trust, strict=True):
            if each.load.tokens <= SMALL_BATCH:
                departures[each.load.tokens].append(float(factor.clip(*DEPARTURE_RANGE)))
        self._departures = {size: sum(each) / len(each) for size, each in departures.items()}

    def _typical(self, timings: deque[_Timing]) -> _Timing:
        """A quick one, since whatever else the machine does can only add time."""
        return sorted(timings, key=self._slowness)[len(timings) // 4]

    def _slowness(self, timing: _Timing) -> float:
        return timing.seconds / self.seconds(timing.load)
