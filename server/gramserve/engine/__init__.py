"""Continuous batching on one thread: requests in, events out.

Reading order: `loop`, then `scheduler`, `slots` and `batch` for who runs, then `running`,
`reply` and `text` for what a reply becomes, then `drafts` for the guesses and `errands` for
the grammars that are slow.
"""

from gramserve.engine.engine import Engine, Health
from gramserve.engine.events import (
    Candidate,
    Delta,
    Event,
    Failure,
    Finish,
    Timings,
    Token,
    Usage,
)
from gramserve.engine.request import Refused, Request, Thinking
from gramserve.engine.stats import Stats
from gramserve.engine.stream import Stream
from gramserve.engine.validation import check_length

__all__ = [
    "Candidate",
    "Delta",
    "Engine",
    "Event",
    "Failure",
    "Finish",
    "Health",
    "Refused",
    "Request",
    "Stats",
    "Stream",
    "Thinking",
    "Timings",
    "Token",
    "Usage",
    "check_length",
]
