"""The one request that every endpoint becomes, and the ways the engine can turn it down."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from gramserve.backend import Sampling

if TYPE_CHECKING:
    import grammask


@dataclass(frozen=True)
class Thinking:
    """Where a reply's reasoning starts and ends. No stop string fires inside it."""

    opening: str
    closing: str
    already_open: bool = False  # the prompt ends inside the block
    budget: int | None = None  # tokens of reasoning after which `closing` is forced


@dataclass(frozen=True)
class Request:
    prompt: tuple[int, ...]
    vocabulary: grammask.Vocabulary  # spells the reply; the one that `grammar` was compiled for
    grammar: grammask.CompiledGrammar | None = None
    sampling: Sampling = field(default_factory=Sampling)
    n: int = 1
    max_tokens: int | None = None  # None: until the context is full
    stop: tuple[str, ...] = ()
    on_limit: Literal["truncate", "close"] = "truncate"
    logprobs: int | None = None  # None: off; otherwise how many alternatives to list
    thinking: Thinking | None = None
    trace: bool = False

    def token_limit(self, context_size: int) -> int:
        room = context_size - len(self.prompt)
        return room if self.max_tokens is None else min(room, self.max_tokens)


RefusalCode = Literal[
    "invalid_value",
    "context_length_exceeded",
    "limit_too_small",  # for `on_limit="close"`
    "constraint_too_complex",
    "queue_full",  # worth a retry
    "unavailable",  # draining, closed or dead
]


class Refused(Exception):
    """A request that was turned down before any work. `param` names the field at fault."""

    def __init__(self, code: RefusalCode, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.param = param
