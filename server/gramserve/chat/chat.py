"""One model's way of chatting, and the turn that it prepares for a conversation."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random

import grammask
from gramserve.backend import Tile, Tokenizer, Vision
from gramserve.chat.aliases import with_aliases
from gramserve.chat.conversation import ArgumentOptions, ChatError, Conversation, Tool
from gramserve.chat.derive import derive
from gramserve.chat.derive.abilities import prints_messages
from gramserve.chat.derive.conventions import find_conventions
from gramserve.chat.dialects import DIALECTS, Reasoning
from gramserve.chat.escaping import Escaper, split_at_images
from gramserve.chat.grammar import Arguments, ReplySpec, reply_constraint, reply_spec
from gramserve.chat.parser import CallStart, ContentDelta, Delta, ReplyParser
from gramserve.chat.prefill import split_prefill, write_prefill
from gramserve.chat.prompt import Prompter
from gramserve.chat.template import CHATML, Sources, Template
from gramserve.images import Image

IMAGE_MARK = "<__media__>"  # as llama.cpp shows one; it is never looked for

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Turn:
    """The assistant's next turn: what the engine needs, and the way to read its reply."""

    text: str
    constraint: grammask.Constraint | None  # on the whole reply: thinking, answer and calls
    thinking: Reasoning | None  # None: the reply holds no reasoning
    in_thinking: bool  # the prompt ends inside a block of reasoning
    prefill: str  # content that the prompt ends with; `constraint` covers it and then the reply
    _spec: ReplySpec
    _names: Mapping[str, str]  # the caller's, for the tools that the model knows by an alias
    _encode: Callable[[], tuple[list[int], dict[int, Tile]]]

    @cached_property
    def tokens(self) -> tuple[int, ...]:
        return tuple(self._encoded[0])

    @property
    def tiles(self) -> Mapping[int, Tile]:
        """Of the images, by where each starts in `tokens`."""
        return self._encoded[1]

    @cached_property
    def _encoded(self) -> tuple[list[int], dict[int, Tile]]:
        """Found on first use, so that a text of megabytes can be refused before that."""
        return self._encode()

    @property
    def end(self) -> str:
        """Text that the model may write after its answer, and that is no part of it."""
        return self._spec.dialect.turn_end

    @property
    def parsing_compiles(self) -> bool:
        """Whether a parser may have to compile a grammar, such as that of a tool's arguments."""
        return bool(self._spec.tools or (self._spec.answer and self.end))

    def parser(self, seed: str | None = None) -> TurnParser:
        """A fresh parser, for one choice. With a seed, the same prompt gives the same call ids."""
        ids = Random(None if seed is None else f"{seed}:{self.text}")
        return TurnParser(ReplyParser(self._spec, ids), self.prefill, self._names)

    def arguments_of(self, tool: str) -> Arguments:
        return next(each for name, each in self._tools() if name == tool)

    def tool_at_fault(self, constraint: object) -> str | None:
        """The name of the tool that a grammask error's or warning's `.constraint` belongs to."""
        tools = self._tools()
        same = (name for name, schema in tools if schema is constraint)
        equal = (name for name, schema in tools if schema == constraint)  # from a cached grammar
        return next(same, None) or next(equal, None)

    def _tools(self) -> list[tuple[str, Arguments]]:
        return [(self._names.get(name, name), each) for name, each in self._spec.tools.items()]


class TurnParser:
    """A `ReplyParser` for the caller: tools have their own names, and no prefill is repeated.

    A call that begins in the prefill is given whole.
    """

    def __init__(self, parser: ReplyParser, prefill: str, names: Mapping[str, str]) -> None:
        self._parser = parser
        self._names = names
        self._unread = prefill
        self._known = len(prefill)  # characters of content to come that the caller has

    def feed(self, text: str) -> list[Delta]:
        text, self._unread = self._unread + text, ""
        return self._for_caller(self._parser.feed(text))

    def finish(self) -> list[Delta]:
        return (self.feed("") if self._unread else []) + self._for_caller(self._parser.finish())

    def _for_caller(self, deltas: list[Delta]) -> list[Delta]:
        given: list[Delta] = []
        for delta in deltas:
            if isinstance(delta, CallStart):
                given.append(replace(delta, name=self._names.get(delta.name, delta.name)))
            elif isinstance(delta, ContentDelta) and self._known:
                new, self._known = delta.text[self._known :], max(0, self._known - len(delta.text))
                given += [ContentDelta(new)] if new else []
            else:
                given.append(delta)
        return given


