"""Reads a model's vocabulary out of llama.cpp, once."""

import ctypes
from functools import partial

import llama_cpp

from gramserve.backend.model import Model
from gramserve.backend.tokenizer import Lexicon

CONTROL = llama_cpp.LLAMA_TOKEN_ATTR_CONTROL | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN


def read_lexicon(model: Model) -> Lexicon:
    vocab = model.vocab
    tokens = range(model.vocab_size)
    pieces = [_piece(model, token) for token in tokens]
    attributes = [llama_cpp.llama_vocab_get_attr(vocab, token) for token in tokens]

    def having(flags: int) -> frozenset[int]:
        return frozenset(token for token in tokens if attributes[token] & flags)

    def by_text(flags: int) -> dict[str, int]:
        return {pieces[token].decode(errors="replace"): token for token in sorted(having(flags))}

    def gains_space(text: str) -> bool:
        return b"".join(pieces[token] for token in tokenize(model, text, True)).endswith(b" a")

    control = by_text(CONTROL)
    bos, eos = llama_cpp.llama_vocab_bos(vocab), llama_cpp.llama_vocab_eos(vocab)
    template = llama_cpp.llama_model_chat_template(model.handle, None)
    return Lexicon(
        pieces=pieces,
        tokenize=partial(tokenize, model),
        control=control,
        # Some vocabularies declare single characters and runs of whitespace, which mark nothing.
        user_defined={
            text: token
            for text, token in by_text(llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED).items()
            if len(text.replace("▁", " ").strip()) > 1
        },
        end_ids=frozenset(token for token in tokens if llama_cpp.llama_vocab_is_eog(vocab, token)),
        bos=bos if bos in tokens else None,
        eos=eos if eos in tokens else None,
        adds_bos=llama_cpp.llama_vocab_get_add_bos(vocab),
        prefixes_start=gains_space("a"),
        prefixes_after_special=gains_space(next(iter(control), "") + "a"),
        strips_left=having(llama_cpp.LLAMA_TOKEN_ATTR_LSTRIP),
        strips_right=having(llama_cpp.LLAMA_TOKEN_ATTR_RSTRIP),
        chat_template=template.decode(errors="replace") if template else None,
    )


def tokenize(model: Model, text: str, parse_special: bool = False) -> list[int]:
    """llama.cpp's tokenizer as it is: long text can crash the process."""
    data = text.encode()
    capacity = len(data) + 1
    while True:
        out = (llama_cpp.llama_token * capacity)()
        count = llama_cpp.llama_tokenize(
            model.vocab, data, len(data), out, capacity, False, parse_special
        )
        if count >= 0:
            return out[:count]
        capacity = -count


def _piece(model: Model, token: int) -> bytes:
    capacity = 64
    while True:
        out = ctypes.create_string_buffer(capacity)
        count = llama_cpp.llama_token_to_piece(model.vocab, token, out, capacity, 0, True)
        if count >= 0:
            return out.raw[:count]
        capacity = -count
