"""The pieces that a reply is parsed into, in the order in which the model writes them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass(frozen=True)
class ContentDelta:
    text: str


@dataclass(frozen=True)
class CallStart:
    """A tool call begins. Calls are numbered from 0, and never interleave."""

    index: int
    id: str
    name: str


@dataclass(frozen=True)
class ArgumentsDelta:
    """More of a call's arguments. Joined, a finished call's deltas are one JSON object."""

    index: int
    text: str


Delta = ReasoningDelta | ContentDelta | CallStart | ArgumentsDelta
