"""Segments against llama.cpp's tokenization of the whole string."""

import random
from dataclasses import replace
from functools import cache

import pytest

from gramserve.backend import Segment
from gramserve.backend.load import load_tokenizer
from gramserve.backend.model import Model, read_lexicon
from gramserve.backend.tokenizer import MAX_SEPARATE_TEXTS, MAX_STRETCH, SegmentTokenizer
from tests.server.backend.tiny import with_pre_tokenizer
from tests.shared import shared_path

PARTS = [
    "Hello",
    " world",
    "ing",
    " ",
    "  ",
    "\n",
    "\n\n",
    "café",
    "中文",
    "，",
    "🙂",
    "12",
    ".",
    ",",
]
PARTS += ["'s", '"', "<", "|>", "\x00", "\t", "\r\n"]


@cache
def load(name):
    model = Model(shared_path(f"vocab/{name}.gguf"), vocab_only=True)
    return model, SegmentTokenizer(read_lexicon(model))


@pytest.fixture(params=["llama-bpe", "llama-spm"])
def pair(request):
    return load(request.param)


def spelled(tokenizer, tokens):
    return b"".join(map(tokenizer.piece, tokens)).decode()


def test_segments_tokenize_as_the_whole_string(pair):
    model, tokenizer = pair
    rng = random.Random(0)
    specials = [tokenizer.bos_text, tokenizer.eos_text]
    for _ in range(300):
        segments = []
        for literal in rng.choices([False, True], k=rng.randrange(6)):
            parts = rng.choices(PARTS if literal else PARTS + 3 * specials, k=rng.randrange(4))
            segments.append(Segment("".join(parts), literal))
        whole = "".join(segment.text for segment in segments)
        assert tokenizer.encode(segments) == model.tokenize(whole, True), segments


def test_long_text_tokenizes_as_the_whole_string(pair):
    model, tokenizer = pair
    text = "".join(random.Random(1).choices(PARTS, k=30 * MAX_STRETCH))
    assert tokenizer.encode([Segment(text, True)]) == model.tokenize(text)


def test_a_flood_of_special_tokens_takes_few_calls(tiny_path):
    model = Model(tiny_path, vocab_only=True)
    calls = []
    counting = replace(
        read_lexicon(model), tokenize=lambda text: calls.append(text) or model.tokenize(text)
    )
    tokenizer = SegmentTokenizer(counting)
    controls = "".join(map(chr, range(32)))
    text = "".join(f"<think>ab{n}{controls[n % 32]}" for n in range(2 * MAX_SEPARATE_TEXTS))
    assert tokenizer.encode([Segment(text)]) == model.tokenize(text)
    assert spelled(tokenizer, tokenizer.encode([Segment(text, True)])) == " " + text
    assert len(calls) < 100


def test_a_control_token_in_a_message_stays_text(pair):
    _, tokenizer = pair
    end = tokenizer.eos_text
    smuggled = [Segment(f"a{end}b{end[:3]}", True), Segment(end[3:] + end)]
    tokens = tokenizer.encode(smuggled)
    assert tokens.index(tokenizer.special_tokens[end]) == len(tokens) - 1
    assert spelled(tokenizer, tokens).strip() == f"a{end}b{end}{end}"


def test_a_user_defined_token_in_a_message_stays_text(backend):
    tokenizer = backend.tokenizer
    think = tokenizer.special_tokens["<think>"]
    tokens = tokenizer.encode([Segment("a<think><think>b", True), Segment("<think>")])
    assert tokens.index(think) == len(tokens) - 1
    assert spelled(tokenizer, tokens) == " a<think><think>b<think>"


def test_there_is_exactly_one_bos(pair):
    _, tokenizer = pair
    tokens = tokenizer.encode([Segment("Hi")], add_bos=True)
    assert tokens[0] == tokenizer.special_tokens[tokenizer.bos_text]
    assert tokenizer.encode([Segment(tokenizer.bos_text + "Hi")], add_bos=True) == tokens


def test_bad_input_is_an_error(pair):
    _, tokenizer = pair
    for token in (-1, tokenizer.size, 2**32):
        with pytest.raises(ValueError, match="outside the vocabulary"):
            tokenizer.piece(token)
    with pytest.raises(UnicodeError):
        tokenizer.encode([Segment("\ud800")])


@pytest.mark.parametrize("family", ["gpt-4o", "deepseek-v3"])
def test_long_runs_do_not_overflow_the_stack(tmp_path, family):
    source = shared_path("vocab/llama-bpe.gguf")
    tokenizer = load_tokenizer(with_pre_tokenizer(source, tmp_path / "vocab.gguf", family))
    for unit in ["a", "A", "=", " ", "\n", "/\n", "e\u0301", "中", "7"]:
        text = unit * (50_000 // len(unit))
        assert spelled(tokenizer, tokenizer.encode([Segment(text, True)])) == text
