"""Learns a template's markers for reasoning, and the variables that turn it on and off."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from gramserve.chat.derive.atoms import Atoms, is_marker
from gramserve.chat.derive.samples import (
    ANSWER,
    ASSISTANT,
    CALL,
    LATER_USER,
    QUESTION,
    THOUGHT,
    USER,
    after_question,
    caller,
    sample,
)
from gramserve.chat.dialects import Reasoning
from gramserve.chat.renderer import Renderer

OF_THINKING = re.compile("think|thought|reason")  # in the name of a variable, a key or a tag
_YES_OR_NO = re.compile(r"(enable|use|with)_(think|reason)\w*|(thinking|reasoning)(_enabled)?")
_NO_OR_YES = re.compile(r"(disable|no|skip|without)_?(think|reason)\w*")
_ON, _OFF = {"enable_thinking": True, "thinking": True}, {"enable_thinking": False}
_EFFORTS = ("low", "medium", "high")
_CLOSING_TAG = re.compile(r"[^\w\s]/\S+")


class Switch(NamedTuple):
    """The template variables for each setting. Both are empty if the template has no switch."""

    on: Mapping[str, Any]
    off: Mapping[str, Any]


class Turns:
    """The assistant's turns as the template writes them, each from where the model would start."""

    def __init__(self, renderer: Renderer, atoms: Atoms) -> None:
        self._renderer, self._atoms = renderer, atoms
        lead, is_shown, _ = after_question(renderer, ASSISTANT, LATER_USER).partition(ANSWER)
        self._lead = lead = lead if is_shown and QUESTION not in lead else ""
        prompts = after_question(renderer, **_ON), after_question(renderer)
        self._header = min((p.removesuffix(atoms.beyond(p, lead)) for p in prompts), key=len)
        # A prompt may have a reminder before the header, as Command R's does.
        if self.before_answer.strip() and prompts[1].endswith(self.before_answer):
            self._header = lead

    @property
    def before_answer(self) -> str:
        return self.of(self._lead)

    def leave_out(self, reasoning: Reasoning) -> None:
        """A header that all turns share may hold a thought's markers, which are not its own."""
        opening, closing = re.escape(reasoning.opening.strip()), re.escape(reasoning.closing)
        alone = "" if reasoning.ends_any_message else f"|{closing}\\s*"
        gap = re.escape(reasoning.gap.strip())
        thought = rf"(?:{opening}\s*(?:{closing}\s*(?:{gap})?)?{alone})\Z"
        self._header = re.sub(thought, "", self._header)

    def of(self, rendered: str) -> str:
        return self._atoms.beyond(rendered, self._header)


def find_reasoning(
    renderer: Renderer, atoms: Atoms, turns: Turns, spoken_of: Reasoning | None
) -> Reasoning | None:
    """`spoken_of` is for a template that shows none. Leaves it out of the header of `turns`."""
    reasoning = _markers(renderer, atoms, turns) or spoken_of
    if reasoning:
        turns.leave_out(reasoning)
        reasoning = _with_gaps(reasoning, renderer, atoms, turns)
        turns.leave_out(reasoning)  # now with its gap
    return reasoning


def after_empty_thought(turn: str, reasoning: Reasoning) -> str | None:
    """None if the turn does not start with one."""
    opening, closing = re.escape(reasoning.opening.strip()), re.escape(reasoning.closing)
    optional = "" if reasoning.ends_any_message else "?"
    found = re.match(rf"\s*(?:{opening}\s*){optional}{closing}", turn)
    return turn[found.end() :] if found else None


def _markers(renderer: Renderer, atoms: Atoms, turns: Turns) -> Reasoning | None:
    found = (
        _around_a_thought(renderer, atoms, turns)
        or _in_the_prompt(renderer, atoms, turns)
        or _cut_from_history(renderer, atoms)
    )
    if found is None:
        return None
    users_end = after_question(renderer, add_generation_prompt=False)
    is_shared = found.closing in users_end.removesuffix(turns.of(users_end))
    efforts = (after_question(renderer, reasoning_effort=each) for each in _EFFORTS)
    tags = (turns.of(prompt).strip() for prompt in efforts if found.due_after(prompt) is None)
    others = {tag for tag in tags if atoms.of(tag) == [tag] and is_marker(tag)} - {found.opening}
    pairs = tuple((tag, _closing_of(tag)) for tag in sorted(others))
    return replace(found, ends_any_message=is_shared, other_tags=pairs)


def _closing_of(tag: str) -> str:
    return f"{tag[0]}/{tag[1:]}"


def _with_thought(renderer: Renderer) -> tuple[str, str]:
    """An answer and a call, each after a thought. Many templates show it before only one."""
    answer, call = replace(ASSISTANT, reasoning=THOUGHT), caller(CALL, reasoning=THOUGHT)
    return after_question(renderer, answer, **_ON), after_question(renderer, call, **_ON)


