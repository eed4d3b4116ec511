"""Leaves out the tools that no call could satisfy, so that one of them does not fail a request."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import grammask
from gramserve import chat, limits
from gramserve.errors import JobError
from gramserve.runtime.grammar_cache import GrammarCache, GrammarKey
from gramserve.runtime.job import Remark
from gramserve.runtime.workers import Workers


@dataclass(frozen=True)
class Screening:
    left_out: Mapping[int, Remark]  # a warning for each tool, by its index

    @contextmanager
    def applied_to(self, conversation: chat.Conversation) -> Iterator[chat.Conversation]:
        """Without those tools. An error inside leaves with the index that the caller knows."""
        tools, allowed = conversation.tools, conversation.allowed_tools
        kept = [index for index in range(len(tools)) if index not in self.left_out]
        gone = {tools[index].name for index in self.left_out}
        try:
            yield replace(
                conversation,
                tools=tuple(tools[index] for index in kept),
                allowed_tools=allowed and tuple(name for name in allowed if name not in gone),
            )
        except JobError as error:
            if error.part == "tools" and error.index is not None:
                error.index = kept[error.index]
            raise


async def screen(
    conversation: chat.Conversation,
    model: chat.Chat,
    grammars: GrammarCache,
    workers: Workers,
    request_bytes: int,
) -> Screening:
    """Any other fault is left for the compilation of the whole reply to report."""
    if not conversation.tools or conversation.tool_choice == "none":
        return Screening({})
    schemas, left_out = await workers.run(partial(_schemas, conversation, model), request_bytes)
    # All at once, under one budget. The first fault ends a compilation, so each takes another.
    for _ in range(limits.UNSATISFIABLE_TOOLS):
        if not schemas:
            break
        any_call = grammask.AnyOf(tuple(schemas.values()))
        key = await workers.run(partial(GrammarKey.of, any_call, model.vocabulary), request_bytes)
        error = await grammars.fault(key, any_call)
        if not isinstance(error, grammask.Unsatisfiable):
            break
        for index in await workers.run(partial(_same, schemas, error.constraint), request_bytes):
            left_out[index] = _warning(index, str(error), error.location)
            del schemas[index]

    allowed = conversation.allowed_tools
    usable = {tool.name for index, tool in enumerate(conversation.tools) if index not in left_out}
    may_call = usable if allowed is None else usable.intersection(allowed)
    if conversation.tool_choice == "required" and not may_call:
        return Screening({})
    return Screening(dict(sorted(left_out.items())))


def _schemas(
    conversation: chat.Conversation, model: chat.Chat
) -> tuple[dict[int, grammask.Constraint], dict[int, Remark]]:
    """Of the tools that may be left out, but for those whose fault shows with no compilation."""
    schemas, faults = {}, {}
    for index, tool in enumerate(conversation.tools):
        if tool.strict or tool.input is not None:
            continue
        try:
            schemas[index] = model.arguments_of(tool, conversation.argument_options)
        except JobError as error:
            if error.code == "constraint_unsatisfiable":
                faults[index] = _warning(index, error.message, error.location)
    return schemas, faults


def _same(schemas: Mapping[int, grammask.Constraint], at_fault: object) -> list[int]:
    source = repr(at_fault)  # unlike ==, it tells 1 from true
    return [index for index, schema in schemas.items() if repr(schema) == source]


def _warning(index: int, cause: str, location: str | int | None) -> Remark:
    message = f"The tool is left out, since no call could be valid. {cause}"
    return Remark(message, "tools", index, location)
