"""The body of a Responses request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from gramserve.protocols.body import Texts
from gramserve.protocols.conversation import ConversationFields, unread_parts
from gramserve.protocols.errors import Remark, invalid, unsupported, warning
from gramserve.protocols.fields import TokenLimit, TopLogprobs
from gramserve.protocols.formats import ResponseFormat
from gramserve.protocols.responses.input import (
    AdditionalTools,
    CallOutput,
    HostedItem,
    Item,
    Items,
    MessageItem,
    Reference,
    SearchOutput,
    messages_of,
)
from gramserve.protocols.responses.tools import Choice, Source, Toolbox, Tools
from gramserve.protocols.tolerance import Lenient
from gramserve.protocols.tools import BARE_MODE, ToolMode
from gramserve.runtime import Conversation, Job, Message

_PARAMS = {"prompt": "input", "messages": "input", "max_tokens": "max_output_tokens"}
_NO_STORE = "only `gramserve serve` stores responses"


class TextOptions(Lenient):
    format: ResponseFormat | None = None
    verbosity: str = Field(default="", description="Has no effect.")


class ResponseRequest(ConversationFields):
    hints: ClassVar[tuple[str, ...]] = (
        *(name for name in ConversationFields.hints if name != "metadata"),
        "max_tool_calls",  # of hosted tools
    )
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.dispensable | {
        "context_management": ([],)
    }
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.lacking | {
        "background": (False,),
        "conversation": (),
        "prompt": (),
    }

    input: str | Items = Field([], description="Required, unless previous_response_id is given.")
    previous_response_id: str | None = None
    store: bool = True
    truncation: Literal["auto", "disabled"] = "disabled"
    instructions: str | None = None
    text: TextOptions = TextOptions()
    tools: Tools = Field([])
    tool_choice: Annotated[ToolMode | Choice, BARE_MODE] = "auto"
    max_output_tokens: TokenLimit = -1
    include: Texts = Field([])
    top_logprobs: TopLogprobs = 0
    metadata: dict[str, str] = Field({}, fail_fast=True)

    _history: Sequence[Item] | None = None  # None where there is no store

    @property
    def is_stored(self) -> bool:
        return self.store and self._history is not None

    def references(self) -> dict[int, str]:
        """The ids of the stored items that `input` refers to, by their place in it."""
        places = enumerate(self._input())
        return {index: item.id for index, item in places if isinstance(item, Reference)}

    def with_stored(self, history: Sequence[Item], referred: Sequence[Item]) -> Self:
        """This request after the previous response's items, and with one for each reference."""
        found = dict(zip(self.references(), referred, strict=True))
        own = [found.get(index, item) for index, item in enumerate(self._input())]
        whole = self.model_copy(update={"input": own})
        whole._history = history
        return whole

    def items(self) -> list[Item]:
        return [*(self._history or ()), *self._input()]

    @cached_property
    def toolbox(self) -> Toolbox:
        sources = [Source("tools", self.tools)]
        for param, item in self._placed():
            if isinstance(item, AdditionalTools | SearchOutput):
                sources.append(Source(f"{param}.tools", item.tools, isinstance(item, SearchOutput)))
        return Toolbox(sources, self.tool_choice)

    def format(self) -> tuple[str, ResponseFormat | None]:
        return "text.format", self.text.format

    def conversation(self) -> Conversation:
        self._check()
        messages = messages_of(self._placed(), self.toolbox)
        if not messages:
            raise invalid("input", "it holds no message")
        if self.instructions:
            messages.insert(0, Message("system", self.instructions))
        conversation = self._conversation(messages, self.toolbox.tools(), self.toolbox.choice)
        return replace(conversation, truncates=self.truncation == "auto")

    def job(self) -> Job:
        wants_logprobs = self.top_logprobs or "message.output_text.logprobs" in self.include
        logprobs = self.top_logprobs if wants_logprobs else None
        return self._job(self.conversation(), self.max_output_tokens, logprobs=logprobs)

    def warnings(self) -> Iterator[Remark]:
        yield from super().warnings()
        yield from self.toolbox.warnings
        if self.store and "store" in self.model_fields_set and not self.is_stored:
            yield warning("store", _NO_STORE)
        for param, item in self._placed():
            if isinstance(item, CallOutput):
                yield from unread_parts(f"{param}.output", item.output)
            elif isinstance(item, HostedItem):
                yield warning(param, f"the model was not shown this {item.type:.60} item")

    def param(self, part: str, index: int | None) -> str:
        if part == "tools" and index is not None:
            return self.toolbox.param(index)
        return _PARAMS.get(part) or super().param(part, index)

    def _input(self) -> Sequence[Item]:
        if isinstance(self.input, str):
            return [MessageItem(role="user", content=self.input)]
        return self.input

    def _placed(self) -> Iterator[tuple[str, Item]]:
        for field, items in ("previous_response_id", self._history), ("input", self._input()):
            for index, item in enumerate(items or ()):
                yield f"{field}[{index}]", item

    def _check(self) -> None:
        if self.previous_response_id and self._history is None:
            raise unsupported("previous_response_id", _NO_STORE)
        for index in self.references():
            raise unsupported(f"input[{index}]", f"it refers to a stored item, and {_NO_STORE}")
        if not self.items():
            raise invalid("input", "this field is required", "missing_required_parameter")
