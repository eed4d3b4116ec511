"""Conversations in; prompts, constraints and parsed replies out.

    chat = Chat(tokenizer)                # once for each model
    turn = chat.prepare(conversation)     # for each request; CPU work, so not on the event loop
    grammask.compile(turn.constraint, chat.vocabulary)   # unless the constraint is None
    parser = turn.parser()                # for each choice
    parser.feed(text), parser.finish()    # lists of deltas

Reading order: `conversation`, `dialects`, `chat`; then `prompt` and `history` for the way in, and
`grammar` and `parser` for the way out. `derive` learns a dialect from a template.
`truncation`, `aliases`, `replay` and `prefill` each adapt a conversation on its way in.
"""

from gramserve.chat.chat import Chat, Turn, TurnParser
from gramserve.chat.conversation import (
    ArgumentOptions,
    ChatError,
    Conversation,
    Message,
    Tool,
    ToolCall,
)
from gramserve.chat.derive import Findings
from gramserve.chat.dialects import DIALECTS
from gramserve.chat.parser import (
    ArgumentsDelta,
    CallStart,
    ContentDelta,
    Delta,
    ReasoningDelta,
)
from gramserve.chat.template import Sources, read_template
from gramserve.chat.truncation import truncated
from gramserve.chat.values import Option, Spelling, Value, answer_values, call_values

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
    "Findings",
    "Message",
    "Option",
    "ReasoningDelta",
    "Sources",
    "Spelling",
    "Tool",
    "ToolCall",
    "Turn",
    "TurnParser",
    "Value",
    "answer_values",
    "call_values",
    "read_template",
    "truncated",
]
