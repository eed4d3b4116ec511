"""What requests for vectors and for scores have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal, NotRequired, Self

from pydantic import Field, PositiveInt, model_validator
from typing_extensions import TypedDict

from gramserve.errors import JobError
from gramserve.protocols.errors import Remark, RequestError, invalid
from gramserve.protocols.tolerance import Lenient
from gramserve.runtime import Encoded


class InputUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int


class Envelope(TypedDict):
    object: Literal["list"]
    model: str
    usage: InputUsage
    warnings: NotRequired[list[Remark]]


class EncoderFields(Lenient):
    hints: ClassVar[tuple[str, ...]] = ("priority", "user")

    model: str = Field("", description="A name from /v1/models. Any other reaches the first.")
    truncate: bool = Field(False, description="Cut an input that is too long, and do not refuse.")
    truncation: bool = Field(False, description="Jina's and Voyage's name for truncate.")
    truncate_prompt_tokens: PositiveInt | Literal[-1] | None = Field(
        None, description="As in vLLM: cut each input to so many tokens, or with -1 to fit."
    )

    @model_validator(mode="after")
    def _screen(self) -> Self:
        self.screen()
        return self

    def texts_param(self, index: int | None) -> str:
        """The field that holds the job's texts, or one of them."""
        raise NotImplementedError

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """A `JobError` inside leaves as a `RequestError` that names this request's field."""
        try:
            yield
        except JobError as error:
            if error.part is None:
                raise RequestError(error.message, code=error.code) from None
            params = {
                "texts": self.texts_param(error.index),
                "max_tokens": "truncate_prompt_tokens",
            }
            raise invalid(params.get(error.part, error.part), error.message, error.code) from None

    def _truncates(self) -> bool:
        return self.truncate or self.truncation or self.truncate_prompt_tokens == -1

    def _max_tokens(self) -> int | None:
        return None if self.truncate_prompt_tokens == -1 else self.truncate_prompt_tokens

    def _envelope(self, model: str, encoded: Encoded) -> Envelope:
        usage: InputUsage = {"prompt_tokens": encoded.tokens, "total_tokens": encoded.tokens}
        envelope: Envelope = {"object": "list", "model": model, "usage": usage}
        if warnings := list(self.warnings()):
            envelope["warnings"] = warnings
        return envelope
