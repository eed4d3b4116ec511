"""The request fields that every generating endpoint shares."""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, model_validator

from gramserve.api import limits, peers
from gramserve.api.errors import invalid, unsupported
from gramserve.api.formats import AnySchema
from gramserve.api.wire import Closed, Texts, TokenId, Wire, allow_nulls
from gramserve.backend import Sampling

_BAN = -100  # OpenAI's lowest logit bias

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


class Trigger(Closed):
    """Exactly one of `word`, `pattern` and `token`."""

    word: str | None = None
    pattern: str | None = None
    token: TokenId | None = None
    include: bool = False

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if len(self.model_fields_set - {"include"}) != 1:
            raise ValueError("a trigger has exactly one of word, pattern and token")
        return self


class JsonOptions(Closed):
    whitespace: Literal["flexible", "single_line", "compact"] | None = None
    key_order: Literal["declared", "any"] | None = None
    extra_keys: Literal["allow", "omit"] | None = None


class StreamOptions(Wire):
    include_usage: bool = False


def _document(schema: dict[str, Any], model: type["GenerationFields"]) -> None:
    """Add to the OpenAPI document the fields that `_settle` takes away."""
    properties = schema["properties"]
    properties |= {name: {"description": "Has no effect."} for name in model.hints}
    properties |= {name: {"enum": [*values, None]} for name, values in model.idle.items()}
    properties |= {
        theirs: dict(properties[ours])
        for theirs, ours in peers.RENAMED.items()
        if ours in properties
    }
    allow_nulls(schema)


class GenerationFields(peers.PeerFields):
    model_config = ConfigDict(json_schema_extra=_document)

    hints: ClassVar[tuple[str, ...]] = (
        *peers.HINTS,
        "metadata",
        "prediction",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "user",
        "verbosity",
    )
    idle: ClassVar[dict[str, tuple[Any, ...]]] = peers.IDLE | {"store": (False,)}

    model: str = Field("", description="Any name reaches the loaded model.")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    temperature: float = Field(1.0, ge=0, le=100)
    top_p: Probability = 1.0
    top_k: int = Field(0, ge=-1, lt=2**31)
    min_p: Probability = 0.0
    frequency_penalty: Penalty = 0.0
    presence_penalty: Penalty = 0.0
    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    logit_bias: LogitBias = Field({})
    seed: int | None = None
    stop: StopString | StopStrings = Field([])

    regex: str | None = None
    choice: Texts | None = None
    json_schema: AnySchema | None = None
    grammar: str | None = None
    triggers: list[Trigger] = Field([], max_length=limits.TRIGGERS)
    json_options: JsonOptions = JsonOptions()
    on_limit: Literal["truncate", "close"] = "truncate"

    @model_validator(mode="before")
    @classmethod
    def _settle(cls, data: Any) -> Any:
        """Leave only the fields that ask for something, under our names."""
        settled: dict[str, Any] = {}
        renamed = {
            theirs: ours for theirs, ours in peers.RENAMED.items() if ours in cls.model_fields
        }
        hints, idle = set(cls.hints), cls.idle
        for name, value in data.items():
            if value is None or name in hints or value in idle.get(name, ()):
                continue
            if name in idle:
                raise unsupported(name, "this server cannot do what the field asks for")
            ours = renamed.get(name, name)
            if settled.setdefault(ours, value) != value:
                raise invalid(name, f"{ours} is given twice, under two names")
        return settled

    def sampling(self) -> Sampling:
        return Sampling(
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

    def stop_strings(self) -> tuple[str, ...]:
        strings = [self.stop] if isinstance(self.stop, str) else self.stop
        return tuple(string for string in strings if string)
