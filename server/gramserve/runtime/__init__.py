"""A loaded model: jobs in, events out. HTTP, the Python API and `run` are its doors.

    runtime = Runtime.load(settings)
    with await runtime.start(job) as generation:
        async for event in generation.events(): ...

Reading order: `job`, `runtime`, `generation`. An embedding model or a reranker is an `encoder`,
with `encoder_jobs` and a `batcher`. The layers above take every name from here, and none from the
layers below.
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
from gramserve.models import ModelKind
from gramserve.runtime.batcher import Encoded
from gramserve.runtime.encoder import ENCODER_SETTINGS, Encoder, load_model
from gramserve.runtime.encoder_jobs import EmbedJob, RerankJob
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
from gramserve.runtime.runtime import Runtime, public_name
from gramserve.runtime.workers import Workers

__all__ = [
    "ENCODER_SETTINGS",
    "ArgumentOptions",
    "ArgumentsDelta",
    "CallStart",
    "Confidence",
    "ContentDelta",
    "Conversation",
    "Echo",
    "EmbedJob",
    "Encoded",
    "Encoder",
    "Event",
    "FinishReason",
    "Generation",
    "Health",
    "Job",
    "Message",
    "ModelKind",
    "Piece",
    "PromptToken",
    "Prompts",
    "ReasoningDelta",
    "Remark",
    "RerankJob",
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
    "Workers",
    "load_model",
    "public_name",
]
