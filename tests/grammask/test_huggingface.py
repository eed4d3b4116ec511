"""Vocabularies from Hugging Face tokenizers, against llama.cpp's pieces."""

import json

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import grammask
from gramserve.backend.load import load_tokenizer
from gramserve.models import resolve_model
from tests.server.conftest import SMALL_MODEL
from tests.server.models.checkpoints import BYTE_LEVEL, CONFIG, make_tokenizer, write_checkpoint

from_huggingface = grammask.Vocabulary.from_huggingface

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
UNMARK = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}]
SENTENCEPIECE = {
    "sentencepiece": True,
    "decoder": {"type": "Sequence", "decoders": [*UNMARK, {"type": "Fuse"}, STRIP]},
}
PREPEND = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, MARK_SPACES]}
SPLIT_THEN_MARK = {
    "type": "Sequence",
    "pretokenizers": [
        {"type": "WhitespaceSplit"},
        METASPACE | {"prepend_scheme": "always", "split": True},
    ],
}
KINDS = {
    "byte-level": {"decoder": BYTE_LEVEL},
    "Llama 2": SENTENCEPIECE | {"normalizer": PREPEND},
    "Metaspace": SENTENCEPIECE | {"pre_tokenizer": METASPACE},
    "T5": SENTENCEPIECE | {"pre_tokenizer": SPLIT_THEN_MARK},
    "a leading space": {
        "decoder": BYTE_LEVEL,
        "pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True},
    },
}


def loaded(spec):
    return Tokenizer.from_str(json.dumps(spec))


def forced(vocabulary, text):
    return grammask.compile(grammask.Choice([text]), vocabulary).matcher().forced_tokens()


def test_smollm_has_llama_cpps_pieces_and_cuts():
    tokenizer = Tokenizer.from_file(hf_hub_download(SMALL_MODEL, "tokenizer.json"))
    ours = from_huggingface(tokenizer, eos_ids=[0, 2])
    theirs = load_tokenizer(resolve_model(SMALL_MODEL)).vocabulary()
    assert ours.pieces == theirs.pieces
    assert ours.special_tokens == theirs.special_tokens
    text = "Zoë paid 12.50 in 東京"
    assert forced(ours, text) == forced(theirs, text) != []


@pytest.mark.parametrize("kind", ["byte-level", "Llama 2"])
def test_a_model_with_spare_logits_has_llama_cpps_pieces(kind, tmp_path):
    spec = make_tokenizer(**KINDS[kind])
    write_checkpoint(tmp_path / "model", spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAMSERVE_CACHE", str(tmp_path / "cache"))
        theirs = load_tokenizer(resolve_model(str(tmp_path / "model"))).vocabulary()
    ours = from_huggingface(loaded(spec), eos_ids=[2, 3], size=CONFIG["vocab_size"])
    assert ours.pieces == theirs.pieces
    assert ours.eos_ids == {2, 3} and ours.pieces[ours.special_tokens["<think>"]] == b"<think>"


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_forced_tokens_get_no_leading_space_and_are_not_cut(kind):
    cut = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    tokenizer = loaded(make_tokenizer(**kind, truncation=cut))
    before, vocabulary = tokenizer.to_str(), from_huggingface(tokenizer, eos_ids=2)
    for text in ["ab 中 L<think>é", " a"]:
        assert b"".join(vocabulary.pieces[t] for t in forced(vocabulary, text)) == text.encode()
    assert tokenizer.to_str() == before


def test_a_unigram_model_without_byte_fallback():
    vocab = [[text, -1.0] for text in ["</s>", "<unk>", "▁a", "é", "<0x41>"]]
    model = {"type": "Unigram", "vocab": vocab, "unk_id": 1}
    spec = {"version": "1.0", "model": model, "pre_tokenizer": METASPACE, "decoder": METASPACE}
    vocabulary = from_huggingface(loaded(spec), eos_ids=0)
    assert vocabulary.pieces == (b"", b"", b" a", "é".encode(), b"<0x41>")


def test_added_tokens():
    spec = make_tokenizer(decoder=BYTE_LEVEL)
    think = spec["added_tokens"][-1]
    texts = ["a b", "中é", "café", "Ġx", "<image>"]
    spec["added_tokens"] += [
        think | {"id": think["id"] + n, "content": text} for n, text in enumerate(texts, 1)
    ]
    vocabulary = from_huggingface(loaded(spec), eos_ids=2, size=think["id"] + len(texts))
    assert vocabulary.pieces[-4:] == (b"a b", "中é".encode(), b"", b"")
    assert "<image>" not in vocabulary.special_tokens and forced(vocabulary, "<image>") == []


@pytest.mark.parametrize(
    ("decoder", "arguments", "cause"),
    [
        (None, {"eos_ids": 2}, "decoder is missing"),
        ({"type": "WordPiece", "prefix": "##", "cleanup": True}, {"eos_ids": 2}, "WordPiece"),
        ({"type": "Sequence", "decoders": [*UNMARK, STRIP]}, {"eos_ids": 2}, "Strip"),
        (BYTE_LEVEL, {}, "give eos_ids"),
        (BYTE_LEVEL, {"eos_ids": []}, "give eos_ids"),
        (BYTE_LEVEL, {"eos_ids": 5000}, "token 5000"),
        (BYTE_LEVEL, {"eos_ids": 2, "size": 300}, "size is 300"),
    ],
)
def test_what_cannot_be_read_is_refused(decoder, arguments, cause):
    tokenizer = loaded(make_tokenizer(decoder=decoder))
    with pytest.raises(ValueError, match=cause):
        from_huggingface(tokenizer, **arguments)


def test_a_name_is_not_a_tokenizer():
    with pytest.raises(TypeError, match="not str"):
        from_huggingface(SMALL_MODEL)
