"""llama.cpp's whole collection of templates, and plain Jinja as the oracle for what they write."""

import codecs
import json
import re
from contextlib import suppress
from copy import deepcopy
from functools import cache
from itertools import product

from gramserve.chat import Chat
from tests.server.chat.support import plain_jinja
from tests.server.scripted import ScriptedTokenizer
from tests.shared import shared_path

PATHS = {
    path.stem: path
    for folder in ("templates", "more-templates")
    for path in sorted(shared_path(folder).glob("*.jinja"))
}
# The tokens that stop these models. The others' templates write `eos_token`, or nothing.
END_TOKENS = """<|eot_id|> <|eom_id|> <|return|> <|call|> <|calls|> <|END_OF_TURN_TOKEN|> [e~[ <sep>
    <｜end▁of▁sentence｜> <seed:eos> <|end_of_msg|> <|end_of_text|> <|role_end|> <turn|> <|eot|>
    <|tool_response> <end_of_turn> <|content_model_end_sampling|> <SPECIAL_12> <end_of_sentence>
    <|ifm|im_end|> <｜hy_eos:opensource｜> <|assistant_end|> <|im_end|>""".split()  # noqa: SIM905
_MARKER = re.compile(
    r"<[|｜/]?[a-zA-Z][^\s<>'\"{}]*>|</?(?:function|param\w*|invoke)[= ]|\[/?[A-Z_]{4,}\]"
)


def renamed(text):
    """With the letters of each marker rotated, as a family that nobody knows would have them."""
    return _MARKER.sub(lambda found: codecs.encode(found[0], "rot13"), text)


def source_of(name, rename=False):
    source = PATHS[name].read_text(encoding="utf-8")
    return renamed(source) if rename else source


def ends_of(name, rename=False):
    ends = [end for end in END_TOKENS if end.partition(":")[0] in source_of(name)]
    ends += ["<|end|>"] * ("Apriel" in name)
    return [*(map(renamed, ends) if rename and name != "tencent-Hy3" else ends), "<|im_end|>"]


@cache
def chat_of(name, rename=False):
    return Chat(ScriptedTokenizer(source_of(name, rename), (), (), ends_of(name, rename)))


def turn_of(source, question, calls=(), content="", thought="", **variables):
    """What a template writes after the question, for one turn. "" if it shows none of the calls."""
    tools = [
        {"type": "function", "function": {"name": n, "description": "", "parameters": _NO_KEYS}}
        for n, _ in calls
    ]
    for encode, blank in product((dict, lambda a: json.dumps(a, ensure_ascii=False)), (None, "")):
        made = [
            {
                "id": f"abcdefgh{i}",
                "type": "function",
                "function": {"name": n, "arguments": encode(a)},
            }
            for i, (n, a) in enumerate(calls)
        ]
        turn = {"role": "assistant", "content": content or blank, "reasoning_content": thought}
        turn |= {"tool_calls": made} if made else {}
        turn |= dict.fromkeys(["thinking", "reasoning"], thought) if thought else {}
        messages = [{"role": "user", "content": question}, turn]
        with suppress(Exception):  # a template takes only some of these shapes
            given = {"messages": messages, "tools": tools, "add_generation_prompt": False}
            text = plain_jinja(source).render(deepcopy(given | variables)).partition(question)[2]
            is_whole = all(name in text for name, _ in calls[:1]) and content in text
            if is_whole and not (
                blank is None and re.search(r"(?<![\w:= ])(None|null)\s*[<\[]", text[:200])
            ):
                return text
    return ""


_NO_KEYS = {"type": "object", "properties": {}}
