"""A job's prompts as tokens that fit the context."""

from dataclasses import dataclass

from gramserve import chat, engine
from gramserve.backend import Segment, Tokenizer
from gramserve.errors import JobError

_BLOCK_CHARACTERS = 2**16
_CHARACTERS_PER_TOKEN = 5  # more than in most texts, so a prompt that fits is tokenized once
_CUT_TOKENS = 64  # more than cutting a text can add to its tokens, even through a special one


@dataclass(frozen=True)
class Fitter:
    """Call it off the event loop. Its methods raise `JobError`."""

    tokenizer: Tokenizer
    context_size: int

    def turn(
        self, model: chat.Chat, conversation: chat.Conversation, max_tokens: int | None
    ) -> chat.Turn:
        """If the conversation may be truncated, with room for a reply of up to half the context."""
        if not conversation.truncates:
            return model.prepare(conversation)
        room = min(max_tokens or self.context_size // 4, self.context_size // 2)

        def fits(shorter: chat.Conversation) -> bool:
            try:
                return len(self.tokens(model.prepare(shorter))) + room <= self.context_size
            except JobError as error:
                if error.code != "context_length_exceeded":
                    raise
                return False

        return model.prepare(chat.truncated(conversation, fits))

    def tokens(self, prompt: chat.Turn | str | list[int]) -> tuple[int, ...]:
        match prompt:
            case chat.Turn():
                self._refuse_if_far_too_long(prompt.text)
                tokens = prompt.tokens
            case str():
                self._refuse_if_far_too_long(prompt)
                tokens = tuple(self.tokenizer.encode([Segment(prompt)], add_bos=True))
            case list():
                tokens = tuple(prompt)
        engine.check_length(len(tokens), self.context_size)
        return tokens

    def _refuse_if_far_too_long(self, text: str) -> None:
        """Stops reading once the tokens so far fill the context."""
        context = self.context_size
        if len(text) <= max(_BLOCK_CHARACTERS, _CHARACTERS_PER_TOKEN * context):
            return
        # Runs of the longest tokens are the slowest to tokenize, and this refuses most unread.
        engine.check_length(len(text) // self.tokenizer.longest_piece, context, exact=False)
        least = 0
        for start in range(0, len(text), _BLOCK_CHARACTERS):
            block = Segment(text[start : start + _BLOCK_CHARACTERS])
            least += len(self.tokenizer.encode([block])) - _CUT_TOKENS
            engine.check_length(least, context, exact=False)
