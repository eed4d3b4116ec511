"""Each dialect against two oracles: its model's own template, and jsonschema."""

import random
from dataclasses import replace

import jsonschema
import pytest

from gramserve.chat import DIALECTS, ArgumentOptions, Tool
from gramserve.chat.dialects import PastCall, write_calls
from tests.server.chat.support import (
    BELL,
    TEMPLATES,
    THINKER,
    Played,
    chat_for,
    chat_in,
    check_markers_in_any_order,
    cuts,
    parse,
    plain_jinja,
    template_source,
)

SAVE = Tool(
    "save",
    "Save a page",
    {
        "type": "object",
        "properties": {
            "text": {"type": "string"},
            "code": {"type": "string"},
            "count": {"type": "integer", "minimum": 1},
            "draft": {"type": "boolean"},
            "note": {"type": ["string", "null"]},
            "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 3},
            "place": {
                "type": "object",
                "properties": {"x": {"type": "number"}, "open": {"type": "boolean"}},
                "required": ["x"],
            },
        },
        "required": ["text", "count"],
    },
)
SAVE_ALL = replace(BELL, name="save_all")  # its name extends another's
CALLS = [
    (
        "save",
        {
            "count": 12,
            "text": 'a "quote", \\ é🦦\n  </tool_call> <tool_call|> [TOOL_CALLS] } ]',
            "code": "007",
            "note": "Nonesuch",
            "tags": ["x", "</parameter></arg_value>"],
            "place": {"x": -1.5, "open": False},
        },
    ),
    ("save_all", {}),
    ("save", {"text": "", "count": 1, "code": "true", "draft": True, "note": None}),
]
CALLING_TEMPLATES = [name for name, (dialect, _) in TEMPLATES.items() if dialect != "generic"]


def as_the_template_writes(name, calls):
    """The assistant's turn, rendered by plain Jinja with none of our code."""
    user = {"role": "user", "content": "What now?"}
    made = [
        {"id": f"abcdefgh{i}", "type": "function", "function": {"name": tool, "arguments": given}}
        for i, (tool, given) in enumerate(calls)
    ]
    text = plain_jinja(template_source(name)).render(
        messages=[user, {"role": "assistant", "content": "", "tool_calls": made}],
    )
    turn = text[text.rindex("What now?") :]
    form = chat_for(name).dialect.calls
    start = turn.index(form.opening or form.heads[0].partition("{NAME}")[0])
    return turn[start:].partition(TEMPLATES[name][1])[0].removesuffix("\n")


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
@pytest.mark.parametrize("name", CALLING_TEMPLATES)
def test_calls_as_the_template_writes_them(name, tool_choice):
    chat = chat_for(name)
    played = Played(chat, tools=(SAVE, SAVE_ALL), tool_choice=tool_choice)
    thinking, lead = played.turn.thinking, ""
    if thinking:
        lead = "" if played.turn.in_thinking else thinking.opening
        lead += "Let me see." + thinking.closing
    if thinking or played.turn.text.endswith("</think>"):
        lead += chat.dialect.reasoning.gap

    one_at_a_time = chat.dialect.calls.separator is None
    for calls in [[call] for call in CALLS] if one_at_a_time else [CALLS, CALLS[1:2]]:
        text = lead + as_the_template_writes(name, calls)
        matcher = played.grammar.matcher()
        for token in chat.vocabulary.encode(text.encode()):
            assert token in played.allowed_tokens(matcher)
            assert matcher.advance(token)
        assert matcher.can_end()
        for pieces in cuts(text, random.Random(1)):
            reply = parse(played.turn, pieces)
            assert reply.calls == calls
            assert (reply.reasoning, reply.content) == ("Let me see." if thinking else "", "")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_calls_as_we_write_them(dialect):
    form = DIALECTS[dialect].calls
    played = Played(chat_in(dialect), tools=(SAVE, SAVE_ALL))
    calls = CALLS[:1] if form.separator is None else CALLS
    text = write_calls(form, [PastCall("abcdefghi", *call) for call in calls])
    assert played.reply(text).calls == calls


AWKWARD = Tool(
    "awkward",
    parameters={
        "type": "object",
        "properties": {
            "either": {"type": ["string", "integer", "null"]},
            "anything": {},
            "level": {"enum": ["1", 2, "true", None, '"a"']},
            "short": {"anyOf": [{"type": "string", "maxLength": 2}, {"minimum": 100}]},
            "dc:title": {"type": "string", "pattern": "^[0-9<\\n]{1,4}$"},
            "map": {"type": "object", "additionalProperties": {"type": "boolean"}},
        },
        "required": ["either", "level"],
    },
)
TIED = Tool(
    "tied",
    parameters={
        "type": "object",
        "anyOf": [
            {"properties": {"id": {"const": "7"}, "by": {"const": "a"}}, "required": ["id", "by"]},
            {"properties": {"id": {"const": 7}, "by": {"const": "b"}}, "required": ["id", "by"]},
        ],
    },
)


def random_walk(played, random, steps):
    """A finished reply. Tokens that close things are favoured, so that walks get somewhere."""
    matcher, pieces = played.grammar.matcher(), played.vocabulary.pieces
    tokens = []
    while len(tokens) < steps:
        allowed = [token for token in played.allowed_tokens(matcher) if pieces[token]]
        if not allowed:
            break
        hurry = random.random() < 0.15 and matcher.closing_tokens()[: random.randint(1, 14)]
        for token in hurry or [int(random.choice(allowed))]:
            assert matcher.advance(token)
            tokens.append(token)
    tokens += matcher.closing_tokens()
    return b"".join(pieces[token] for token in tokens).decode(errors="replace")


@pytest.mark.parametrize("dialect", {each.calls: name for name, each in DIALECTS.items()}.values())
@pytest.mark.parametrize(
    "options",
    [ArgumentOptions(), ArgumentOptions("flexible", "declared", "allow")],
    ids=["", "open"],
)
def test_whatever_the_mask_allows_parses_to_valid_calls(dialect, options):
    tools = (SAVE, SAVE_ALL, AWKWARD, TIED)
    schemas = {tool.name: tool.parameters or {"maxProperties": 0} for tool in tools}
    chat = chat_in(dialect, THINKER)
    played = Played(chat, tools=tools, tool_choice="required", argument_options=options)
    walks = random.Random(f"{dialect} {options}")
    for _ in range(3):
        text = random_walk(played, walks, steps=150)
        reply = parse(played.turn, [text])
        assert reply.calls, text
        assert not reply.content
        assert parse(played.turn, list(text)) == reply
        for name, arguments in reply.calls:
            jsonschema.validate(arguments, schemas[name])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("pattern", [None, r"[^!]{0,60}!"], ids=["prose", "regex"])
def test_markers_in_any_order_neither_leak_nor_get_round_a_constraint(dialect, pattern):
    chat = chat_in(dialect, THINKER + "{# [THINK] <|end|> <channel|> #}")
    check_markers_in_any_order(chat, pattern, dialect)