def _around_a_thought(renderer: Renderer, atoms: Atoms, turns: Turns) -> Reasoning | None:
    rendered = next((text for text in _with_thought(renderer) if THOUGHT in text), None)
    if rendered is None:
        return None
    before, _, after = rendered.partition(THOUGHT)
    after, answer, _ = after.partition(ANSWER)
    after = after.strip()
    closing = atoms.first_marker(after) or (after if answer else "")  # perhaps a plain heading
    # If every turn starts with the opening, it is the least that tells it from the closing.
    endings = (each for each in atoms.suffixes(before.rstrip()) if not after.endswith(each))
    last_marker = next((each for each in endings if is_marker(each) and not each[0].isalnum()), "")
    prompt = after_question(renderer, **_ON)
    opening = turns.of(before).strip() or turns.of(prompt).strip() or last_marker
    return Reasoning(opening, closing) if opening and closing else None


def _in_the_prompt(renderer: Renderer, atoms: Atoms, turns: Turns) -> Reasoning | None:
    """The generation prompt may open a thought, or hold an empty one."""
    off, on = (turns.of(after_question(renderer, **variables)) for variables in (_OFF, _ON))
    for ending in (off, on):
        match [atom for atom in atoms.of(ending) if not atom.isspace()]:
            case [opening, closing] if is_marker(opening) and is_marker(closing):
                if off != on or closing == _closing_of(opening):
                    return Reasoning(opening, closing)
            case [tag] if is_marker(tag):
                opening = tag[0] + tag[1:].removeprefix("/")
                is_telling = OF_THINKING.search(tag) and tag[0] in "<["
                if is_telling or _closing_of(opening) in renderer.template.source:
                    return Reasoning(opening, _closing_of(opening))
    return None


def _cut_from_history(renderer: Renderer, atoms: Atoms) -> Reasoning | None:
    """Older templates expect the thought in the content, and cut it from past answers."""
    texts = (each for each in renderer.template.constants if isinstance(each, str))
    for closing in filter(_CLOSING_TAG.fullmatch, texts):
        opening = closing.replace("/", "", 1)
        thinker = replace(ASSISTANT, content=opening + THOUGHT + closing + ANSWER)
        rendered = after_question(renderer, thinker, LATER_USER, ASSISTANT, LATER_USER)
        if rendered.count(ANSWER) == 2 and THOUGHT not in rendered:
            return Reasoning(opening, closing)
    return None


def _with_gaps(reasoning: Reasoning, renderer: Renderer, atoms: Atoms, turns: Turns) -> Reasoning:
    answer, call = turns.before_answer, turns.of(after_question(renderer, caller(CALL)))

    # After an empty thought, the gap is what an answer and a call share.
    empty = after_empty_thought(answer, reasoning)
    if empty is None:
        empty = after_empty_thought(turns.of(after_question(renderer, **_OFF)), reasoning) or None
    elif empty.strip():
        empty = atoms.common_prefix(empty, after_empty_thought(call, reasoning) or "")

    # After a real one, it is what a turn with no thought lacks.
    gap = reasoning.gap if empty is None else empty
    thinkers = _with_thought(renderer)
    for thinker, plain in zip(thinkers, (answer, call), strict=True):
        if THOUGHT not in thinker:
            continue
        rest = thinker.partition(THOUGHT)[2].partition(reasoning.closing)[2].partition(ANSWER)[0]
        if after_empty_thought(plain, reasoning) is None:
            gap = rest.removesuffix(plain)
        if not gap.strip():
            gap = rest.removesuffix(rest.lstrip())
        break
    return replace(
        reasoning,
        gap=gap,
        gap_when_empty=None if empty == gap else empty,
        closes_on_new_line=THOUGHT + reasoning.closing not in "".join(thinkers),
    )


def find_switch(renderer: Renderer, reasoning: Reasoning | None) -> Switch:
    def prompt(variables: Mapping[str, Any]) -> str:
        return sample(renderer, [USER], **variables)

    template = renderer.template
    flags = ("enable_thinking", "thinking", *filter(_YES_OR_NO.fullmatch, template.names))
    for name in (*flags, *filter(_NO_OR_YES.fullmatch, template.names)):
        if len({"", prompt({name: True}), prompt({name: False})}) == 3:
            return Switch({name: name in flags}, {name: name not in flags})
    if reasoning is None:
        return Switch({}, {})

    # Any other variable is known by what it does to the end of the prompt.
    default, names = prompt({}), list(filter(OF_THINKING.search, template.names))
    words = [each for each in template.constants if re.fullmatch("[a-z_]{2,12}", str(each))]
    settings = [{name: value} for value in (True, 0, *words) for name in names]
    changed = [(each, text) for each in settings if (text := prompt(each)) not in ("", default)]
    on = (each for each, text in changed if reasoning.is_open_in(text))
    off = (each for each, text in changed if reasoning.due_after(text) is not None)
    return Switch(
        {} if reasoning.is_open_in(default) else next(on, {}),
        {} if reasoning.due_after(default) is not None else next(off, {}),
    )


def thinks_by_default(renderer: Renderer, reasoning: Reasoning, switch: Switch) -> bool:
    default = sample(renderer, [USER])
    is_off = switch.off and default == sample(renderer, [USER], **switch.off)
    return not is_off and reasoning.due_after(default) is None
