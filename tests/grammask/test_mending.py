"""Sampled tokens that the mask has bent, on real vocabularies."""

import random

import numpy as np
import pytest

from grammask import JsonSchema, Regex, Tagged
from tests.grammask.support import after, compiled, spelled, vocabulary
from tests.oracle import violation
from tests.walks import allowed_tokens

STRING, END = {"type": "string"}, ""
DATE, URI, EMAIL = (STRING | {"format": name} for name in ("date", "uri", "email"))


def pair(first, **options):
    schema = {"properties": {"a": first, "b": STRING}, "required": ["a", "b"], "type": "object"}
    return JsonSchema(schema, "single_line", extra_keys="omit", **options)


def taken(constraint, text, wishes, name="llama-bpe"):
    """The piece that comes after `text`, from a greedy model that likes `wishes` in that order."""
    words = vocabulary(name)
    matcher, logits = after(constraint, text, words), np.zeros(len(words), np.float32)
    for rank, wish in enumerate(wishes):
        token = words.pieces.index(wish.encode()) if wish else min(words.eos_ids)
        logits[token] = 20 - rank
    sampled = int(np.where(allowed_tokens(matcher, words), logits, -np.inf).argmax())
    return words.pieces[matcher.mend(sampled, logits)].decode()


@pytest.mark.parametrize("name", ["llama-bpe", "qwen2", "llama-spm"])
@pytest.mark.parametrize(
    ("value", "wishes", "piece"),
    [
        (STRING, [" "], ' "'),
        ({"type": ["string", "null"]}, [" ", " null", ' "'], " null"),
        ({"type": "boolean"}, [" ", " false"], " false"),
        ({"type": "integer"}, [" ", " -"], " "),
        ({"type": ["string", "integer"]}, [" ", ' "'], " "),
    ],
)
def test_a_lone_space_stays_only_before_a_digit(name, value, wishes, piece):
    assert taken(pair(value), '{"a":', wishes, name) == piece


def test_a_lone_quote_joins_what_must_follow_but_decides_nothing():
    assert taken(pair(STRING), '{"a": "x', ['"']) == '",'
    optional = JsonSchema({"properties": {"a": STRING, "b": STRING}}, "single_line")
    assert taken(optional, '{"a": "x', ['"', '",']) == '"'
    item = {"type": "object", "properties": {"a": STRING}, "required": ["a"]}
    objects = JsonSchema({"items": item}, "single_line", extra_keys="omit")
    assert taken(objects, '[{"a": "x', ['"', '"},']) == '"},'


@pytest.mark.parametrize(
    ("name", "value", "text", "wishes", "piece"),
    [
        ("llama-bpe", DATE, ' "', ["21", "3", "202"], "202"),
        ("llama-bpe", DATE, ' "', ["149", "202"], "149"),
        ("llama-bpe", DATE, ' "202', ["5", "4"], "5"),
        ("llama-bpe", DATE, ' "2025-', ["1", "01"], "01"),
        ("llama-bpe", {"type": "integer"}, " ", ["21", "202"], "21"),
        ("llama-bpe", {"type": "integer", "minimum": 10}, " ", ["5", "50"], "5"),
        ("llama-bpe", STRING | {"pattern": "^[0-9]{6}$"}, ' "', ["20", *"abcdef", "123"], "20"),
        ("qwen2", DATE, ' "', ["1", "2"], "1"),
    ],
)
def test_a_number_that_is_too_short_for_its_place(name, value, text, wishes, piece):
    assert taken(pair(value), '{"a":' + text, wishes, name) == piece


@pytest.mark.parametrize(
    ("value", "text", "wishes", "piece"),
    [
        (STRING, "Ada", ['"}', " and", '",'], '",'),
        (STRING, "Ada", [" and", '"}'], " and"),
        (STRING, "Ada", ['"The', " and", '",'], " and"),
        (STRING | {"minLength": 9}, "Ada", ['",', " and", "."], " and"),
        (EMAIL, "ada", ['",', ".com", "@gmail"], "@gmail"),
        (EMAIL, "ada@ex", ['",', "ample", ".com"], ".com"),
        (EMAIL, "ada", [" at", ".j", "@"], ".j"),
        (URI, "example.com", ['",', ".au"], ":"),
        (STRING | {"format": "time"}, "09:30:00", ['",', "+", "Z"], "+"),
        (URI, "", ["www", "ftp"], "https"),
        (URI, "https://", ["www", "https"], "www"),
        (STRING, "", ["www", "https"], "www"),
        ({"anyOf": [URI, STRING | {"format": "hostname"}]}, "", ["www", "https"], "www"),
        (STRING, 'print(\\"hi', ['")', '\\")', '",'], '\\")'),
    ],
)
def test_a_string_heads_for_its_end_once_the_model_wants_it(value, text, wishes, piece):
    assert taken(pair(value), '{"a": "' + text, wishes).startswith(piece)


def test_the_wish_to_end_counts_outside_json():
    assert taken(Regex(r"\w+@\w+"), "ada", [END, "m", "@"]) == "@"
    tagged = pair(EMAIL, notation=Tagged("<p=", ">", "\n</p>"))
    assert taken(tagged, "<p=a>ada", ["\n", "m", "@"]) == "@"


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm"])
def test_mended_replies_are_valid_and_end(name):
    words, rng = vocabulary(name), random.Random(0)
    quote, space = words.pieces.index(b'"'), words.pieces.index(b" ")
    noise = np.random.default_rng(0).normal(size=2 * len(words)).astype(np.float32)
    for value in (DATE, URI, EMAIL, STRING | {"pattern": "^[a-z]+-[0-9]+$"}, {"type": "boolean"}):
        constraint = pair(value)
        matcher, tokens = compiled(constraint, words).matcher(), []
        while not matcher.can_end():
            assert len(tokens) < 80, spelled(tokens, words)
            logits = noise[rng.randrange(len(words)) :][: len(words)].copy()
            logits[[quote, space]] = (9, 8) if rng.random() < 0.6 else (0, 8)
            sampled = int(np.where(allowed_tokens(matcher, words), logits, -np.inf).argmax())
            tokens.append(matcher.mend(sampled, logits))
            assert matcher.advance(tokens[-1])
        assert not violation(constraint.schema, spelled(tokens, words))
