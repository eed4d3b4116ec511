"""OpenAI's Chat Completions."""

from gramserve.protocols.chat.reply import ChatCompletion, ChatWriter
from gramserve.protocols.chat.request import ChatRequest

__all__ = ["ChatCompletion", "ChatRequest", "ChatWriter"]
