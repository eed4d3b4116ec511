"""OpenAI's Responses API.

`request` reads the body, with its `input` items and its `tools`. `reply` writes the events, with
their `output` items. `stored` is what passes to and from a store, which is the caller's.
"""

from gramserve.protocols.responses.reply import Response, ResponseWriter, TokenCount, token_count
from gramserve.protocols.responses.request import ResponseRequest

__all__ = ["Response", "ResponseRequest", "ResponseWriter", "TokenCount", "token_count"]
