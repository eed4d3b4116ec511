"""A model's tokens."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from grammask.automata.alphabet import alphabet_of
from grammask.tokens.huggingface import HuggingFaceTokenizer
from grammask.tokens.scans import ScanCache
from grammask.tokens.trie import Trie


class Vocabulary:
    """Build one for each model and keep it: it holds the masks that all grammars share.

    `pieces[i]` is token i's bytes, and `b""` never matches text. `special_tokens` names tokens for
    GBNF and triggers. `encode` is the model's tokenizer, without which no token is forced.
    """

    def __init__(
        self,
        pieces: Sequence[bytes],
        eos_ids: Iterable[int],
        special_tokens: Mapping[str, int] | None = None,
        encode: Callable[[bytes], Sequence[int]] | None = None,
    ) -> None:
        self.eos_ids = frozenset(eos_ids)
        self.special_tokens = dict(special_tokens or {})
        self.encode = encode
        for token in (*self.eos_ids, *self.special_tokens.values()):
            if not 0 <= token < len(pieces):
                raise ValueError(f"token {token} is not among the {len(pieces)} pieces")
        self.pieces: Sequence[bytes] = tuple(
            b"" if token in self.eos_ids else piece for token, piece in enumerate(pieces)
        )
        self._alphabet = alphabet_of(self.pieces)
        self._scans = ScanCache(Trie(self.pieces), self.pieces, self.eos_ids)

    @classmethod
    def from_huggingface(
        cls, tokenizer: Any, *, eos_ids: int | Iterable[int] | None = None, size: int | None = None
    ) -> Self:
        """From a tokenizer of `transformers` or `tokenizers`: byte-level BPE or SentencePiece.

        `eos_ids` are the tokens that end a reply, by default the tokenizer's `eos_token_id`.
        `size` is the number of the model's logits, by default that of the tokenizer's tokens.
        """
        read = HuggingFaceTokenizer(tokenizer, eos_ids, size)
        return cls(read.pieces, read.eos_ids, read.added_tokens, read.encode)

    def __len__(self) -> int:
        return len(self.pieces)
