"""llama.cpp's tokens for a converted model, against Hugging Face `tokenizers`."""

import json
import random
from pathlib import Path

import llama_cpp
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from gramserve.models import resolve_model
from tests.server.models.checkpoints import (
    ALPHABET,
    BYTE_LEVEL,
    TEMPLATE,
    make_tokenizer,
    read_settings,
    refusal,
    write_checkpoint,
    write_json,
)

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = [
    "",
    "café\nnext\n中文\nend",
    "cafe\u0301 naïve Ünïcödé ß İ",
    "  two  spaces \t tab\r\nCRLF\n\n\n   ",
    "It's 1234567.89, we'LL pay ½ or ٣٤",
    "👩\u200d👩\u200d👧 🇯🇵 こんにちは Привет مرحبا 한국어",
    '{"key": [1, -2.5e10, null], "a\\nb": "\\u00e9"}',
    "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n<|im_end",
    "<s>a</s> b <think>\n",
    "\x00\x01\x1b[0m\x7f\u00a0\u2028\u3000\ufeff",
]
PIECES = [*ALPHABET, "aba", "the", " quick", "'s", "'LL", "2024", "😀", "\u00a0", "<think>", "</s>"]


def random_texts(pieces, count):
    rng = random.Random(0)
    return ["".join(rng.choices(pieces, k=rng.randint(1, 24))) for _ in range(count)]


def assert_same_tokens(model_path, tokenizer_path, texts):
    ours = llama_cpp.Llama(str(model_path), vocab_only=True, verbose=False)
    theirs = Tokenizer.from_file(str(tokenizer_path)).compile()
    for text in texts:
        tokens = ours.tokenize(text.encode(), add_bos=True, special=True)
        assert tokens == list(theirs.encode(text).ids), repr(text)


def test_smollm_tokenizes_exactly_as_hugging_face():
    blocks = [(0x20, 0x250), (0x370, 0x700), (0x2000, 0x2070), (0x3040, 0x3100), (0x4E00, 0x5000)]
    characters = [chr(code) for block in blocks for code in range(*block)]
    texts = TEXTS + random_texts(PIECES, 2000) + random_texts(characters + PIECES * 30, 2000)
    assert_same_tokens(resolve_model(SMOLLM), hf_hub_download(SMOLLM, "tokenizer.json"), texts)


def test_smollm_keeps_its_template_and_its_knowledge():
    model = llama_cpp.Llama(
        str(resolve_model(SMOLLM)), n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    published = json.loads(Path(hf_hub_download(SMOLLM, "tokenizer_config.json")).read_bytes())
    assert model.metadata["tokenizer.chat_template"] == published["chat_template"]
    # What it would write depends on the CPU's rounding. A margin of several nats does not.
    model.eval(model.tokenize(b"The capital of France is"))
    paris, tokyo = (model.tokenize(city, add_bos=False)[0] for city in (b" Paris", b" Tokyo"))
    logits = model.scores[model.n_tokens - 1]
    assert logits[paris] > logits[tokyo] + 2


def in_sequence(*stages):
    return {"type": "Sequence", "pretokenizers": list(stages)}


def words_with_digits(digits):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + digits
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return in_sequence(split | {"invert": False}, BYTE_LEVEL | {"use_regex": False})


def metaspace(scheme):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}


