"""What every generating endpoint turns its request into."""

from collections.abc import Mapping
from dataclasses import dataclass

from gramserve import chat
from gramserve.api.constraints import Requested
from gramserve.api.fields import GenerationFields

Prompts = list[str] | list[list[int]]


@dataclass(frozen=True)
class Job:
    source: chat.Conversation | Prompts
    requested: Requested | None
    fields: GenerationFields
    max_tokens: int  # -1 for no limit
    params: Mapping[str, str]  # for errors: the endpoint's name for a field, where it is not ours
    n: int = 1
    logprobs: int | None = None
    trace: bool = False
