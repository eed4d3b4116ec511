"""Long texts under constraints that count: exact masks, and work and memory that stay flat."""

import itertools
import json
import random
import re
from functools import cache

import numpy as np
import pytest

import grammask
from grammask import JsonSchema, Limits, Regex, TooComplex, limits
from grammask.automata import counted
from tests.grammask.support import TINY, after, allowed, longest_first, spelled
from tests.walks import allowed_tokens

LONGEST = 9
SHORT_PIECES = [
    *(bytes([byte]) for byte in range(256)),
    *(bytes(pair) for pair in itertools.product(b'ab "', repeat=2)),
    b"",
]
SHORT = grammask.Vocabulary(SHORT_PIECES, [len(SHORT_PIECES) - 1])
"""Its tokens are so short that a limit of a few characters is far off."""


@cache
def small_texts():
    lengths = range(LONGEST + 1)
    return ["".join(text) for n in lengths for text in itertools.product("ab ", repeat=n)]


@pytest.fixture(params=["listed", "searched"])
def small_counts_are_large(request, monkeypatch):
    monkeypatch.setattr(counted, "_MOST_ROUNDS", 2)
    if request.param == "searched":
        monkeypatch.setattr(counted, "_MOST_STATES", 0)


def assert_exact(constraint, valid_texts):
    """Every mask along some valid texts is just what the list of them all allows."""
    valid = {text.encode() for text in valid_texts}
    prefixes = {text[:end] for text in valid for end in range(len(text) + 1)}
    grammar, rng = grammask.compile(constraint, SHORT), random.Random(0)
    for text in rng.choices(sorted(valid), k=12):
        matcher = grammar.matcher()
        for end in range(len(text) + 1):
            so_far = text[:end]
            expected = [so_far + p in prefixes if p else so_far in valid for p in SHORT_PIECES]
            assert allowed_tokens(matcher, SHORT).tolist() == expected, so_far
            ending = spelled(matcher.closing_tokens(), SHORT)
            assert so_far + ending in valid
            assert len(ending) == min(
                n for n in range(len(text) - end + 1) if can_end(so_far, n, prefixes, valid)
            )
            assert matcher.advance_bytes(text[end : end + 1])


def can_end(text, more, prefixes, valid):
    if not more or text not in prefixes:
        return text in valid
    return any(can_end(text + bytes([byte]), more - 1, prefixes, valid) for byte in b'ab "')


@pytest.mark.parametrize(
    "pattern",
    [
        "(?:(?!ab|b b)[ab ]){1,9}",
        r"(?:(?!\baa\b)[ab ]){4,8}",
        "a(?:(?!bb)[ab ]){0,6}b ",
        "(?!.*aba)[ab ]{3,9}",
        "(?=.{2,9}$)(?:[ab]+ ){0,3}[ab]+",
        "(?=.*bbbb)[ab ]{0,9}",
        "(?:(?!aa)[ab]){1,6} (?:a|b ){0,1}",
        "(?=[ab ]{0,9}$)(?:a{4,}|b)(?: a)*",
        "(?:(?=a[ab]b)[ab]| |b){0,8}",
    ],
)
def test_masks_of_a_regex_with_a_length_are_exact(small_counts_are_large, pattern):
    assert_exact(Regex(pattern), filter(re.compile(pattern).fullmatch, small_texts()))


@pytest.mark.parametrize(
    ("pattern", "shortest", "longest"),
    [
        ("^(?:[ab]+ +){0,3}[ab]+$", 0, 9),
        ("^(?:[ab]+ ){2,4}[ab]$", 7, 9),
        ("^(?:[ab]{1,2} ){0,4}$", 5, 8),
        ("^(?:[ab]+ ?){1,4}$", 2, 7),
        ("^(?:aa|b b){0,4}$", 5, 8),
        ("^(?:(?!bab)[ab ]){3,8}$", 0, 9),
        ("^(?=.*a a a)(?:[ab] ?){0,8}$", 0, 9),
    ],
)
def test_masks_of_a_pattern_with_a_length_are_exact(
    small_counts_are_large, pattern, shortest, longest
):
    schema = {"type": "string", "pattern": pattern, "minLength": shortest, "maxLength": longest}
    matching = filter(re.compile(pattern).search, small_texts())
    valid = [f'"{text}"' for text in matching if shortest <= len(text) <= longest]
    assert_exact(JsonSchema(schema, whitespace="compact"), valid)


