"""What a template shows the model. Many raise on the rest, and some drop it in silence."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from grammask import PythonKeywords
from gramserve.chat.derive.samples import (
    ANSWER,
    ASSISTANT,
    CALL,
    DESCRIPTION,
    FUNCTIONS,
    INSTRUCTION,
    LATER_CALL,
    LATER_TEXT,
    LATER_USER,
    QUESTION,
    RESULT,
    SYSTEM,
    TEXT,
    THOUGHT,
    USER,
    caller,
    result_of,
    sample,
)
from gramserve.chat.dialects import GENERIC, Dialect
from gramserve.chat.renderer import PastMessage, Renderer

_SPEAKER = "Zspeaker"
_EACH_ROLE = (SYSTEM, USER, ASSISTANT, LATER_USER)
_FIRST_MARK, _MARK = 7431900000, re.compile(r"74319\d{5}")
_KEYWORDS = ("type", "description", "properties", "required", "nullable", "enum", "items", "title")
_NESTED = {"type": "object", "properties": {"inner": {"type": "string", "description": "Inner"}}}
_AWKWARD_PARAMETERS = {
    "type": "object",
    "properties": {
        **{keyword: {"type": "string"} for keyword in _KEYWORDS},
        "nullable_enum": {"type": ["string", "null"], "enum": ["one", None]},
        "number_enum": {"type": "integer", "enum": [1, 2]},
        "nested": {"type": "array", "items": _NESTED},
        "either": {"anyOf": [_NESTED, {"const": "one"}]},
    },
    "$defs": {"Nested": _NESTED},
}


@dataclass(frozen=True)
class Abilities:
    earlier_turns: bool  # otherwise it is made for one question
    tool_list: bool
    whole_schemas: bool  # otherwise it writes a summary of each tool's parameters
    calls: bool
    results: bool
    text_before_calls: bool
    text_before_past_calls: bool
    thought_before_calls: bool
    system: bool
    default_system_asks_to_think: bool  # and any system message replaces it
    system_alone: bool
    system_when_user_is_not_last: bool
    assistant_after_system: bool
    later_system: bool
    repeated_roles: bool
    assistant_first: bool
    assistant_last: bool  # otherwise it takes that message for the start of the reply
    no_user: bool
    empty_answer: bool
    names: frozenset[str]  # the roles whose `name` it prints


def prints_messages(renderer: Renderer) -> bool:
    """Nearly any file is valid Jinja, and would then be the prompt of every request."""
    rendered = sample(renderer, [USER])
    return not rendered or QUESTION in rendered


def find_abilities(renderer: Renderer, dialect: Dialect) -> Abilities:
    # A template may write tools in a format that we cannot enforce. Then it is given none.
    is_native = dialect.name != GENERIC.name
    has_list = is_native and DESCRIPTION in sample(renderer, [USER], FUNCTIONS)

    def shows(text: str, *messages: PastMessage, before: str = "") -> bool:
        """Whether it does so with tools and without."""
        rendered = (sample(renderer, messages, tools) for tools in ([], FUNCTIONS)[: 1 + has_list])
        return all(text in (each.partition(before)[0] if before else each) for each in rendered)

    def text_before(*rest: PastMessage) -> bool:
        remark = caller(CALL, content=ANSWER, reasoning=THOUGHT)  # GPT-OSS takes only one of them
        return shows(ANSWER, USER, remark, result_of(CALL), *rest, before=TEXT) and shows(
            TEXT, USER, remark, result_of(CALL), *rest
        )

    def names(message: PastMessage) -> bool:
        messages = [replace(m, name=_SPEAKER) if m is message else m for m in _EACH_ROLE]
        return shows(_SPEAKER, *messages)

    earlier_turns = all(shows(text, USER, ASSISTANT, LATER_USER) for text in (QUESTION, ANSWER))
    shows_calls = is_native and earlier_turns and _shows_calls(renderer, dialect)
    before_result = caller(CALL) if shows_calls else ASSISTANT
    knows_tools = is_native and earlier_turns and "tool" in renderer.template.source
    awkward = {**FUNCTIONS[0], "parameters": _AWKWARD_PARAMETERS}
    return Abilities(
        earlier_turns=earlier_turns,
        tool_list=has_list,
        whole_schemas=has_list and not any(tools_with_losses(renderer, [awkward])),
        calls=shows_calls,
        results=knows_tools and shows(RESULT, USER, before_result, result_of(CALL)),
        text_before_calls=text_before(),
        text_before_past_calls=text_before(replace(ASSISTANT, content="Done"), LATER_USER),
        thought_before_calls=shows(THOUGHT, USER, caller(CALL, reasoning=THOUGHT), result_of(CALL)),
        system=shows(INSTRUCTION, SYSTEM, USER),
        default_system_asks_to_think=_default_system_asks_to_think(renderer, dialect),
        system_alone=shows(INSTRUCTION, SYSTEM),
        system_when_user_is_not_last=shows(INSTRUCTION, SYSTEM, USER, ASSISTANT),
        assistant_after_system=shows(INSTRUCTION, SYSTEM, ASSISTANT, USER),
        later_system=shows(INSTRUCTION, USER, ASSISTANT, SYSTEM, USER)
        and shows(INSTRUCTION, SYSTEM, USER, ASSISTANT, replace(SYSTEM, content="Also"), USER)
        and shows(INSTRUCTION, replace(SYSTEM, content="First"), USER, ASSISTANT, SYSTEM, USER),
        repeated_roles=shows(QUESTION, USER, USER) and shows(ANSWER, USER, ASSISTANT, ASSISTANT),
        assistant_first=_tells_first_speaker(renderer, FUNCTIONS if has_list else []),
        assistant_last=not sample(renderer, [USER, ASSISTANT]).rstrip().endswith(ANSWER),
        no_user=shows(ANSWER, ASSISTANT),
        empty_answer=shows(QUESTION, USER, replace(ASSISTANT, content=""), LATER_USER),
        names=frozenset(message.role for message in _EACH_ROLE[:3] if names(message)),
    )


def _shows_calls(renderer: Renderer, dialect: Dialect) -> bool:
    """Those of a second round too, which DeepSeek R1 writes with no opening."""
    if isinstance(dialect.calls.arguments, PythonKeywords):  # they do not escape their strings
        return False
    rounds = [USER, caller(CALL), result_of(CALL), caller(LATER_CALL), result_of(LATER_CALL)]
    turns = sample(renderer, rounds, FUNCTIONS).partition(QUESTION)[2].split(RESULT)
    return len(turns) > 2 and all(
        dialect.calls.opening in turn and text in turn
        for turn, text in zip(turns, (TEXT, LATER_TEXT), strict=False)
    )


def _default_system_asks_to_think(renderer: Renderer, dialect: Dialect) -> bool:
    def mentions(*messages: PastMessage) -> int:
        start = sample(renderer, messages, enable_thinking=True).partition(QUESTION)[0]
        return start.count(dialect.reasoning.opening) if dialect.reasoning else 0

    return mentions(USER) > mentions(SYSTEM, USER)


def _tells_first_speaker(renderer: Renderer, functions: Sequence[Any]) -> bool:
    """With tools, Llama 3 prints any first message as the user's."""
    as_users = sample(renderer, [replace(USER, content=ANSWER), USER], functions)
    as_its_own = sample(renderer, [ASSISTANT, USER], functions)
    return ANSWER in as_its_own and as_its_own != as_users


