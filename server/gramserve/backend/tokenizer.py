"""Turns prompt segments into tokens, and builds the vocabulary for masks.

Special tokens are found here and not by llama.cpp, which matches user-defined ones even when
told not to, and takes quadratic time over many.
"""

from __future__ import annotations

import re
import string
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, groupby, islice

import grammask
from gramserve.backend.interface import Segment

# A call into llama.cpp can cost a millisecond, to compile its regex. Past this many distinct
# texts between special tokens they are tokenized together, which can move a token boundary.
MAX_SEPARATE_TEXTS = 2048

MAX_STRETCH = 4096  # characters; about 1.3 MB of stack in std::regex
# Pre-tokenizers always split where a word meets a space or one of these marks.
LAST_WORD_END = re.compile(r'.*[^\W_](?=[\s,."，。])', re.DOTALL)
CONTROL_CHARACTERS = [*range(1, 9), *range(14, 28)]


@dataclass(frozen=True)
class Lexicon:
    """A vocabulary as the model file states it."""

    pieces: Sequence[bytes]  # special tokens spelled out
    tokenize: Callable[[str], list[int]]  # matches user-defined tokens, but not control ones
    control: Mapping[str, int]
    user_defined: Mapping[str, int]
    end_ids: frozenset[int]
    bos: int | None = None
    eos: int | None = None
    adds_bos: bool = False
    prefixes_start: bool = False  # `tokenize` puts a space first
    prefixes_after_special: bool = False
    strips_left: frozenset[int] = frozenset()  # special tokens that swallow adjacent whitespace
    strips_right: frozenset[int] = frozenset()
    chat_template: str | None = None
    tool_use_template: str | None = None


class SegmentTokenizer:
    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon
        self.size = len(lexicon.pieces)
        self.longest_piece = max(map(len, lexicon.pieces))
        self.chat_template = lexicon.chat_template
        self.tool_use_template = lexicon.tool_use_template
        self.bos_text = self._text(lexicon.bos)
        self.eos_text = self._text(lexicon.eos)
        self.end_texts = frozenset(filter(None, map(self._text, lexicon.end_ids)))
        self.special_tokens = {**lexicon.control, **lexicon.user_defined}
        self._special = _any_of(self.special_tokens)
        self._user_defined = _any_of(lexicon.user_defined)
        self._text_tokenizer = _TextTokenizer(
            lexicon.tokenize, lexicon.pieces, lexicon.prefixes_start
        )
        self._vocabularies: dict[frozenset[str], grammask.Vocabulary] = {}
        self._building = threading.Lock()

    def piece(self, token: int) -> bytes:
        if not 0 <= token < self.size:
            raise ValueError(f"token {token} is outside the vocabulary, 0 to {self.size - 1}")
        return self._lexicon.pieces[token]

    def encode(self, segments: Sequence[Segment], *, add_bos: bool = False) -> list[int]:
        lexicon = self._lexicon
        texts, specials = self._partition(segments)
        for index, special in enumerate(specials):
            if special in lexicon.strips_left:
                texts[index] = texts[index].rstrip(string.whitespace)
            if special in lexicon.strips_right:
                texts[index + 1] = texts[index + 1].lstrip(string.whitespace)
        tokens = self._encode_text(texts[0], prefixed=True)
        for special, following in zip(specials, self._encode_texts(texts[1:]), strict=True):
            tokens.append(special)
            tokens += following
        if add_bos and lexicon.adds_bos and lexicon.bos is not None and tokens[:1] != [lexicon.bos]:
            tokens.insert(0, lexicon.bos)
        return tokens

    def vocabulary(self, markers: frozenset[str] = frozenset()) -> grammask.Vocabulary:
        spelled = frozenset(
            text for text in self._lexicon.control if any(text in marker for marker in markers)
        )
        with self._building:
            if spelled not in self._vocabularies:
                self._vocabularies[spelled] = self._build_vocabulary(spelled)
            return self._vocabularies[spelled]

    def _build_vocabulary(self, spelled: frozenset[str]) -> grammask.Vocabulary:
        lexicon = self._lexicon
        pieces = list(lexicon.pieces)
        silent = {token for text, token in lexicon.control.items() if text not in spelled}
        for token in silent | lexicon.end_ids:
            pieces[token] = b""
        audible = _any_of(text for text, token in self.special_tokens.items() if pieces[token])
        return grammask.Vocabulary(
            pieces,
            eos_ids=sorted(lexicon.end_ids),
            special_tokens=self.special_tokens,
            encode=partial(self._encode_reply, audible),
        )

    def _encode_reply(self, specials: re.Pattern[str], data: bytes) -> list[int]:
        """Tokenize text from the middle of a reply."""
        tokens: list[int] = []
        for index, part in enumerate(specials.split(data.decode(errors="replace"))):
            tokens += [self.special_tokens[part]] if index % 2 else self._encode_text(part, False)
        return tokens

    def _partition(self, segments: Sequence[Segment]) -> tuple[list[str], list[int]]:
        """The special tokens outside literal segments, and the texts around them."""
        texts: list[list[str]] = [[]]
        specials: list[int] = []
        filled = (segment for segment in segments if segment.text)
        for literal, run in groupby(filled, key=lambda segment: segment.literal):
            text = "".join(segment.text for segment in run)
            first, *rest = [text] if literal else self._special.split(text)
            texts[-1].append(first)
            specials += (self.special_tokens[name] for name in rest[::2])
            texts += ([following] for following in rest[1::2])
        return ["".join(parts) for parts in texts], specials

    def _encode_texts(self, texts: list[str]) -> Iterator[list[int]]:
        """Tokenize the texts that follow special tokens."""
        prefixed = self._lexicon.prefixes_after_special
        if len(set(texts)) <= MAX_SEPARATE_TEXTS:
            yield from map(cache(partial(self._encode_text, prefixed=prefixed)), texts)
            return
        broken = [list(self._break_user_defined(" " * prefixed + t if t else t)) for t in texts]
        encoded = self._text_tokenizer.encode_apart(
            list(chain.from_iterable(broken)), prefixed=False
        )
        for parts in broken:
            yield list(chain.from_iterable(islice(encoded, len(parts))))

    def _encode_text(self, text: str, prefixed: bool) -> list[int]:
        """Tokenize text with no special token in the result."""
        parts = list(self._break_user_defined(text))
        return list(chain.from_iterable(self._text_tokenizer.encode_apart(parts, prefixed)))

    def _break_user_defined(self, text: str) -> Iterator[str]:
        """Cut after the first character of each user-defined token, so that none is whole."""
        start = 0
        while match := self._user_defined.search(text, start):
            yield text[start : match.start() + 1]
            start = match.start() + 1
        yield text[start:]

    def _text(self, token: int | None) -> str:
        return "" if token is None else self.piece(token).decode(errors="replace")


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    """Captures the longest of the words. Shaped as a trie, since there can be thousands."""

    def branch(tails: list[str]) -> str:
        options = [
            re.escape(head) + branch([tail[1:] for tail in group])
            for head, group in groupby(filter(None, tails), key=lambda tail: tail[0])
        ]
        if "" in tails:
            options.append("")
        return options[0] if len(options) == 1 else f"(?:{'|'.join(options)})"

    ordered = sorted(filter(None, words))
    return re.compile(f"({branch(ordered)})" if ordered else "(?!)")


