"""What the rest of the server may ask of a model.

A `Tokenizer` is read-only and safe on any thread. A `Context` and its samplers belong to the
engine thread.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import grammask
    from gramserve.images import Image

Bitmask = NDArray[np.int32]
Logits = NDArray[np.float32]
State = NDArray[np.uint8]  # what a slot holds, outside the pool
Embedding = NDArray[np.float32]  # what the model reads of a tile: a row for each of its ids

FIRST_IMAGE_ID = 2**31  # an image stands among tokens as ids from here on


class BackendError(Exception):
    """The model could not do what was asked. The message is one line, fit for a user."""


class NoTokenAllowed(BackendError):
    """The mask and the logit bias together leave nothing to sample."""


class Segment(NamedTuple):
    """A stretch of a prompt. In a `literal` one, the text of a special token stays text."""

    text: str
    literal: bool = False


class Tokenizer(Protocol):
    """A model's vocabulary and the facts that prompts are built from."""

    @property
    def size(self) -> int:
        """Token ids run from 0 to just below this."""

    @property
    def longest_piece(self) -> int:
        """The most bytes in a token."""

    @property
    def chat_template(self) -> str | None: ...

    @property
    def tool_use_template(self) -> str | None:
        """The template for conversations with tools, if the model has a separate one."""

    @property
    def bos_text(self) -> str: ...

    @property
    def eos_text(self) -> str: ...

    @property
    def end_texts(self) -> frozenset[str]:
        """The texts of all the tokens that end a reply."""

    @property
    def special_tokens(self) -> Mapping[str, int]:
        """Every control and user-defined token, by its text."""

    def encode(self, segments: Sequence[Segment], *, add_bos: bool = False) -> list[int]:
        """Tokenize the joined segments, of any length.

        With `add_bos`, a model that wants a BOS token gets exactly one. Raises `UnicodeError`
        for a lone surrogate.
        """

    def piece(self, token: int) -> bytes:
        """A token's bytes, special tokens spelled out. Raises `ValueError` when out of range."""

    def vocabulary(self, markers: frozenset[str] = frozenset()) -> grammask.Vocabulary:
        """The vocabulary for masks and replies, built once for each set of markers.

        A control token has no text in it, unless it occurs in one of `markers`.
        """


@dataclass(frozen=True)
class Sampling:
    """How a token is drawn. The defaults leave the model's distribution as it is."""

    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    top_k: int = 0  # 0 or less is off
    min_p: float = 0.0
    frequency_penalty: float = 0.0  # the three penalties count the reply's tokens only
    presence_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)  # -inf bans a token
    seed: int | None = None  # any integer; None draws a fresh one


class Sampler(Protocol):
    """Draws the tokens of one reply."""

    def sample(self, row: int, mask: Bitmask | None) -> int:
        """Draw from a row of the last batch, among the tokens that `mask` allows.

        Raises `NoTokenAllowed` when the logit bias bans them all.
        """

    def accept(self, token: int) -> None:
        """Count a token that was not sampled toward the penalties."""

    def close(self) -> None: ...


class Grid(NamedTuple):
    """Where a model with M-RoPE places a tile's rows: each has four coordinates."""

    offsets: NDArray[np.int32]
    moves: NDArray[np.int32]  # how much each grows with the position at which the tile starts
    advance: int  # the positions that the whole tile takes


@dataclass(frozen=True, eq=False)
class Tile:
    """As much of an image as is encoded at once. Some models take an image as one tile."""

    image: Image
    number: int
    ids: tuple[int, ...]  # drawn from the image's digest, so that prefixes compare as text does
    is_whole: bool  # its rows all attend to each other, so no batch may split them
    grid: Grid | None = None

    @property
    def key(self) -> tuple[bytes, int]:
        return self.image.digest, self.number


class Vision(Protocol):
    """A model's projector."""

    def lay_out(self, images: Sequence[Image]) -> list[list[int | Tile]]:
        """What stands for each of a prompt's images: its tiles, and tokens around them.

        It decodes nothing, and is safe on any thread.
        """

    def encode(self, tile: Tile, meanwhile: Callable[[], bool]) -> Embedding | None:
        """On the engine thread. It calls `meanwhile` often, and gives up if that is false."""


class Rows(NamedTuple):
    """A tile's, from the `first` on."""

    tile: Tile
    embedding: Embedding
    first: int


