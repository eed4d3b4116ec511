"""A loaded model: jobs in, events out. HTTP, the Python API and `run` are its doors.

    runtime = Runtime.load(settings)
    with await runtime.start(job) as generation:
        async for event in generation.events(): ...

Reading order: `job`, `runtime`, `generation`. The layers above take every name from here, and
none from the layers below.
"""

from gramserve.backend import Segment, Tokenizer
from gramserve.chat import (
    ArgumentOptions,
    ArgumentsDelta,
    CallStart,
    ContentDelta,
    Conversation,
    Message,
    ReasoningDelta,
    Tool,
    ToolCall,
)
from gramserve.engine import Health, PromptToken, Stats, Token, TokenKind
from gramserve.runtime.generation import Generation
from gramserve.runtime.job import (
    Confidence,
    Echo,
    Event,
    FinishReason,
    Job,
    Piece,
    Prompts,
    Remark,
    SamplingOptions,
    Start,
    Totals,
)
from gramserve.runtime.runtime import Runtime

__all__ = [
    "ArgumentOptions",
    "ArgumentsDelta",
    "CallStart",
    "Confidence",
    "ContentDelta",
    "Conversation",
    "Echo",
    "Event",
    "FinishReason",
    "Generation",
    "Health",
    "Job",
    "Message",
    "Piece",
    "PromptToken",
    "Prompts",
    "ReasoningDelta",
    "Remark",
    "Runtime",
    "SamplingOptions",
    "Segment",
    "Start",
    "Stats",
    "Token",
    "TokenKind",
    "Tokenizer",
    "Tool",
    "ToolCall",
    "Totals",
]
