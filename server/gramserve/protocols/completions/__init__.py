"""OpenAI's text Completions: prompts to continue, with no chat template."""

import codecs
from collections import defaultdict
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NotRequired, cast

from pydantic import Field
from typing_extensions import TypedDict

from gramserve import limits
from gramserve.protocols import replies
from gramserve.protocols.body import Texts, TokenIds
from gramserve.protocols.errors import invalid
from gramserve.protocols.fields import ChoiceCount, GenerationFields, TopLogprobs
from gramserve.protocols.formats import ResponseFormat
from gramserve.protocols.replies import ChoicesWriter, Completion
from gramserve.runtime import Echo, FinishReason, Job, Piece, Prompts, PromptToken, Token


class CompletionRequest(GenerationFields):
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = GenerationFields.lacking | {
        "best_of": (1,),
        "suffix": ("",),
        "tools": ([],),
    }

    prompt: str | TokenIds | Texts | Annotated[list[TokenIds], Field(fail_fast=True)]
    response_format: ResponseFormat | None = None
    max_tokens: int = Field(-1, ge=-1, lt=2**63, description="-1 sets no limit. 0 needs echo.")
    echo: bool = False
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
        if not (self.max_tokens or self.echo):
            raise invalid("max_tokens", "without echo it must be at least 1, or -1 for no limit")
        source = Prompts(prompts, self.constraint())
        job = self._job(source, self.max_tokens, n=self.n, logprobs=self.logprobs, trace=self.trace)
        return replace(job, echo=self.echo)


class TextLogprobs(TypedDict):
    tokens: list[str]
    token_logprobs: list[float | None]  # None for the first token of an echoed prompt
    top_logprobs: list[dict[str, float] | None]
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
            "text": (piece.echo.text if piece.echo else "") + piece.content(),
            "finish_reason": piece.finish_reason,
            "logprobs": None if self._request.logprobs is None else self._logprobs(piece),
        }
        if self._request.trace:
            choice["trace"] = replies.trace(piece.tokens)
        if piece.confidence is not None:
            choice["confidence"] = replies.confidence(piece.confidence)
        return choice

    def _logprobs(self, piece: Piece) -> TextLogprobs:
        echo, offset = piece.echo, self._offsets[piece.choice]
        tokens: list[PromptToken | Token] = [*(echo.tokens if echo else ()), *piece.tokens]
        return {
            "tokens": [_text(token.piece) for token in tokens],
            "token_logprobs": [token.logprob for token in tokens],
            "top_logprobs": list(map(_top, tokens)),
            "text_offset": [*(offset.of_echo(echo) if echo else ()), *map(offset.of, piece.tokens)],
        }


def _text(piece: bytes) -> str:
    return piece.decode(errors="replace")


def _top(token: PromptToken | Token) -> dict[str, float] | None:
    """Parts of characters all read alike, and then the likeliest stands for them."""
    if token.logprob is None:
        return None
    top: dict[str, float] = {}
    for other in token.top:
        top.setdefault(_text(other.piece), other.logprob)
    top.setdefault(_text(token.piece), token.logprob)
    return top


class _Offset:
    """Counts the characters of a reply, token by token."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._characters = 0

    def of_echo(self, echo: Echo) -> list[int]:
        """What the tokenizer put before the text, a BOS token or a space, takes no room."""
        starts = list(map(self.of, echo.tokens))
        added = self._characters + len(self._decoder.decode(b"", final=True)) - len(echo.text)
        self._characters = len(echo.text)
        return [max(0, start - max(0, added)) for start in starts]

    def of(self, token: PromptToken | Token) -> int:
        start = self._characters
        self._characters += len(self._decoder.decode(token.piece))
        return start
