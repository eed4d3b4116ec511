"""A chat for each real template, and ways to play a reply through its mask and its parser."""

import json
import random
import re
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from jinja2.ext import loopcontrols
from jinja2.sandbox import SandboxedEnvironment

import grammask
from gramserve.chat import (
    ArgumentsDelta,
    CallStart,
    Chat,
    ContentDelta,
    Conversation,
    Message,
    Tool,
)
from gramserve.chat.dialects import PastCall, write_calls
from tests.server.scripted import CHATML, ScriptedTokenizer
from tests.shared import shared_path
from tests.walks import allowed_tokens

# Each template, with the dialect that its model speaks and the text that ends its turn.
TEMPLATES = {
    "GLM-4.7-Flash": ("glm-4.7", "<|observation|>"),
    "MiniMax-M2": ("minimax-m2", "[e~["),
    "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": ("hermes", "<|im_end|>"),
    "Qwen-Qwen2.5-7B-Instruct": ("hermes", "<|im_end|>"),
    "Qwen-Qwen3-0.6B": ("hermes", "<|im_end|>"),
    "Qwen3-Coder": ("qwen-xml", "<|im_end|>"),
    "Qwen3.5-4B": ("qwen-xml", "<|im_end|>"),
    "deepseek-ai-DeepSeek-V3.1": ("deepseek-v3.1", "<｜end▁of▁sentence｜>"),
    "google-gemma-2-2b-it": ("generic", "<end_of_turn>"),
    "google-gemma-4-31B-it": ("gemma-4", "<|tool_response>"),
    "meta-llama-Llama-3.1-8B-Instruct": ("llama-3", "<|eot_id|>"),
    "microsoft-Phi-3.5-mini-instruct": ("generic", "<|end|>"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("ministral", "<|im_end|>"),
    "mistralai-Mistral-Nemo-Instruct-2407": ("mistral-nemo", "<|im_end|>"),
    "openai-gpt-oss-120b": ("gpt-oss", "<|call|>"),
    "poolside-Laguna-XS-2.1": ("laguna-xs", "〈|EOS|〉"),
}
CONTROL_TOKEN = re.compile(
    r'<\|[\w"]+\|?>|<\w+\|>|<｜[^｜]+｜>|\[/?[A-Z_]{3,}\]|<\w+_of_turn>|\]~!?b[\[\]]'
)
USER_DEFINED = ("<think>", "</think>", "<tool_call>", "</tool_call>")
THINKER = CHATML + "{# <think> #}"

QUESTION = (Message("user", "What now?"),)
WEATHER = Tool(
    "weather",
    "Weather in a city",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)
BELL = Tool("ring_bell", "Ring the bell")


def template_source(name):
    return shared_path(f"templates/{name}.jinja").read_text(encoding="utf-8")


def _refuse(message):
    raise ValueError(message)


@cache
def plain_jinja(source):
    """The template as Hugging Face runs it, with none of our code."""
    jinja = SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols], optimized=False
    )
    jinja.filters["tojson"] = lambda value, ensure_ascii=False, **layout: json.dumps(
        value, ensure_ascii=ensure_ascii, default=list, **layout
    )
    jinja.filters["from_json"] = json.loads
    jinja.globals.update(raise_exception=_refuse, strftime_now=lambda _: "today", datetime="today")
    jinja.globals.update(bos_token="<|endoftext|>", eos_token="<|im_end|>", functions="[]")
    return jinja.from_string(re.sub(r"{%-? *(end)?generation *-?%}", "", source))


@cache
def tokenizer_for(name):
    source = template_source(name)
    control = sorted(set(CONTROL_TOKEN.findall(source)))
    return ScriptedTokenizer(source, control, USER_DEFINED, [TEMPLATES[name][1]])


@cache
def chat_for(name):
    return Chat(tokenizer_for(name))


@cache
def chat_in(dialect=None, template=CHATML):
    """A chat that needs no shared file, and whose markers are all plain text."""
    return Chat(ScriptedTokenizer(template, (), (), ()), dialect=dialect)


@dataclass
class Reply:
    reasoning: str = ""
    content: str = ""
    raw_calls: list = field(default_factory=list)

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.raw_calls]


def parse(turn, pieces):
    parser, reply = turn.parser(), Reply()
    for delta in [delta for piece in pieces for delta in parser.feed(piece)] + parser.finish():
        if isinstance(delta, CallStart):
            assert delta.index == len(reply.raw_calls)
            reply.raw_calls.append([delta.name, ""])
        elif isinstance(delta, ArgumentsDelta):
            reply.raw_calls[delta.index][1] += delta.text
        elif isinstance(delta, ContentDelta):
            reply.content += delta.text
        else:
            reply.reasoning += delta.text
    return reply


def cuts(text, rng):
    """The text whole, by character, and cut at random."""
    yield [text]
    yield list(text)
    ends = sorted(rng.sample(range(len(text) + 1), len(text) // 4))
    yield [text[a:b] for a, b in zip([0, *ends], [*ends, len(text)], strict=True)]


class Played:
    """One turn, ready to judge and parse replies."""

    def __init__(self, chat, messages=QUESTION, **conversation):
        self.vocabulary = chat.vocabulary
        self.turn = chat.prepare(Conversation(messages, **conversation))
        constraint = self.turn.constraint or grammask.FreeText()
        self.grammar = grammask.compile(constraint, self.vocabulary)

    def allows(self, text):
        matcher = self.grammar.matcher()
        return matcher.advance_bytes(text.encode()) and matcher.can_end()

    def reply(self, text):
        """The parsed reply, which must be allowed, and the same however it is cut."""
        assert self.allows(text)
        whole = parse(self.turn, [text])
        assert parse(self.turn, list(text)) == whole
        return whole

    def allowed_tokens(self, matcher):
        return np.flatnonzero(allowed_tokens(matcher, self.vocabulary))


def check_markers_in_any_order(chat, pattern, seed):
    """Whatever the mask allows of them is parsed into valid calls, or an answer that obeys."""
    played = Played(chat, tools=(BELL,), constraint=pattern and grammask.Regex(pattern))
    call = write_calls(chat.dialect.calls, [PastCall("abcdefghi", BELL.name, {})])
    fragments = [*sorted(chat.dialect.markers), call, "\n", "a", "!"]
    walks = random.Random(seed)
    for _ in range(10):
        matcher, text = played.grammar.matcher(), ""
        for fragment in walks.choices(fragments, k=20):
            fragment = fragment[: walks.choice([None, None, None, 2, -1])]
            text += fragment if matcher.advance_bytes(fragment.encode()) else ""
        text += b"".join(played.vocabulary.pieces[t] for t in matcher.closing_tokens()).decode()
        reply = played.reply(text)
        assert all(made == (BELL.name, {}) for made in reply.calls), text
        if pattern:
            assert not reply.content if reply.calls else re.fullmatch(pattern, reply.content), text
        elif not chat.dialect.answer_opening:
            assert call not in reply.content, text
        assert (
            reply.calls
            or pattern
            or not chat.dialect.turn_end
            or (chat.dialect.turn_end not in reply.content)
        ), text
