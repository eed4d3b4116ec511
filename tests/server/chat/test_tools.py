"""Tool choice, streaming, and the typing of raw values."""

import json

import pytest

import grammask
from gramserve.chat import DIALECTS, ArgumentsDelta, CallStart, ContentDelta, Conversation, Tool
from gramserve.chat.dialects import PastCall, write_calls
from tests.server.chat.support import BELL, QUESTION, WEATHER, Played, chat_in, parse

TOOLS = (WEATHER, BELL)
ASK = ("weather", {"city": "Oslo"})
RING = ("ring_bell", {})
COUNT = grammask.JsonSchema({"properties": {"n": {"type": "integer"}}, "type": "object"})

each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def written(dialect, *calls):
    return write_calls(DIALECTS[dialect].calls, [PastCall("abcdefghi", *call) for call in calls])


def answer(dialect, text):
    return DIALECTS[dialect].answer_opening + text


@each_dialect
def test_auto_allows_prose_or_a_valid_call(dialect):
    played = Played(chat_in(dialect), tools=TOOLS)
    prose = ' <tool_caller> and [TOOL] and {"name": "Bob"} <tool_\n'
    reply = played.reply(answer(dialect, prose))
    assert (reply.content, reply.calls) == (prose, [])
    assert played.reply(written(dialect, ASK)).calls == [ASK]
    assert not played.allows(written(dialect, ("weather", {})))
    assert not played.allows(written(dialect, ("weather", {"town": "Oslo"})))


@pytest.mark.parametrize("dialect", [name for name in DIALECTS if name != "gpt-oss"])
def test_prose_may_come_before_a_call(dialect):
    reply = Played(chat_in(dialect), tools=TOOLS).reply("One moment.\n\n" + written(dialect, ASK))
    assert (reply.content, reply.calls) == ("One moment.", [ASK])


@each_dialect
def test_required_allows_only_calls_to_real_tools(dialect):
    played = Played(chat_in(dialect), tools=TOOLS, tool_choice="required")
    assert played.reply(written(dialect, RING)).raw_calls == [["ring_bell", "{}"]]
    assert not played.allows(answer(dialect, "Hello"))
    assert not played.allows(written(dialect, ("other", {})))
    assert not played.allows(written(dialect, ("ring_bell", {"loud": 1})))


@each_dialect
def test_none_bars_calls(dialect):
    played = Played(chat_in(dialect), tools=TOOLS, tool_choice="none")
    assert played.reply(answer(dialect, "Hello")).content == "Hello"
    assert not played.allows(written(dialect, ASK))


@each_dialect
@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_only_allowed_tools_can_be_called(dialect, tool_choice):
    chat = chat_in(dialect)
    played = Played(chat, tools=TOOLS, tool_choice=tool_choice, allowed_tools=("ring_bell",))
    assert played.allows(written(dialect, RING))
    assert not played.allows(written(dialect, ASK))


@each_dialect
def test_parallel_calls_can_be_turned_off(dialect):
    for parallel in (True, False):
        played = Played(chat_in(dialect), tools=TOOLS, parallel_tool_calls=parallel)
        expected = parallel and DIALECTS[dialect].calls.separator is not None
        assert played.allows(written(dialect, ASK, RING)) == expected


@pytest.mark.parametrize("dialect", ["hermes", "glm-4.7", "ministral"])
@pytest.mark.parametrize("between", ["", "\n", "\n\n"])
def test_line_breaks_between_calls_are_the_models_own(dialect, between):
    text = written(dialect, ASK) + between + written(dialect, RING)
    assert Played(chat_in(dialect), tools=TOOLS).reply(text).calls == [ASK, RING]


def test_a_line_break_after_a_call_does_not_force_another():
    played = Played(chat_in("hermes"), tools=TOOLS)
    assert played.reply(written("hermes", ASK) + "\n").calls == [ASK]


def test_lagunas_closing_tag_ends_the_turn():
    played = Played(chat_in("laguna-xs"))
    assert played.reply("Hello\n</assistant>").content == "Hello"
    assert not played.allows("Hello</assistant>more")


