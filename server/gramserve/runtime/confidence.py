"""How sure the model was of each value in a finished reply, and whether the mask overruled it.

The engine has kept the likeliest tokens at each position. Each of them is judged as text: does it
lead to this value, to another, or to no value here? So spellings add up, and layout is no doubt.

A value with a few options is asked about again, each option to its end, since a first token can
begin several. Those questions are requests of their own, and cannot change the reply.
"""

import codecs
import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import grammask
from gramserve import chat
from gramserve.engine import Engine, Failure, Finish, Request, Score, Stream, common_prefix
from gramserve.errors import JobError
from gramserve.runtime.job import Confidence, Job, Piece
from gramserve.runtime.workers import in_thread

_FOLLOWING_BYTES = 4  # of what follows an option, so that its last token is cut as the model's is
_UNLISTED = 5e-5  # the probability of an ending that is not among the likeliest tokens
_DECORATION = b" \t\r\n\"'`*#([{"  # before a value, it makes no other value of it
_MORE_OF_A_NUMBER = re.compile(rb"[\d.]|[eE](?![a-zA-Z])")
_SEPARATORS = bytes.maketrans(b"_-./", b"    ")


class _Question(NamedTuple):
    """How likely is one option, in the place of one value?"""

    value: int
    key: str
    prompt: tuple[int, ...]
    scored: int  # of the prompt's last tokens
    is_end: Callable[[bytes], bool]  # for the token after them


@dataclass(frozen=True)
class Assessor:
    """Gives the confidence of each choice of one job."""

    job: Job
    turn: chat.Turn | None
    grammar: grammask.CompiledGrammar
    vocabulary: grammask.Vocabulary
    engine: Engine
    adapter: int

    async def assess(self, whole: Piece, text: str, finish: Finish) -> list[Confidence]:
        """`text` is the reply as it was written. Raises `JobError` or `grammask.TooComplex`."""
        if not finish.scores:  # it was all free text
            return []
        prefill = self.turn.prefill if self.turn else ""
        # The reply's first token may have brought the prefill's last space.
        healed = len(self.turn.tokens) - finish.usage.prompt_tokens if self.turn else 0
        given = len(prefill.encode())
        reply = await in_thread(
            lambda: _Reply(prefill + text, given - healed, finish, self.vocabulary)
        )
        values = await in_thread(
            lambda: [each for each in self._values(prefill, whole, reply) if each.end > given]
        )
        entries = await in_thread(lambda: [reply.judge(value) for value in values])

        logprobs = defaultdict[int, list[tuple[str, float]]](list)
        questions = self._questions(values, reply)
        at_once = self.engine.stats().parallel
        while batch := await in_thread(lambda: list(islice(questions, at_once))):
            for question, logprob in zip(batch, await self._ask(batch), strict=True):
                logprobs[question.value].append((question.key, logprob))
        for index, scored in logprobs.items():
            options, value = _normalized(scored), values[index]
            probability = options.get(value.listed.key_of(value.spelling) or "", 0.0)
            entries[index] = replace(entries[index], probability=probability, options=options)
        return entries

    def _values(self, prefill: str, whole: Piece, reply: "_Reply") -> Iterator[chat.Value]:
        calls = [delta for delta in whole.deltas if isinstance(delta, chat.CallStart)]
        if self.turn and calls:
            arguments = whole.arguments()
            for call in calls:
                schema, start = self.turn.arguments_of(call.name), reply.offset_of(call.offset)
                yield from chat.call_values(
                    schema, arguments[call.index], reply.text, start, call.index
                )
        elif constraint := self.job.source.constraint:
            content, text = (prefill + whole.content()).encode(), reply.text
            turn_end = self.turn.end.encode() if self.turn else b""
            if (start := text.rfind(content + turn_end)) < 0:
                start, turn_end = len(text) - len(content), b""
            is_whole = whole.finish_reason == "stop" or self.job.on_limit == "close"
            if reply.is_constrained_after(start):
                fired = reply.first_constrained(start)
                answer = text[: start + len(content)]
                yield from chat.answer_values(constraint, answer, start, fired, is_whole, turn_end)

    def _questions(self, values: Sequence[chat.Value], reply: "_Reply") -> Iterator[_Question]:
        matcher, position = self.grammar.matcher(), reply.first
        written = reply.text[: reply.start_of(position)]
        if written:
            matcher.advance_bytes(written)
        for index, value in enumerate(values):
            if value.listed.key_of(value.spelling) is None or value.start < len(written):
                continue
            # From the token before the value, which its first bytes may join.
            branch = reply.position_of(max(len(written), value.start - 1))
            while branch > position and reply.is_mid_character(branch):
                branch -= 1
            for token in reply.tokens[position:branch]:
                matcher.advance(token)
            position, at_value = branch, matcher.copy()
            lead = reply.text[reply.start_of(branch) : value.start]
            options = value.listed.options_at(at_value) if at_value.advance_bytes(lead) else []
            following = reply.text[value.end : value.end + _FOLLOWING_BYTES]
            spelled = [self._spell(lead, option.spelling, following) for option in options]
            if (
                not spelled
                or branch + max(len(tokens) for tokens, _ in spelled) >= self.engine.context_size
            ):
                continue
            shared = min(common_prefix(spelled[0][0], tokens) for tokens, _ in spelled)
            for option, (tokens, ending) in zip(options, spelled, strict=True):
                prompt = (*reply.tokens[:branch], *tokens)
                yield _Question(
                    index,
                    option.key,
                    prompt,
                    len(tokens) - shared,
                    _end_test(option.spelling, ending, options),
                )

    def _spell(
        self, lead: bytes, spelling: chat.Spelling, following: bytes
    ) -> tuple[list[int], bytes]:
        """An option's own tokens, and the rest of it, which shares a token with what follows."""
        assert self.vocabulary.encode
        own, tokens, length = lead + spelling.opening + spelling.text, [], 0
        for token in self.vocabulary.encode(lead + bytes(spelling) + following):
            if length + len(self.vocabulary.pieces[token]) > len(own):
                break
            tokens.append(token)
            length += len(self.vocabulary.pieces[token])
        return tokens, own[length:] + spelling.closing[:1]

    async def _ask(self, questions: Sequence[_Question]) -> list[float]:
        """The logprob of each option. They share a batch, and the reply's cached tokens."""

        def submit(question: _Question) -> Stream:
            request = Request(
                question.prompt,
                self.vocabulary,
                tiles=self.turn.tiles if self.turn else {},
                adapter=self.adapter,
                max_tokens=0,
                scored_prompt=question.scored,
            )
            stream = self.engine.submit(request)
            cleanup.callback(stream.cancel)
            return stream

        with ExitStack() as cleanup:
            streams = await in_thread(lambda: list(map(submit, questions)))
            return [await _logprob(*pair) for pair in zip(questions, streams, strict=True)]