@pytest.mark.parametrize(
    ("items", "values"),
    [
        ({"type": "string", "pattern": "^[ab]{0,2}$"}, ["", "a", "b", "aa", "ab", "ba", "bb"]),
        ({"type": "integer", "minimum": 1, "maximum": 25}, range(1, 26)),
        (
            {"enum": ["a", "ab", "abc", "name", 1, 12, None]},
            ["a", "ab", "abc", "name", 1, 12, None],
        ),
    ],
)
@pytest.mark.parametrize("seed", range(2))
def test_unique_items_can_be_used_up_in_any_order(items, values, seed):
    schema = JsonSchema(
        {"type": "array", "items": items, "uniqueItems": True}, whitespace="compact"
    )
    left = [json.dumps(value).encode() for value in values]
    random.Random(seed).shuffle(left)
    matcher = after(schema, "[")
    while left:
        for end in range(len(left[0]) + 1):
            begun = [word[end:] for word in left if word.startswith(left[0][:end])]
            expected = {rest[0] for rest in begun if rest}
            expected |= set(b",]" if len(left) > 1 else b"]") if b"" in begun else set()
            expected |= set(b"]") if not end and len(left) == len(values) else set()
            assert {token for token in allowed(matcher) if token < 256} == expected
            assert spelled(matcher.closing_tokens())[:-1] in [*begun, b""]
            assert matcher.advance_bytes(left[0][end : end + 1])
        left.pop(0)
        assert matcher.advance_bytes(b"," if left else b"]")


@pytest.mark.parametrize("key_order", ["any", "required", "declared"])
@pytest.mark.parametrize("counts", [{}, {"minProperties": 3}, {"maxProperties": 3}])
def test_an_ending_from_inside_a_key_is_a_shortest_one(key_order, counts):
    values = {"aa": "a long text", "ab": 1, "abc": 1, "b": True, "ba": 12}
    schema = {
        "properties": {name: {"const": value} for name, value in values.items()},
        "type": "object",
        "required": ["abc", "ba"],
        "additionalProperties": False,
        **counts,
    }
    grammar = grammask.compile(JsonSchema(schema, whitespace="compact", key_order=key_order), TINY)
    orders = (names for n in range(6) for names in itertools.permutations(values, n))
    texts = (json.dumps({n: values[n] for n in names}, separators=",:") for names in orders)
    valid = [text.encode() for text in texts if grammar.matcher().advance_bytes(text.encode())]
    shortest = {}
    for text in sorted(valid, key=len, reverse=True):
        shortest |= {text[:end]: len(text) for end in range(1, 30)}
    for prefix, length in shortest.items():
        matcher = grammar.matcher()
        assert matcher.advance_bytes(prefix)
        whole = prefix + spelled(matcher.closing_tokens())
        assert whole in valid and len(whole) == length, prefix


def prose(words):
    rng = random.Random(0)
    return " ".join(rng.choices(["so", "we", "can", "sort", "an", "ab", "name"], k=words))


def string(pattern, **lengths):
    return JsonSchema({"type": "string", "pattern": pattern, **lengths})


def any_order(count, **more):
    properties = {f"k{n}": {"enum": [n, None]} for n in range(count)}
    schema = {"type": "object", "properties": properties, "additionalProperties": False, **more}
    names = random.Random(0).sample(sorted(properties), 60)
    return JsonSchema(schema, key_order="any"), json.dumps(dict.fromkeys(names))[:-1]


def unique(items, values):
    return JsonSchema({"items": items, "uniqueItems": True}), json.dumps(list(values))


LONG_A, LONG_B = "a" * 20, "b" * 20


@pytest.mark.parametrize(
    "items",
    [
        {"items": {"type": "string"}},
        {"items": {"enum": [LONG_A, LONG_B]}},
        {"items": {"enum": [LONG_A, LONG_A + "a", LONG_B]}},
        {"items": {"type": "string", "pattern": "^(a{20}b?|b{20})$"}},
        {"prefixItems": [{"type": "string"}, {"enum": [LONG_A, LONG_B, "c"]}], "items": False},
    ],
)
def test_masks_are_exact_in_a_unique_string_that_is_longer_than_any_token(items):
    matcher = after({"type": "array", "uniqueItems": True, **items}, "")
    for byte in f'["{LONG_A}","{LONG_B}"]'.encode():
        assert byte in allowed(matcher) and matcher.advance(byte)


