import random
import re
from itertools import product

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import grammask
from grammask import Choice, Regex
from tests.grammask.support import (
    EOS,
    PIECES,
    accepts,
    after,
    allowed,
    allowed_pieces,
    compiled,
    exact_walk,
    seeded,
    vocabulary,
)
from tests.walks import allowed_tokens, walk

REPEATS = st.sampled_from(["*", "+", "?", "{2}", "{1,3}", "{2,}", "*?", "{,2}?"])


def patterns(atoms, groups, repeats, max_leaves):
    return st.recursive(
        atoms,
        lambda inner: st.one_of(
            st.builds("{}{}".format, inner, inner),
            st.builds("(?:{}|{})".format, inner, inner),
            st.builds("(?:{}){}".format, inner, repeats),
            st.builds(str.format, st.sampled_from(groups), inner),
        ),
        max_leaves=max_leaves,
    )


# The oracles backtrack, so long texts get no repeat inside a repeat, and nested ones short texts.
ATOMS = st.sampled_from(["a", "ab", "-", r"\d", r"\w", r"\W", "[a-c1]", "[^a]", ".", "é", "🦉"])
PLAIN = patterns(ATOMS | st.builds("(?:{}){}".format, ATOMS, REPEATS), ["({})"], st.just("?"), 5)
ASSERTING = patterns(
    st.sampled_from(
        ["a", "b", r"\n", "[ab]", ".", "", "^", r"\Z", r"\b", r"\B", "(?m:^)", "(?m:$)"]
    ),
    ["(?={})", "(?!{})", "({})"],
    REPEATS,
    7,
)


@pytest.mark.parametrize("name", ["tiny", "llama-bpe", "llama-spm"])
@seeded(25)
@given(pattern=PLAIN)
def test_masks_agree_with_partial_matching(name, pattern):
    rng = random.Random(pattern)
    tokens = vocabulary(name)
    oracle = regex.compile(pattern, regex.ASCII)
    matcher, text = compiled(Regex(pattern), tokens).matcher(), ""
    for _ in range(4):
        mask = allowed_tokens(matcher, tokens)
        taken = np.flatnonzero(mask).tolist()
        sample = [*rng.choices(taken, k=150), *rng.choices(range(len(tokens)), k=300)]
        texts = {token: tokens.pieces[token].decode(errors="replace") for token in sample}
        whole = {
            token: piece
            for token, piece in texts.items()
            if 0 < len(piece) < 9 and "\ufffd" not in piece
        }
        for token, piece in whole.items():
            assert mask[token] == bool(oracle.fullmatch(text + piece, partial=True)), (text, piece)
        assert all(mask[eos] == bool(oracle.fullmatch(text)) for eos in tokens.eos_ids)
        if not (options := [token for token in whole if mask[token]]):
            break
        token = rng.choice(options)
        assert matcher.advance(token)
        text += whole[token]


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm"])
@seeded(30)
@given(pattern=PLAIN)
def test_walks_end_in_a_match(name, pattern):
    tokens = vocabulary(name)
    text = walk(compiled(Regex(pattern), tokens), tokens, random.Random(pattern), steps=6)
    assert re.fullmatch(pattern, text.decode(), re.ASCII)


@seeded(250)
@given(pattern=ASSERTING)
def test_assertions_agree_with_full_matching(pattern):
    oracle = regex.compile(pattern, regex.ASCII)
    texts = ["".join(chars) for length in range(5) for chars in product("ab\n", repeat=length)]
    expected = [text for text in texts if oracle.fullmatch(text)]
    try:
        grammar = compiled(Regex(pattern))
    except grammask.Unsatisfiable:
        assert not expected
        return
    matchers = {text: grammar.matcher() for text in texts}
    assert expected == [
        t for t, m in matchers.items() if m.advance_bytes(t.encode()) and m.can_end()
    ]
    assert oracle.fullmatch(exact_walk(grammar, random.Random(pattern), steps=5).decode())


def test_masks_are_exact():
    matcher = after(Regex(r"\d{4}-\d{2}"), "2024")
    assert allowed_pieces(matcher) == {b"-", b"-0"}
    assert EOS not in allowed(matcher)
    assert matcher.advance_bytes(b"-01")
    assert allowed(matcher) == [EOS]


@pytest.mark.parametrize("written", [0, 5, 11, 12, 13, 18, 19, 20, 29, 30, 31, 32, 38, 39, 40])
def test_masks_are_exact_as_the_ends_of_a_long_repeat_come_near(written):
    pattern, text = "[ab]{20,40}c?", "a" * written
    expected = {
        p
        for p in PIECES
        if p and regex.fullmatch(pattern.encode(), text.encode() + p, partial=True)
    }
    assert allowed_pieces(after(Regex(pattern), text)) == expected