async def _logprob(question: _Question, stream: Stream) -> float:
    [event] = [event async for event in stream]
    if isinstance(event, Failure):
        raise JobError(event.code, event.message)
    assert isinstance(event, Finish)
    *own, after = event.scores
    ends = sum(each.probability for each in after.alternatives if question.is_end(each.piece))
    return sum(math.log(score.taken) for score in own) + math.log(ends + _UNLISTED)


def _end_test(
    spelling: chat.Spelling, rest: bytes, options: Sequence[chat.Option]
) -> Callable[[bytes], bool]:
    """Whether a token ends the option. Unscored, one that begins another would always beat it."""
    if rest:
        return lambda piece: piece.startswith(rest)
    longer = [
        other.spelling.text.removeprefix(spelling.text)
        for other in options
        if other.spelling.text.startswith(spelling.text) and other.spelling.text != spelling.text
    ]
    return lambda piece: (
        not piece
        or not (
            _is_word(piece[:1])
            or any(more.startswith(piece) or piece.startswith(more) for more in longer)
        )
    )


def _normalized(logprobs: Sequence[tuple[str, float]]) -> dict[str, float]:
    """Summed over each key's spellings, the likeliest first."""
    best, weights = max(logprob for _, logprob in logprobs), defaultdict[str, float](float)
    for key, logprob in logprobs:
        weights[key] += math.exp(logprob - best)
    total = sum(weights.values())
    return {key: weights[key] / total for key in sorted(weights, key=lambda key: -weights[key])}


