"""Custom tools in each notation and template, with `lark` and `re` as the oracles."""

import json
import random
import re
from dataclasses import replace
from functools import cache

import pytest

import grammask
from grammask import FreeText, Lark, Regex
from gramserve.chat import (
    DIALECTS,
    ArgumentsDelta,
    Chat,
    Conversation,
    Message,
    Tool,
    ToolCall,
    call_values,
)
from gramserve.chat.dialects import PastCall, write_calls
from gramserve.chat.instructions import input_format
from gramserve.chat.notation import markers_of, write_arguments
from tests.grammask.test_lark import oracle, parses
from tests.lark_grammars import PATCH, sent_by_agents
from tests.server.chat.support import QUESTION, WEATHER, Played, chat_in, parse
from tests.server.chat.test_notations import FRAGMENTS, HEAD, NOTATIONS, TEXTS, walk
from tests.server.scripted import CHATML, ScriptedTokenizer
from tests.shared import shared_path

ALL_NOTATIONS = NOTATIONS | {
    name: (DIALECTS[name].calls.arguments, DIALECTS[name].calls.tail)
    for name in ("hermes", "qwen-xml", "gemma-4")
}
A_PATCH = '*** Begin Patch\n*** Add File: é.py\n+ print("it\'s\\n") # <b>🦦\t\n+\n*** End Patch\n'


@cache
def parser_of(grammar):
    """`lark` takes no terminal that matches the empty text."""
    return oracle(grammar.replace("/(.*)/", "/(.+)/?"))


@cache
def chat_with(name):
    notation, tail = ALL_NOTATIONS[name]
    hermes = DIALECTS["hermes"]
    calls = replace(hermes.calls, heads=("{NAME}[",), tail=tail, arguments=notation)
    calls = replace(calls, whitespace="compact") if name == "gemma-4" else calls
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DIALECTS, "hermes", replace(hermes, calls=calls))
        return Chat(ScriptedTokenizer(CHATML, (), (), ()), dialect="hermes")


@cache
def forced(name, text_format=None):
    tool = Tool("f", input=text_format or FreeText())
    return Played(chat_with(name), tools=(tool,), tool_choice="required")


def written(name, text):
    notation, tail = ALL_NOTATIONS[name]
    return HEAD + write_arguments(notation, {"input": text}) + tail


@pytest.mark.parametrize("name", ALL_NOTATIONS)
def test_whatever_the_mask_allows_obeys_the_format(name):
    patch, script = sent_by_agents(shared_path("cases/agent-requests.json"))[:2]
    pattern = r"""[<'"\\\n🦦].{2,30}\n?"""
    notation, tail = ALL_NOTATIONS[name]
    markers = markers_of(notation)
    fragments = [*FRAGMENTS, *markers, *(each[:-1] for each in markers), tail, "\\n", "+", "@@"]
    rng = random.Random(name)
    for text_format in (Lark(patch), Lark(script), Regex(pattern)):
        played = forced(name, text_format)
        for _ in range(2):
            reply = walk(played, fragments, rng)
            calls = parse(played.turn, [reply]).raw_calls
            assert calls and played.allows(reply), reply
            for _, text in calls:
                if isinstance(text_format, Lark):
                    assert parses(parser_of(text_format.text), text), reply
                else:
                    assert re.fullmatch(pattern, text), reply


@pytest.mark.parametrize("name", ALL_NOTATIONS)
def test_free_text_comes_back_as_it_was(name):
    for text in [*TEXTS, "\n a\n\n"]:
        assert forced(name).reply(written(name, text)).raw_calls == [["f", text]]


@pytest.mark.parametrize("name", ALL_NOTATIONS)
def test_the_input_is_one_value_for_confidence(name):
    played, reply = forced(name), written(name, "input").encode()
    [value] = call_values(played.turn.arguments_of("f"), "input", reply, len(HEAD), 0)
    changed = reply[: value.start] + bytes(value.spelling._replace(text=b"x")) + reply[value.end :]
    assert (value.path, played.reply(changed.decode()).raw_calls) == ("", [["f", "x"]])
    cut = reply[: value.end - len(value.spelling.closing)]
    assert not call_values(played.turn.arguments_of("f"), "input", cut, len(HEAD), 0)


