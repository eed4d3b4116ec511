"""How a family of models writes tool calls and reasoning, as data.

The grammar and the parser are both built from a `Dialect`. A reply reads

    [reasoning]  (answer_opening ANSWER (turn_end | bridge CALLS)  |  CALLS)

and its run of calls

    opening before_first  head ARGUMENTS tail  (separator  head ARGUMENTS tail)*  closing

where a head holds the tool's name, which a tail may repeat. In free text, `opening` is what sets
off a call; a dialect that has none is set off by `before_first` and a whole head.

A model's dialect comes from its template (see `derive`). The named ones here are for
`--tool-dialect`, for templates that show no calls, and for habits that no template shows.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from grammask import BareKeys, PythonKeywords, Tagged
from gramserve.chat.notation import Notation, markers_of, write_arguments

NAME = "{NAME}"
ID = "{ID}"  # an id that the model makes up; we give the client one of our own
INDEX = "{INDEX}"  # a number that counts the calls
PLACEHOLDER = re.compile(r"(\{NAME\}|\{ID\}|\{INDEX\})")
ANY_ID = "[a-zA-Z0-9_-]{1,64}"
SHORT_ID = "[a-zA-Z0-9]{9}"
NAMED_ID = f"functions.{NAME}:{INDEX}"  # where the id is also the only mention of the tool
NAME_CHARACTER = r'[^\s"\\<>\[\]{}]'  # what no dialect takes for the end of a name

Whitespace = Literal["flexible", "single_line", "compact"]


@dataclass(frozen=True)
class Calls:
    opening: str
    heads: tuple[str, ...]  # alternatives; the first is the one that we write
    tail: str = ""
    separator: str | None = None  # None: one call a turn
    before_first: str = ""
    closing: str = ""
    arguments: Notation = None  # None: JSON
    whitespace: Whitespace = "single_line"  # in the arguments' JSON
    id_pattern: str = ANY_ID
    margin: str = ""  # white space that may come before `opening`
    other_tail: str | None = None  # as the template writes a past call, if that differs
    sign_off: str = ""  # what may still come after `closing`

    @property
    def tails(self) -> tuple[str, ...]:
        return (self.tail,) if self.other_tail is None else (self.tail, self.other_tail)

    @property
    def separators(self) -> tuple[str, ...]:
        """Between calls that each have the opening, models break lines as they like."""
        if self.separator is None:
            return ()
        if self.separator.lstrip("\n") != self.opening or not self.opening:
            return (self.separator,)
        return tuple(line_end + self.opening for line_end in ("", "\n", "\n\n"))

    @property
    def inner_opening(self) -> str:
        """A head's own tag, such as `<function=`. Models sometimes start there."""
        tag = PLACEHOLDER.split(self.heads[0])[0].lstrip()
        is_tag = self.opening and re.match(r"<\W*\w", tag) and self.opening not in tag
        return tag if is_tag and len(self.heads) == 1 else ""

    def pattern_of(self, placeholder: str) -> str:
        return {NAME: f"{NAME_CHARACTER}+", ID: self.id_pattern, INDEX: "[0-9]{1,6}"}[placeholder]


@dataclass(frozen=True)
class Reasoning:
    opening: str = "<think>"
    closing: str = "</think>"
    gap: str = "\n\n"  # between `closing` and what follows it
    gap_when_empty: str | None = None  # after an empty thought, if it differs
    ends_any_message: bool = False  # so `closing` alone says nothing about thinking
    closes_on_new_line: bool = True  # unless the template shows otherwise
    other_tags: tuple[tuple[str, str], ...] = ()  # that the prompt opens for some efforts

    @property
    def empty_gap(self) -> str:
        return self.gap if self.gap_when_empty is None else self.gap_when_empty

    def as_opened_in(self, prompt: str) -> Reasoning:
        others = (replace(self, opening=start, closing=end) for start, end in self.other_tags)
        return next((other for other in others if other.is_open_in(prompt)), self)

    def is_open_in(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opening.strip())

    def due_after(self, prompt: str) -> str | None:
        """If the prompt has closed the thought, what it has not yet written of the gap."""
        before, closed, written = prompt.rpartition(self.closing)
        if not closed or (self.ends_any_message and not self.is_open_in(before)):
            return None
        if self.empty_gap.startswith(written):
            return self.empty_gap.removeprefix(written)
        return "" if written.strip() == self.empty_gap.strip() else None


