"""Tiny Llama checkpoints and GGUF files with random weights."""

import itertools
import json
import random

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode
from safetensors.numpy import save_file

from gramserve.models import ModelError, resolve_model

TEMPLATE = "{% for m in messages %}«{{ m.content }}»\n{% endfor %}"
ALPHABET = "abLs' \n\r\t123!.é中"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
CONFIG = {
    "model_type": "llama",
    "vocab_size": 1024,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "eos_token_id": 2,
}


def refusal(spec):
    with pytest.raises(ModelError) as caught:
        resolve_model(str(spec))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def make_tokenizer(sentencepiece=False, ignore_merges=False, **stages):
    """A BPE whose merges cross every kind of boundary, so any difference in splitting shows."""
    if sentencepiece:
        letters = list(ALPHABET.replace(" ", "▁").removesuffix("中"))
        base = [f"<0x{byte:02X}>" for byte in range(256)] + letters
    else:
        letters = list(dict.fromkeys(bytes_to_unicode()[byte] for byte in ALPHABET.encode()))
        base = list(bytes_to_unicode().values())
        stages.setdefault("pre_tokenizer", BYTE_LEVEL | {"use_regex": True})
    merges = list(itertools.product(letters, repeat=2))
    random.Random(0).shuffle(merges)
    specials = ["<unk>", "<s>", "</s>", "<|stop|>"]
    unmerged = [] if sentencepiece else ["aba"]  # reached only by ignore_merges
    tokens = specials + base + [left + right for left, right in merges] + unmerged
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [(index, text, True) for index, text in enumerate(specials)]
    added.append((len(tokens), "<think>", False))
    return {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": c, "special": s, **flags} for i, c, s in added],
        "model": {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(tokens)},
            "merges": merges,
            "byte_fallback": sentencepiece,
            "ignore_merges": ignore_merges,
        },
        **stages,
    }


def make_weights(config):
    width, inner, vocab = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    head = config.get("head_dim", width // config["num_attention_heads"])
    queries, keys = config["num_attention_heads"] * head, config["num_key_value_heads"] * head
    shapes = {"model.embed_tokens.weight": (vocab, width), "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (vocab, width)
    for index in range(config["num_hidden_layers"]):
        for name, shape in {
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
            "self_attn.q_proj": (queries, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, queries),
            "mlp.gate_proj": (inner, width),
            "mlp.up_proj": (inner, width),
            "mlp.down_proj": (width, inner),
        }.items():
            shapes[f"model.layers.{index}.{name}.weight"] = shape
            if len(shape) == 2 and config.get("mlp_bias" if "mlp" in name else "attention_bias"):
                shapes[f"model.layers.{index}.{name}.bias"] = shape[:1]
    # RandomState's stream is frozen across NumPy's versions, which the pinned digest relies on.
    normal = np.random.RandomState(0).normal
    return {
        name: normal(1, 0.2, shape) if "norm" in name else normal(0, shape[-1] ** -0.5, shape)
        for name, shape in shapes.items()
    }


def write_checkpoint(folder, tokenizer=None, dtype=ml_dtypes.bfloat16, shards=1, **config):
    """Write a safetensors folder, and return its weights as saved."""
    config = CONFIG | config
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer.json", tokenizer or make_tokenizer())
    write_json(folder / "tokenizer_config.json", {"bos_token": "<s>", "chat_template": TEMPLATE})
    weights = {name: array.astype(dtype) for name, array in make_weights(config).items()}
    files = [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)]
    places = dict(zip(weights, itertools.cycle(files if shards > 1 else ["model.safetensors"])))
    for file in set(places.values()):
        save_file({name: weights[name] for name in weights if places[name] == file}, folder / file)
    if shards > 1:
        write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    return weights


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")


def write_gguf(path, parts=1, architecture="llama", first_layer=0, settings=None):
    """Write a GGUF model of one tensor a part, and return its files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=1 if parts > 1 else 0)
    writer.add_name(path.stem)
    writer.add_token_list(["a", "bc"])
    writer.add_token_scores([0.0, 1.0])
    for key, value in (settings or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for index in range(first_layer, first_layer + parts):
        writer.add_tensor(f"blk.{index}.attn_norm.weight", np.ones(64, np.float32))
    files = writer.format_shard_names(path)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return files


def read_settings(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}
