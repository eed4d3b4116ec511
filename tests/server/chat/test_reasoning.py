"""The model thinks freely, then obeys."""

import pytest

import grammask
from gramserve.chat import DIALECTS, Conversation, Message, ReasoningDelta
from gramserve.chat.dialects import PastCall, write_calls
from tests.server.chat.support import QUESTION, THINKER, WEATHER, Played, chat_for, chat_in, parse

NUMBER = grammask.JsonSchema({"type": "integer"})
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
ON, OFF = {"enable_thinking": True}, {"enable_thinking": False}


@pytest.mark.parametrize(
    ("name", "kwargs", "reply"),
    [
        ("Qwen-Qwen3-0.6B", {}, "<think>\nHm.\n</think>\n\n24"),
        ("Qwen-Qwen3-0.6B", {}, "24"),
        ("Qwen-Qwen3-0.6B", OFF, "24"),
        ("Qwen3.5-4B", {}, "Hm.\n</think>\n\n24"),
        ("Qwen3.5-4B", OFF, "24"),
        ("GLM-4.7-Flash", {}, "Hm.</think>24"),
        ("GLM-4.7-Flash", OFF, "24"),
        ("MiniMax-M2", {}, "Hm.\n</think>\n\n24"),
        ("deepseek-ai-DeepSeek-V3.1", {}, "24"),
        ("deepseek-ai-DeepSeek-V3.1", {"thinking": True}, "Hm.</think>24"),
        ("poolside-Laguna-XS-2.1", {}, "\n24"),
        ("poolside-Laguna-XS-2.1", ON, "\nHm.\n</think>\n24"),
        ("google-gemma-4-31B-it", {}, "24"),
        ("google-gemma-4-31B-it", ON, "<|channel>thought\nHm.\n<channel|>24"),
        ("mistralai-Ministral-3-14B-Reasoning-2512", {}, "[THINK]Hm.[/THINK]24"),
        ("openai-gpt-oss-120b", {}, "<|channel|>final<|message|>24"),
        (
            "openai-gpt-oss-120b",
            {},
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>24",
        ),
    ],
)
@pytest.mark.parametrize("constraint", [NUMBER, None], ids=["schema", "free"])
def test_thinking_then_the_answer(name, kwargs, reply, constraint):
    played = Played(chat_for(name), template_kwargs=kwargs, constraint=constraint)
    parsed = played.reply(reply)
    assert (parsed.reasoning, parsed.content) == ("Hm." if "Hm." in reply else "", "24")
    assert played.allows(reply.replace("24", "many")) == (constraint is None)
    matcher = played.grammar.matcher()
    assert all(map(matcher.advance, played.vocabulary.encode(reply.encode())))


def test_a_constrained_reply_cannot_end_inside_thinking():
    assert not Played(chat_for("Qwen3.5-4B"), constraint=NUMBER).allows("24")
    assert not Played(chat_in("hermes", THINKER), tools=(WEATHER,)).allows("<think>" + CALL[:-1])


@pytest.mark.parametrize("dialect", [d.name for d in DIALECTS.values() if d.calls.opening])
@pytest.mark.parametrize("options", [{}, {"tool_choice": "required"}, {"constraint": NUMBER}])
def test_calls_count_in_a_thought_that_is_never_closed(dialect, options):
    form = DIALECTS[dialect].calls
    draft, call = (
        write_calls(form, [PastCall("abcdefghi", "weather", {"city": city})])
        for city in ("Bergen", "Oslo</think>")
    )
    played = Played(chat_in(dialect, THINKER), tools=(WEATHER,), **options)
    thought = f"Use {form.opening} as in {draft} No."
    reply = played.reply(f"<think>{thought}\n{call}")
    assert (reply.reasoning, reply.content) == (thought, "")
    assert reply.calls == [("weather", {"city": "Oslo</think>"})]


def test_a_call_that_is_only_thought_about_is_not_made():
    played = Played(chat_in("hermes", THINKER), tools=(WEATHER,))
    reply = played.reply(f"<think>{CALL}\n</think>\n\nNo need.")
    assert (reply.reasoning, reply.content, reply.calls) == (CALL, "No need.", [])


