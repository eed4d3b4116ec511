"""llama.cpp's logits for a converted model, against the network as Transformers defines it."""

import llama_cpp
import numpy as np
import pytest
from safetensors.numpy import save_file

from gramserve.models import resolve_model
from tests.server.models.checkpoints import (
    CONFIG,
    read_settings,
    refusal,
    write_checkpoint,
    write_json,
)

LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}


def rotary_frequencies(config, head):
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta") or config.get("rope_theta", 10_000)
    for frequency in base ** -(np.arange(0, head, 2) / head):
        slowed = frequency / rope.get("factor", 1)
        if rope.get("rope_type") != "llama3":
            yield slowed
            continue
        context, wavelength = rope["original_max_position_embeddings"], 2 * np.pi / frequency
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        if wavelength < context / high:
            yield frequency
        elif wavelength > context / low:
            yield slowed
        else:
            smooth = (context / wavelength - low) / (high - low)
            yield (1 - smooth) * slowed + smooth * frequency


def reference_logits(config, weights, tokens):
    weights = {name: array.astype(np.float64) for name, array in weights.items()}
    heads, count = config["num_attention_heads"], len(tokens)
    head = config.get("head_dim", config["hidden_size"] // heads)
    angles = np.outer(np.arange(count), np.tile(list(rotary_frequencies(config, head)), 2))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def by_head(x):
        x = x.reshape(count, -1, head).swapaxes(0, 1)
        return x.repeat(heads // len(x), axis=0)

    def rotate(x):
        first, second = np.split(x, 2, axis=-1)
        return x * np.cos(angles) + np.concatenate([-second, first], axis=-1) * np.sin(angles)

    x = weights["model.embed_tokens.weight"][tokens]
    for index in range(config["num_hidden_layers"]):
        layer = f"model.layers.{index}"
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (by_head(linear(h, f"{layer}.self_attn.{name}_proj")) for name in "qkv")
        scores = np.tril(np.exp(rotate(q) @ rotate(k).swapaxes(1, 2) / np.sqrt(head)))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1)
        x = x + linear(mixed, f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    output = weights.get("lm_head.weight", weights["model.embed_tokens.weight"])
    return norm(x, "model.norm") @ output.T


VARIANTS = {
    "bfloat16": {},
    "float16": {"dtype": np.float16},
    "float32": {"dtype": np.float32},
    "sharded": {"shards": 3},
    "tied embeddings": {"tie_word_embeddings": True},
    "ungrouped heads": {"num_key_value_heads": 4},
    "own head size": {"head_dim": 32},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "rows that do not fill blocks": {"intermediate_size": 100},
    "several chunks": {"hidden_size": 576, "num_attention_heads": 6, "num_hidden_layers": 1},
    "rope base": {"rope_theta": 100},
    "linear rope": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "Llama 3 rope": {"rope_scaling": LLAMA3},
    "Transformers 5 rope": {"rope_parameters": LLAMA3 | {"rope_theta": 100}},
}


@pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)
def test_logits_match_the_reference(variant, folder):
    weights = write_checkpoint(folder, **variant)
    tokens = np.random.default_rng(0).integers(CONFIG["vocab_size"], size=96).tolist()
    path = str(resolve_model(str(folder)))
    model = llama_cpp.Llama(
        path, n_ctx=128, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    model.eval(tokens)
    expected = reference_logits(CONFIG | variant, weights, tokens)
    error = np.linalg.norm(model.scores[: len(tokens)] - expected) / np.linalg.norm(expected)
    assert error < 0.05  # room for Q8_0's rounding


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "gemma3"}, "a gemma3 model"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized weights"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4}}, "rope_scaling.rope_type"),
        ({"max_position_embeddings": 0}, "max_position_embeddings"),
        ({"head_dim": 15}, "head size"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"dtype": np.int8}, "as I8"),
    ],
)
def test_an_unsupported_network(config, cause, folder):
    write_checkpoint(folder, **config)
    assert cause in refusal(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lm_head.weight": None}, "lacks the tensor lm_head.weight"),
        ({"model.norm.weight": np.ones(3, np.float32)}, "calls for (64,)"),
        ({"model.norm.weight": np.full(64, np.nan, np.float32)}, "NaN"),
        ({"model.layers.0.self_attn.q_norm.weight": np.ones(3, np.float32)}, "q_norm"),
    ],
)
def test_wrong_tensors_leave_nothing_behind(change, cause, folder, home):
    weights = write_checkpoint(folder) | change
    save_file({k: v for k, v in weights.items() if v is not None}, folder / "model.safetensors")
    assert cause in refusal(folder)
    assert [*home.rglob("*.gguf"), *home.rglob("*.partial")] == []


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "model-00002-of-00002.safetensors"]
)
def test_a_truncated_or_missing_file_is_named(name, folder):
    write_checkpoint(folder, shards=2)
    file = folder / name
    file.write_bytes(file.read_bytes()[:-9])
    assert refusal(folder).startswith(f"{file} is ")
    file.unlink()
    assert refusal(folder).startswith(f"{folder} has no {name}")


def test_a_clone_without_git_lfs(folder):
    write_checkpoint(folder)
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(folder)


def test_sampling_defaults_are_carried_over_and_a_bad_one_stops_nothing(folder, capsys):
    def carried(**generation):
        write_json(folder / "generation_config.json", generation)
        settings = read_settings(resolve_model(str(folder))).items()
        prefix = "general.sampling."
        return {key.removeprefix(prefix): value for key, value in settings if prefix in key}

    write_checkpoint(folder)
    assert carried(temperature=1, top_k=20, top_p=0.75, min_p=0.25, repetition_penalty=1.5) == (
        {"temp": 1, "top_k": 20, "top_p": 0.75, "min_p": 0.25, "penalty_repeat": 1.5}
    )
    assert carried(temperature="hot", top_k=2**40, top_p=None, min_p=0.5) == {"min_p": 0.5}
    assert capsys.readouterr().err.count("Leaving out") == 2
