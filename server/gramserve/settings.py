"""Each setting is a flag of `gramserve serve`, and a GRAMSERVE_ variable."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic.fields import FieldInfo
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from gramserve.models import DEFAULT_MODEL

LogLevel = Literal["debug", "info", "warning", "error"]
KvType = Literal["f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "f32"]

MAX_ADAPTERS = 256


class _Variables(EnvSettingsSource):
    def prepare_field_value(
        self, field_name: str, field: FieldInfo, value: Any, value_is_complex: bool
    ) -> Any:
        """An empty variable is not set, nor is the carriage return that a CRLF file gives it."""
        return value if value and value.strip("\r\n") else None


class ModelSettings(BaseSettings):
    """What loading a model needs, with or without a server."""

    model_config = SettingsConfigDict(env_prefix="GRAMSERVE_", frozen=True)

    model: str = Field(DEFAULT_MODEL, description="A GGUF file, a folder, or OWNER/REPO[:QUANT].")
    threads: int | None = Field(None, ge=1, description="CPU threads for the model.")
    context: int | None = Field(
        None, ge=1, description="Tokens in the KV cache, which all requests share."
    )
    parallel: int | None = Field(None, ge=1, description="Replies generated at once.")
    gpu_layers: int | None = Field(None, ge=-1, description="Layers on the GPU; -1 is all.")
    kv_type: KvType = Field(
        "f16", description="How the KV cache is stored. q8_0 takes about half, q4_0 a quarter."
    )
    cache_ram: int | None = Field(
        None, ge=0, description="MiB for prompts that leave the KV cache; 0 keeps none."
    )
    cache_dir: Path | None = Field(
        None, description="A folder in which long prompts outlive the process."
    )
    cache_disk: int = Field(16_384, ge=1, description="MiB that --cache-dir may hold.")
    draft_model: str | None = Field(
        None,
        description="A small model with the same vocabulary, to guess the next tokens;"
        " self is the model's own multi-token head.",
    )
    mmproj: Path | None = Field(
        None, description="The projector for images, in place of the one beside the model."
    )
    lora: Annotated[dict[str, Path], NoDecode] = Field(
        {},
        max_length=MAX_ADAPTERS,
        description="NAME=FILE: a GGUF LoRA adapter, served as the model NAME. It may be repeated.",
    )
    reproducible: bool = Field(
        False, description="Make each reply depend on its request alone, at some cost in speed."
    )
    chat_template: Path | None = Field(
        None, description="A Jinja file or tokenizer_config.json, in place of the model's template."
    )
    tool_dialect: str | None = Field(
        None, description="The format of tool calls, in place of the one the template shows."
    )
    max_queue: int = Field(256, ge=1, description="Replies that may wait for a slot.")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        *_: Any,
        **__: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _Variables(settings_cls)

    @field_validator("*", mode="before")
    @classmethod
    def _trim(cls, value: Any) -> Any:
        """Env files and mounted secrets leave line ends on a value, which no header could carry."""
        return value.strip() if isinstance(value, str) else value

    @field_validator("lora", mode="before")
    @classmethod
    def _named_files(cls, value: Any) -> Any:
        """From repeated flags, or from a variable, in which commas separate them."""
        if isinstance(value, str):
            value = re.split(r",(?=[^,]*=)", value)
        if isinstance(value, list):
            pairs = [[part.strip() for part in each.partition("=")[::2]] for each in value]
            if not all(map(all, pairs)):
                raise ValueError("write NAME=FILE, since a request picks an adapter by its name")
            if len(value := dict(pairs)) < len(pairs):
                raise ValueError("two adapters have the same name")
        return value

    @field_validator("lora")
    @classmethod
    def _as_gguf_files(cls, named: dict[str, Path]) -> dict[str, Path]:
        paths = {name: Path(os.path.expanduser(path)) for name, path in named.items()}  # noqa: PTH111
        for path in paths.values():
            if path.is_dir() or path.suffix in (".safetensors", ".bin"):
                raise ValueError(f"convert {path} with llama.cpp's convert_lora_to_gguf.py first")
            if not path.is_file():
                raise ValueError(f"there is no file {path}")
        return paths

    @field_validator("kv_type", "log_level", mode="before", check_fields=False)
    @classmethod
    def _in_lower_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value


class Settings(ModelSettings):
    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port; 0 takes a free one.")
    api_key: SecretStr | None = Field(
        None, min_length=1, description="The bearer token that requests must carry."
    )
    allow_origin: Annotated[list[str], NoDecode] = Field(
        [], description="Origins whose web pages may call, comma-separated; * is any."
    )
    store: Path | None = Field(
        None, description="A SQLite file in which stored responses outlive the process."
    )
    idle_seconds: float = Field(
        300,
        ge=0,
        allow_inf_nan=False,
        description="How long one of several models stays loaded with no request; 0 is for ever.",
    )
    drain_seconds: float = Field(
        30, ge=0, allow_inf_nan=False, description="How long running requests get after SIGTERM."
    )
    log_level: LogLevel = Field(
        "info", description="debug, info, warning or error. debug adds llama.cpp's own log."
    )

    @property
    def models(self) -> list[str]:
        """`model` has a line for each."""
        return self.model.split("\n")

    @field_validator("model", mode="before")
    @classmethod
    def _in_lines(cls, value: Any) -> Any:
        """From repeated flags, lines or commas. A comma in an existing path is part of it."""
        lines = re.split("[\r\n]", value) if isinstance(value, str) else value
        if not (isinstance(lines, list) and all(isinstance(line, str) for line in lines)):
            return value
        specs: list[str] = []
        for line in map(str.strip, lines):
            is_path = os.path.exists(os.path.expanduser(line))  # noqa: PTH110, PTH111 (Path's raise)
            specs += [line] if is_path else map(str.strip, line.split(","))
        return "\n".join(filter(None, specs))

    @field_validator("allow_origin", mode="before")
    @classmethod
    def _split(cls, value: Any) -> list[str]:
        """Origins as browsers send them: in lower case, with no slash at the end."""
        listed = value if isinstance(value, str) else ",".join(value)
        return [origin.rstrip("/") for origin in listed.lower().replace(",", " ").split()]
