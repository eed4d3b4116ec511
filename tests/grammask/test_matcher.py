import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import grammask
from grammask import Choice, JsonSchema, Regex
from grammask.automata import terms
from tests.grammask.support import EOS, PIECES, TINY, after, allowed, compiled, spelled, vocabulary
from tests.walks import allowed_tokens

PERSON = JsonSchema(
    {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "order": {"enum": ["paid"]},
            "age": {"type": "integer"},
        },
        "required": ["name", "order", "age"],
    },
    whitespace="single_line",
    extra_keys="omit",
)


def members(properties, least):
    limits = {"minProperties": least, "additionalProperties": False}
    return {"type": "object", "properties": properties, **limits}


def test_the_public_names():
    assert sorted(grammask.__all__) == sorted(
        [
            "AnyOf",
            "BareKeys",
            "Choice",
            "CompiledGrammar",
            "Constraint",
            "ConstraintError",
            "FreeText",
            "Gbnf",
            "JsonSchema",
            "Lark",
            "Lazy",
            "Limits",
            "Matcher",
            "NestedTags",
            "Part",
            "Pattern",
            "PythonKeywords",
            "Regex",
            "Remark",
            "Repeat",
            "Sequence",
            "StringArgument",
            "StructuralTag",
            "Tagged",
            "Token",
            "TooComplex",
            "Trigger",
            "Unsatisfiable",
            "Vocabulary",
            "Word",
            "apply_bitmask",
            "compile",
        ]
    )


def test_importing_loads_neither_the_server_nor_llama_cpp():
    code = "import sys, grammask; print({'gramserve', 'fastapi', 'llama_cpp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_refused_token_changes_nothing_and_copies_are_independent():
    matcher = after(Regex("ab|ac"), "a")
    twin = matcher.copy()
    assert not any(map(matcher.advance, [ord("x"), EOS, -1, len(TINY), 2**40]))
    assert not matcher.advance_bytes(b"bx")
    assert matcher.advance(ord("b")) and matcher.must_end()
    assert allowed(twin) == [ord("b"), ord("c")] and not twin.can_end()


@pytest.mark.parametrize("text", ["", '{"a', '{"a":1,"b":"'])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("part", [np.s_[1], np.s_[1:2], np.s_[1:3], np.s_[:, 1], np.s_[1, ::-1]])
def test_a_mask_may_go_into_any_part_of_a_larger_array(text, dtype, part):
    matcher, words = after({"type": "object"}, text), (len(TINY) + 31) // 32
    found, expected = np.zeros((2, words, words), dtype)
    matcher.fill_bitmask(found[part])
    for token in allowed(matcher):
        expected.view(np.uint32)[part][..., token >> 5] |= 1 << (token & 31)
    assert found.tolist() == expected.tolist()


def test_nothing_follows_the_end_of_text():
    matcher = after(Regex("a+"), "a")
    assert matcher.can_end() and not matcher.must_end()
    assert matcher.advance(EOS) and not matcher.advance(ord("a"))


@pytest.mark.parametrize("name", ["llama-bpe", "qwen2", "llama-spm"])
def test_forced_tokens_are_the_tokenizers_own(name):
    tokens = vocabulary(name)
    remaining = tokens.encode('{"name": "Zoë 🦉.", "order": "paid", "age": 41}'.encode())
    matcher, forced = compiled(PERSON, tokens).matcher(), []
    while remaining:
        ahead = matcher.forced_tokens()
        assert ahead == remaining[: len(ahead)]
        forced += ahead
        for token in ahead or remaining[:1]:
            assert allowed_tokens(matcher, tokens)[token] and matcher.advance(remaining.pop(0))
    assert b'order": "paid", "age":' in spelled(forced, tokens)


def test_a_tail_that_a_longer_token_could_cover_is_held_back():
    assert spelled(after(Regex("xya[b-z]"), "").forced_tokens()) == b"xy"
    assert spelled(after(Regex("xya[c-z]"), "").forced_tokens()) == b"xya"
    assert spelled(after(Regex("xy?"), "x").forced_tokens()) == b""


def test_part_of_a_character_is_not_forced():
    assert spelled(after(Regex("x[éè]"), "").forced_tokens()) == b"x"


@pytest.mark.parametrize("encode", [None, lambda text: [32, *text], lambda text: list(text[1:])])
def test_nothing_is_forced_without_a_faithful_tokenizer(encode):
    tokens = grammask.Vocabulary(PIECES, [EOS], encode=encode)
    assert compiled(Choice(["xyz"]), tokens).matcher().forced_tokens() == []


@pytest.mark.parametrize(
    ("constraint", "text", "ending"),
    [
        (PERSON, "", '{"name": "", "order": "paid", "age": 0}'),
        (PERSON, '{"name": "x\\', '"", "order": "paid", "age": 0}'),
        ({"type": "array", "minItems": 2, "items": {"enum": ["long", 7]}}, "[ ", "7,7]"),
        ({"items": {"$ref": "#"}}, "[[[", "]]]"),
        ({"type": "string", "minLength": 3, "pattern": "z$"}, '"z', 'az"'),
        ({"type": "integer", "minimum": 100, "multipleOf": 7}, "1", "05"),
        (members({"alpha": {}, "b": {}, "c": {"$ref": "#"}}, 2), "", '{"alpha":0,"b":0}'),
        (members({"a": {"type": "array"}, "a long name": {}}, 1), "", '{"a":[]}'),
        ({"items": {"enum": ["long", []]}, "uniqueItems": True, "minItems": 1}, "[", "[]]"),
        (
            members({"a": {"$ref": "#"}, "b": {}}, 0) | {"not": {"propertyNames": False}},
            "",
            '{"b":0}',
        ),
        (Regex("(abcdef|x)y{2}"), "", "xyy"),
    ],
)
def test_the_closing_is_a_shortest_one(constraint, text, ending):
    matcher = after(constraint, text)
    closing = matcher.closing_tokens()
    assert len(spelled(closing)) == len(ending)
    assert matcher.can_close_within(len(closing)) and not matcher.can_close_within(len(closing) - 1)
    assert all(map(matcher.advance, closing)) and matcher.can_end()


def test_the_closing_takes_the_fewest_tokens():
    assert len(after(Choice(["abaabc"]), "").closing_tokens()) == 3


def test_two_threads_that_make_the_same_term_get_one(monkeypatch):
    both_are_making_it = threading.Barrier(2, timeout=10)
    monkeypatch.setattr(terms, "spend", lambda *_: both_are_making_it.wait())
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(terms.chars, [(0x10FF00, 0x10FF07)] * 2)
    assert one is other


def test_matchers_of_one_grammar_may_run_on_different_threads():
    schema = {"additionalProperties": {"type": "string", "pattern": "^[a-z]{1,9}$"}}
    shared = compiled(schema)

    def masks(grammar, text):
        matcher = grammar.matcher()
        return [allowed(matcher) for byte in text.encode() if matcher.advance(byte)]

    texts = [f'{{"k{n}": "{"ab" * (n % 4)}c"}}' for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda text: masks(shared, text), texts))
    assert together == [masks(compiled(schema), text) for text in texts]