class _TextTokenizer:
    """Tokenizes text of any length that holds no special token.

    Some of llama.cpp's pre-tokenizers recurse once for each character of a run, and overflow the
    stack. So it only ever sees short stretches, cut where the cut changes nothing if there is such
    a place.
    """

    def __init__(
        self, tokenize: Callable[[str], list[int]], pieces: Sequence[bytes], adds_space: bool
    ) -> None:
        self._tokenize = tokenize
        # A character that is always a token by itself. It keeps texts apart within one call,
        # and it soaks up the space that SentencePiece puts first.
        merged = set(b"".join(piece for piece in pieces if len(piece) > 1))
        alone = {piece[0] for piece in pieces if len(piece) == 1}
        self._spacer = chr(min(CONTROL_CHARACTERS, key=lambda c: (c not in alone, c in merged)))
        self._lead = tokenize(self._spacer)
        self._adds_space = adds_space

    def encode_apart(self, texts: Sequence[str], prefixed: bool) -> Iterator[list[int]]:
        """The tokens of each text. The first gets the model's space prefix if `prefixed`."""
        tokens = self._encode(self._spacer.join(texts), prefixed)
        start = 0
        for text in texts[:-1]:
            end = start - 1
            for _ in range(text.count(self._spacer) + 1):
                end = tokens.index(self._lead[-1], end + 1)
            yield tokens[start:end]
            start = end + 1
        yield tokens[start:]

    def _encode(self, text: str, prefixed: bool) -> list[int]:
        tokens: list[int] = []
        # A run of one character is the slowest text there is, and its stretches are all alike.
        tokenize = cache(self._tokenize) if len(text) > MAX_STRETCH else self._tokenize
        for stretch in _stretches(text):
            if self._adds_space and not prefixed:
                tokens += tokenize(self._spacer + stretch)[len(self._lead) :]
            else:
                tokens += tokenize(stretch)
            prefixed = False
        return tokens


def _stretches(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > MAX_STRETCH:
        word = LAST_WORD_END.match(text, start, start + MAX_STRETCH)
        end = word.end() if word else start + MAX_STRETCH
        yield text[start:end]
        start = end
    if text:
        yield text[start:]
