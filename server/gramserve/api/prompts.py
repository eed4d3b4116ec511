"""Prompts as tokens. One that is far past the context is refused without reading all of it."""

from gramserve import chat, engine
from gramserve.backend import Segment

_BLOCK_CHARACTERS = 2**16
_CHARACTERS_PER_TOKEN = 5  # more than in most texts, so a prompt that fits is tokenized once
_CUT_TOKENS = 64  # more than a cut can add, even one through a special token


def tokens_of(prompt: chat.Turn | str | list[int], model: engine.Engine) -> tuple[int, ...]:
    """Raises `engine.Refused` unless the prompt fits in the context."""
    match prompt:
        case chat.Turn():
            _refuse_if_far_too_long(prompt.text, model)
            tokens = prompt.tokens
        case str():
            _refuse_if_far_too_long(prompt, model)
            tokens = tuple(model.tokenizer.encode([Segment(prompt)], add_bos=True))
        case list():
            tokens = tuple(prompt)
    engine.check_length(len(tokens), model.context_size)
    return tokens


def _refuse_if_far_too_long(text: str, model: engine.Engine) -> None:
    if len(text) <= max(_BLOCK_CHARACTERS, _CHARACTERS_PER_TOKEN * model.context_size):
        return
    # The longest tokens are the slowest to find, and most text that has them is past this bound.
    engine.check_length(len(text) // model.tokenizer.longest_piece, model.context_size, exact=False)
    least = 0
    for start in range(0, len(text), _BLOCK_CHARACTERS):
        block = Segment(text[start : start + _BLOCK_CHARACTERS])
        least += len(model.tokenizer.encode([block])) - _CUT_TOKENS
        engine.check_length(least, model.context_size, exact=False)