@pytest.mark.parametrize(("dialect", "line_end"), [("laguna-xs", "\n"), ("laguna-s", "")])
def test_lagunas_closing_tag_may_follow_a_call(dialect, line_end):
    text = written(dialect, ASK) + line_end + "</assistant>"
    reply = Played(chat_in(dialect), tools=TOOLS).reply(text)
    assert (reply.content, reply.calls) == ("", [ASK])


def test_gpt_oss_may_announce_a_call_where_content_is_free():
    preamble = "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant"
    chat, text = chat_in("gpt-oss"), preamble + written("gpt-oss", ASK)
    played = Played(chat, tools=TOOLS)
    reply = played.reply(text)
    assert (reply.content, reply.calls) == ("One moment.", [ASK])
    assert not played.allows(preamble)
    for bound in ({"constraint": COUNT}, {"tool_choice": "required"}, {"tool_choice": "none"}):
        assert not Played(chat, tools=TOOLS, **bound).allows(text)


@each_dialect
def test_tools_with_a_response_format_give_a_call_or_a_valid_answer(dialect):
    played = Played(chat_in(dialect), tools=TOOLS, constraint=COUNT)
    reply = played.reply(written(dialect, ASK))
    assert (reply.content, reply.calls) == ("", [ASK])
    assert played.reply(answer(dialect, '{"n": 3}')).content == '{"n": 3}'
    assert not played.allows(answer(dialect, "Three"))


def test_an_answer_that_only_looks_like_a_call_is_an_answer():
    text = '{"name": "weather", "parameters": {"city": 5}}'
    reply = Played(chat_in("llama-3"), tools=TOOLS, constraint=COUNT).reply(text)
    assert (reply.content, reply.calls) == (text, [])


@pytest.mark.parametrize(
    "layout",
    [{"separators": (",", ":")}, {"separators": (", ", ":")}, {"indent": 2}, {"indent": 4}],
)
@pytest.mark.parametrize("kind", [{}, {"type": "function"}])
def test_a_call_that_is_bare_json_may_have_any_usual_layout(layout, kind):
    played = Played(chat_in("llama-3"), tools=TOOLS)
    call = {**kind, "name": "weather", "parameters": ASK[1]}
    assert played.reply(json.dumps(call, **layout)).calls == [ASK]
    assert not played.allows(json.dumps(call | {"parameters": {"city": 5}}, **layout))


@pytest.mark.parametrize("dialect", ["qwen-xml", "minimax-m2", "deepseek-v3.1"])
def test_a_call_may_start_at_its_own_tag(dialect):
    played = Played(chat_in(dialect), tools=TOOLS)
    bare = written(dialect, ASK, RING).removeprefix(DIALECTS[dialect].calls.opening).lstrip()
    reply = played.reply("One moment.\n" + bare)
    assert (reply.content, reply.calls) == ("One moment.", [ASK, RING])
    assert not played.allows(bare.replace("city", "town"))
    assert not Played(chat_in(dialect), tools=TOOLS, tool_choice="none").allows(bare)


@pytest.mark.parametrize("pattern", [r"\d+", ".*"])
def test_the_end_of_a_turn_is_no_part_of_a_constrained_answer(pattern):
    played = Played(chat_in("laguna-s"), constraint=grammask.Regex(pattern))
    assert played.reply("24</assistant>").content == played.reply("24").content == "24"


def test_the_end_of_a_turn_is_text_inside_an_unfinished_answer():
    played = Played(chat_in("laguna-s"), constraint=grammask.JsonSchema({"type": "string"}))
    assert played.reply('"</assistant>"</assistant>').content == '"</assistant>"'


def test_gpt_oss_may_name_the_tool_after_the_channel():
    text = '<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city": "Oslo"}'
    assert Played(chat_in("gpt-oss"), tools=TOOLS).reply(text).calls == [ASK]


@each_dialect
def test_arguments_stream_as_they_are_written(dialect):
    parser = Played(chat_in(dialect), tools=TOOLS).turn.parser()
    before, _ = written(dialect, ASK).split("Oslo")
    start, arguments = parser.feed(before + "O")
    assert (start.index, start.name) == (0, "weather")
    assert arguments.text.replace(" ", "") == '{"city":"O'
    assert parser.feed("sl") == [ArgumentsDelta(0, "sl")]