def tools_with_losses(renderer: Renderer, functions: Sequence[Any]) -> Iterator[Any]:
    """The functions whose arguments, descriptions or listed values the template leaves out.

    Such words can be anywhere in a prompt, so each is replaced with a mark that is its alone.
    """
    numbers = count(_FIRST_MARK)
    marks: list[list[str]] = [[] for _ in functions]

    def marked(schema: Any, found: list[str]) -> Any:
        def mark(value: Any) -> Any:
            if isinstance(value, bool) or not isinstance(value, str | int | float):
                return value
            found.append(str(next(numbers)))
            return f"z{found[-1]}" if isinstance(value, str) else int(found[-1])

        if isinstance(schema, list):
            return [marked(each, found) for each in schema]
        if not isinstance(schema, Mapping):
            return schema
        copy = {}
        for keyword, value in schema.items():
            match keyword, value:
                case "description" | "const", _ if value != "":
                    copy[keyword] = mark(value)
                case "enum", list():
                    copy[keyword] = [mark(each) for each in value]
                case "properties", Mapping():
                    copy[keyword] = {
                        name if name in _KEYWORDS else mark(name): marked(_noted(name, each), found)
                        for name, each in value.items()
                    }
                case "default" | "examples", _:
                    copy[keyword] = value
                case _:
                    copy[keyword] = marked(value, found)
        return copy

    copies = [
        {**function, "parameters": marked(_without_description(function["parameters"]), found)}
        for function, found in zip(functions, marks, strict=True)
    ]
    shown = set(_MARK.findall(sample(renderer, [USER], copies)))
    return (each for each, found in zip(functions, marks, strict=True) if not shown >= set(found))


def _noted(name: str, schema: Any) -> Any:
    """A name that is also a keyword has to stay as it is, so its description gets the mark."""
    return (
        {**schema, "description": name}
        if name in _KEYWORDS and isinstance(schema, dict)
        else schema
    )


def _without_description(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Pydantic repeats the tool's own description there."""
    return {keyword: value for keyword, value in parameters.items() if keyword != "description"}