def test_each_character_is_streamed_once_its_escape_is_whole():
    played, text = forced("hermes"), 'é"🦦\\u\n/'
    reply = HEAD + json.dumps({"input": text}).replace("/", "\\/") + ALL_NOTATIONS["hermes"][1]
    parser = played.turn.parser()
    deltas = [delta for character in reply for delta in parser.feed(character)]
    assert [each.text for each in deltas if isinstance(each, ArgumentsDelta)] == list(text)
    assert call_values(played.turn.arguments_of("f"), text, reply.encode(), len(HEAD), 0)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_patch_beside_a_function_in_each_dialect(dialect):
    form = DIALECTS[dialect].calls
    played = Played(chat_in(dialect), tools=(WEATHER, Tool("patch", input=Lark(PATCH))))
    calls = [PastCall("abcdefghi", "patch", {"input": A_PATCH})]
    calls += [PastCall("abcdefghi", "weather", {"city": "Oslo"})] * (form.separator is not None)
    text = write_calls(form, calls)
    patch, *others = played.reply(text).raw_calls
    assert patch == ["patch", A_PATCH]
    assert [json.loads(arguments) for _, arguments in others] == [c.arguments for c in calls[1:]]
    assert not played.allows(text.replace("+ print", "print"))


def test_every_template_shows_the_format_and_a_past_call():
    from tests.server.chat.collection import PATHS, chat_of

    tool = Tool("patch", "Edits files.", input=Lark('start: "Marker" /.+/'))
    call = ToolCall.custom("abcdefghi", "patch", "Marker of the past")
    result = Message("tool", "Done", tool_call_id=call.id)
    messages = (*QUESTION, Message("assistant", tool_calls=(call,)), result)
    for name in PATHS:
        prompt = chat_of(name).prepare(Conversation(messages, (tool,))).text
        assert all(each in prompt for each in ("Edits files.", "/.+/", "Marker of the past")), name


@pytest.mark.parametrize(
    ("grammar", "shown"),
    [
        (
            'start: "\\" LF" /LF\\/ LF/ LF? ELF\r\nELF: "a" LF\r\n%import common.LF\r\n',
            'start: "\\" LF" /LF\\/ LF/ "\\n"? ELF\r\nELF: "a" "\\n"',
        ),
        ('start: LF\nLF: "a"', 'start: LF\nLF: "a"'),
    ],
)
def test_the_model_is_shown_a_line_break_and_not_its_name(grammar, shown):
    assert input_format(Lark(grammar)).endswith(f":\n{shown}")


@pytest.mark.parametrize(
    ("text_format", "kind", "offset"),
    [
        (Lark('start: "a" b'), grammask.ConstraintError, 11),
        (Lark('start: "a" start'), grammask.Unsatisfiable, 0),
        (Regex("a("), grammask.ConstraintError, 1),
        (Regex("[a&&b]"), grammask.Unsatisfiable, 0),
    ],
)
def test_an_error_in_a_format_names_its_tool(text_format, kind, offset):
    tools = (Tool("good", input=Regex("a")), Tool("bad", input=text_format))
    turn = chat_in().prepare(Conversation(QUESTION, tools))
    with pytest.raises(kind) as caught:
        grammask.compile(turn.constraint, chat_in().vocabulary)
    assert (turn.tool_at_fault(caught.value.constraint), caught.value.location) == ("bad", offset)


def test_a_note_on_a_grammar_names_its_tool():
    played = forced("hermes", Lark('start: "<a>" /.*/ "</a>"'))
    assert [played.turn.tool_at_fault(note.constraint) for note in played.grammar.notes] == ["f"]
