"""/v1/completions: its request as a job, and pieces as its reply."""

import codecs
from collections.abc import AsyncGenerator
from typing import Annotated, Any, ClassVar, NotRequired, cast

from pydantic import Field
from typing_extensions import TypedDict

from gramserve import engine
from gramserve.api import chunks, limits, reports
from gramserve.api.constraints import requested_constraint
from gramserve.api.errors import invalid
from gramserve.api.fields import ChoiceCount, GenerationFields, TokenLimit, TopLogprobs
from gramserve.api.formats import ResponseFormat
from gramserve.api.generation import FinishReason, Generation, Piece
from gramserve.api.job import Job, Prompts
from gramserve.api.wire import Texts, TokenIds


class CompletionRequest(GenerationFields):
    idle: ClassVar[dict[str, tuple[Any, ...]]] = GenerationFields.idle | {
        "best_of": (1,),
        "echo": (False,),
        "suffix": ("",),
    }

    prompt: str | TokenIds | Texts | Annotated[list[TokenIds], Field(fail_fast=True)]
    response_format: ResponseFormat | None = None
    max_tokens: TokenLimit = -1
    n: ChoiceCount = 1
    logprobs: TopLogprobs | None = None
    trace: bool = False

    def job(self) -> Job:
        prompt = self.prompt
        is_one = isinstance(prompt, str) or not prompt or isinstance(prompt[0], int)
        prompts = cast(Prompts, [prompt] if is_one else prompt)
        if len(prompts) * self.n > limits.CHOICES:
            raise invalid("prompt", f"n times the number of prompts is over {limits.CHOICES}")
        return Job(
            prompts,
            requested_constraint(self, self.response_format, "response_format"),
            self,
            max_tokens=self.max_tokens,
            params={},
            n=self.n,
            logprobs=self.logprobs,
            trace=self.trace,
        )


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    text_offset: list[int]


class TextChoice(TypedDict):
    index: int
    text: str
    finish_reason: FinishReason | None
    logprobs: TextLogprobs | None
    trace: NotRequired[list[reports.TracedToken]]


TextCompletion = chunks.Completion[TextChoice]


async def whole(generation: Generation) -> TextCompletion:
    return await chunks.whole(generation, "cmpl", "text_completion", _Writer(generation).write)


def streamed(generation: Generation) -> AsyncGenerator[TextCompletion]:
    return chunks.streamed(generation, "cmpl", "text_completion", _Writer(generation).write)


class _Writer:
    def __init__(self, generation: Generation) -> None:
        self._job = generation.job
        self._offsets = [_Offset() for _ in range(generation.choices)]

    def write(self, piece: Piece) -> TextChoice:
        choice: TextChoice = {
            "index": piece.choice,
            "text": piece.content(),
            "finish_reason": piece.finish_reason,
            "logprobs": None if self._job.logprobs is None else self._logprobs(piece),
        }
        if self._job.trace:
            choice["trace"] = reports.trace(piece.tokens)
        return choice

    def _logprobs(self, piece: Piece) -> TextLogprobs:
        entries = reports.logprobs(piece.tokens)
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {other["token"]: other["logprob"] for other in (*entry["top_logprobs"], entry)}
                for entry in entries
            ],
            "text_offset": [self._offsets[piece.choice].of(token) for token in piece.tokens],
        }


class _Offset:
    """Counts the characters of a reply, token by token."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._characters = 0

    def of(self, token: engine.Token) -> int:
        start = self._characters
        self._characters += len(self._decoder.decode(token.piece))
        return start