def test_prose_streams_at_once_but_for_what_may_begin_a_call():
    parser = Played(chat_in("hermes"), tools=TOOLS).turn.parser()
    assert parser.feed("a < b <to") == [ContentDelta("a < b ")]
    assert parser.feed("p") == [ContentDelta("<top")]


def test_each_call_has_its_own_id():
    turn = Played(chat_in("mistral-nemo"), tools=TOOLS).turn
    deltas = [d for _ in "ab" for d in turn.parser().feed(written("mistral-nemo", ASK, ASK))]
    assert len({delta.id for delta in deltas if isinstance(delta, CallStart)}) == 4


@each_dialect
def test_a_call_that_is_cut_short_gives_a_prefix_of_its_arguments(dialect):
    turn = Played(chat_in(dialect), tools=TOOLS, tool_choice="required").turn
    text = written(dialect, ASK)
    [(_, whole)] = parse(turn, [text]).raw_calls
    for end in range(len(text)):
        reply = parse(turn, [text[:end]])
        assert not reply.content
        assert all(whole.startswith(arguments) for _, arguments in reply.raw_calls)


def tagged(schema, **raw):
    played = Played(chat_in("glm-4.7"), tools=(Tool("f", parameters=schema),))
    members = (f"<arg_key>{k}</arg_key><arg_value>{v}</arg_value>" for k, v in raw.items())
    [(_, arguments)] = played.reply(f"<tool_call>f{''.join(members)}</tool_call>").calls
    return arguments


@pytest.mark.parametrize(
    ("schema", "raw", "value"),
    [
        ({"type": "string"}, "7", "7"),
        ({"type": "string"}, '"a"', '"a"'),
        ({"type": "string"}, " {\n", " {\n"),
        ({"type": "integer"}, "7", 7),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "nullify", "nullify"),
        ({"type": ["string", "integer"], "minimum": 10}, "1", "1"),
        ({"enum": ["1", 12]}, "1", "1"),
        ({}, "[1, 2]", [1, 2]),
        ({}, '1, "b": 2', '1, "b": 2'),
        ({}, '["</arg_value>"]', ["</arg_value>"]),
        ({}, '["</arg_value></tool_call>"]', ["</arg_value></tool_call>"]),
        ({}, '["', '["'),
    ],
)
def test_a_raw_value_is_typed_by_its_schema(schema, raw, value):
    assert tagged({"properties": {"a": schema, "b": {}}}, a=raw) == {"a": value}


def test_a_later_member_can_decide_an_earlier_ones_type():
    schema = {
        "anyOf": [
            {"properties": {"id": {"type": kind}, "by": {"const": by}}, "required": ["id", "by"]}
            for kind, by in [("string", "name"), ("integer", "number")]
        ]
    }
    assert tagged(schema, id="7", by="name") == {"id": "7", "by": "name"}
    assert tagged(schema, id="7", by="number") == {"id": 7, "by": "number"}


def test_an_unenforceable_keyword_names_its_tool():
    odd = {"type": "object", "properties": {"a": {"type": "string", "pattern": r"(a)\1"}}}
    played = Played(chat_in(), tools=(WEATHER, Tool("odd", parameters=odd)))
    [warning] = played.grammar.warnings
    assert played.turn.tool_at_fault(warning.constraint) == "odd"

    tools = (WEATHER, Tool("odd", parameters=odd, strict=True))
    turn = chat_in().prepare(Conversation(QUESTION, tools, constraint=COUNT))
    with pytest.raises(grammask.ConstraintError) as refusal:
        grammask.compile(turn.constraint, chat_in().vocabulary)
    assert turn.tool_at_fault(refusal.value.constraint) == "odd"
    assert turn.tool_at_fault(COUNT) is None


@pytest.mark.parametrize(("dialect", "count"), [("llama-3", 1024), ("qwen-xml", 200)])
def test_many_tools(dialect, count):
    tools = tuple(Tool(f"tool_{i}", "", {"properties": {f"key_{i}": {}}}) for i in range(count))
    played = Played(chat_in(dialect), tools=tools)
    call = ("tool_19", {"key_19": 1})
    matcher = played.grammar.matcher()
    for token in played.vocabulary.encode(written(dialect, call).encode()):
        assert token in played.allowed_tokens(matcher)
        matcher.advance(token)
    assert played.reply(written(dialect, call)).calls == [call]