STARS = {"type": "string", "pattern": r"^\*+$"}
RATED = {"properties": {"stars": STARS, "id": {"type": "integer"}}, "additionalProperties": False}


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (JsonSchema({"propertyNames": STARS}), '{"*": 1, "**": 2}'),
        unique(STARS, ["*", "**"]),
        unique({"type": "integer", "multipleOf": 9973}, [9973, 19946]),
        unique(RATED, ({"stars": "*", "id": n} for n in range(20))),
    ],
)
def test_no_mask_counts_words_that_are_few_at_each_length(constraint, text):
    matcher = grammask.compile(constraint, TINY).matcher()
    for token in longest_first(text.encode()):
        assert allowed_tokens(matcher, TINY)[token] and matcher.advance(token)
    assert matcher.can_end()


WORDS = r"^(\S+\s+){0,999}\S+$"
BANNED = "(?:(?!sorry|cannot|as an AI).)"
LONG_TEXTS = {
    "words and a length": (string(WORDS, maxLength=10_000), json.dumps(prose(200))),
    "words and two lengths": (
        string(WORDS, minLength=500, maxLength=10_000),
        json.dumps(prose(200)),
    ),
    "words and a lookahead": (Regex(f"(?=.{{1,9999}}$){WORDS}"), prose(200)),
    "banned words": (Regex(BANNED + "{1,5000}"), prose(200)),
    "banned words and a minimum": (Regex(BANNED + "{500,}"), prose(200)),
    "banned words in a form": (Regex(f"Answer: {BANNED}{{1,5000}}\n\\d+"), "Answer: " + prose(200)),
    "banned words in a schema": (string(f"^{BANNED}{{1,5000}}$"), json.dumps(prose(200))),
    "map": (JsonSchema({}), json.dumps({f"k{n}": 1 for n in range(300)})),
    "unique strings": unique({"type": "string"}, map(str, range(300))),
    "a long unique string": unique({"type": "string"}, [prose(600)]),
    "unique numbers": unique({"type": "integer", "minimum": 0, "maximum": 400}, range(400, 0, -1)),
    "optional keys": any_order(500),
    "optional and required keys": any_order(500, required=[f"k{n}" for n in range(20)]),
}


@pytest.mark.parametrize("name", LONG_TEXTS)
def test_work_and_memory_for_a_token_stay_small_and_flat(monkeypatch, name):
    """Each token is also asked for its ending, as the server does with `on_limit: "close"`."""
    constraint, text = LONG_TEXTS[name]
    charges, charge = [], limits.Meter.charge
    matcher = grammask.compile(constraint, TINY).matcher()
    monkeypatch.setattr(
        limits.Meter, "charge", lambda meter, *cost: charges.append(cost) or charge(meter, *cost)
    )
    costs, mask = [], np.empty((len(TINY) + 31) // 32, np.int32)
    for token in longest_first(text.encode()):
        matcher.fill_bitmask(mask)
        assert mask[token >> 5] >> (token & 31) & 1 and matcher.advance(token)
        assert matcher.can_close_within(10_000)
        costs.append([sum(each) for each in zip((0, 0), *charges, strict=True)])
        charges.clear()
    _, early, _, late = (part.mean(axis=0) for part in np.array_split(np.array(costs), 4))
    assert all(late <= 1.5 * early + (10, 100))
    counts_in_states = name == "banned words in a form"  # the count is not the whole text's
    assert all(late < (2000, 40_000 if counts_in_states else 10_000))


@pytest.mark.parametrize(
    ("budget", "hint"),
    [(Limits(cache_bytes=50_000), "fewer map keys"), (Limits(mask_work=5), "fewer alternatives")],
)
def test_a_text_that_runs_past_a_limit_is_told_what_to_change(budget, hint):
    matcher = grammask.compile(JsonSchema(True), TINY, budget).matcher()
    with pytest.raises(TooComplex, match=hint):
        matcher.advance_bytes(LONG_TEXTS["map"][1].encode())
