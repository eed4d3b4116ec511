"""Cohere's and Jina's rerank: a query and documents in, the documents' scores out, best first."""

from typing import Annotated, Any, ClassVar, Literal, NotRequired

from pydantic import Field, PositiveInt
from typing_extensions import TypedDict

from gramserve.protocols.body import Open
from gramserve.protocols.embeddings.fields import EncoderFields, Envelope
from gramserve.runtime import Encoded, RerankJob


class Document(Open):
    text: str


class DocumentText(TypedDict):
    text: str


class Result(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[DocumentText]


class Ranking(Envelope):
    results: list[Result]


class RerankRequest(EncoderFields):
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = {"max_chunks_per_doc": (1,)}

    query: str
    documents: Annotated[list[str | Document], Field(fail_fast=True)]
    top_n: PositiveInt | None = None
    return_documents: bool = True
    max_tokens_per_doc: PositiveInt | None = None
    rank_fields: list[Literal["text"]] = Field([], max_length=1)

    def job(self) -> RerankJob:
        texts = list(map(_text, self.documents))
        return RerankJob(
            self.query, texts, self._truncates(), self._max_tokens(), self.max_tokens_per_doc
        )

    def texts_param(self, index: int | None) -> str:
        return "documents" if index is None else f"documents[{index}]"

    def reply(self, model: str, encoded: Encoded) -> Ranking:
        scores = enumerate(encoded.rows[:, 0].tolist())
        results: list[Result] = []
        for index, score in sorted(scores, key=lambda scored: -scored[1])[: self.top_n]:
            results.append({"index": index, "relevance_score": score})
            if self.return_documents:
                results[-1]["document"] = {"text": _text(self.documents[index])}
        return {**self._envelope(model, encoded), "results": results}


class RerankRequestV2(RerankRequest):
    return_documents: bool = False


def _text(document: str | Document) -> str:
    return document if isinstance(document, str) else document.text
