"""The request fields that every generating protocol shares, and the job that they make."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, model_validator

from gramserve import limits
from gramserve.errors import JobError
from gramserve.protocols.body import TokenId, allow_nulls
from gramserve.protocols.constraints import ConstraintFields
from gramserve.protocols.errors import RequestError, invalid, unsupported
from gramserve.protocols.tolerance import Lenient
from gramserve.runtime import Conversation, Job, Prompts, SamplingOptions

_BAN = -100  # OpenAI's lowest logit bias

# Other servers' fields that differ from ours in name alone.
_RENAMED = {
    "n_predict": "max_tokens",
    "repeat_penalty": "repetition_penalty",
    "thinking_budget": "reasoning_budget_tokens",
    "thinking_budget_tokens": "reasoning_budget_tokens",
    "thinking_token_budget": "reasoning_budget_tokens",
}

Penalty = Annotated[float, Field(ge=-2, le=2)]
Probability = Annotated[float, Field(ge=0, le=1)]
StopString = Annotated[str, StringConstraints(max_length=limits.STOP_CHARACTERS)]
StopStrings = Annotated[list[StopString], Field(max_length=limits.STOP_STRINGS)]
TokenIdText = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,9}$")]
LogitBias = Annotated[
    dict[TokenIdText, Annotated[float, Field(ge=_BAN, le=-_BAN)]],
    Field(fail_fast=True, json_schema_extra={"additionalProperties": False}),
]
TopLogprobs = Annotated[int, Field(ge=0, le=limits.TOP_LOGPROBS)]
ChoiceCount = Annotated[int, Field(ge=1, le=limits.CHOICES)]


def _not_zero(limit: int) -> int:
    if not limit:
        raise ValueError("it must be at least 1, or -1 for no limit")
    return limit


TokenLimit = Annotated[
    int, Field(ge=-1, lt=2**63, json_schema_extra={"not": {"const": 0}}), AfterValidator(_not_zero)
]


class StreamOptions(Lenient):
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = {"include_obfuscation": (False,)}

    include_usage: bool = False


def _document(schema: dict[str, Any], model: type["GenerationFields"]) -> None:
    """Add to the OpenAPI document the fields that `_normalize` takes away."""
    properties = schema["properties"]
    properties |= {name: {"description": "Has no effect."} for name in model.hints}
    properties |= {name: {"enum": [*values, None]} for name, values in model.lacking.items()}
    properties |= {
        theirs: dict(properties[ours]) for theirs, ours in _RENAMED.items() if ours in properties
    }
    allow_nulls(schema)


class GenerationFields(ConstraintFields):
    model_config = ConfigDict(json_schema_extra=_document)

    hints: ClassVar[tuple[str, ...]] = (
        "cache_prompt",
        "client_metadata",
        "guided_decoding_backend",
        "id_slot",
        "metadata",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "timings_per_token",
        "user",
        "verbosity",
    )
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = {
        "dry_multiplier": (0,),
        "include_stop_str_in_output": (False,),
        "mirostat": (0,),
        "reasoning_format": ("auto", "deepseek"),
        "skip_special_tokens": (True,),
        "store": (False,),
        "typical_p": (1,),
        "xtc_probability": (0,),
    }
    # Features that we lack and must refuse, each with the values that ask for nothing.
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = {
        "chat_template": (),
        "guided_whitespace_pattern": (),
        "min_tokens": (0,),
    }

    model: str = Field("", description="A name from /v1/models. Any other reaches the first.")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    # None leaves the value to the model's publisher.
    temperature: float | None = Field(None, ge=0, le=100)
    top_p: Probability | None = None
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: Probability | None = None
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)

    frequency_penalty: Penalty = 0.0
    presence_penalty: Penalty = 0.0
    logit_bias: LogitBias = Field({})
    seed: int | None = None
    stop: StopString | StopStrings = Field([])
    stop_token_ids: list[TokenId] = Field([], max_length=limits.STOP_TOKENS)
    ignore_eos: bool = False

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, data: Any) -> Any:
        """Leave only the fields that ask for something, under our names."""
        kept: dict[str, Any] = {}
        renamed = {theirs: ours for theirs, ours in _RENAMED.items() if ours in cls.model_fields}
        hints, lacking = set(cls.hints), cls.lacking
        for name, value in data.items():
            if value is None or name in hints or value in lacking.get(name, ()):
                continue
            if name in lacking:
                raise unsupported(name, "this server cannot do what the field asks for")
            ours = renamed.get(name, name)
            if kept.setdefault(ours, value) != value:
                raise invalid(name, f"{ours} is given twice, under two names")
        return kept

    @model_validator(mode="after")
    def _screen(self) -> Self:
        self.screen()
        return self

    def job(self) -> Job:
        """Raises `RequestError` for fields that do not go together."""
        raise NotImplementedError

    def param(self, part: str, index: int | None) -> str:
        """The field that a part of the job came from, as this request spelt it."""
        if part == "constraint":
            return self.constraint_param()
        if part == "stop_tokens":
            return "stop_token_ids"
        return self.trigger_param(index) if part == "triggers" else part

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """A `JobError` inside leaves as a `RequestError` that names this request's field."""
        try:
            yield
        except JobError as error:
            if error.part is None:
                raise RequestError(error.message, code=error.code) from None
            param = self.param(error.part, error.index)
            raise invalid(param, error.message, error.code, error.location) from None

    def sampling(self) -> SamplingOptions:
        return SamplingOptions(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias={
                int(token): -math.inf if bias == _BAN else bias
                for token, bias in self.logit_bias.items()
            },
            seed=None if self.seed == -1 else self.seed,  # -1 is llama-server's "draw one"
        )

    def _job(
        self,
        source: Conversation | Prompts,
        max_tokens: int,
        *,
        n: int = 1,
        logprobs: int | None = None,
        trace: bool = False,
    ) -> Job:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        return Job(
            source,
            self.sampling(),
            model=self.model,
            n=n,
            max_tokens=None if max_tokens == -1 else max_tokens,
            stop=tuple(filter(None, stops)),
            stop_tokens=tuple(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
            on_limit=self.on_limit,
            logprobs=logprobs,
            trace=trace,
            confidence=self.confidence,
            preserved_tokens=tuple(self.preserved_tokens),
        )
