import codecs
import random
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import grammask
from grammask import FreeText, Gbnf, Lazy, Limits, Pattern, Regex, Sequence, Token, Word
from tests.grammask.support import (
    CONTROL,
    EOS,
    PIECES,
    THINK,
    TINY,
    accepts,
    after,
    allowed,
    allowed_pieces,
    compiled,
    exact_walk,
    seeded,
)

BRACES = Regex(r"\{a*\}")
TAGGED = Regex(r"<t>\{a*\}")


@pytest.mark.parametrize(
    "constraint",
    [
        Lazy(BRACES, [Word("<t>")]),
        Lazy(TAGGED, [Word("<t>", include=True)]),
        Lazy(BRACES, [Pattern("<[a-t]>")]),
        Lazy(TAGGED, [Pattern("<t+>", include=True)]),
        Lazy(TAGGED, [Pattern(r"[\s\S]*?(<t>)[\s\S]*")]),
        Lazy(TAGGED, [Pattern(r"^[\s\S]*?(x??)(<t>)[\s\S]*$", full=True), Word("never")]),
    ],
)
def test_a_trigger_fires_wherever_the_tokens_are_cut(constraint):
    grammar = compiled(constraint)
    for text in ["", "plain <t", "<t>{}", "é中🦉<<t>{aa}", b"\xff\xe4\xb8<t>{a}"]:
        assert accepts(grammar, text)
    for text in ["<t>", "<t>x", "é<t>{a", "<t>{} and more", "<t> <t>{}"]:
        assert not accepts(grammar, text)


def test_only_tokens_with_an_illegal_tail_are_masked():
    matcher = after(Lazy(BRACES, [Word("<t>")]), "so <t")
    assert matcher.is_free()
    assert set(range(len(TINY))) - set(allowed(matcher)) == {PIECES.index(b">x")}
    assert matcher.advance(PIECES.index(b">{"))
    assert not matcher.is_free()
    assert allowed_pieces(matcher) == {b"a", b"aa", b"}"}


@pytest.mark.parametrize("trigger", [Word(""), Pattern("x*"), Pattern("^$", full=True)])
def test_a_trigger_that_matches_no_text_fires_at_once(trigger):
    assert allowed_pieces(compiled(Lazy(BRACES, [trigger])).matcher()) == {b"{"}


def test_a_full_pattern_matches_from_the_start_only():
    grammar = compiled(Lazy(BRACES, [Pattern(r"\s*(\{)", full=True)]))
    assert accepts(grammar, "  {a}") and accepts(grammar, "x {b") and not accepts(grammar, " {b")


def test_text_stays_free_when_no_trigger_can_fire_any_more():
    grammar = compiled(Lazy(BRACES, [Pattern("a^b"), Pattern("d", full=True)]))
    assert accepts(grammar, "é ab d") and accepts(grammar, "d{}") and not accepts(grammar, "dx")


def test_a_token_trigger_fires_on_its_id_not_its_text():
    matcher = compiled(Lazy(BRACES, [Token(THINK)])).matcher()
    assert matcher.advance_bytes(b"<think>x") and matcher.advance(CONTROL) and matcher.is_free()
    assert THINK in allowed(matcher) and matcher.advance(THINK)
    assert allowed_pieces(matcher) == {b"{"}


@pytest.mark.parametrize(
    ("grammar", "trigger", "token"),
    [
        ('root ::= <think> "a"', Token(THINK, include=True), THINK),
        ('root ::= "<think>a"', Token(THINK, include=True), THINK),
        ('root ::= <call> "a"', Token(CONTROL, include=True), CONTROL),
        ('root ::= "<call>a"', Word("<call>", include=True), CONTROL),
    ],
)
def test_an_included_token_is_the_first_constrained_one(grammar, trigger, token):
    matcher = after(Lazy(Gbnf(grammar), [trigger]), "free")
    assert token in allowed(matcher) and matcher.advance(token)
    assert allowed_pieces(matcher) == {b"a"} and EOS not in allowed(matcher)


TRIGGERS = st.lists(
    st.sampled_from(
        ["a", "b", "a*", "[ab]+?", ".", "(a)", "(b*)", "(a|ab)", "(?:(b)|a)", "é", "(.+)"]
    ),
    min_size=1,
    max_size=4,
).map("".join)


@seeded(120)
@given(TRIGGERS, st.booleans())
def test_the_constraint_starts_where_a_backtracking_engine_says(pattern, include):
    inner = "(?s)(a.*|bb.*|)!"
    grammar = compiled(Lazy(Regex(inner), [Pattern(pattern, include)]))

    def expected(text):
        for end in range(len(text) + 1):
            if match := re.search(f"(?:{pattern})\\Z", text[:end]):
                groups = [match.start(i + 1) for i, group in enumerate(match.groups()) if group]
                start = groups[0] if groups else match.start() if include else end
                return bool(re.fullmatch(inner, text[start:]))
        return True

    rng = random.Random(pattern)
    for _ in range(12):
        text = "".join(rng.choices("abé", k=rng.randrange(6))) + rng.choice(["!", "!", ""])
        assert accepts(grammar, text) == expected(text), text
    finished_characters, _ = codecs.utf_8_decode(exact_walk(grammar, rng, steps=5), "replace")
    assert expected(finished_characters)


def test_a_megabyte_of_free_text_leaves_no_trace():
    """Neither work nor memory may grow, so budgets that fit a few tokens must hold throughout."""
    constraint = Lazy(Regex("<tool_call>x"), [Pattern(r"[\s\S]*?(<tool_call>)[\s\S]*")])
    grammar = grammask.compile(constraint, TINY, Limits(mask_work=20_000, cache_bytes=1 << 20))
    matcher, kilobyte = grammar.matcher(), ("é <tool_cal <b> " * 64).encode()[:1020]
    assert matcher.advance_bytes(kilobyte)
    mask = allowed(matcher)
    assert matcher.advance_bytes(kilobyte * 1000)
    tracemalloc.start()
    assert matcher.advance_bytes(kilobyte * 20)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2000 and allowed(matcher) == mask


@pytest.mark.parametrize(
    ("triggers", "cause"),
    [
        ([], "at least one trigger"),
        ([Pattern("x(a)+")], "repeats"),
        ([Pattern("x(?!a)")], "look ahead"),
        ([Pattern(r"x\b")], "anchor"),
        ([Token(EOS)], "ends the text"),
        ([Token(10**12)], "not in the model's vocabulary"),
        ([Word("<t>", include=True)], "no trigger can fire"),
    ],
)
def test_refusals(triggers, cause):
    with pytest.raises(grammask.ConstraintError, match=cause):
        compiled(Lazy(BRACES, triggers))


def test_free_text_runs_to_its_first_marker():
    thinking = FreeText({"</t>": BRACES}, can_end=False, excludes=["bad"])
    grammar = compiled(Sequence(["<t>", thinking, FreeText()]))
    assert accepts(grammar, "<t>ba </ d</t>{a} bad </t>")
    for text in ["<t>no end", "<t>bad</t>{}", "<t></t> </t>{}"]:
        assert not accepts(grammar, text)
    for seed in range(10):
        text = exact_walk(grammar, random.Random(seed), steps=12)
        assert re.match(rb"(?s)<t>((?!</t>|bad).)*</t>\{a*\}", text)
