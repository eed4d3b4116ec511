"""A regex or a grammar inside a quoted or tagged string, and Rust's syntax for the regex."""

import json
import random

import pytest
import regex

import grammask
from grammask import FreeText, Lark, Regex, StringArgument, Tagged
from tests.grammask.support import accepts, compiled, exact_walk, spelled
from tests.grammask.test_lark import oracle, parses, texts_over

# In each, a tag can be spread over several terminals, rules or rounds.
GRAMMARS = [
    'start: ("a" | "b" | "c")*',
    'start: "a" start "b" | "b" start "a" | "c"?',
    'start: item ~ 2..3\nitem: /a+/ | "b" | "c" "a"',
    'start: start "b" start | /a{1,40}/\n%ignore "c"',
]


@pytest.mark.parametrize("tag", ["ab", "aba"])
@pytest.mark.parametrize("grammar", GRAMMARS)
def test_between_tags_exactly_the_texts_that_hold_no_tag_are_left(grammar, tag):
    ours = compiled(StringArgument("k", Lark(grammar), notation=Tagged("<", ">", tag)))
    parser = oracle(grammar)

    def is_valid(closed):
        text = closed.partition(tag)[0]
        return text + tag == closed and parses(parser, text)

    for text in texts_over("abc", 4):
        matcher = ours.matcher()
        if matcher.advance_bytes(f"<k>{text}".encode()):
            assert is_valid(text + spelled(matcher.closing_tokens()).decode()), text
        matcher = ours.matcher()
        is_taken = matcher.advance_bytes(f"<k>{text}{tag}".encode()) and matcher.can_end()
        assert is_taken == is_valid(text + tag), text


@pytest.mark.parametrize("most", [60, 1_000_000])
def test_a_count_is_kept_and_not_unrolled_between_tags(most):
    grammar = Lark(f"start: /.{{2,{most}}}/")
    ours = compiled(StringArgument("k", grammar, notation=Tagged("<", ">", "</t>")))
    for length in (1, 2, 60, 61):
        matcher = ours.matcher()
        is_taken = matcher.advance_bytes(b"<k>" + b"<" * length + b"</t>")
        assert is_taken == (2 <= length <= most)


def test_in_json_the_grammar_sees_the_text_and_not_its_escapes():
    grammar = r'start: "\"" start "\\" | /[é\n🦉]{1,3}/'
    ours = compiled(StringArgument("k", Lark(grammar)))
    for ensure_ascii in (True, False):
        assert accepts(ours, json.dumps({"k": '""é\n🦉\\\\'}, ensure_ascii=ensure_ascii))
    assert not any(accepts(ours, text) for text in ['{"k": "\n"}', r'{"k": "\"é"}', "{}"])
    for seed in range(3):
        assert parses(oracle(grammar), json.loads(exact_walk(ours, random.Random(seed), 20))["k"])


@pytest.mark.parametrize("text", [Lark('start: /a+/ "</" "t>"'), Regex("a+</t>")])
def test_a_text_that_always_holds_the_tag_is_refused(text):
    with pytest.raises(grammask.Unsatisfiable, match="holds a tag"):
        compiled(StringArgument("k", text, notation=Tagged("<", ">", "</t>")))


def test_no_option_of_free_text_is_dropped():
    with pytest.raises(grammask.ConstraintError, match="no options"):
        compiled(StringArgument("k", FreeText(excludes=["a"])))


@pytest.mark.parametrize(
    "pattern",
    [
        *(
            r"\p{Nd}",
            r"\W",
            r"[^\s]",
            r".\b.?",
            r"[[:xdigit:][:punct:]]",
            r"[[:^ascii:]]",
            r"[]a-]",
        ),
        *(r"[a-y&&xyz]", r"[a-y--[aeiou]]", r"[^a-g~~b-z]", r"[x[^\w]]", r"(?i)[a-c&&[^B]]"),
    ],
)
def test_rusts_classes_are_those_of_unicodes_standard(pattern):
    """The `regex` package implements that too. Its POSIX classes are not ASCII's, as Rust's are."""
    ours = compiled(Regex(pattern, syntax="rust"))
    theirs = regex.compile(pattern, regex.V1 | regex.ASCII * ("[:" in pattern))
    for char in "abBgxz0_-&~[]: \n\x1c\x85é½٣\u0301":
        matcher = ours.matcher()
        is_taken = matcher.advance_bytes(char.encode()) and matcher.can_end()
        assert is_taken == bool(theirs.fullmatch(char)), char


@pytest.mark.parametrize(
    ("pattern", "written", "note_at"),
    [
        (r"a?\d", "7", 2),
        (r"[\da]", "7a", 0),
        (r"[^\D]", "7", 0),
        (r"[\w&&\d]", "7", 0),
        (r"\D", "a", None),
        (r"[^\d]", "a", None),
        (r"[\w--\d]", "a", None),
        (r"[\w~~\d]", "a", None),
        (r"(?!(\d))\w", "a", None),
        (r"\w(?<!\d)", "a", None),
        (r"[\d--0-9]", "٣", None),
        (r"[\d\w]", "7٣a", None),
    ],
)
def test_rusts_digits_are_written_in_ascii_and_a_negation_gains_none(pattern, written, note_at):
    ours = compiled(Regex(pattern, syntax="rust"))
    assert "".join(char for char in "7٣a" if accepts(ours, char)) == written
    assert all(regex.fullmatch(pattern, char, regex.V1) for char in written)
    assert [note.location for note in ours.notes] == [note_at] * (note_at is not None)


@pytest.mark.parametrize("pattern", [r"\<a", r"\b{start}a", "a{1, 2}", "[a[b]", r"[a-\d]", "[]"])
def test_what_rust_reads_in_another_way_is_refused(pattern):
    with pytest.raises(grammask.ConstraintError):
        compiled(Regex(pattern, syntax="rust"))