class Span(NamedTuple):
    """Tokens to append to a slot. The last `outputs` of them get logits, and `more_outputs` too."""

    slot: int
    position: int
    tokens: Sequence[int]
    outputs: int
    more_outputs: Sequence[int] = ()  # indexes into `tokens`
    image: Rows | None = None  # if `tokens` are a tile's ids; it is then its batch's only span


class Context(Protocol):
    """A pool of KV cells, shared by numbered slots that each hold one run of tokens."""

    @property
    def size(self) -> int:
        """The longest prompt plus reply."""

    @property
    def cells(self) -> int:
        """Tokens that the pool holds, at least `size`. Shared ones count once."""

    @property
    def parallel(self) -> int:
        """How many replies may be generated at once."""

    @property
    def slots(self) -> int:
        """At least `parallel`; the rest hold cached prefixes."""

    @property
    def max_batch(self) -> int:
        """The most tokens in one `decode`, but for a tile that must be whole."""

    @property
    def rewinds(self) -> bool:
        """Whether a slot can drop its latest tokens. A recurrent state cannot."""

    @property
    def rollback(self) -> int:
        """How many tokens a slot that does not rewind can drop all the same, or 0.

        Its span must have been the last batch's only one, and at most one token longer than this.
        It can then go back once, as far as that span's first token, unless it has been shared.
        """

    @property
    def window(self) -> int:
        """The length of the model's sliding window, or 0. A saved state has only the last one."""

    @property
    def copy_cost(self) -> float:
        """About how long it takes to save or restore a token, as a share of evaluating it."""

    @property
    def tile(self) -> int:
        """From this many tokens in a batch, attention is far faster, in tiles of so many. Or 0."""

    @property
    def decode_seconds(self) -> float:
        """How long the last batch took."""

    def use_adapter(self, number: int) -> None:
        """For the batches from now on. They are numbered from 1, and 0 is none."""

    def decode(self, spans: Sequence[Span]) -> bool:
        """Evaluate a batch, whose rows are the spans' tokens in order.

        Returns False, with nothing changed, when the pool has no room. After a `BackendError`,
        the spans' slots must be emptied.
        """

    def logits(self, row: int) -> Logits:
        """The model's own logits for a row of the last batch, valid until the next one."""

    def reusable(self, slot: int, length: int) -> bool:
        """Whether evaluation can go on from the slot's first `length` tokens."""

    def truncate(self, slot: int, length: int) -> None:
        """Keep the slot's first `length` tokens: none, or a reusable number.

        After a `share`, this may end the last batch's logits.
        """

    def share(self, source: int, target: int, length: int) -> None:
        """Give an empty slot a reusable prefix of another, at no cost in cells.

        A slot that does not rewind gives only all of its tokens.
        """

    def state_size(self, slot: int) -> int:
        """The bytes that `save` would return, or 0 if the slot cannot be saved just now."""

    def save(self, slot: int) -> State: ...

    def restore(self, slot: int, state: State) -> bool:
        """Fill an empty slot from a saved state, which shares no cells with others.

        Returns False, with the slot empty, when the pool has no room. llama.cpp trusts the bytes.
        """

    def state_format(self) -> str:
        """With the same weights, contexts can take each other's states if this is equal."""

    def sampler(self, sampling: Sampling, seed: int) -> Sampler: ...

    def close(self) -> None: ...


class Head(Protocol):
    """A model's own multi-token head, which has read whatever the context's slots hold."""

    @property
    def guess_seconds(self) -> float:
        """How long the last `guess` took."""

    def guess(self, tokens: Mapping[int, int]) -> dict[int, Logits]:
        """By slot, read one more token and give the logits after it. Empty if there is no room."""

    def drop_guesses(self) -> None:
        """Go back to what the slots hold. Any change to a slot does this too."""


class Backend(NamedTuple):
    tokenizer: Tokenizer
    context: Context
    close: Callable[[], None]  # frees the context and the weights; the tokenizer then raises
    metadata: Mapping[str, str] = {}  # the file's settings, such as "general.sampling.temp"
    spare_bytes: int = 0  # of the host's memory, were the pool full
    draft: Backend | None = None  # a small model with the same vocabulary; `close` frees it too
    head: Head | None = None
    vision: Vision | None = None
