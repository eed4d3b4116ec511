"""What the engine is asked to generate, and the checks that keep bad values from llama.cpp."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import grammask
from gramserve.backend import Sampling, Tile
from gramserve.errors import JobError

# Wide enough for any real use, and narrow enough that float32 logits stay finite.
SAMPLING_RANGES = {
    "temperature": (0, 100),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "frequency_penalty": (-100, 100),
    "presence_penalty": (-100, 100),
    "repetition_penalty": (0.01, 100),
}


@dataclass(frozen=True)
class Thinking:
    """Where a reply's reasoning starts and ends. No stop string fires inside it."""

    opening: str
    closing: str
    already_open: bool = False  # the prompt ends inside the block
    budget: int | None = None  # tokens of reasoning after which `closing` is forced
    closes_on_new_line: bool = False


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    vocabulary: grammask.Vocabulary  # spells the reply; the one that `grammar` was compiled for
    grammar: grammask.CompiledGrammar | None = None
    sampling: Sampling = field(default_factory=Sampling)
    tiles: Mapping[int, Tile] = field(default_factory=dict)  # by where in `prompt`, in order
    adapter: int = 0  # as the context numbers them
    n: int = 1
    max_tokens: int | None = None  # None: until the context is full
    stop: tuple[str, ...] = ()
    stop_tokens: frozenset[int] = frozenset()  # they count where a stop string would
    prefill: str = ""  # the start of the text that `grammar` covers; the prompt ends with it
    # The prompt lacks the prefill's last character, a space, so that it can join the next word as
    # it did in training. The first token brings it, and it is no part of the reply.
    owes_space: bool = False
    on_limit: Literal["truncate", "close"] = "truncate"
    logprobs: int | None = None  # None: off; otherwise how many alternatives to list
    echo: bool = False  # logprobs for the prompt too, and for the token that ends the reply
    thinking: Thinking | None = None
    trace: bool = False
    scores: bool = False  # of the reply's constrained tokens, for confidence
    # Makes it a follow-up to a reply that has just ended, which asks only for the scores of the
    # prompt's last so many tokens and of what would come next. That reply has had its turn in the
    # queue, so this goes first, and during a drain too.
    scored_prompt: int | None = None

    @property
    def is_follow_up(self) -> bool:
        return self.scored_prompt is not None

    @property
    def written(self) -> bytes:
        """As much of the prefill as the prompt holds."""
        return (self.prefill[:-1] if self.owes_space else self.prefill).encode()

    def matcher(self) -> grammask.Matcher | None:
        """At the reply's first token. This may compile the grammar afresh."""
        if self.grammar is None:
            return None
        matcher = self.grammar.matcher()
        if self.written:
            matcher.advance_bytes(self.written)
        return matcher

    def token_limit(self, context_size: int) -> int:
        room = context_size - len(self.prompt)
        return room if self.max_tokens is None else min(room, self.max_tokens)


def validate(request: Request, context_size: int) -> None:
    """Raises `JobError` for a request that could not be served, or would harm llama.cpp."""
    vocab_size = len(request.vocabulary)
    if not request.prompt:
        raise JobError("invalid_value", "The prompt is empty.", "prompt")
    check_length(len(request.prompt), context_size)
    ends = [0, *(start + len(tile.ids) for start, tile in request.tiles.items())]
    for end, start in zip(ends, [*request.tiles, None], strict=True):
        _check_tokens("prompt", request.prompt[end:start], vocab_size)
    _check_tokens("stop_tokens", request.stop_tokens, vocab_size)
    _check_sampling(request.sampling, vocab_size)
    _check_range("n", request.n, 1, math.inf)
    _check_range("max_tokens", request.max_tokens or 0, 0, math.inf)
    _check_range("logprobs", request.logprobs or 0, 0, vocab_size)
    for stop in request.stop:
        if any("\ud800" <= character <= "\udfff" for character in stop):
            raise JobError("invalid_value", "A stop string has a lone surrogate.", "stop")
    if request.prefill and request.grammar:
        _check_prefill(request.grammar.matcher(), request.prefill)
    if request.on_limit == "close" and (matcher := request.matcher()):
        _check_closing(matcher, request.token_limit(context_size))


def check_length(tokens: int, context_size: int, *, exact: bool = True) -> None:
    """LangChain and Pydantic AI know this refusal by its words."""
    if tokens >= context_size:
        raise JobError(
            "context_length_exceeded",
            f"The prompt is too long: it has {'' if exact else 'at least '}{tokens} tokens, and the"
            f" maximum context length is {context_size} tokens, the reply included.",
            "prompt",
        )


def _check_sampling(sampling: Sampling, vocab_size: int) -> None:
    for name, (low, high) in SAMPLING_RANGES.items():
        _check_range(name, getattr(sampling, name), low, high)
    biases = sampling.logit_bias
    _check_tokens("logit_bias", biases, vocab_size)
    if not all(bias < math.inf for bias in biases.values()):
        raise JobError("invalid_value", "logit_bias must not be NaN or infinite.", "logit_bias")
    if len(biases) == vocab_size and max(biases.values()) == -math.inf:
        raise JobError("invalid_value", "logit_bias bans every token.", "logit_bias")


def _check_prefill(matcher: grammask.Matcher, prefill: str) -> None:
    try:
        refused = (
            at for at, each in enumerate(prefill) if not matcher.advance_bytes(each.encode())
        )
        at = next(refused, None)
    except grammask.TooComplex as error:
        raise JobError("constraint_too_complex", str(error), "prompt") from error
    if at is not None:
        raise JobError(
            "invalid_value",
            "The last message cannot be continued into a valid reply: the constraint does not"
            f" allow {prefill[at : at + 20]!r} at character {at}.",
            "prompt",
        )


def _check_closing(matcher: grammask.Matcher, limit: int) -> None:
    try:
        if matcher.can_close_within(limit):
            return
        needed = len(matcher.closing_tokens())
    except grammask.TooComplex as error:
        raise JobError("constraint_too_complex", str(error), "on_limit") from error
    raise JobError(
        "limit_too_small",
        f"The shortest valid reply needs {needed} tokens, but max_tokens and the context leave"
        f" room for {limit}.",
        "max_tokens",
    )


def _check_tokens(name: str, tokens: Iterable[int], vocab_size: int) -> None:
    for token in tokens:
        if not 0 <= token < vocab_size:
            message = f"{name} has the token {token}, but ids run from 0 to {vocab_size - 1}."
            raise JobError("invalid_value", message, name)


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:  # NaN fails too
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise JobError("invalid_value", f"{name} must be {bounds}, not {value}.", name)
