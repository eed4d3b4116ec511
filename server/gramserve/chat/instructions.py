"""The instructions that we add to a prompt, where its template has none for tools or schemas.

A small model is sensitive to each of them: measure a change with `make bench-tools`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import grammask
from gramserve.chat.conversation import INPUT
from gramserve.chat.dialects import Calls, PastCall, write_calls
from gramserve.chat.notation import to_json

# Follows the tool list: without one plain reply there, SmolLM2 calls a tool even for a greeting.
# It also fills a turn that a template insists on.
ACKNOWLEDGEMENT = "Ready."

ABOUT_INPUT = "The text for the tool, in the format that its description gives."

_EXAMPLE = PastCall("abc123xyz", "tool_name", {"parameter": "value"})

_IMPORT_OF_LF = re.compile(r"(?m)^%import common\.LF[ \t\r]*+$")
# Strings and regexes are matched too, so that an LF inside one stays.
_LF = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|/(?:[^/\\\n]|\\.)*+/?|\b(LF)\b')


def tool_list(functions: Sequence[Any], form: Calls) -> str:
    return (
        "You are a helpful assistant with these tools:\n"
        f"<tools>{to_json(functions)}</tools>\n\n"
        "When a request needs a tool, reply with only the call, in this format:\n"
        f"{write_calls(form, [_EXAMPLE])}\n"
        "When it needs no tool, answer it directly in plain words."
    )


def tool_schema(name: str, parameters: Any) -> str:
    return f"The arguments of {name} follow this schema:\n{to_json(parameters)}"


def input_format(text: grammask.Regex | grammask.Lark | grammask.FreeText) -> str:
    """For the description of a custom tool."""
    match text:
        case grammask.Regex(pattern):
            return f"The {INPUT} must match this regular expression: {pattern}"
        case grammask.Lark(grammar):
            shown = _with_plain_line_breaks(grammar).strip()
            return f"The {INPUT} must follow this Lark grammar:\n{shown}"
    return f"The {INPUT} is free text."


def _with_plain_line_breaks(grammar: str) -> str:
    """Shown `filename LF`, as in Codex's grammar, Granite ends the file's name with " LF"."""
    rest, is_imported = _IMPORT_OF_LF.subn("", grammar)
    return _LF.sub(lambda found: r'"\n"' if found[1] else found[0], rest) if is_imported else rest


def tool_results(results: Sequence[tuple[str, str]]) -> str:
    """`results` holds each tool's name and what it returned."""
    tools = ((f"The tool {name}" if name else "A tool", text) for name, text in results)
    lines = "".join(f"{tool} returned: {text}\n" for tool, text in tools)
    return f"{lines}\nTell me the result in plain words, unless my request needs another tool."


def spoken_by(name: str, text: str) -> str:
    return f"{name}: {text}"


def response_schema(schema: Any) -> str:
    return f"Answer with JSON that follows this schema:\n{to_json(schema)}"