def test_a_lookahead_leaves_no_dead_end():
    assert allowed_pieces(after(Regex(r"(?!.*b)(a|c)(b|c)|ad(?=x)"), "a")) == {b"c"}


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (r"(?!foo)[a-z]+", ["fo", "bfoo"], ["foo", "food", "ab1"]),
        (r"\d\w", ["1_"], ["١a", "1é"]),
        (r"\p{Lu}\p{Script=Greek}\P{L}\pN", ["Éλ-٣"], ["éλ-3", "Éa-3", "Éλb3"]),
        (r"\u00e9\u{1F989}\ud83e\udd89\x41\U0001F989\N{BULLET}\101\cJ", ["é🦉🦉A🦉•A\n"], [""]),
        (r"(?<js>a)(?P<py>b)(?#note)+", ["ab", "abb"], ["a"]),
        (r"(?i)é[a-c][^x]", ["ÉBy"], ["éaX"]),
        (r"a(?i:b)c(?i)d(?-i:e)", ["aBcDe"], ["Abcde", "abCde", "abcdE"]),
        ("(?x) a b  # comment\n [ ] \\  c +", ["ab  cc"], ["a b  c"]),
        (r".(?s:.)", ["\r\n"], ["\n\n"]),
        (r"^a$|\Ab\Z", ["a", "b"], ["a\n"]),
        (r"a{2,3}?b{,1}c{x}", ["aac{x}", "aaabc{x}"], ["ac{x}", "aabbc{x}"]),
        (r"[]a][^]a]", ["]b"], ["a]"]),
        (r"[^]x", ["\nx"], ["x"]),
        (r"[\w-.][\b][a-]", ["-\b-", ".\ba"], [",\ba"]),
        (r"\s\S", ["\xa0x"], ["x\xa0"]),
    ],
)
def test_syntax(pattern, matching, others):
    grammar = compiled(Regex(pattern))
    assert [text for text in matching + others if accepts(grammar, text)] == matching


@pytest.mark.parametrize(
    ("pattern", "offset", "cause"),
    [
        (r"(a)\1", 3, "backreference"),
        (r"é(?<n>a)\k<n>", 9, "backreference"),
        (r"(?P<n>a)(?P=n)", 8, "backreference"),
        (r"a(?<=(?=ab)a)b", 1, "must come last"),
        (r"(?>a)", 0, "atomic"),
        (r"a*+", 2, "possessive"),
        (r"(a)(?(1)b)", 3, "conditional"),
        (r"[[:alpha:]]", 1, "POSIX"),
        (r"a\p{Nope}", 1, "property"),
        (r"a\q", 1, "escape"),
        (r"ab(c", 2, "never closed"),
        (r"a[b", 1, "never closed"),
        (r"a)", 1, "closes nothing"),
        (r"a**", 2, "nothing to repeat"),
        (r"a{3,1}", 1, "below its minimum"),
        (r"[z-a]", 1, "backwards"),
        (r"[^]*[a]", 2, "differently"),
        ("a\\", 1, "backslash"),
        ("a[b-", 1, "never closed"),
        ("(?x) (a\n (b)\n c", 5, "never closed"),
        (r"[a-z+ ([0-9]+)", 0, "not closed before"),
        (r"x([a-z+) [0-9]+", 2, "not closed before"),
        (r"[(\[]a)", 6, "closes nothing"),
        ("a\ud800", 1, "surrogate"),
    ],
)
def test_refusals_give_the_byte_offset(pattern, offset, cause):
    with pytest.raises(grammask.ConstraintError, match=cause) as refusal:
        compiled(Regex(pattern))
    assert refusal.value.location == offset


@pytest.mark.parametrize("constraint", [Regex("a(?=b)"), Regex("[]"), Regex("a^b"), Choice([])])
def test_what_nothing_matches_is_refused(constraint):
    with pytest.raises(grammask.Unsatisfiable):
        compiled(constraint)


def test_choices_are_literal_text():
    grammar = compiled(Choice(["a.c", "a", "", "é|b"]))
    texts = ["a.c", "a", "", "é|b", "abc", "a.", "é", "b"]
    assert [text for text in texts if accepts(grammar, text)] == texts[:4]


def test_only_well_formed_utf8_is_allowed():
    grammar = compiled(Regex("(?s).*"))
    for broken in [b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4\xb8"]:
        assert not accepts(grammar, broken)