BOS = {"SpecialToken": {"id": "<s>", "type_id": 0}}
ADD_BOS = {
    "type": "TemplateProcessing",
    "single": [BOS, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [BOS, *({"Sequence": {"id": name, "type_id": 0}} for name in "AB")],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND = {"type": "Prepend", "prepend": "▁"}
KNOWN = {
    "GPT-2": {"pre_tokenizer": BYTE_LEVEL},
    "SmolLM": {
        "pre_tokenizer": in_sequence({"type": "Digits", "individual_digits": True}, BYTE_LEVEL)
    },
    "Llama 3": {
        "pre_tokenizer": words_with_digits(r"\p{N}{1,3}"),
        "ignore_merges": True,
        "post_processor": {"type": "Sequence", "processors": [BYTE_LEVEL, ADD_BOS]},
    },
    "Llama 3, always merging": {"pre_tokenizer": words_with_digits(r"\p{N}{1,3}")},
    "single digits": {"pre_tokenizer": words_with_digits(r"\p{N}")},
    "Llama 2": {
        "sentencepiece": True,
        "normalizer": {"type": "Sequence", "normalizers": [PREPEND, MARK_SPACES]},
        "post_processor": ADD_BOS,
    },
    "no leading space": {"sentencepiece": True, "normalizer": MARK_SPACES},
    "Metaspace": {"sentencepiece": True, "pre_tokenizer": metaspace("never")},
}
UNKNOWN = {
    "another pattern": {"pre_tokenizer": words_with_digits(r"\p{N}{1,2}")},
    "a normalizer": {"normalizer": {"type": "NFC"}},
    "a leading space": {"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}},
    "whole words": {"ignore_merges": True},
    "a space before the first text only": {
        "sentencepiece": True,
        "pre_tokenizer": metaspace("first"),
    },
}


@pytest.mark.parametrize("kind", KNOWN.values(), ids=KNOWN)
def test_each_known_kind_tokenizes_exactly_as_hugging_face(kind, folder):
    write_checkpoint(folder, make_tokenizer(**kind))
    texts = TEXTS + random_texts(PIECES, 500)
    assert_same_tokens(resolve_model(str(folder)), folder / "tokenizer.json", texts)


@pytest.mark.parametrize("kind", UNKNOWN.values(), ids=UNKNOWN)
def test_a_near_match_is_refused(kind, folder):
    write_checkpoint(folder, make_tokenizer(**kind))
    assert "splits text in a way that the converter does not know" in refusal(folder)


def test_other_tokenizers_that_cannot_be_converted(folder):
    write_checkpoint(folder, {"model": {"type": "Unigram", "vocab": [["a", 0.0]]}})
    assert "model.type" in refusal(folder)
    write_checkpoint(folder, vocab_size=300)
    assert "vocab_size is 300" in refusal(folder)
    write_checkpoint(folder, eos_token_id=None)
    assert "no end-of-text token" in refusal(folder)
    tokenizer = make_tokenizer()
    tokenizer["added_tokens"][2]["rstrip"] = True
    write_checkpoint(folder, tokenizer)
    assert "added_tokens.2.rstrip" in refusal(folder)
    tokenizer = make_tokenizer(**KNOWN["Llama 2"])
    del tokenizer["model"]["vocab"]["<0xE4>"]
    write_checkpoint(folder, tokenizer)
    assert "<0xE4>" in refusal(folder)


def test_every_end_token_ends_a_reply(folder):
    write_checkpoint(folder)
    write_json(folder / "generation_config.json", {"eos_token_id": [2, 3]})
    model = llama_cpp.Llama(str(resolve_model(str(folder))), vocab_only=True, verbose=False)
    vocab = llama_cpp.llama_model_get_vocab(model.model)
    assert [token for token in range(1024) if llama_cpp.llama_vocab_is_eog(vocab, token)] == [2, 3]


def test_chat_templates_are_carried_over(folder):
    def templates():
        settings = read_settings(resolve_model(str(folder)))
        return [settings.get(f"tokenizer.chat_template{end}") for end in ("", ".tool_use")]

    write_checkpoint(folder)
    assert templates() == [TEMPLATE, None]
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    write_json(folder / "tokenizer_config.json", {"chat_template": named})
    assert templates() == ["plain", "tools"]
    (folder / "chat_template.jinja").write_text("file", encoding="utf-8")
    assert templates() == ["file", "tools"]
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("more", encoding="utf-8")
    assert templates() == ["file", "more"]


def test_files_saved_on_windows_convert_to_the_same_bytes(folder):
    write_checkpoint(folder)
    clean = resolve_model(str(folder)).read_bytes()
    texts = {
        file: json.dumps(json.loads(file.read_text()), indent=1) for file in folder.glob("*.json")
    }
    for file, text in (texts | {folder / "chat_template.jinja": TEMPLATE}).items():
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert resolve_model(str(folder)).read_bytes() == clean
