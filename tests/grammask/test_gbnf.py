import json
import random
import re

import pytest

import grammask
from grammask import Gbnf
from tests.grammask.support import (
    CONTROL,
    EOS,
    THINK,
    accepts,
    after,
    allowed,
    compiled,
    exact_walk,
)

JSON = r"""
# Recursion on the stack, and lexemes that end inside tokens.
root   ::= value
value  ::= object | array | string | number | "true" | "null"
object ::= "{" gap (string ":" gap value ("," gap string ":" gap value)*)? "}"
array  ::= "[" gap (
    value ("," gap value){0,3}   # a comment inside parentheses
)? "]"
string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\n])* "\""
number ::= "-"? ("0" | [1-9] [0-9]{0,5})
gap    ::= | " " gap
"""
SQL = """\
root   ::= "SELECT " column (", " column){0,2} " FROM users WHERE " test ";"
test   ::= column " " ("=" | "<" | ">") " " value
column ::= "name" | "city" | [a-z]+
value  ::= [0-9]{1,3} | "'" [A-Za-z ]{1,20} "'"
"""


@pytest.mark.parametrize("seed", range(15))
def test_walks_through_a_json_grammar_end_in_json(seed):
    text = exact_walk(compiled(Gbnf(JSON)), random.Random(seed))
    assert json.loads(b"[%s]" % text) == [json.loads(text)]


@pytest.mark.parametrize(
    ("grammar", "derived", "others"),
    [
        (JSON, ['{"a": [1,  {"b":null}]}', "[]"], ["[1,2,3,4,5]", '{"a"}', "01"]),
        ('root ::= "(" root ")" root | ', ["", "(()())()"], ["(", "())"]),
        (r'root ::= "\x41\u00e9\U0001F989\t\[\-" [\]a-c-] [^\n] .', ["Aé🦉\t[--é\n"], ["A"]),
        ('root ::= "ab"{2} "c"{1,} "d"?+', ["ababc", "ababccdd"], ["abbc", "abab"]),
        ('root ::= my_rule-2\nmy_rule-2 ::= "a"', ["a"], [""]),
        ('root ::= "a"{0,3000}', ["a" * 3000], ["a" * 3001]),
        ('root ::=\n  "a" |\n  "b"\r\nunused ::= "c"\r\n', ["a", "b"], ["c"]),
        ('\ufeffroot ::= "a"\nroot ::= "b"', ["b"], ["a"]),
        ('root ::= "a" | "b" loop\nloop ::= "c" loop', ["a"], ["b", "bc"]),
        ('root ::= "a"? root "+" | "x"', ["x", "x++", "aax++"], ["aax+", "+"]),
        ('root ::= (item | "")* "!"\nitem ::= "[" root "]"', ["!", "[[!]!][!]!"], ["[]!"]),
    ],
)
def test_syntax(grammar, derived, others):
    grammar = compiled(Gbnf(grammar))
    assert [text for text in derived + others if accepts(grammar, text)] == derived


def test_a_rule_that_never_ends_is_not_offered():
    matcher = compiled(Gbnf('root ::= "x" | "y" loop\nloop ::= "c" loop')).matcher()
    assert allowed(matcher) == [ord("x")]


def test_token_literals_match_by_id_and_no_longer_as_text():
    matcher = compiled(Gbnf(f"root ::= <think> !<[{CONTROL}]>* <call> .*")).matcher()
    assert allowed(matcher) == matcher.forced_tokens() == [THINK]
    assert matcher.advance(THINK)
    assert allowed(matcher) == list(range(EOS))
    assert matcher.closing_tokens() == [CONTROL]
    assert matcher.advance(0xFF) and matcher.advance(CONTROL)
    assert THINK not in allowed(matcher) and EOS in allowed(matcher)
    assert matcher.advance_bytes(b"<think>")


def test_a_token_literal_matches_only_at_a_token_boundary():
    assert allowed(after(Gbnf('root ::= "a" <[98,100-101]>'), "")) == [97, THINK - 1]
    assert allowed(after(Gbnf('root ::= "a" <[98,100-101]>'), "a")) == [98, 100, 101]


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('root ::= "a"\r\nb ::= "é" missing', "line 2, column 11: the rule missing is not defined"),
        ('start ::= "a"', "line 1, column 1: there is no rule named root"),
        ('root ::= "a"\n  | "b"', "line 2, column 3: .* must end with"),
        ('root = "a"', "line 1, column 6: expected ::="),
        ('root ::= "a', 'line 1, column 10: this " is never closed'),
        ('root ::= ("a"', r"line 1, column 10: this \( is never closed"),
        ('root ::= ("a", "b")', r"line 1, column 14: expected \)"),
        ('root ::= "a")', r"line 1, column 13: this \) closes nothing"),
        ("root ::= [a-", r"line 1, column 10: this \[ is never closed"),
        ('root ::= (\n  "a |\n  ","\n)', 'line 2, column 3: this " is not closed on its line'),
        ("root ::= [a b\r\nb ::= [c] b", r"line 1, column 10: this \[ is not closed on its line"),
        ('root ::= "a" | # more\n\n  b ::= "b"', r"line 1, column 14: nothing follows this \|"),
        ('root ::=\nb ::= "b"', "line 1, column 6: nothing follows this ::="),
        ('root ::= "two\nlines" missing', "line 2, column 8: the rule missing is not defined"),
        ('root ::= "two\nlines"\nb ::= *', "line 3, column 7: nothing to repeat"),
        (r'root ::= "\d"', r"line 1, column 11: unknown or incomplete escape \\d"),
        ('start: "a"', "line 1, column 6: expected ::=; this looks like Lark"),
        ('?start: "a"', "line 1, column 1: .*looks like Lark"),
        ("root ::= *", "line 1, column 10: nothing to repeat"),
        ('root ::= "a"{3,1}', "line 1, column 13: .*below its minimum"),
        ("root ::= <nope>", "line 1, column 10: <nope> is not one token"),
        ("root ::= <[99999]>", "line 1, column 10: 99999 is not among"),
        (f"root ::= <[{EOS}]>", "end-of-text"),
        ('root ::= "a" root', "no text derives"),
    ],
)
def test_errors_give_line_and_column(grammar, message):
    with pytest.raises(grammask.ConstraintError, match=message):
        compiled(Gbnf(grammar))


@pytest.mark.parametrize("grammar", [JSON, SQL], ids=["JSON", "SQL"])
def test_a_missing_closer_is_reported_on_the_line_of_its_opener(grammar):
    pairs, groups = [], []
    for part in re.finditer(r'"(\\.|[^"])*"|\[(\\.|[^]])*\]|[()]', grammar):
        if part[0] == "(":
            groups.append(part.start())
        elif part[0] == ")":  # an inner group takes the next closer, so the outermost goes without
            pairs.append((groups[0], part.start()))
            groups.pop()
        else:
            pairs.append((part.start(), part.end() - 1))
    assert len(pairs) > 15
    for opener, closer in pairs:
        try:
            compiled(Gbnf(grammar[:closer] + grammar[closer + 1 :]))
        except grammask.ConstraintError as error:
            assert grammar.count("\n", 0, error.location) == grammar.count("\n", 0, opener)
        else:
            assert grammar[closer] == "]"  # it has joined the next class on its line
