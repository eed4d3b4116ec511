"""What an encoder is asked, and how that becomes inputs that fit its context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gramserve.backend import Segment, Tokenizer
from gramserve.backend.pooling import Frame
from gramserve.errors import JobError

_CHARACTERS_PER_TOKEN = 8  # more than in most texts, so one that fits is tokenized once
_CUT_TOKENS = 64  # the last tokens of a text's beginning may differ from the whole text's


@dataclass(frozen=True)
class EmbedJob:
    texts: Sequence[str]
    dimensions: int | None = None
    truncate: bool = False  # cut what does not fit, where it would be refused
    max_tokens: int | None = None  # each text is cut to this, the model's own tokens included


@dataclass(frozen=True)
class RerankJob:
    query: str
    texts: Sequence[str]
    truncate: bool = False
    max_tokens: int | None = None  # each pair is cut to this
    max_text_tokens: int | None = None


@dataclass(frozen=True)
class Framer:
    """Call it off the event loop. Its methods raise `JobError`."""

    tokenizer: Tokenizer
    frame: Frame
    context_size: int

    def inputs(self, job: EmbedJob | RerankJob) -> Iterator[list[int]]:
        size = min(job.max_tokens or self.context_size, self.context_size)
        room = size - sum(map(len, self.frame.tokens))
        if room < len(self.frame.tokens) - 1:
            cause = f"{size} tokens leave no room for text beside the model's own {size - room}"
            raise JobError("invalid_value", cause, "max_tokens")
        cuts = job.truncate or job.max_tokens is not None
        if isinstance(job, EmbedJob):
            return self._texts(job, room, cuts)
        return self._pairs(job, room, cuts or job.max_text_tokens is not None)

    def _texts(self, job: EmbedJob, room: int, cuts: bool) -> Iterator[list[int]]:
        start, end = self.frame.tokens
        for index, text in enumerate(job.texts):
            tokens, is_whole = self._beginning(text)
            if len(tokens) > room and not cuts:
                raise self._too_long(len(tokens), is_whole, "texts", index)
            if not (start or tokens or end):
                raise JobError("invalid_value", "the text is empty", "texts", index)
            yield [*start, *tokens[:room], *end]

    def _pairs(self, job: RerankJob, room: int, cuts: bool) -> Iterator[list[int]]:
        start, between, end = self.frame.tokens
        query, is_whole = self._beginning(job.query)
        if len(query) > room and not cuts:
            raise self._too_long(len(query), is_whole, "query", None)
        for index, text in enumerate(job.texts):
            whole, is_whole = self._beginning(text)
            tokens = whole[: job.max_text_tokens]
            if len(query) + len(tokens) > room:
                if not cuts:
                    raise self._too_long(len(query) + len(tokens), is_whole, "texts", index)
                tokens = tokens[: max(room // 2, room - len(query))]  # the longer gives way
            kept = query[: room - len(tokens)]
            if self.frame.texts and (kept, tokens) == (query, whole):
                filled = self._filled(job.query, text)
                if len(filled) <= room + len(start) + len(between) + len(end):
                    yield filled
                    continue
            yield [*start, *kept, *between, *tokens, *end]

    def _filled(self, query: str, text: str) -> list[int]:
        """The template as one text, in which a token may span the edge of a part."""
        start, between, end = map(Segment, self.frame.texts)
        asked, given = Segment(query, literal=True), Segment(text, literal=True)
        return self.tokenizer.encode([start, asked, between, given, end])

    def _beginning(self, text: str) -> tuple[list[int], bool]:
        """The text's tokens, or more of them than fit; and whether those are all."""
        length = _CHARACTERS_PER_TOKEN * (self.context_size + _CUT_TOKENS)
        while True:
            tokens = self.tokenizer.encode([Segment(text[:length], literal=True)])
            if length >= len(text):
                return tokens, True
            if len(tokens) > self.context_size + _CUT_TOKENS:
                return tokens[:-_CUT_TOKENS], False
            length *= 4

    def _too_long(self, tokens: int, is_exact: bool, part: str, index: int | None) -> JobError:
        tokens += sum(map(len, self.frame.tokens))
        beside = "with the query, " if part == "texts" and len(self.frame.tokens) > 2 else ""
        cause = (
            f"{beside}it has {'' if is_exact else 'at least '}{tokens} tokens, and the model's"
            f" maximum context length is {self.context_size} tokens. Shorten it, or set truncate"
        )
        return JobError("context_length_exceeded", cause, part, index)
