"""Stop tokens, and replies that the prompt has begun."""

import pytest

from grammask import Regex
from gramserve.engine import Thinking
from gramserve.errors import JobError

OPEN_THOUGHT = Thinking("<think>", "</think>", already_open=True)


@pytest.mark.parametrize(
    ("script", "pattern", "thinking", "text"),
    [
        ("one, two", None, None, "one"),
        ("1,2,3,4", r"\d,\d(,\d)*", None, "1,2"),  # not until the text is valid
        ("12,3", r"\d+", None, "12"),  # though the constraint has no place for it
        ("a, b</think>one, two", None, OPEN_THOUGHT, "a, b</think>one"),
    ],
)
def test_a_stop_token_counts_where_a_stop_string_would(start, script, pattern, thinking, text):
    rig = start(script)
    result = rig.run(
        pattern and Regex(pattern), stop_tokens=frozenset({rig.ids[b","]}), thinking=thinking
    )
    assert result.outcome == (text, "stop")


def test_a_control_token_may_end_a_constrained_reply(start):
    rig = start(lambda _, reply: {"<|im_start|>": 0.9, "1": 0.1})
    stop = frozenset({rig.ids[b"<|im_start|>"]})
    assert rig.run(Regex("1{2,9}"), stop_tokens=stop).outcome == ("11", "stop")


def test_the_constraint_covers_the_prefill(start):
    rig = start("cd")
    assert rig.run(Regex("abcd|cd!"), prefill="ab").outcome == ("cd", "stop")
    assert rig.run(Regex("ab"), prefill="ab").outcome == ("", "stop")
    closed = rig.run(Regex("a{9}(cd)+!"), prefill="a" * 9, max_tokens=3, on_limit="close")
    assert closed.text == "cd!"
    with pytest.raises(JobError, match="'x' at character 2"):
        rig.submit(Regex("abcd"), prefill="abx")


@pytest.mark.parametrize("pattern", [None, "is ?(red|blue)!?"])
def test_the_first_token_brings_the_space_that_is_owed(start, pattern):
    rig = start(lambda _, reply: {"<|im_end|>": 1} if reply else {"blue": 0.9, " red": 0.1})
    result = rig.run(pattern and Regex(pattern), prefill="is ", owes_space=True, stop=(" r",))
    assert result.outcome == ("red", "stop")
