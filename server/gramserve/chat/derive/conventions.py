"""Finds the shape in which a template wants its input, by trying the shapes that are in use."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import Any

from gramserve.chat.derive.samples import (
    ANSWER,
    ASSISTANT,
    CALL,
    DESCRIPTION,
    FUNCTIONS,
    KEY,
    QUESTION,
    SYSTEM,
    THOUGHT,
    USER,
    after_question,
    caller,
    result_of,
    sample,
)
from gramserve.chat.derive.thinking import OF_THINKING
from gramserve.chat.renderer import THINKING_PART, Renderer
from gramserve.chat.template import Template

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan", THINKING_PART)


def find_conventions(template: Template) -> Renderer:
    renderer = Renderer(template)
    for find in (_tools, _question, _parts, _reasoning, _calls):
        renderer = find(renderer)
    return renderer


def _tools(renderer: Renderer) -> Renderer:
    names = [name for name in renderer.template.names if re.search("tools|functions", name)]
    shapes = (
        replace(renderer, tools_variable=name, tools_as_json=as_json, flat_tools=flat)
        for flat, name, as_json in product((False, True), ["tools", *names], (False, True))
    )
    return _first(shapes, lambda each: DESCRIPTION in sample(each, [USER], FUNCTIONS)) or renderer


def _question(renderer: Renderer) -> Renderer:
    """Llama takes an empty list for tools, and others raise on anything else."""
    name, empty = renderer.tools_variable, "[]" if renderer.tools_as_json else []
    ways: list[dict[str, Any]] = [{name: None}, {}, {name: empty}]
    shapes = (
        replace(renderer, roles_with_parts=frozenset(roles), no_tools=no_tools)
        for roles, no_tools in product(([], ["user"]), ways)
    )
    return _first(shapes, lambda each: QUESTION in sample(each, [USER])) or renderer


def _parts(renderer: Renderer) -> Renderer:
    """A template for a model that sees images may print only lists, and nothing of a string."""
    if not renderer.roles_with_parts:
        return renderer
    for message, messages in (
        (SYSTEM, [SYSTEM, USER]),
        (ASSISTANT, [USER, ASSISTANT, USER]),
        (result_of(CALL), [USER, caller(CALL), result_of(CALL)]),
    ):
        listed = replace(renderer, roles_with_parts=renderer.roles_with_parts | {message.role})
        as_string, as_list = (message.content in sample(r, messages) for r in (renderer, listed))
        if as_list and not as_string:
            renderer = listed
    return renderer


def _reasoning(renderer: Renderer) -> Renderer:
    def shows_thought(each: Renderer) -> bool:
        thinkers = replace(ASSISTANT, reasoning=THOUGHT), caller(CALL, reasoning=THOUGHT)
        texts = (after_question(each, thinker, enable_thinking=True) for thinker in thinkers)
        # A template that knows no parts may print the list itself.
        return any(THOUGHT in text and not re.search("['\"]thinking['\"]", text) for text in texts)

    keys = dict.fromkeys([*_REASONING_KEYS, *filter(OF_THINKING.search, renderer.template.keys)])
    shapes = (replace(renderer, reasoning_key=key) for key in keys)
    thinker = _first(shapes, shows_thought)
    if thinker is None:
        return renderer
    return replace(thinker, always_reasoning=ANSWER not in after_question(thinker, ASSISTANT))


def _calls(renderer: Renderer) -> Renderer:
    def written(each: Renderer) -> str:
        return after_question(each, caller(CALL))

    for flat, as_json in product((False, True), repeat=2):
        shapes = (
            replace(renderer, flat_calls=flat, arguments_as_json=as_json, null_beside_calls=null)
            for null in (False, True)
        )
        # Given the wrong shape, a template may print Python's repr, or JSON inside JSON.
        fits = [each for each in shapes if re.search(f"(?<!')(?<!\\\\\"){KEY}", written(each))]
        if fits:  # the longer text has a `None` in it, or an empty message
            return min(fits, key=lambda each: len(written(each)))
    return renderer


def _first(shapes: Iterable[Renderer], fits: Callable[[Renderer], bool]) -> Renderer | None:
    return next(filter(fits, shapes), None)
