"""What the engine counts."""

from dataclasses import dataclass

from gramserve.engine.events import TokenKind


@dataclass
class Stats:
    """Four gauges, then totals since the start."""

    waiting: int = 0  # choices
    running: int = 0
    cached_prefixes: int = 0
    parallel: int = 0

    prompt_tokens: int = 0
    cached_tokens: int = 0
    forced_tokens: int = 0
    drafted_tokens: int = 0
    sampled_tokens: int = 0
    rejected_drafts: int = 0
    preemptions: int = 0
    evictions: int = 0
    steps: int = 0
    step_seconds: float = 0.0  # includes the next two
    decode_seconds: float = 0.0
    mask_seconds: float = 0.0

    def count(self, kind: TokenKind) -> None:
        if kind == "forced":
            self.forced_tokens += 1
        elif kind == "drafted":
            self.drafted_tokens += 1
        else:
            self.sampled_tokens += 1
