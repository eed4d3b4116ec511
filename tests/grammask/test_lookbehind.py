"""Lookbehind and the flag `u`, against the `regex` package and `re`."""

import json
import random
import re
from itertools import product

import pytest
import regex

import grammask
from grammask import Lazy, Pattern, Regex
from tests.grammask.support import accepts, after, allowed_pieces, compiled, exact_walk

ATOMS = ["a", "é", "-", "[aé]", ".", "", "^", r"\Z", r"\b", r"\B", r"\w", r"\W"]
GROUPS = [*["(?<={})", "(?<!{})"] * 2, "(?={})", "(?!{})", "(?:{})*", "(?:{})?", "(?:{}){{2,3}}"]
TEXTS = ["".join(chars) for length in range(5) for chars in product("aé-", repeat=length)]


def random_pattern(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(ATOMS)
    shape = rng.choice([*GROUPS, "(?:{}|{})", *["{}{}"] * 5])
    return shape.format(*(random_pattern(rng, depth - 1) for _ in range(2)))


def check_random_pattern(seed):
    """As a regex or in a schema. Returns whether it compiled."""
    rng = random.Random(seed)
    flag = rng.choice(["(?a)", "(?a)", "(?u)"])
    parts = [rng.choice([".*", ".?", ""]) + random_pattern(rng, 3) for _ in range(2)]
    pattern, in_schema = flag + "".join(parts), rng.random() < 0.3
    oracle = regex.compile(pattern)
    matches = oracle.search if in_schema else oracle.fullmatch
    expected = [text for text in TEXTS if matches(text)]
    schema = {"type": "string", "pattern": pattern, "maxLength": 4}
    try:
        grammar = compiled(schema if in_schema else Regex(pattern))
    except grammask.ConstraintError as error:
        is_empty = isinstance(error, grammask.Unsatisfiable) and not expected
        assert is_empty or "must come last" in str(error), pattern
        return False

    def takes(text):
        matcher = grammar.matcher()
        spelling = json.dumps(text, ensure_ascii=False) if in_schema else text
        return matcher.advance_bytes(spelling.encode()) and matcher.can_end()

    assert list(filter(takes, TEXTS)) == expected, pattern
    text = exact_walk(grammar, rng, steps=4).decode()
    text = json.loads(text) if in_schema else text
    # Beyond Latin-1, the oracle's `\w` is wider than that of `re`.
    assert matches(text) or (flag == "(?u)" and max(text) > "\xa9"), (pattern, text)
    return True


def test_random_patterns_agree_with_the_regex_package():
    assert sum(map(check_random_pattern, range(80))) > 35


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (r"[a-z-]+(?<!-)", ["a", "-a-b"], ["a-", "-"]),
        (r'".*?(?<!\\)"', ['"a"', r'"a\""'], [r'"a\"']),
        (r".*(?<=^a+|xyz)!", ["aaa!", "-xyz!"], ["baa!", "!"]),
        (r"(?i)[a-z ]+(?<!\bthe\b) end", ["bathe end"], ["at THE end"]),
        (r"(?u)\w+ \d", ["Zoë ٣", "中_ 1"], ["Zo€ 1", "a ²"]),
        (r"\w(?u:\w(?a:\w)[^\W\d])", ["aéaé"], ["éaaa", "aaéa", "aaa٣"]),
        (r"(?u).\b.", ["é-", "-é"], ["aé", "€-"]),
        (r".\b.", ["aé"], ["é-"]),
    ],
)
def test_syntax(pattern, matching, others):
    grammar = compiled(Regex(pattern))
    assert [text for text in matching + others if accepts(grammar, text)] == matching


@pytest.mark.parametrize("escape", [r"\w", r"\W", r"\d", r"\s"])
def test_with_the_flag_u_a_class_is_pythons(escape):
    grammar = compiled(Regex(f"(?u){escape}"))
    for char in map(chr, [*range(0x370), *range(0x370, 0xD800, 97), *range(0xE000, 0x20000, 193)]):
        assert grammar.matcher().advance_bytes(char.encode()) == bool(re.match(escape, char)), char


def test_a_lookbehind_leaves_no_dead_end():
    assert allowed_pieces(after(Regex(r"x[abc][12](?<!a.|b2)"), "x")) == {b"b", b"c"}


def test_a_long_text_adds_no_states():
    grammar = compiled(Regex(r"(?u)(?:\b\w+\b(?<!ing) ?)+"))
    matcher, kept = grammar.matcher(), []
    for _ in range(20):
        assert matcher.advance_bytes("Zoë sings in ingots ".encode())
        kept.append(grammar.kept_bytes)
    assert kept[-1] == kept[1]


@pytest.mark.parametrize("pattern", ["(?<!a)(b)", "(?<=^a*)b(a)", "a(?<!ba)", "(?<=(?<!b)a)(.)"])
def test_a_trigger_may_look_behind(pattern):
    inner = "a.*|bb"
    grammar = compiled(Lazy(Regex(inner), [Pattern(pattern)]))

    def expected(text):
        for end in range(len(text) + 1):
            if match := regex.search(f"(?:{pattern})\\Z", text[:end]):
                return bool(re.fullmatch(inner, text[match.start(1) if match.groups() else end :]))
        return True

    for text in ("".join(chars) for length in range(5) for chars in product("ab", repeat=length)):
        assert accepts(grammar, text) == expected(text), text
