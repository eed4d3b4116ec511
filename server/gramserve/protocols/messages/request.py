"""The body of a Messages request, and of one that only counts its tokens."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar

from pydantic import Field

from gramserve import limits
from gramserve.protocols.conversation import FEW_PARTS, ConversationFields
from gramserve.protocols.errors import Remark, invalid, warning
from gramserve.protocols.fields import StopStrings
from gramserve.protocols.formats import ResponseFormat
from gramserve.protocols.messages import content
from gramserve.protocols.messages.content import Blocks, Text, Turn
from gramserve.protocols.messages.tools import (
    BUILT_IN,
    AnyTool,
    BuiltInTool,
    DefinedTool,
    ToolChange,
    ToolUse,
    current_tools,
)
from gramserve.protocols.thinking import Effort
from gramserve.protocols.tolerance import Lenient
from gramserve.runtime import Conversation, Job, Message


class OutputConfig(Lenient):
    format: ResponseFormat | None = None
    effort: Effort | None = None


class MessageRequest(ConversationFields):
    hints: ClassVar[tuple[str, ...]] = (
        *ConversationFields.hints,
        "anthropic_beta",
        "anthropic_version",
        "billing_policy",
        "cache_control",
        "diagnostics",
        "fallback_credit_token",
        "fallbacks",
        "inference_geo",
        "server_timeout_minutes",
        "speed",
    )
    dispensable: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.dispensable | {
        "context_management": ({}, {"edits": []}),
        "mcp_servers": ([],),
    }
    lacking: ClassVar[dict[str, tuple[Any, ...]]] = ConversationFields.lacking | {
        "compaction": (),
        "container": (),
        "resumption": ({"type": "disabled"},),
        "thread": (),
    }

    messages: Annotated[
        list[Turn], Field(min_length=1, max_length=limits.MESSAGES, fail_fast=True), FEW_PARTS
    ]
    system: Blocks[Text] = ""
    max_tokens: int | None = Field(None, ge=0, lt=2**63, description="0 only caches the prompt.")
    stop_sequences: StopStrings = Field([])
    tools: list[AnyTool] = Field([], max_length=limits.TOOLS, fail_fast=True)
    tool_choice: ToolUse = ToolUse(type="auto")
    output_config: OutputConfig = OutputConfig()
    output_format: ResponseFormat | None = Field(None, description="`output_config.format`.")

    def format(self) -> tuple[str, ResponseFormat | None]:
        if self.output_format is None:
            return "output_config.format", self.output_config.format
        if self.output_config.format is not None:
            cause = "a reply has one constraint, and output_config.format is set as well"
            raise invalid("output_format", cause)
        return "output_format", self.output_format

    def job(self) -> Job:
        if self.stop and self.stop_sequences:
            raise invalid("stop", "stop_sequences is given twice, under two names")
        job = self._job(self.conversation(), -1 if self.max_tokens is None else self.max_tokens)
        if self.max_tokens == 0:  # a job writes at least one token, which the reply leaves out
            return replace(job, max_tokens=1, on_limit="truncate")
        return replace(job, stop=job.stop or tuple(filter(None, self.stop_sequences)))

    def conversation(self) -> Conversation:
        content.check_turns(self.messages)
        system = content.text_of(self.system)
        messages = [Message("system", system)] if system else []
        messages += content.messages_of(self.messages)
        if not messages:
            raise invalid("messages", "none of them has any content")
        if len(self._tools) > limits.TOOLS:
            raise invalid("messages", f"with those added here, there are over {limits.TOOLS} tools")
        tools = [tool.tool() for tool in self._tools.values() if isinstance(tool, DefinedTool)]
        conversation = self._conversation(messages, tools, self.tool_choice.choice(self._tools))
        last = messages[-1]  # a call ends its turn, so there is nothing to continue after one
        return replace(conversation, continues=last.role == "assistant" and not last.tool_calls)

    def thinking_switch(self) -> bool | None:
        """Off unless the request asks for it, as at Anthropic."""
        switch = super().thinking_switch()
        if switch is None:
            return super().thinking_effort() not in (None, "none") or bool(self.thinking_tokens())
        return switch

    def thinking_effort(self) -> Effort | None:
        """Anthropic's effort is for the whole reply, and does not turn thinking on."""
        effort = self.output_config.effort if self.thinking_switch() else None
        return super().thinking_effort() or effort

    def warnings(self) -> Iterator[Remark]:
        yield from super().warnings()
        for param, tool in self._tools.items():
            if isinstance(tool, BuiltInTool):
                yield warning(param, f"{BUILT_IN}, so it was left out")
        yield from content.unread_blocks(self.messages)

    def param(self, part: str, index: int | None) -> str:
        if part == "tools" and index is not None:
            params = [param for param, tool in self._tools.items() if isinstance(tool, DefinedTool)]
            return f"{params[index]}.input_schema"
        if part == "stop" and self.stop_sequences:
            return "stop_sequences"
        return "messages" if part == "prompt" else super().param(part, index)

    @cached_property
    def _tools(self) -> dict[str, AnyTool]:
        blocks = content.placed_blocks(self.messages)
        changes = ((param, block) for param, _, block in blocks if isinstance(block, ToolChange))
        return current_tools(self.tools, changes)
