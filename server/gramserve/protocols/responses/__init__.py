"""OpenAI's Responses API, with nothing stored."""

from gramserve.protocols.responses.reply import Response, ResponseWriter
from gramserve.protocols.responses.request import ResponseRequest

__all__ = ["Response", "ResponseRequest", "ResponseWriter"]