class Chat:
    """Safe on any thread.

    `template` is Jinja source that replaces the model's own, and `dialect` a key of `DIALECTS`
    that replaces the derived one. Raises `ChatError` when either is unusable. Reading a reply
    needs grammars of its parts, such as one tool's arguments, and `compile` supplies them.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        template: Sources | str | None = None,
        dialect: str | None = None,
        compile: Callable[
            [grammask.Constraint, grammask.Vocabulary], grammask.CompiledGrammar
        ] = grammask.compile,
        vision: Vision | None = None,
    ) -> None:
        if dialect is not None and dialect not in DIALECTS:
            raise ChatError(f"There is no dialect {dialect!r}. Choose from: {', '.join(DIALECTS)}.")
        self._tokenizer = tokenizer
        self._vision = vision
        self._compile_for = compile
        self._escaper = Escaper(tokenizer.special_tokens)

        renderers = [
            find_conventions(Template(text, self._escaper, tokenizer.bos_text, tokenizer.eos_text))
            for text in filter(None, _sources(tokenizer, template))
        ]
        if template and not prints_messages(renderers[0]):
            raise ChatError("The chat template does not print the user's message.")
        self.findings = derive(
            renderers[-1],
            tokenizer.special_tokens,
            tokenizer.end_texts,
            DIALECTS.get(dialect or ""),
        )
        self.dialect = self.findings.dialect
        prompters = [Prompter(each, self._escaper, self.findings) for each in renderers]
        self._plain, self._with_tools = prompters[0], prompters[-1]
        self.abilities = self._with_tools.abilities

    @property
    def vocabulary(self) -> grammask.Vocabulary:
        """The vocabulary for every chat request: it spells out the dialect's control tokens."""
        return self._tokenizer.vocabulary(self.dialect.markers)

    def prepare(self, conversation: Conversation) -> Turn:
        """Raises `ChatError` for a bad conversation, or one that the template refuses."""
        conversation, names = with_aliases(conversation)
        conversation, begun = split_prefill(conversation)
        has_tools = conversation.tools and conversation.tool_choice != "none"
        prompt = (self._with_tools if has_tools else self._plain).write(conversation)
        spec = reply_spec(conversation, self.dialect, prompt, self._compile)
        prefilled, spec = write_prefill(begun, spec, self._escaper.escape)
        prompt += prefilled
        texts, numbers = split_at_images(prompt)
        images = _shown(conversation.images, numbers, texts[-1])
        return Turn(
            text=IMAGE_MARK.join(map(self._escaper.reveal, texts)),
            constraint=reply_constraint(spec),
            thinking=spec.thinking,
            in_thinking=spec.in_thinking,
            prefill=begun.content,
            _spec=spec,
            _names=names,
            _encode=lambda: self._encode(texts, images),
        )

    def arguments_of(self, tool: Tool, options: ArgumentOptions) -> grammask.Constraint:
        """As they would be in any turn. Raises `ChatError`."""
        alone, _ = with_aliases(Conversation((), (tool,), argument_options=options))
        [arguments] = reply_spec(alone, self.dialect, "", self._compile).tools.values()
        return arguments

    def _encode(self, texts: list[str], images: list[Image]) -> tuple[list[int], dict[int, Tile]]:
        first, *others = map(self._escaper.segments, texts)
        tokens, tiles = self._tokenizer.encode(first, add_bos=True), {}
        layouts = self._vision.lay_out(images) if self._vision and images else []
        for layout, following in zip(layouts, others, strict=True):
            for part in layout:
                if isinstance(part, Tile):
                    tiles[len(tokens)] = part
                tokens += part.ids if isinstance(part, Tile) else [part]
            tokens += self._tokenizer.encode(following)
        return tokens, tiles

    def _compile(self, constraint: grammask.Constraint) -> grammask.CompiledGrammar:
        return self._compile_for(constraint, self.vocabulary)


def _shown(images: list[Image], numbers: list[int], last_text: str) -> list[Image]:
    """In the prompt's order. A reply that had not seen one would be wrong in silence."""
    for number, image in enumerate(images):
        if number not in numbers:
            raise ChatError("The model's chat template leaves this image out.", image.name)
    if images and not last_text:
        raise ChatError("The model's chat template puts nothing after the image.", "messages")
    return [images[number] for number in numbers]


def _sources(tokenizer: Tokenizer, given: Sources | str | None) -> Sources:
    if given:
        return Sources(given) if isinstance(given, str) else given
    # Some files have only the name of a format, which llama.cpp would look up.
    own = "{{" in (tokenizer.chat_template or "") and tokenizer.chat_template
    own = own or tokenizer.tool_use_template
    if not own:
        logger.warning("The model has no chat template. Using ChatML; see --chat-template.")
    return Sources(own or CHATML, tokenizer.tool_use_template)
