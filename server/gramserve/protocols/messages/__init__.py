"""Anthropic's Messages API."""

from gramserve.protocols.messages.errors import ErrorEnvelope, error_envelope
from gramserve.protocols.messages.reply import MessageReply, MessageWriter, TokenCount, token_count
from gramserve.protocols.messages.request import MessageRequest

__all__ = [
    "ErrorEnvelope",
    "MessageReply",
    "MessageRequest",
    "MessageWriter",
    "TokenCount",
    "error_envelope",
    "token_count",
]