class _Reply:
    """A reply's text, lined up with its tokens and their scores. The first token is at `start`."""

    def __init__(
        self, text: str, start: int, finish: Finish, vocabulary: grammask.Vocabulary
    ) -> None:
        self.text = text.encode()
        self.tokens = finish.tokens
        self.first = finish.usage.prompt_tokens  # the position of the reply's first token
        self._characters = text
        # Free text may hold bytes that are no UTF-8, and in `text` those have been replaced.
        decoder, length = codecs.getincrementaldecoder("utf-8")("replace"), start
        self._starts = [start]
        for token in self.tokens[self.first :]:
            length += len(decoder.decode(vocabulary.pieces[token]).encode())
            self._starts.append(length + len(decoder.getstate()[0]))
        self._scores = finish.scores
        self._score_starts = [self.start_of(score.position) for score in finish.scores]

    def offset_of(self, characters: int) -> int:
        return len(self._characters[:characters].encode())

    def start_of(self, position: int) -> int:
        return self._starts[position - self.first]

    def position_of(self, offset: int) -> int:
        return self.first + bisect_right(self._starts, offset) - 1

    def is_mid_character(self, position: int) -> bool:
        return b"\x80" <= self.text[self.start_of(position) :][:1] <= b"\xbf"

    def is_constrained_after(self, offset: int) -> bool:
        return self._score_starts[-1] >= offset

    def first_constrained(self, offset: int) -> int:
        return self._score_starts[bisect_left(self._score_starts, offset)]

    def judge(self, value: chat.Value) -> Confidence:
        # The token before the value's first could have begun it too, or begun another.
        lead_from = self.start_of(max(self.first, self.position_of(value.start) - 1))
        last = value.end - bool(value.spelling.closing)  # a bare value ends by what follows it
        span = range(
            bisect_left(self._score_starts, lead_from), bisect_right(self._score_starts, last)
        )
        probability, wanted = 1.0, None
        for index in span:
            place = _Place(value, self.text, self._score_starts[index])
            probability *= place.share(self._scores[index])
            wanted = place.wanted(self._scores[index]) if wanted is None else wanted
        return Confidence(value.path, value.call, probability, wanted)


class _Place:
    """A token boundary in a value, or just before it."""

    def __init__(self, value: chat.Value, text: bytes, offset: int) -> None:
        self._value = value
        self._lead = b"".join(text[offset : value.start].split())  # less its layout
        self._is_inside = offset >= value.start
        self._written = text[value.start : offset]
        self._rest = text[max(offset, value.start) : value.end]

    def share(self, score: Score) -> float:
        """The probability of going on to this value, among the allowed ways to a value here."""
        same = other = elsewhere = 0.0
        for piece, probability, allowed in score.alternatives:
            if not allowed:
                continue
            if (text := self._past_lead(piece)) is None:
                elsewhere += probability
            elif self._leads_here(piece, text):
                same += probability
            else:
                other += probability
        unlisted = 0.0 if self._lead else max(0.0, score.allowed - same - other - elsewhere)
        return same / (same + other + unlisted) if same else 0.0

    def wanted(self, score: Score) -> str | None:
        """What the model began, if the refused ways to other values outweigh all the rest."""
        refused, rest = [], 0.0
        for piece, probability, allowed in score.alternatives:
            if (text := self._past_lead(piece)) is None:
                continue
            if allowed or self._is_respelled(piece, text):
                rest += probability
            else:
                refused.append((probability, text))
        if sum(probability for probability, _ in refused) <= rest:
            return None
        begun = (self._written + max(refused)[1]).removeprefix(self._value.spelling.opening)
        return begun.decode(errors="replace")

    def _past_lead(self, piece: bytes) -> bytes | None:
        """A token's share of a value. None if it goes another way before the value begins."""
        if self._lead and not piece:
            return None
        for byte in self._lead:
            piece = piece.lstrip()
            if piece and piece[0] != byte:
                return None
            piece = piece[1:]
        return piece if self._written else piece.lstrip()

    def _leads_here(self, piece: bytes, text: bytes) -> bool:
        """For an allowed token. Under a regex or a grammar, every byte is part of the value."""
        if self._value.kind == "text" and self._is_inside:
            return self._rest.startswith(piece) if piece else not self._rest
        return self._agrees(piece, text, self._rest if self._written else self._rest.lstrip())

    def _agrees(self, piece: bytes, text: bytes, rest: bytes) -> bool:
        """Whether a token's `text` is a start of the value's `rest`, or all of it and an end."""
        if not piece:  # end-of-text
            return not rest
        if len(text) <= len(rest) or not text.startswith(rest):
            return rest.startswith(text)
        if self._value.kind == "number":
            return not _MORE_OF_A_NUMBER.match(text, len(rest))
        return bool(self._value.spelling.closing) or not _is_word(text[len(rest) :][:1])

    def _is_respelled(self, piece: bytes, text: bytes) -> bool:
        """For a refused token. Another quote, bracket, capital or separator is no other value."""
        rest = self._rest
        if self._written in (b"", self._value.spelling.opening):
            text, rest = text.lstrip(_DECORATION), rest.lstrip(_DECORATION)
        if self._value.kind == "number":
            return self._agrees(piece, text, rest)
        if text[:1].isalnum():  # the constraint puts in a separator that the model left out
            rest = rest.lstrip(b" _-")
        return self._agrees(piece, *(each.lower().translate(_SEPARATORS) for each in (text, rest)))


def _is_word(byte: bytes) -> bool:
    return byte.isalnum() or not byte.isascii()
