"""How each family of models writes tool calls and reasoning, as data.

The grammar and the parser are both derived from these descriptions. A run of calls reads

    opening before_first  head ARGUMENTS tail  (separator  head ARGUMENTS tail)*  closing

where a head holds the tool's name. In free text, `opening` is what sets off a call; a dialect
that has none is set off by a whole head.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Literal, NamedTuple

from grammask import BareKeys, Tagged
from gramserve.chat.notation import Notation, write_arguments

NAME = "{NAME}"
ID = "{ID}"  # an id that the model makes up; we give the client one of our own
ID_PATTERN = "[a-zA-Z0-9]{9}"
NAME_CHARACTER = r'[^\s"\\<>\[\]{}]'  # what no dialect takes for the end of a name


@dataclass(frozen=True)
class Calls:
    opening: str
    heads: tuple[str, ...]  # alternatives; the first is the one that we write
    tail: str = ""
    separator: str | None = None  # None: one call a turn
    before_first: str = ""
    closing: str = ""
    arguments: Notation = None  # None: JSON


@dataclass(frozen=True)
class Reasoning:
    opening: str = "<think>"
    closing: str = "</think>"
    gap: str = "\n\n"  # between `closing` and what follows it
    history: Literal["reasoning_content", "thinking", "block"] = "reasoning_content"


@dataclass(frozen=True)
class Dialect:
    name: str
    calls: Calls
    reasoning: Reasoning | None = Reasoning()  # kept only if the template mentions it
    answer_opening: str = ""
    preamble: tuple[str, str] | None = None  # around text that announces a call, if it needs any
    turn_end: str = ""  # text that ends a turn, as end-of-text does

    @property
    def markers(self) -> frozenset[str]:
        """All the fixed text of a reply, so the control tokens in it must be spelled out."""
        calls = self.calls
        texts = [calls.opening, *calls.heads, calls.tail, calls.separator or "", calls.closing]
        texts += [calls.before_first, self.answer_opening, self.turn_end]
        texts += self.preamble or ()
        if calls.arguments:
            texts += (text for text in astuple(calls.arguments) if isinstance(text, str))
        if self.reasoning:
            texts += [self.reasoning.opening, self.reasoning.closing, self.reasoning.gap]
        return frozenset(filter(None, texts))


_MISTRAL_REASONING = Reasoning("[THINK]", "[/THINK]", gap="", history="block")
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
            "<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant", history="thinking"
        ),
        answer_opening="<|channel|>final<|message|>",
        preamble=("<|channel|>commentary<|message|>", "<|end|><|start|>assistant"),
        turn_end="<|end|>",
    ),
    Dialect(
        "gemma-4",
        calls=Calls(
            opening="<|tool_call>",
            heads=(f"call:{NAME}",),
            arguments=BareKeys('<|"|>', python_scalars=True),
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
        calls=Calls("[TOOL_CALLS]", (f"{NAME}[CALL_ID]{ID}[ARGS]",), separator="[TOOL_CALLS]"),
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
        ),
        reasoning=None,
    ),
    Dialect(
        "llama-3",
        calls=Calls(
            opening="",
            heads=(
                f'{{"name": "{NAME}", "parameters": ',
                f'{{"type": "function", "name": "{NAME}", "parameters": ',
            ),
            tail="}",
        ),
    ),
    # For templates that know no tools. It is the format that SmolLM2 was trained on.
    Dialect(
        "generic",
        calls=Calls(
            opening="<tool_call>",
            before_first="[",
            heads=(f'{{"name": "{NAME}", "arguments": ',),
            tail="}",
            separator=", ",
            closing="]</tool_call>",
        ),
    ),
)
DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}
GENERIC = DIALECTS["generic"]


class PastCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any]

    def for_template(self) -> dict[str, Any]:
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function}


def write_calls(form: Calls, calls: Sequence[PastCall]) -> str:
    """Calls as a dialect's model would write them, for templates that cannot."""
    written = (
        form.heads[0].replace(ID, call.id).replace(NAME, call.name)
        + write_arguments(form.arguments, call.arguments)
        + form.tail.replace(ID, call.id)
        for call in calls
    )
    return form.opening + form.before_first + (form.separator or "").join(written) + form.closing
