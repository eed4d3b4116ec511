"""llama-server's /tokenize and /detokenize."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from gramserve.protocols.body import Closed, TokenIds
from gramserve.protocols.errors import invalid
from gramserve.runtime import Segment, Tokenizer


class TokenizeRequest(Closed):
    content: str
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False
    model: str = ""


class DetokenizeRequest(Closed):
    tokens: TokenIds
    model: str = ""


class TokenPiece(TypedDict):
    id: int
    piece: str | list[int]


class Tokens(TypedDict):
    tokens: list[int] | list[TokenPiece]


class Content(TypedDict):
    content: str


def tokenize(tokenizer: Tokenizer, body: TokenizeRequest, ending: Sequence[int] = ()) -> Tokens:
    """`ending` is what the model puts after a text, among its special tokens."""
    segment = Segment(body.content, literal=not body.parse_special)
    tokens = tokenizer.encode([segment], add_bos=body.add_special)
    if body.add_special:
        tokens += ending
    if not body.with_pieces:
        return {"tokens": tokens}
    entries = {token: _entry(token, tokenizer.piece(token)) for token in set(tokens)}
    return {"tokens": [entries[token] for token in tokens]}


def _entry(token: int, piece: bytes) -> TokenPiece:
    try:
        return {"id": token, "piece": piece.decode()}
    except UnicodeDecodeError:
        return {"id": token, "piece": list(piece)}


def detokenize(tokenizer: Tokenizer, body: DetokenizeRequest) -> Content:
    tokens = body.tokens
    for index, token in enumerate(tokens):
        if token >= tokenizer.size:
            raise invalid(f"tokens[{index}]", f"token ids run from 0 to {tokenizer.size - 1}")
    return {"content": b"".join(map(tokenizer.piece, tokens)).decode(errors="replace")}