@dataclass(frozen=True)
class Dialect:
    name: str
    calls: Calls
    reasoning: Reasoning | None = Reasoning()
    margin: str = ""  # white space between the prompt and a reply that has no reasoning
    answer_opening: str = ""
    bridge: str | None = ""  # from an answer's text to calls; None: no call follows an answer
    preamble: tuple[str, str] | None = None  # around other text that announces a call
    turn_end: str = ""  # text that ends a turn, as end-of-text does
    after_turn_end: str = ""  # what the model may still write before its end-of-text

    @property
    def markers(self) -> frozenset[str]:
        """All the fixed text of a reply, so the control tokens in it must be spelled out."""
        calls = self.calls
        texts = [calls.opening + calls.before_first, *calls.heads, *calls.tails]
        texts += [calls.separator or "", calls.closing, calls.sign_off]
        texts += [self.answer_opening, self.bridge or "", *(self.preamble or ())]
        texts += [self.turn_end + self.after_turn_end]
        texts += markers_of(calls.arguments)
        if self.reasoning:
            texts += [self.reasoning.opening, self.reasoning.closing, self.reasoning.gap]
            texts += (closing for _, closing in self.reasoning.other_tags)
        return frozenset(filter(None, texts))


def in_any_layout(calls: Calls) -> Calls:
    """For calls that are bare JSON. No marker sets them off, so each usual layout is a head."""
    layouts = [("{", ", ", ": "), ("{", ",", ":"), ("{", ", ", ":")]
    layouts += ((f"{{{indent}", f",{indent}", ": ") for indent in (" ", "\n  ", "\n    "))
    heads = (
        start + head[1:].replace(", ", comma).replace(": ", colon).rstrip()
        for start, comma, colon in layouts
        for head in calls.heads
    )
    return replace(calls, heads=tuple(heads), whitespace="flexible")


_MISTRAL_REASONING = Reasoning("[THINK]", "[/THINK]", gap="")
_GLM_LINES = Calls(
    opening="<tool_call>",
    heads=(f"{NAME}\n",),
    arguments=Tagged("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n"),
    tail="</tool_call>",
    separator="\n<tool_call>",
)
_GLM_ONE_LINE = Calls(
    opening="<tool_call>",
    heads=(NAME,),
    arguments=Tagged("<arg_key>", "</arg_key><arg_value>", "</arg_value>"),
    tail="</tool_call>",
    separator="<tool_call>",
)
_JSON_LIST = Calls(
    opening="<tool_call>",
    before_first="[",
    heads=(f'{{"name": "{NAME}", "arguments": ',),
    tail="}",
    separator=", ",
    closing="]</tool_call>",
)

