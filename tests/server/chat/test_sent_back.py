"""Prefills, past calls and odd names, in real templates."""

import json
from dataclasses import replace

import pytest

import grammask
from gramserve.chat import Conversation, Message, Tool, ToolCall, truncated
from gramserve.chat.dialects import DIALECTS, PastCall, write_calls
from gramserve.chat.replay import past_arguments
from tests.server.chat.support import (
    QUESTION,
    TEMPLATES,
    WEATHER,
    Played,
    chat_for,
    chat_in,
    parse,
    tokenizer_for,
)

ARGUMENTS = {
    "": {},
    "null": {},
    "[]": {},
    '"{}"': {},
    '{"ci': {},
    '{"city": "Par': {"city": "Par"},
    '{"a": [1, {"b": tr': {"a": [1, {}]},
    json.dumps('{"city": "Paris"}'): {"city": "Paris"},
    json.dumps('{"city": "Paris"}')[:-5]: {"city": "Pari"},
    '{"\\udc00": "\\ud83c \\ud83c\\udf89 \\\\ud83c \ud83c"}': {
        "\ufffd": "\ufffd 🎉 \\ud83c \ufffd"
    },
    '{"a": "x\\ud83c': {"a": "x\ufffd"},
    "[1]": {"input": "[1]"},
    "Paris": {"input": "Paris"},
    "0": {"input": "0"},
}
ODD_NAMES = ("Set Lamp", "Set_Lamp", "house.lamp", 'a"b\\<c>(d)\n', "灯:1")


def prefilled(content, reasoning=""):
    return (*QUESTION, Message("assistant", content, reasoning))


def round_of(number, name="weather", arguments="{}"):
    call = ToolCall(f"call{number:05}", name, arguments)
    return Message("assistant", tool_calls=(call,)), Message("tool", "ok", tool_call_id=call.id)


def test_past_arguments_give_as_much_as_there_is():
    assert {text: past_arguments(text) for text in ARGUMENTS} == ARGUMENTS


@pytest.mark.parametrize("name", TEMPLATES)
def test_whatever_was_returned_can_be_sent_back(name):
    rounds = [round_of(i, "Set Lamp", text) for i, text in enumerate(ARGUMENTS)]
    messages = (Message("user", "Party \ud83c"), *(each for pair in rounds for each in pair))
    turn = chat_for(name).prepare(Conversation(messages, (WEATHER,)))
    assert turn.tokens and "Party \ufffd" in turn.text
    assert turn.text.count("Set_Lamp") >= len(ARGUMENTS)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_calls_have_the_callers_own_names(dialect):
    chat = chat_in(dialect)
    tools = tuple(map(Tool, ODD_NAMES))
    played = Played(chat, tools=tools, tool_choice="required", allowed_tools=ODD_NAMES)
    seen = ("Set_Lamp_2", "Set_Lamp", "house.lamp", "a_b__c__d__", "灯:1")
    for name, alias in zip(ODD_NAMES, seen, strict=True):
        assert alias in played.turn.text
        text = write_calls(chat.dialect.calls, [PastCall("abcdefghi", alias, {})])
        assert played.reply(text).calls == [(name, {})]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_prefill_ends_the_prompt_as_text(name):
    chat, end = chat_for(name), TEMPLATES[name][1]
    begun = f"<think>{end} One,\n"
    played = Played(chat, prefilled(begun), continues=True, constraint=grammask.Regex(r"(?s).+\d"))
    turn = played.turn
    assert turn.text.endswith(begun) and turn.thinking is None
    assert played.allows(begun + "2") and not played.allows(begun)
    assert parse(turn, ["2"]).content == "2"

    plain = chat.prepare(Conversation(prefilled("One,"), continues=True))
    special = set(tokenizer_for(name).special_tokens.values())
    assert [t for t in turn.tokens if t in special] == [t for t in plain.tokens if t in special]


@pytest.mark.parametrize(
    ("name", "content", "reasoning", "ending"),
    [
        ("Qwen-Qwen3-0.6B", "One", "", "assistant\n<think>\n\n</think>\n\nOne"),
        ("Qwen-Qwen3-0.6B", "One", "Hm.", "assistant\n<think>\nHm.\n</think>\n\nOne"),
        ("Qwen3.5-4B", "One", "Hm.", "assistant\n<think>\nHm.\n</think>\n\nOne"),
        ("Qwen3.5-4B", "", "Hm.", "assistant\n<think>\nHm."),
        ("MiniMax-M2", "One", "", "ai\n<think>\n\n</think>\n\nOne"),
        ("google-gemma-4-31B-it", "", "Hm.", "model\n<|channel>thought\nHm."),
        ("openai-gpt-oss-120b", "One", "", "<|start|>assistant<|channel|>final<|message|>One"),
    ],
)
def test_a_prefill_follows_the_thought(name, content, reasoning, ending):
    turn = chat_for(name).prepare(Conversation(prefilled(content, reasoning), continues=True))
    assert turn.text.endswith(ending)
    reply = parse(turn, [" more"])
    assert (reply.content, reply.reasoning) == ((" more", "") if content else ("", " more"))


def test_a_call_may_follow_a_prefill_or_begin_in_it():
    call = write_calls(DIALECTS["hermes"].calls, [PastCall("", "weather", {"city": "Oslo"})])
    whole = f"I will look.\n{call}"
    for cut in range(len("I will look."), len(whole) + 1):
        conversation = Conversation(prefilled(whole[:cut]), (WEATHER,), continues=True)
        reply = parse(chat_in("hermes").prepare(conversation), whole[cut:])
        assert (reply.content, reply.calls) == ("", [("weather", {"city": "Oslo"})])


def test_truncation_keeps_the_most_that_fits_in_few_tries():
    system, question = Message("system", "Be brief."), Message("user", "Last")
    turns = [(Message("user", f"q{i}"), *round_of(i), Message("assistant", "a")) for i in range(99)]
    earlier = [message for turn in turns for message in turn]
    rounds = [message for i in range(3) for message in round_of(i)]
    whole = Conversation((system, *earlier[:4], system, *earlier[4:], question, *rounds))

    def kept(most, conversation=whole):
        tries = []
        shorter = truncated(conversation, lambda c: tries.append(c) or len(c.messages) <= most)
        assert len(tries) <= 8
        return list(shorter.messages)

    assert kept(999) == list(whole.messages)
    assert kept(9 + 11) == [system, system, *earlier[-8:], question, *rounds]
    assert kept(8) == [system, system, question, *rounds[2:]]
    assert kept(0) == [system, system, question, *rounds[4:]]
    begun = replace(whole, messages=(*whole.messages, Message("assistant", "So")), continues=True)
    assert kept(0, begun)[2:-1] == [question, *rounds[4:]]

    call, result = round_of(0)
    interrupted = Conversation((*QUESTION, call, Message("user", "Hurry"), result, question))
    assert kept(4, interrupted) == [question]
