"""The transformers example in docs/engines.md, and what else needs torch.

`make test-transformers` runs this in the environment that has torch.
"""

import contextlib
import io
import json
import re

import jsonschema
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

import grammask
from tests.engines.examples import run_example

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.mps.is_available()]


@pytest.fixture(scope="module")
def example():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return run_example("transformers") | {"printed": printed.getvalue()}


def replies(example, pattern, prompts, **options):
    tokenizer = example["tokenizer"]
    inputs = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
    start = inputs.input_ids.shape[1]
    grammar = grammask.compile(grammask.Regex(pattern), example["vocabulary"])
    torch.manual_seed(0)
    output = example["model"].generate(
        **inputs,
        **options,
        logits_processor=[example["constrained"](grammar, start)],
        max_new_tokens=20,
        pad_token_id=0,
    )
    assert output.max() < len(tokenizer)
    return tokenizer.batch_decode(output[:, start:], skip_special_tokens=True)


def test_the_example_obeys_its_schema(example):
    jsonschema.validate(json.loads(example["printed"]), example["schema"])


@pytest.mark.parametrize(
    "search",
    [{"do_sample": True, "temperature": 3.0}, {"num_beams": 3}],
    ids=["sampling", "beams"],
)
def test_the_processor_serves_a_batch(example, search):
    pattern = "[xé🦉]{1,3}-[0-9]"
    texts = replies(example, pattern, ["Hi", "The sky is"], num_return_sequences=3, **search)
    assert len(texts) == 6 and all(re.fullmatch(pattern, text) for text in texts), texts


def test_the_processor_follows_drafts_that_are_taken_back(example):
    pattern = " one two [0-9]{3}"
    [reply] = replies(example, pattern, [" one two three one two"], prompt_lookup_num_tokens=4)
    assert re.fullmatch(pattern, reply)


def test_an_option_that_bans_every_allowed_token_is_an_error(example):
    with pytest.raises(RuntimeError, match="bans every allowed token"):
        replies(example, "a", ["Hi"], min_new_tokens=3)


def test_a_model_may_have_more_logits_than_tokens(example):
    tokenizer = example["tokenizer"]
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=len(tokenizer) + 1001, num_hidden_layers=1, **shape)
    padded = example | {
        "model": LlamaForCausalLM(config),
        "vocabulary": grammask.Vocabulary.from_huggingface(tokenizer, size=config.vocab_size),
    }
    texts = replies(padded, ".{3}", ["Hi"], do_sample=True, top_k=0, num_return_sequences=20)
    assert [len(text) for text in texts] == [3] * 20


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-t5/t5-small"])
def test_pieces_are_what_the_tokenizer_decodes(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    vocabulary = grammask.Vocabulary.from_huggingface(tokenizer)
    assert vocabulary.eos_ids == {tokenizer.eos_token_id}
    letter = tokenizer.convert_tokens_to_ids("a")  # before each, so that its leading space stays
    decoded = tokenizer.backend_tokenizer.decode_batch([[letter, t] for t in range(len(tokenizer))])
    assert ["a" + piece.decode(errors="replace") for piece in vocabulary.pieces] == decoded
    assert b"".join(vocabulary.pieces[t] for t in vocabulary.encode(b"one two")) == b"one two"


@pytest.mark.parametrize("stage", ["normalizer", "pre_tokenizer"])
def test_byte_fallback_with_the_tokenizers_that_transformers_uses(stage):
    texts = ["</s>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocab = {text: token for token, text in enumerate(texts)}
    tokenizer = Tokenizer(models.BPE(vocab, [("▁", "a")], byte_fallback=True))
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    if stage == "normalizer":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    vocabulary = grammask.Vocabulary.from_huggingface(tokenizer, eos_ids=0)
    pieces = [vocabulary.pieces[token] for token in vocabulary.encode("a aé".encode())]
    assert pieces == [b"a", b" a", b"\xc3", b"\xa9"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_tensor_is_masked_in_place(device, dtype):
    logits = torch.ones((2, 3, 70), dtype=dtype, device=device)
    grammask.apply_bitmask(logits[:, -1], np.array([[5, 0], [-(1 << 31), 1]], np.int32))
    assert (logits[:, -1] == 1).nonzero().tolist() == [[0, 0], [0, 2], [1, 31], [1, 32]]
    assert logits.isneginf().sum() == 2 * 70 - 4


def test_a_tensor_stays_on_its_device():
    """A tensor on the meta device has no data, so any copy of it to the CPU would fail."""
    grammask.apply_bitmask(torch.ones(40, device="meta"), np.array([5, 0], np.int32))
