"""The transformers example in docs/engines.md, and what else needs torch.

`make test-transformers` runs this in an environment of its own.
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
from transformers import AutoTokenizer

import grammask
from tests.engines.examples import run_example

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.mps.is_available()]


@pytest.fixture(scope="module")
def example():
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return run_example("transformers") | {"printed": printed.getvalue()}


def test_the_example_obeys_its_schema(example):
    jsonschema.validate(json.loads(example["printed"]), example["schema"])


@pytest.mark.parametrize(
    "search",
    [{"do_sample": True, "temperature": 3.0}, {"num_beams": 3}],
    ids=["sampling", "beams"],
)
def test_the_processor_serves_a_batch(example, search):
    tokenizer, pattern = example["tokenizer"], "[xé🦉]{1,3}-[0-9]"
    inputs = tokenizer(["Hi", "The sky is"], padding=True, padding_side="left", return_tensors="pt")
    start = inputs.input_ids.shape[1]
    grammar = grammask.compile(grammask.Regex(pattern), example["vocabulary"])
    torch.manual_seed(0)
    output = example["model"].generate(
        **inputs,
        **search,
        logits_processor=[example["Constrained"](grammar, start)],
        num_return_sequences=3,
        max_new_tokens=20,
        pad_token_id=0,
    )
    replies = tokenizer.batch_decode(output[:, start:], skip_special_tokens=True)
    assert len(replies) == 6 and all(re.fullmatch(pattern, reply) for reply in replies), replies


@pytest.mark.parametrize(
    ("option", "error"),
    [({"min_new_tokens": 9}, RuntimeError), ({"prompt_lookup_num_tokens": 3}, KeyError)],
)
def test_an_option_that_the_processor_cannot_follow_is_an_error(example, option, error):
    inputs = example["tokenizer"]([" one two one two"], return_tensors="pt")
    grammar = grammask.compile(grammask.Choice([" one two"]), example["vocabulary"])
    processor = example["Constrained"](grammar, inputs.input_ids.shape[1])
    with pytest.raises(error):
        example["model"].generate(**inputs, **option, logits_processor=[processor])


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
