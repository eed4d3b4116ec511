"""OpenAI's text Completions: prompts to continue, with no chat template."""

import codecs
from collections import defaultdict
from typing import Annotated, Any, ClassVar, NotRequired, cast

from pydantic import Field
from typing_extensions import TypedDict

from gramserve import limits
from gramserve.protocols import replies
from gramserve.protocols.body import Texts, TokenIds
from gramserve.protocols.errors import invalid
from gramserve.protocols.fields import ChoiceCount, GenerationFields, TokenLimit, TopLogprobs
from gramserve.protocols.formats import ResponseFormat
from gramserve.protocols.replies import ChoicesWriter, Completion
from gramserve.runtime import FinishReason, Job, Piece, Prompts, Token


class CompletionRequest(GenerationFields):
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = GenerationFields.lacking | {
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

    def format(self) -> tuple[str, ResponseFormat | None]:
        return "response_format", self.response_format

    def job(self) -> Job:
        prompt = self.prompt
        is_one = isinstance(prompt, str) or not prompt or isinstance(prompt[0], int)
        prompts = cast(list[str] | list[list[int]], [prompt] if is_one else prompt)
        if len(prompts) * self.n > limits.CHOICES:
            raise invalid("prompt", f"n times the number of prompts is over {limits.CHOICES}")
        source = Prompts(prompts, self.constraint())
        return self._job(
            source, self.max_tokens, n=self.n, logprobs=self.logprobs, trace=self.trace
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
    trace: NotRequired[list[replies.TracedToken]]
    confidence: NotRequired[list[replies.ValueConfidence]]


TextCompletion = Completion[TextChoice]


class CompletionWriter(ChoicesWriter[TextChoice, TextChoice]):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"
    _request: CompletionRequest

    def __init__(self, request: CompletionRequest, request_id: str) -> None:
        super().__init__(request, request_id)
        self._offsets = defaultdict[int, _Offset](_Offset)

    def whole_choice(self, piece: Piece) -> TextChoice:
        return self.chunk_choice(piece)

    def chunk_choice(self, piece: Piece) -> TextChoice:
        choice: TextChoice = {
            "index": piece.choice,
            "text": piece.content(),
            "finish_reason": piece.finish_reason,
            "logprobs": None if self._request.logprobs is None else self._logprobs(piece),
        }
        if self._request.trace:
            choice["trace"] = replies.trace(piece.tokens)
        if piece.confidence is not None:
            choice["confidence"] = replies.confidence(piece.confidence)
        return choice

    def _logprobs(self, piece: Piece) -> TextLogprobs:
        entries = replies.logprobs(piece.tokens)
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

    def of(self, token: Token) -> int:
        start = self._characters
        self._characters += len(self._decoder.decode(token.piece))
        return start
