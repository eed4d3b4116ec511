"""The server's settings. Each is a flag of `gramserve serve`, and a GRAMSERVE_ variable."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from gramserve.models import DEFAULT_MODEL


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GRAMSERVE_", env_ignore_empty=True, frozen=True)

    model: str = Field(DEFAULT_MODEL, description="A GGUF file, a folder, or OWNER/REPO[:QUANT].")
    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port; 0 takes a free one.")
    threads: int | None = Field(None, ge=1, description="CPU threads for the model.")
    context: int | None = Field(
        None, ge=1, description="Tokens in the KV cache, which all requests share."
    )
    parallel: int | None = Field(None, ge=1, description="Replies generated at once.")
    gpu_layers: int | None = Field(None, ge=-1, description="Layers on the GPU; -1 is all.")
    chat_template: Path | None = Field(
        None, description="A Jinja file to use in place of the model's chat template."
    )
    tool_dialect: str | None = Field(
        None, description="The format of tool calls, in place of the one the template shows."
    )
    api_key: SecretStr | None = Field(
        None, min_length=1, description="The bearer token that requests must carry."
    )
    allow_origin: Annotated[list[str], NoDecode] = Field(
        [], description="Origins whose web pages may call, comma-separated; * is any."
    )
    max_queue: int = Field(256, ge=1, description="Replies that may wait for a slot.")
    drain_seconds: float = Field(
        30, ge=0, allow_inf_nan=False, description="How long running requests get after SIGTERM."
    )

    @field_validator("allow_origin", mode="before")
    @classmethod
    def _split(cls, value: Any) -> list[str]:
        """Origins as browsers send them: in lower case, with no slash at the end."""
        listed = value if isinstance(value, str) else ",".join(value)
        return [origin.rstrip("/") for origin in listed.lower().replace(",", " ").split()]
