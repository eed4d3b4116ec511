"""Whole characters, stop strings and thinking."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grammask import FreeText, JsonSchema, Regex
from gramserve.engine import Thinking
from gramserve.engine.text import ReplyText, ThinkingTracker

THINK = Thinking("<think>", "</think>")
texts = st.text("ab é🙂", max_size=12)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(["", "<think>ab é</think> "]), texts, st.lists(texts, max_size=3), st.data())
def test_the_cut_does_not_depend_on_the_tokens(thought, answer, stops, data):
    stops = [stop[:3] for stop in stops if stop]
    answer = answer.lstrip() if thought else answer
    found = [(answer.find(stop) + len(stop), answer.find(stop)) for stop in stops if stop in answer]
    expected = thought + (answer[: min(found)[1]] if found else answer)

    text = ReplyText(tuple(stops), ThinkingTracker(THINK))
    rest, sent = (thought + answer).encode(), ""
    while rest and text.stop_string is None:
        count = data.draw(st.integers(1, 5))
        text.add(rest[:count], None, None)
        rest, sent = rest[count:], sent + text.take()[0]
    text.end()
    assert sent + text.take()[0] == expected


def test_characters_are_whole_and_keep_their_tokens(start):
    rig = start("a🙂b")
    deltas = rig.run(logprobs=0).deltas
    assert [(delta.text, len(delta.tokens)) for delta in deltas] == [("a", 1), ("🙂", 4), ("b", 1)]
    assert rig.run(max_tokens=3).outcome == ("a", "length")


def test_a_stop_string_takes_its_tokens_with_it(start):
    result = start("one two three").run(stop=("wo th",), logprobs=0)
    assert result.outcome == ("one t", "stop")
    assert result.finish.stop_string == "wo th"
    assert [token.piece for token in result.tokens] == [b"one", b" two"]


def test_an_unfinished_stop_string_is_released(start):
    assert start("one two").run(stop=("two three", "")).outcome == ("one two", "stop")


def test_a_stop_string_waits_until_the_constraint_is_satisfied(start):
    assert start("a,b,c,d").run(Regex(r"\w(,\w){2,}"), stop=(",",)).outcome == ("a,b,c", "stop")
    assert start('["}"]').run(JsonSchema({"type": "array"}), stop=("}", "]")).text == '["}"]'


def test_a_stop_string_is_judged_inside_a_token(start):
    assert start("Hello").run(Regex("[Helo]{3,}"), stop=("l",)).text == "Hel"


def test_a_stop_string_that_is_held_back_is_judged_once(start, monkeypatch):
    verdicts, judge = [], ReplyText._whole_before
    monkeypatch.setattr(ReplyText, "_whole_before", lambda *at: verdicts.append(at) or judge(*at))
    result = start("~" * 200).run(Regex("~{200}"), stop=("~" * 150 + "!", "~~"))
    assert result.outcome == ("~" * 200, "stop")
    assert len(verdicts) == 199


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_stop_strings_spare_thinking(start, opening):
    thinking = Thinking("<think>", "</think>", already_open=not opening)
    rig = start(f"{opening}one\ntwo</think>\n\nthe answer\nmore")
    result = rig.run(stop=("\n", "think", "two"), thinking=thinking)
    assert result.text == f"{opening}one\ntwo</think>\n\nthe answer"


@pytest.mark.parametrize(("budget", "thought"), [(0, ""), (1, "x\n"), (2, "x\n"), (3, "x\nz\n")])
def test_a_cut_thought_ends_its_line_first(start, budget, thought):
    def script(prompt, reply):
        closed = reply.partition("</think>")
        return closed[0] + "</think>yes" if closed[1] else "<think>x\n" + "z" * 50

    thinking = Thinking("<think>", "</think>", budget=budget, closes_on_new_line=True)
    result = start(script, user_defined=("<think>", "</think>")).run(thinking=thinking)
    assert result.text == f"<think>{thought}</think>yes"


def test_a_marker_later_in_the_reply_is_text(start):
    thinking = Thinking("<think>", "</think>", budget=0)
    assert start("a<think>b;c").run(stop=(";",), thinking=thinking).text == "a<think>b"


@pytest.mark.parametrize("constraint", [None, FreeText(until={"</think>": Regex("[a-z]+")})])
@pytest.mark.parametrize(("budget", "thought"), [(0, ""), (2, "xy"), (3, "xy🙂")])
def test_a_spent_budget_forces_the_closing_marker(start, constraint, budget, thought):
    def script(prompt, reply):
        closed = reply.partition("</think>")
        return closed[0] + "</think>yes" if closed[1] else "<think>xy🙂" + "z" * 50

    rig = start(script, user_defined=("<think>", "</think>"))
    result = rig.run(constraint, thinking=Thinking("<think>", "</think>", budget=budget))
    assert result.outcome == (f"<think>{thought}</think>yes", "stop")
