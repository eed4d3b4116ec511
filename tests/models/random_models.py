"""A GGUF file with a few random weights, for any architecture that llama.cpp knows.

`blueprints.cpp` says what each is made of. `make test-architectures` builds it.
"""

import math
import subprocess
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from tests.server.backend.tiny import PIECES, add_vocabulary, save

BLUEPRINTS = Path(__file__).parents[2] / "build/blueprints"

# Caps on the sizes that cost the most time, by the end of their keys.
LARGEST = {"feed_forward_length": 32, "q_lora_rank": 32, "indexer.head_count": 4}

_RWKV7 = {
    f"attention.{name}_lora_rank": 16 for name in ("decay", "iclr", "value_residual_mix", "gate")
}
_WINDOWS = {"attention.sliding_window_pattern": [True, False]}
# What the metadata lacks, for the architectures that llama.cpp's own test leaves out.
# None removes a key.
METADATA = {
    "arwkv7": _RWKV7 | {"token_shift_count": 1},
    "deepseek2-ocr": {
        "expert_count": 2,
        "expert_used_count": 2,
        "expert_shared_count": 1,
        "expert_feed_forward_length": 32,
    },
    "dflash": _WINDOWS | {"target_layers": [0, 1], "attention.kv_lora_rank": None},
    "eagle3": {"target_layers": [0, 1, 2], "target_hidden_size": 256, "block_count": 1},
    "gemma-embedding2": {"embedding_length_per_layer_input": 32},
    "gemma4-assistant": _WINDOWS
    | {
        "attention.key_length_swa": 128,
        "attention.value_length_swa": 128,
        "embedding_length_out": 64,
    },
    "graniteswitch": {
        "adapters.count": 1,
        "adapters.lora_rank": 4,
        "adapters.token_ids_activate": [20],
        "adapters.token_ids_substitute": [21],
    },
    "plm": {"rope.dimension_count": 64},
    "rwkv6": {"token_shift_count": 2},
    "rwkv6qwen2": {"token_shift_count": 1},
    "rwkv7": _RWKV7 | {"token_shift_count": 2},
}
_NEMOTRON_EXPERTS = {  # its head has them
    "expert_count": 2,
    "expert_used_count": 2,
    "expert_feed_forward_length": 32,
    "expert_shared_feed_forward_length": 32,
}
# Optional tensors that no real file has, and that the graph cannot use.
UNUSED = {"rwkv6qwen2": "time_mix_first"}
# llama.cpp aborts when it is asked for these.
TENSORS = {
    "gemma4-assistant": {
        "token_embd.weight": (len(PIECES) + 128, 256),
        "output_norm.weight": (256,),
        "nextn.post_projection.weight": (64, 256),
    }
}


def architectures():
    return _ask("names").split()


def write_model(path, architecture, changes=None, without=None, head=False):
    """`changes` are to the finished metadata. Tensors whose names hold `without` are left out."""
    without = without or UNUSED.get(architecture)
    fields, padding = _metadata(path, architecture)
    own = {"context_length": 512, **METADATA.get(architecture, {})}
    if head:
        own |= _head_metadata(architecture, fields)

    def writer(settings):
        writer = gguf.GGUFWriter(path, architecture)
        for key, field in fields.items():
            prefix, name = key.split(".", 1)
            if prefix not in ("GGUF", "general", "tokenizer") and name not in settings:
                writer.add_key_value(key, field.value, field.type, field.sub_type)
        for name, value in settings.items():
            add = {int: writer.add_uint32, bool: writer.add_bool, list: writer.add_array}
            if value is not None:
                add[type(value)](f"{architecture}.{name}", value)
        add_vocabulary(writer, padding)
        writer.add_token_type_count(2)
        return writer

    shapes = TENSORS.get(architecture) or _shapes(save(writer(own)))
    model, random = writer(own | (changes or {})), np.random.default_rng(0)
    for name, shape in shapes.items():
        # llama.cpp cannot skip a head whose weights have the optional factors of NVFP4.
        is_factor = head and name.endswith((".scale", ".input_scale"))
        if not (is_factor or (without and without in name)):
            model.add_tensor(name, _weights(name, shape, random))
    return save(model)


def quantize(path):
    """To Q8_0, in place, but for the tensors that `llama-quantize` leaves as floats."""
    params, floats = llama_cpp.llama_model_quantize_default_params(), path.with_suffix(".f32")
    params.ftype, params.nthread = llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0, 1
    assert llama_cpp.llama_model_quantize(bytes(path.rename(floats)), bytes(path), params) == 0
    floats.unlink()
    return path


def _metadata(path, architecture):
    """Its vocabulary has no bytes, so it becomes padding in a real one."""
    _ask("metadata", architecture, path)
    found = gguf.GGUFReader(path).fields
    padding = len(found["tokenizer.ggml.tokens"].data)
    fields = {}
    for key, field in found.items():
        value = field.contents()
        for ending, largest in LARGEST.items():
            if key.endswith(ending):
                value = np.minimum(value, largest).tolist()
        if key.startswith(f"{architecture}.vocab_size"):
            value += len(PIECES)
        if key.endswith("token_map"):
            value = np.resize(value, len(PIECES) + padding).tolist()
        fields[key] = gguf.GGUFValue(value, *field.types)
    return fields, padding


def _head_metadata(architecture, fields):
    """One more layer, with attention, as the multi-token head."""
    found = {key.removeprefix(f"{architecture}."): field.value for key, field in fields.items()}
    layers = found["block_count"]
    by_layer = {
        name: [*values, max(values)]
        for name, values in found.items()
        if isinstance(values, list) and len(values) == layers and not name.startswith("ple.")
    }
    experts = _NEMOTRON_EXPERTS if architecture == "nemotron_h_moe" else {}
    return {"block_count": layers + 1, "nextn_predict_layers": 1, **by_layer, **experts}


def _shapes(path):
    lines = map(str.split, _ask("tensors", path).splitlines())
    return {name: tuple(map(int, shape)) for name, *shape in lines}


def _weights(name, shape, random):
    """Each layer keeps the size of its input, so that every token leaves a mark on the logits."""
    is_factor = any(word in name for word in ("norm", "scale", "rope_f", "ffn.act"))
    if is_factor and not name.endswith(".bias"):
        # Gemma 3n does not scale its queries down, and its 22 layers would magnify any rounding.
        return np.full(shape, 0.3 if "attn_q_norm" in name else 1, np.float32)
    weights = (random.random(shape, np.float32) - 0.5) * math.sqrt(12 / shape[-1])
    return -abs(weights) if "ssm_a" in name else weights


def _ask(*arguments):
    done = subprocess.run([BLUEPRINTS, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-500:]
    return done.stdout