@pytest.mark.parametrize("blanks", [" ", "\n\n", "\r\n", " \t\n"])
@pytest.mark.parametrize("options", [{}, {"tools": (WEATHER,)}, {"constraint": NUMBER}])
def test_white_space_before_a_thought_does_not_leak_it(blanks, options):
    reply = Played(chat_in(template=THINKER), **options).reply(f"{blanks}<think>Hm.</think>\n\n24")
    assert (reply.reasoning, reply.content) == ("Hm.", "24")


def test_an_answer_that_may_hold_the_marker_is_never_taken_for_a_thought():
    played = Played(chat_in(template=THINKER), constraint=grammask.Regex(r"\s+<think>x"))
    assert not played.allows(" <think>x")
    assert played.reply("<think></think>\n\n <think>x").content == " <think>x"


@pytest.mark.parametrize("gap", ["", "\n", "\n\n"])
@pytest.mark.parametrize("constraint", [NUMBER, grammask.Choice(["24"])])
def test_line_breaks_after_a_thought_are_the_models_own(gap, constraint):
    played = Played(chat_for("Qwen3.5-4B"), constraint=constraint)
    assert played.reply(f"Hm.</think>{gap}24").content == "24"


def test_thinking_that_is_off_cannot_be_opened():
    played = Played(chat_for("Qwen-Qwen3-0.6B"), constraint=NUMBER, template_kwargs=OFF)
    assert played.turn.thinking is None
    assert not played.allows("<think></think>\n\n24")


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_a_trigger_does_not_fire_inside_thinking(tool_choice):
    played = Played(chat_in("hermes", THINKER), tools=(WEATHER,), tool_choice=tool_choice)
    reply = played.reply("<think>Use <tool_call> now</think>\n\n" + CALL)
    assert reply.reasoning == "Use <tool_call> now"
    assert (reply.content, reply.calls) == ("", [("weather", {"city": "Oslo"})])


def test_thinking_cannot_stand_in_for_part_of_the_answer():
    played = Played(chat_in(template=THINKER), constraint=grammask.Regex(r"[\s\S]{20}"))
    assert not played.allows("<think>a</think>\n\nab")
    assert played.reply("<think>a</think>\n\n" + "\n" * 20).content == "\n" * 20


def test_a_bad_constraint_is_refused_by_the_compiler_as_for_any_model():
    chat, broken = chat_in(template=THINKER), grammask.Regex("(")
    turn = chat.prepare(Conversation(QUESTION, constraint=broken))
    with pytest.raises(grammask.ConstraintError) as refusal:
        grammask.compile(turn.constraint, chat.vocabulary)
    assert refusal.value.constraint == broken


def test_a_lazy_constraint_starts_after_thinking():
    lazy = grammask.Lazy(grammask.Regex(r"\d+"), [grammask.Word("Total: ")])
    played = Played(chat_in(template=THINKER), constraint=lazy)
    assert played.reply("<think>Total: unknown</think>\n\nTotal: 4").content == "Total: 4"
    assert not played.allows("<think></think>\n\nTotal: unknown")


def test_a_message_cannot_open_thinking():
    chat = chat_in(template="{{ messages[0].content }}{# <think> #}")
    assert not chat.prepare(Conversation((Message("user", "<think>"),))).in_thinking


def test_markers_are_plain_text_to_a_model_that_does_not_think():
    assert Played(chat_in()).reply("<think>a</think>b").content == "<think>a</think>b"


def test_reasoning_streams_and_survives_a_cut():
    turn = Played(chat_for("Qwen3.5-4B")).turn
    assert turn.parser().feed("So far</th") == [ReasoningDelta("So far")]
    assert parse(turn, ["So far</th"]).reasoning == "So far</th"


def test_effort_reaches_the_template():
    def prepared(name, effort):
        return chat_for(name).prepare(Conversation(QUESTION, reasoning_effort=effort))

    assert "Reasoning: high" in prepared("openai-gpt-oss-120b", "high").text
    assert prepared("deepseek-ai-DeepSeek-V3.1", "low").in_thinking
    assert prepared("Qwen3.5-4B", "none").thinking is None


@pytest.mark.parametrize(
    ("options", "budget"),
    [
        ({}, None),
        ({"thinking_budget": 50}, 50),
        ({"reasoning_effort": "none"}, 0),
        ({"template_kwargs": OFF}, 0),
    ],
)
def test_the_budget_also_stops_a_model_that_always_thinks(options, budget):
    conversation = Conversation(QUESTION, **options)
    assert chat_for("MiniMax-M2").prepare(conversation).in_thinking
    assert conversation.thinking_limit == budget
