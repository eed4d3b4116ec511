"""What chat and text completions share: the envelope of a reply, and the order of its chunks."""

from collections.abc import AsyncGenerator, Callable, Iterable
from typing import Generic, NotRequired, TypeVar

from typing_extensions import TypedDict

from gramserve.api import reports
from gramserve.api.generation import Generation, Piece, Totals

Choice = TypeVar("Choice")


class Completion(TypedDict, Generic[Choice]):
    id: str
    object: str
    created: int
    model: str
    choices: list[Choice]
    warnings: NotRequired[list[reports.Relaxation]]
    usage: NotRequired[reports.Usage]
    timings: NotRequired[reports.Timings]


async def whole(
    generation: Generation, prefix: str, kind: str, write: Callable[[Piece], Choice]
) -> Completion[Choice]:
    pieces, totals = await generation.collect()
    # With logprobs or a trace, this builds several objects for each token.
    choices = await generation.exchange.work(lambda: [write(piece) for piece in pieces])
    reply = _envelope(generation, prefix, kind, choices, first=True)
    reply["usage"], reply["timings"] = totals.usage, totals.timings
    return reply


async def streamed(
    generation: Generation,
    prefix: str,
    kind: str,
    write: Callable[[Piece], Choice],
    openings: Iterable[Choice] = (),
) -> AsyncGenerator[Completion[Choice]]:
    """The first chunk has the warnings, and the last one the timings."""
    first = True

    def chunk(*choices: Choice) -> Completion[Choice]:
        nonlocal first
        was_first, first = first, False
        return _envelope(generation, prefix, kind, list(choices), first=was_first)

    for opening in openings:
        yield chunk(opening)
    unfinished = generation.choices
    async for event in generation.events():
        if not isinstance(event, Totals):
            last = chunk(write(event))
            unfinished -= event.finish_reason is not None
            if unfinished:
                yield last
            continue
        if generation.job.fields.stream_options.include_usage:
            yield last
            last = chunk()
            last["usage"] = event.usage
        last["timings"] = event.timings
        yield last


def _envelope(
    generation: Generation, prefix: str, kind: str, choices: list[Choice], *, first: bool
) -> Completion[Choice]:
    envelope: Completion[Choice] = {
        "id": f"{prefix}-{generation.exchange.id}",
        "object": kind,
        "created": generation.created,
        "model": generation.model_name,
        "choices": choices,
    }
    if first and generation.warnings:
        envelope["warnings"] = generation.warnings
    return envelope
