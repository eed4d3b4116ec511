"""OpenAI's Embeddings, and rerank as Cohere's and Jina's clients ask for it."""

from gramserve.protocols.embeddings.embed import EmbeddingList, EmbeddingRequest
from gramserve.protocols.embeddings.rerank import Ranking, RerankRequest, RerankRequestV2

__all__ = ["EmbeddingList", "EmbeddingRequest", "Ranking", "RerankRequest", "RerankRequestV2"]
