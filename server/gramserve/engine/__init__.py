"""Continuous batching on one thread: requests in, events out.

Reading order: `engine`; then `scheduler`, `prefix_cache`, `planner` and `running` for what the
model evaluates; then `reply` and `text` for what comes of it. `image_encoder` is for prompts with
images. The rest is for speed: `drafts`, `guesses` and `batch_costs`; `grammar_threads`;
`saved_prefixes` and `prefix_files`.
"""

from gramserve.engine.engine import Engine, Health
from gramserve.engine.events import (
    Candidate,
    Delta,
    Echo,
    Event,
    Failure,
    Finish,
    PromptToken,
    Score,
    Stats,
    Stream,
    Token,
    TokenKind,
)
from gramserve.engine.prefix_files import PrefixFiles
from gramserve.engine.prefixes import common_prefix
from gramserve.engine.request import Request, Thinking, check_length

__all__ = [
    "Candidate",
    "Delta",
    "Echo",
    "Engine",
    "Event",
    "Failure",
    "Finish",
    "Health",
    "PrefixFiles",
    "PromptToken",
    "Request",
    "Score",
    "Stats",
    "Stream",
    "Thinking",
    "Token",
    "TokenKind",
    "check_length",
    "common_prefix",
]
