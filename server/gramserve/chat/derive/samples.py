"""The sample conversations, whose texts no template holds, and what a template makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from gramserve.chat.conversation import ChatError
from gramserve.chat.dialects import PastCall
from gramserve.chat.renderer import PastMessage, Renderer

INSTRUCTION, QUESTION, THOUGHT, ANSWER = "Zinstruction", "Zquestion", "Zthought", "Zanswer"
FOLLOW_UP, RESULT, DESCRIPTION = "Zfollowup", "Zresult", "Zdescription"
KEY, LATER_KEY, TEXT, LATER_TEXT = "zkeya", "zkeyb", "Ztexta", "Ztextb"  # some sort their keys

CALL = PastCall("zcallid0a", "ztool_a", {KEY: TEXT})
LATER_CALL = PastCall("zcallid0b", "ztool_b", {LATER_KEY: LATER_TEXT})

SYSTEM = PastMessage("system", INSTRUCTION)
USER = PastMessage("user", QUESTION)
LATER_USER = PastMessage("user", FOLLOW_UP)
ASSISTANT = PastMessage("assistant", ANSWER)

_STRING = {"type": "string", "description": "A text"}
FUNCTIONS = [
    {
        "name": call.name,
        "description": DESCRIPTION,
        "parameters": {
            "type": "object",
            "properties": {KEY: _STRING, LATER_KEY: _STRING},
            "required": [],
        },
    }
    for call in (CALL, LATER_CALL)
]


def caller(*calls: PastCall, content: str = "", reasoning: str = "") -> PastMessage:
    return PastMessage("assistant", content, reasoning, calls)


def result_of(call: PastCall) -> PastMessage:
    return PastMessage("tool", RESULT, call_id=call.id, name=call.name)


def sample(
    renderer: Renderer,
    messages: Sequence[PastMessage],
    functions: Sequence[Any] = (),
    **variables: Any,
) -> str:
    """The rendered messages, or "" if the template refuses them."""
    try:  # templates may change what they are given
        return renderer.render(deepcopy(messages), deepcopy(functions), variables)
    except ChatError:
        return ""


def after_question(renderer: Renderer, *messages: PastMessage, **variables: Any) -> str:
    """What follows the user's question. With no further message, that is the generation prompt."""
    functions = FUNCTIONS if any(message.calls for message in messages) else ()
    variables["add_generation_prompt"] = variables.get("add_generation_prompt", not messages)
    return sample(renderer, [USER, *messages], functions, **variables).partition(QUESTION)[2]
