"""One model's way of chatting, and the turn that it prepares for a conversation."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import grammask
from gramserve.backend import Tokenizer
from gramserve.chat.conversation import Conversation
from gramserve.chat.detect import choose_dialect
from gramserve.chat.grammar import reply_constraint
from gramserve.chat.parser import ReplyParser
from gramserve.chat.prompt import Prompter
from gramserve.chat.shape import ReplyShape, reply_shape
from gramserve.chat.shield import Shield
from gramserve.chat.template import CHATML, Template
from gramserve.engine import Thinking

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Turn:
    """The assistant's next turn: what the engine needs, and the way to read its reply."""

    text: str
    constraint: grammask.Constraint | None  # on the whole reply: thinking, answer and calls
    thinking: Thinking | None
    _shape: ReplyShape
    _encode: Callable[[], list[int]]

    @cached_property
    def tokens(self) -> tuple[int, ...]:
        """Found on first use, so that a text of megabytes can be refused before that."""
        return tuple(self._encode())

    def parser(self) -> ReplyParser:
        """A fresh parser, for one choice."""
        return ReplyParser(self._shape)

    def tool_at_fault(self, constraint: grammask.Constraint | None) -> str | None:
        """The name of the tool that a grammask error's or warning's `.constraint` belongs to."""
        tools = self._shape.tools.items()
        same = (name for name, schema in tools if schema is constraint)
        equal = (name for name, schema in tools if schema == constraint)  # from a cached grammar
        return next(same, None) or next(equal, None)


class Chat:
    """Safe on any thread.

    `template` is Jinja source that replaces the model's own, and `dialect` a key of `DIALECTS`
    that replaces the detected one. Raises `ChatError` when either is unusable.
    """

    def __init__(
        self, tokenizer: Tokenizer, template: str | None = None, dialect: str | None = None
    ) -> None:
        source = template or tokenizer.chat_template
        if not source:
            logger.warning("The model has no chat template. Using ChatML; see --chat-template.")
            source = CHATML
        self._tokenizer = tokenizer
        self._shield = Shield(tokenizer.special_tokens)
        compiled = Template(source, self._shield, tokenizer.bos_text, tokenizer.eos_text)
        self.dialect = choose_dialect(compiled, dialect)
        self._prompter = Prompter(compiled, self._shield, self.dialect)

    @property
    def vocabulary(self) -> grammask.Vocabulary:
        """The vocabulary for every chat request: it spells out the dialect's control tokens."""
        return self._tokenizer.vocabulary(self.dialect.markers)

    def prepare(self, conversation: Conversation) -> Turn:
        """Raises `ChatError` for a bad conversation, or one that the template refuses."""
        prompt = self._prompter.write(conversation)
        shape = reply_shape(conversation, self.dialect, prompt, self.vocabulary)
        return Turn(
            text=self._shield.reveal(prompt),
            constraint=reply_constraint(shape),
            thinking=shape.thinking,
            _shape=shape,
            _encode=lambda: self._tokenizer.encode(self._shield.segments(prompt), add_bos=True),
        )
