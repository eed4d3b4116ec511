"""The one stream of events that every endpoint reads.

Each of a request's `n` choices yields any number of `Delta`s, then one `Finish`; choices
interleave. A `Failure` ends the whole stream at once.
"""

from dataclasses import dataclass
from typing import Literal

# free: sampled with no constraint in force. sampled: under the mask. forced: appended with no
# sampling. drafted: sampled, and equal to a guess that the model had already evaluated.
TokenKind = Literal["free", "sampled", "forced", "drafted"]

FailureCode = Literal[
    "constraint_too_complex",
    "no_token_allowed",  # `logit_bias` bans all that the constraint allows
    "client_too_slow",
    "unavailable",  # the server stopped first
    "internal_error",
]


@dataclass(frozen=True, slots=True)
class Candidate:
    """A token, with the model's own log-probability: before mask, bias and temperature."""

    id: int
    piece: bytes
    logprob: float


@dataclass(frozen=True, slots=True)
class Token:
    """One token of a reply, reported when the request asks for logprobs or a trace."""

    id: int
    piece: bytes  # may hold part of a character
    kind: TokenKind
    logprob: float | None = None  # with logprobs: always; with a trace: unless forced
    top: tuple[Candidate, ...] = ()  # with logprobs: the likeliest tokens, best first
    wanted: Candidate | None = None  # with a trace: the model's favourite, if the mask refused it
    trigger: bool = False  # with a trace: free text ended, and a constraint began, in this token


@dataclass(frozen=True, slots=True)
class Delta:
    """More of a reply: whole characters, and no part of a stop string that ends it."""

    choice: int
    text: str
    tokens: tuple[Token, ...] = ()  # those that begin in `text`; never end-of-text


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int  # of the prompt, not evaluated for this choice
    completion_tokens: int  # forced + drafted + sampled; end-of-text is not counted
    forced_tokens: int
    drafted_tokens: int
    sampled_tokens: int  # free ones too


@dataclass(frozen=True, slots=True)
class Timings:
    """Consecutive stretches of wall-clock time."""

    queue_seconds: float  # until the choice got a slot
    prompt_seconds: float  # then until the prompt was evaluated
    completion_seconds: float  # then until the end


@dataclass(frozen=True, slots=True)
class Finish:
    choice: int
    reason: Literal["stop", "length"]
    usage: Usage
    timings: Timings
    stop_string: str | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    code: FailureCode
    message: str


Event = Delta | Finish | Failure
