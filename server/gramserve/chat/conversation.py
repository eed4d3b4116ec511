"""What goes into a chat turn, whatever wire format it came in."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import grammask
from gramserve.errors import JobError, JobErrorCode
from gramserve.images import Image

# Models know only functions, so a custom tool is shown as one with this single argument.
INPUT = "input"


class ChatError(JobError):
    """A conversation or a template that cannot be used."""

    def __init__(
        self,
        message: str,
        part: str | None = None,
        index: int | None = None,
        code: JobErrorCode = "invalid_value",
    ) -> None:
        super().__init__(code, message, part, index)


@dataclass(frozen=True)
class ToolCall:
    """A call that the assistant made earlier."""

    id: str
    name: str
    arguments: str  # JSON text, as clients replay it

    @classmethod
    def custom(cls, id: str, name: str, text: str) -> ToolCall:
        return cls(id, name, json.dumps({INPUT: text}, ensure_ascii=False))


@dataclass(frozen=True)
class Message:
    """One message. A `developer` message is a `system` one, and null content is ""."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""  # the call that a `tool` message answers
    name: str = ""
    images: tuple[tuple[int, Image], ...] = ()  # each after so many characters of the content

    def parts(self) -> Iterator[str | Image]:
        start = 0
        for end, image in self.images:
            yield from filter(None, [self.content[start:end], image])
            start = end
        yield from filter(None, [self.content[start:]])

    def with_parts(self, parts: Iterable[str | Image]) -> Message:
        """As in llama-server, a line break parts two texts, and nothing a text from an image."""
        texts, images, length, gap = [], [], 0, ""
        for part in parts:
            if isinstance(part, Image):
                images.append((length, part))
                gap = ""
            else:
                texts.append(gap + part)
                length, gap = length + len(texts[-1]), "\n"
        return replace(self, content="".join(texts), images=tuple(images))


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None  # a JSON Schema; None takes no arguments
    strict: bool = False
    # Makes it a custom tool: a call is one text that obeys this, and its deltas are that text.
    input: grammask.Regex | grammask.Lark | grammask.FreeText | None = None


@dataclass(frozen=True)
class ArgumentOptions:
    """How tool arguments are laid out; see `grammask.JsonSchema`."""

    whitespace: Literal["flexible", "single_line", "compact"] | None = None  # None: the dialect's
    key_order: Literal["declared", "required", "any"] = "any"
    extra_keys: Literal["allow", "omit"] = "omit"


@dataclass(frozen=True)
class Conversation:
    """Everything that decides the prompt and the spec of the next assistant turn.

    A named tool choice is `tool_choice="required"` with one name in `allowed_tools`, and
    `parallel_tool_calls=False`.
    """

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "required", "none"] = "auto"
    allowed_tools: tuple[str, ...] | None = None  # the prompt still lists every tool
    parallel_tool_calls: bool = True
    argument_options: ArgumentOptions = ArgumentOptions()
    constraint: grammask.Constraint | None = None  # on the answer; thinking and calls aside
    describe_schema: bool | None = None  # None gives the model a short outline of the schema
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    reasoning_effort: str | None = None  # "none" turns thinking off
    thinking_budget: int | None = None  # in tokens; 0 turns thinking off
    continues: bool = False  # the last message is the assistant's, and the start of the reply
    truncates: bool = False  # the oldest messages give way when the context is too small

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for _, image in message.images]

    @property
    def wants_thinking(self) -> bool | None:
        """None when the request leaves it to the template."""
        if self.reasoning_effort == "none" or self.thinking_budget == 0:
            return False
        if (switch := self.template_kwargs.get("enable_thinking")) is not None:
            return bool(switch)
        return True if self.reasoning_effort else None

    @property
    def thinking_limit(self) -> int | None:
        """In tokens. Some models think though told not to, and 0 ends that at once."""
        return 0 if self.wants_thinking is False else self.thinking_budget
