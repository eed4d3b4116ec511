"""An engine on the scripted backend, driven without an event loop."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from unittest.mock import patch

import grammask
from gramserve.backend import Sampling, Segment
from gramserve.engine import Delta, Engine, Failure, Finish, Request
from gramserve.engine.batch_costs import Price
from gramserve.engine.planner import BatchPlanner
from tests.server.scripted import ScriptedModel


@dataclass
class Result:
    deltas: list[Delta] = field(default_factory=list)
    finish: Finish | None = None
    failure: Failure | None = None

    @property
    def text(self):
        return "".join(delta.text for delta in self.deltas)

    @property
    def tokens(self):
        return [token for delta in self.deltas for token in delta.tokens]

    @property
    def ids(self):
        return [token.id for token in self.tokens]

    @property
    def usage(self):
        return self.finish.usage

    @property
    def outcome(self):
        return self.text, self.failure.code if self.failure else self.finish.reason


def read(stream):
    """The stream's choices, in order."""
    results = defaultdict(Result)

    async def collect():
        async for event in stream:
            if isinstance(event, Failure):
                results[0].failure = event
                continue
            assert results[event.choice].finish is None
            if isinstance(event, Delta):
                results[event.choice].deltas.append(event)
            else:
                results[event.choice].finish = event

    asyncio.run(asyncio.wait_for(collect(), 30))
    return [results[choice] for choice in sorted(results)]


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def free_drafts():
    """A context in which every guess is worth making, whatever a real model's timings say."""
    price = Price(step=1, token=0, extra=lambda count: 0, question=1e-9)
    return patch.object(BatchPlanner, "_price", return_value=price)


class Rig:
    def __init__(self, script, *, max_queue=256, cache_bytes=0, files=None, draft=None, **settings):
        self.model = ScriptedModel(script, **settings)
        if draft:
            draft.tokenizer = self.model.tokenizer  # which knows where prompts end
        backend = self.model.backend._replace(draft=draft and draft.backend)
        self.engine = Engine(backend, max_queue=max_queue, cache_bytes=cache_bytes, files=files)
        self.vocabulary = self.model.tokenizer.vocabulary()
        self.ids = self.model.tokenizer.ids

    def submit(self, constraint=None, *, prompt="Go:", **fields):
        if isinstance(prompt, str):
            prompt = self.model.tokenizer.encode([Segment(prompt)])
        grammar = grammask.compile(constraint, self.vocabulary) if constraint else None
        fields.setdefault("sampling", Sampling(temperature=0))
        return self.engine.submit(Request(tuple(prompt), self.vocabulary, grammar, **fields))

    def submit_in_steps(self, prompts, steps):
        """Each prompt arrives after so many batches, however the machine schedules the threads."""
        streams, arrivals = [], list(zip(prompts, steps, strict=True))

        def arrive(batches):
            while arrivals and arrivals[0][1] <= batches:
                streams.append(self.submit(prompt=arrivals.pop(0)[0]))

        self.model.before_decode = lambda spans: arrive(len(self.model.batches) + 1)
        with self.engine._changed:  # so that the first step finds all of its arrivals
            arrive(0)
        wait_until(lambda: len(streams) == len(prompts))
        return streams

    def run(self, constraint=None, **fields):
        (result,) = read(self.submit(constraint, **fields))
        return result