# Where two fit a template, the earlier one wins.
_DIALECTS = (
    Dialect(
        "gpt-oss",
        calls=Calls(
            opening="",
            heads=tuple(
                f"{address}{kind}<|message|>"
                for address in (
                    f" to=functions.{NAME}<|channel|>commentary",
                    f"<|channel|>commentary to=functions.{NAME}",
                )
                for kind in (" json", " <|constrain|>json", "")
            ),
        ),
        reasoning=Reasoning(
            "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant", ends_any_message=True
        ),
        answer_opening="<|channel|>final<|message|>",
        bridge=None,
        preamble=("<|channel|>commentary<|message|>", "<|end|><|start|>assistant"),
        turn_end="<|end|>",
    ),
    Dialect(
        "gemma-4",
        calls=Calls(
            opening="<|tool_call>",
            heads=(f"call:{NAME}",),
            arguments=BareKeys('<|"|>', python_scalars=True),
            whitespace="compact",
            tail="<tool_call|>",
            separator="<|tool_call>",
        ),
        reasoning=Reasoning("<|channel>thought\n", "<channel|>", gap=""),
    ),
    Dialect(
        "minimax-m2",
        calls=Calls(
            opening="<minimax:tool_call>",
            heads=(f'\n<invoke name="{NAME}">\n',),
            arguments=Tagged('<parameter name="', '">', "</parameter>\n"),
            tail="</invoke>",
            separator="",
            closing="\n</minimax:tool_call>",
        ),
    ),
    Dialect(
        "deepseek-v3.1",
        calls=Calls(
            opening="<｜tool▁calls▁begin｜>",
            heads=(f"<｜tool▁call▁begin｜>{NAME}<｜tool▁sep｜>",),
            tail="<｜tool▁call▁end｜>",
            separator="",
            closing="<｜tool▁calls▁end｜>",
        ),
        reasoning=Reasoning(gap=""),
    ),
    Dialect("laguna-xs", _GLM_LINES, Reasoning(gap="\n"), turn_end="</assistant>"),
    Dialect("laguna-s", _GLM_ONE_LINE, Reasoning(gap=""), turn_end="</assistant>"),
    Dialect("glm-4.6", _GLM_LINES, Reasoning(gap="\n")),
    Dialect("glm-4.7", _GLM_ONE_LINE, Reasoning(gap="")),
    Dialect(
        "qwen-xml",
        calls=Calls(
            opening="<tool_call>",
            heads=(f"\n<function={NAME}>\n",),
            arguments=Tagged("<parameter=", ">\n", "\n</parameter>\n", python_scalars=True),
            tail="</function>\n</tool_call>",
            separator="\n<tool_call>",
        ),
    ),
    Dialect(
        "hermes",
        calls=Calls(
            opening="<tool_call>",
            heads=(f'\n{{"name": "{NAME}", "arguments": ',),
            tail="}\n</tool_call>",
            separator="\n<tool_call>",
        ),
    ),
    Dialect(
        "mistral-small",
        calls=Calls(
            opening="[TOOL_CALLS]",
            heads=(f"{NAME}[CALL_ID]{ID}[ARGS]",),
            separator="[TOOL_CALLS]",
            id_pattern=SHORT_ID,
        ),
        reasoning=_MISTRAL_REASONING,
    ),
    Dialect(
        "ministral",
        calls=Calls("[TOOL_CALLS]", (f"{NAME}[ARGS]",), separator="[TOOL_CALLS]"),
        reasoning=_MISTRAL_REASONING,
    ),
    Dialect(
        "mistral-nemo",
        calls=Calls(
            opening="[TOOL_CALLS]",
            before_first="[",
            heads=(f'{{"name": "{NAME}", "arguments": ',),
            tail=f', "id": "{ID}"}}',
            separator=", ",
            closing="]",
            id_pattern=SHORT_ID,
        ),
        reasoning=None,
    ),
    Dialect(
        "llama-3",
        calls=in_any_layout(
            Calls(
                opening="",
                heads=(
                    f'{{"name": "{NAME}", "parameters": ',
                    f'{{"type": "function", "name": "{NAME}", "parameters": ',
                ),
                tail="}",
            )
        ),
    ),
    Dialect(
        "lfm2",
        calls=Calls(
            opening="<|tool_call_start|>",
            before_first="[",
            heads=(f"{NAME}(",),
            arguments=PythonKeywords(),
            tail=")",
            separator=", ",
            closing="]<|tool_call_end|>",
        ),
    ),
    Dialect("granite-3", replace(_JSON_LIST, opening="<|tool_call|>", closing="]")),
    # For templates that know no tools. It is the format that SmolLM2 was trained on.
    Dialect("generic", _JSON_LIST),
)
DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}
GENERIC = DIALECTS["generic"]


# A template that takes tools may show no calls. These texts, in it or among the model's special
# tokens, then say which family it is of.
SIGNS_OF_CALLS = {
    "<|tool_call_start|>": DIALECTS["lfm2"],
    "List of tools: ": DIALECTS["lfm2"],
    "<|tool_call|>": DIALECTS["granite-3"],
    "<tool_call>": DIALECTS["hermes"],
}
# Likewise for a template that only speaks of reasoning. Each comes with the end of its turn.
SIGNS_OF_REASONING = {
    "<response></response>": (Reasoning(gap="<response>"), "</response>"),
    "[END FINAL RESPONSE]": (
        Reasoning("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]", gap="\n"),
        "[END FINAL RESPONSE]",
    ),
    "<|inner_suffix|>": (Reasoning("<|inner_prefix|>", "<|inner_suffix|>", gap=""), ""),
    "[/THINK]": (_MISTRAL_REASONING, ""),
    "</think>": (Reasoning(), ""),
    "<think>": (Reasoning(), ""),
    # These models think, though their templates never say so.
    "You are MiMo": (Reasoning(), ""),
    "<beginning_of_sentence>": (Reasoning(), ""),  # MiniMax M1
}


class PastCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]


def write_calls(form: Calls, calls: Sequence[PastCall]) -> str:
    """Calls as a dialect's model would write them, for templates that cannot."""
    written = (
        fill(form.heads[0], call, index)
        + " " * (form.whitespace == "flexible" and form.heads[0].endswith(":"))
        + write_arguments(form.arguments, call.arguments, form.whitespace == "compact")
        + fill(form.tail, call, index)
        for index, call in enumerate(calls)
    )
    return form.opening + form.before_first + (form.separator or "").join(written) + form.closing


def fill(text: str, call: PastCall, index: int) -> str:
    values = {NAME: call.name, ID: call.id, INDEX: str(index)}
    return PLACEHOLDER.sub(lambda found: values[found[0]], text)
