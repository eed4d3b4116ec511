"""OpenAI's Embeddings: texts in, a vector for each out."""

import base64
from typing import Any, Literal

from pydantic import PositiveInt, field_validator
from typing_extensions import TypedDict

from gramserve.protocols.body import Texts
from gramserve.protocols.embeddings.fields import EncoderFields, Envelope
from gramserve.protocols.errors import invalid, unsupported
from gramserve.runtime import EmbedJob, Encoded


class Embedding(TypedDict):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str  # the text is base64, of little-endian float32


class EmbeddingList(Envelope):
    data: list[Embedding]


class EmbeddingRequest(EncoderFields):
    input: str | Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None

    @field_validator("input", mode="before")
    @classmethod
    def _refuse_token_ids(cls, value: Any) -> Any:
        """Nothing shows whose ids they are, and another vocabulary's give wrong vectors."""
        match value:
            case []:
                raise invalid("input", "the list is empty")
            case [int(), *_] | [[int(), *_], *_]:
                raise unsupported(
                    "input",
                    "send text, not token ids, which may be another vocabulary's. In LangChain,"
                    " set check_embedding_ctx_length=False on OpenAIEmbeddings",
                )
        return value

    def job(self) -> EmbedJob:
        texts = [self.input] if isinstance(self.input, str) else self.input
        return EmbedJob(texts, self.dimensions, self._truncates(), self._max_tokens())

    def texts_param(self, index: int | None) -> str:
        return "input" if index is None or isinstance(self.input, str) else f"input[{index}]"

    def reply(self, model: str, encoded: Encoded) -> EmbeddingList:
        vectors = (
            base64.b64encode(row.astype("<f4").tobytes()).decode()
            if self.encoding_format == "base64"
            else row.tolist()
            for row in encoded.rows
        )
        data: list[Embedding] = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ]
        return {**self._envelope(model, encoded), "data": data}
