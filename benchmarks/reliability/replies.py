"""Reads a reply of any protocol, whole or streamed, and judges it against its request."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.reliability.server import Body
from benchmarks.reliability.traffic import TOOLS, Case
from tests.oracle import violation

PARAMETERS = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
_FINISH_REASONS = {
    "completed": "stop",
    "incomplete": "length",
    "end_turn": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
}


class Fault(Exception):
    pass


@dataclass
class Choice:
    text: str = ""
    calls: list[Body] = field(default_factory=list)
    finish_reason: str | None = None


def judge(case: Case, parts: list[Body]) -> list[str]:
    """An outcome for each choice. `parts` are a stream's events, or the one whole reply."""
    first = parts[0].get("response") or parts[0].get("message") or parts[0]
    if first["model"] != case.model:
        raise Fault(f"{first['model']} answered in place of {case.model}")
    if first.get("object") == "list":
        choices = [Choice(json.dumps(first), finish_reason="stop")]
    else:
        read = {"/v1/responses": _response, "/v1/messages": _message}.get(case.path, _choices)
        choices = read(parts)
    if len(choices) != case.body.get("n", 1):
        raise Fault(f"{len(choices)} choices")
    return [_outcome(case, choice) for choice in choices]


def _choices(chunks: list[Body]) -> list[Choice]:
    choices: dict[int, Choice] = defaultdict(Choice)
    for part in (part for chunk in chunks for part in chunk["choices"]):
        choice, message = choices[part["index"]], part.get("message") or part.get("delta") or {}
        choice.text += part.get("text") or message.get("content") or ""
        choice.finish_reason = part["finish_reason"]
        for call in message.get("tool_calls") or ():
            if "name" in call["function"]:
                choice.calls.append({"name": call["function"]["name"], "arguments": ""})
            choice.calls[-1]["arguments"] += call["function"].get("arguments", "")
    return list(choices.values())


def _response(events: list[Body]) -> list[Choice]:
    response = events[-1].get("response", events[-1])
    text = "".join(part["text"] for item in response["output"] for part in item.get("content", ()))
    calls = [item for item in response["output"] if item["type"] == "function_call"]
    return [Choice(text, calls, _FINISH_REASONS.get(response["status"]))]


def _message(events: list[Body]) -> list[Choice]:
    choice = Choice()
    for event in events:
        blocks = [event["content_block"]] if "content_block" in event else event.get("content", ())
        for block in blocks:
            choice.text += block.get("text", "")
            if block["type"] == "tool_use":
                arguments = json.dumps(block["input"]) if "content" in event else ""
                choice.calls.append({"name": block["name"], "arguments": arguments})
        delta = event.get("delta", {})
        choice.text += delta.get("text", "")
        if "partial_json" in delta:
            choice.calls[-1]["arguments"] += delta["partial_json"]
        if reason := delta.get("stop_reason") or event.get("stop_reason"):
            choice.finish_reason = _FINISH_REASONS[reason]
    return [choice]


def _outcome(case: Case, choice: Choice) -> str:
    if choice.finish_reason is None:
        raise Fault("the reply has no finish reason")
    if choice.finish_reason == "length" and case.body.get("on_limit") != "close":
        return "cut at the limit"
    problems = [violation(PARAMETERS[call["name"]], call["arguments"]) for call in choice.calls]
    if case.calls and len(choice.calls) != 1:
        problems.append("there should be one call")
    if problem := next(filter(None, problems), case.check and case.check(choice.text)):
        raise Fault(f"{choice} is invalid: {problem}")
    return "valid"
