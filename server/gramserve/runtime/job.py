"""A job, and the events that answer it. Both are plain data, the same for every wire format.

A job's events are one `Start`, the `Piece`s of its choices as they come, and one `Totals`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import grammask
from gramserve import chat, engine
from gramserve.backend import Sampling

FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Prompts:
    """Texts or lists of tokens to continue, with no chat template."""

    each: Sequence[str] | Sequence[list[int]]
    constraint: grammask.Constraint | None = None


@dataclass(frozen=True)
class SamplingOptions:
    """The part of a `Sampling` that the caller has stated. None leaves a value to the model."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: Mapping[int, float] | None = None
    seed: int | None = None

    def over(self, defaults: Sampling) -> Sampling:
        stated = {name: value for name, value in vars(self).items() if value is not None}
        return replace(defaults, **stated)


@dataclass(frozen=True)
class Job:
    source: chat.Conversation | Prompts
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    model: str = ""  # an adapter's name; any other is the model itself
    n: int = 1  # choices for each prompt
    max_tokens: int | None = None  # None: until the context is full
    stop: tuple[str, ...] = ()
    stop_tokens: tuple[int, ...] = ()  # like a stop string, one counts only after a valid text
    ignore_eos: bool = False  # the reply goes on for as long as its constraint lets it
    echo: bool = False  # for `Prompts`: each choice's first piece has its prompt
    on_limit: Literal["truncate", "close"] = "truncate"
    logprobs: int | None = None  # None: off; otherwise how many alternatives to list
    trace: bool = False
    confidence: bool = False
    preserved_tokens: tuple[str, ...] = ()  # special tokens that must not vanish from the reply


@dataclass(frozen=True)
class Remark:
    """A warning or note on a constraint. Its place is given as a `JobError`'s is."""

    message: str
    part: str
    index: int | None
    location: str | int | None


@dataclass(frozen=True)
class Start:
    model: str
    created: int
    choices: int  # n, times the number of prompts
    prompt_tokens: int
    warnings: tuple[Remark, ...]  # where the reply may break its constraint as it is written
    notes: tuple[Remark, ...]  # valid replies that will not be written; keywords that ask nothing
    sampling: Sampling  # the job's options, over the model's defaults


@dataclass(frozen=True)
class Confidence:
    """Of one scalar value in the answer, or in the arguments of a `call`."""

    path: str  # a JSON Pointer
    call: int | None
    probability: float  # the model's, among the values that were allowed
    wanted: str | None  # if the constraint overruled the model: the value that it had begun
    options: Mapping[str, float] | None = None  # if there were only a few


@dataclass(frozen=True)
class Echo:
    """A choice's prompt."""

    text: str
    tokens: Sequence[engine.PromptToken] = ()  # with logprobs


@dataclass
class Piece:
    """More of one choice. Its last piece has a finish reason, and its confidence if asked."""

    choice: int
    deltas: list[chat.Delta] = field(default_factory=list)
    tokens: list[engine.Token] = field(default_factory=list)  # with logprobs or a trace
    finish_reason: FinishReason | None = None
    confidence: list[Confidence] | None = None
    stop: str | None = None  # the stop string that ended it
    echo: Echo | None = None

    def content(self) -> str:
        return "".join(d.text for d in self.deltas if isinstance(d, chat.ContentDelta))

    def reasoning(self) -> str:
        return "".join(d.text for d in self.deltas if isinstance(d, chat.ReasoningDelta))

    def arguments(self) -> dict[int, str]:
        """The text of each call that this piece starts or extends, by the call's index."""
        fragments: dict[int, list[str]] = {}
        for delta in self.deltas:
            if isinstance(delta, chat.CallStart):
                fragments[delta.index] = []
            elif isinstance(delta, chat.ArgumentsDelta):
                fragments.setdefault(delta.index, []).append(delta.text)
        return {index: "".join(texts) for index, texts in fragments.items()}

    def extend(self, later: "Piece") -> None:
        self.deltas += later.deltas
        self.tokens += later.tokens
        self.finish_reason, self.confidence = later.finish_reason, later.confidence
        self.stop, self.echo = later.stop, self.echo or later.echo


@dataclass(frozen=True)
class Totals:
    """Over all choices. Those of one prompt count it once."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int  # forced + drafted + sampled
    forced_tokens: int
    drafted_tokens: int
    sampled_tokens: int
    reasoning_tokens: int
    compile_seconds: float
    queue_seconds: tuple[float, ...]  # of each choice
    prompt_seconds: float  # this and the next: the longest that any choice took
    completion_seconds: float


Event = Start | Piece | Totals
