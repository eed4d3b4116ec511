"""Conversations in; prompts, constraints and parsed replies out.

    chat = Chat(tokenizer)                # once for each model
    turn = chat.prepare(conversation)     # for each request; CPU work, so not on the event loop
    grammask.compile(turn.constraint, chat.vocabulary)   # unless the constraint is None
    parser = turn.parser()                # for each choice
    parser.feed(text), parser.finish()    # lists of deltas

Reading order: `conversation`, `dialects`, `chat`; then `prompt` and `history` for the way in, and
`grammar` and `parser` for the way out.
"""

from gramserve.chat.chat import Chat, Turn
from gramserve.chat.conversation import (
    ArgumentOptions,
    ChatError,
    Conversation,
    Message,
    Tool,
    ToolCall,
)
from gramserve.chat.dialects import DIALECTS
from gramserve.chat.parser import (
    ArgumentsDelta,
    CallStart,
    ContentDelta,
    Delta,
    ReasoningDelta,
    ReplyParser,
)
from gramserve.chat.template import read_template

__all__ = [
    "DIALECTS",
    "ArgumentOptions",
    "ArgumentsDelta",
    "CallStart",
    "Chat",
    "ChatError",
    "ContentDelta",
    "Conversation",
    "Delta",
    "Message",
    "ReasoningDelta",
    "ReplyParser",
    "Tool",
    "ToolCall",
    "Turn",
    "read_template",
]
