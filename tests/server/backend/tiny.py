"""Real GGUF files with a few random weights, one for each kind of memory."""

import gguf
import numpy as np

WIDTH, HEADS, WINDOW = 64, 2, 8
CONTROL = ["<unk>", "<s>", "</s>"]
WORDS = ["▁", *"abcdefgh<>", "▁a", "ab", "▁ab", "cd"]
PIECES = [*CONTROL, "<think>", *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]
KINDS = [2, 3, 3, 4, *[6] * 256, *[1] * len(WORDS)]

ATTENTION = {f"attn_{name}.weight": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
FEED_FORWARD = {
    "attn_norm.weight": (WIDTH,),
    "ffn_norm.weight": (WIDTH,),
    **{f"ffn_{name}.weight": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
}
POST_NORMS = {"post_attention_norm.weight": (WIDTH,), "post_ffw_norm.weight": (WIDTH,)}
HEAD_NORMS = {f"attn_{name}_norm.weight": (WIDTH // HEADS,) for name in "qk"}
CONVOLUTION = {
    "shortconv.conv.weight": (WIDTH, 3),
    "shortconv.in_proj.weight": (3 * WIDTH, WIDTH),
    "shortconv.out_proj.weight": (WIDTH, WIDTH),
}
STATE_SPACE = {
    "attn_norm.weight": (WIDTH,),
    "ssm_in.weight": (4 * WIDTH, WIDTH),
    "ssm_conv1d.weight": (2 * WIDTH, 4),
    "ssm_conv1d.bias": (2 * WIDTH,),
    "ssm_x.weight": (4 + 2 * 16, 2 * WIDTH),
    "ssm_dt.weight": (2 * WIDTH, 4),
    "ssm_dt.bias": (2 * WIDTH,),
    "ssm_a": (2 * WIDTH, 16),
    "ssm_d": (2 * WIDTH,),
    "ssm_out.weight": (WIDTH, 2 * WIDTH),
}
HEAD = WIDTH // HEADS
COMPRESSED_SETTINGS = {
    "attention.head_count_kv": 1,
    "attention.sliding_window": WINDOW,
    "attention.q_lora_rank": HEAD,
    "attention.output_group_count": 1,
    "attention.output_lora_rank": HEAD,
    "attention.compress_ratios": [4, 128],
    "attention.compress_rope_freq_base": 1e4,
    "attention.indexer.head_count": 1,
    "attention.indexer.key_length": 2 * HEAD,
    "attention.indexer.top_k": 512,
    "rope.dimension_count": HEAD // 2,
    "hyper_connection.count": 4,
    "hyper_connection.sinkhorn_iterations": 1,
    "hyper_connection.epsilon": 1e-6,
    "hash_layer_count": 0,
    "expert_count": 2,
    "expert_used_count": 2,
    "expert_shared_count": 1,
    "expert_feed_forward_length": WIDTH,
    "expert_gating_func": 4,
    "expert_weights_scale": 1.0,
    "expert_weights_norm": True,
    "swiglu_clamp_exp": 10.0,
}


def hyper_connection(name, mixes, scales):
    shapes = {"fn": (mixes, 4 * WIDTH), "base": (mixes,), "scale": (scales,)}
    return {f"{name}_{part}.weight": shape for part, shape in shapes.items()}


def compressor(name, ratio, head):
    width = 2 * head if ratio == 4 else head
    shapes = {"kv": (width, WIDTH), "gate": (width, WIDTH), "ape": (ratio, width), "norm": (head,)}
    return {f"{name}_compressor_{part}.weight": shape for part, shape in shapes.items()}


COMPRESSED = {
    **{f"{name}_norm.weight": (WIDTH,) for name in ("attn", "ffn")},
    **{f"attn_{name}_a_norm.weight": (HEAD,) for name in ("q", "kv")},
    **{f"attn_{name}.weight": (HEAD, WIDTH) for name in ("q_a", "kv", "output_a")},
    **{f"attn_{name}.weight": (WIDTH, HEAD) for name in ("q_b", "output_b")},
    **{f"ffn_{name}_exps.weight": (2, WIDTH, WIDTH) for name in ("gate", "up", "down")},
    **{f"ffn_{name}_shexp.weight": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
    **hyper_connection("hc_attn", 24, 3),
    **hyper_connection("hc_ffn", 24, 3),
    "attn_sinks.weight": (HEADS,),
    "ffn_gate_inp.weight": (2, WIDTH),
    "exp_probs_b.bias": (2,),
}
INDEXER = {
    "indexer.proj.weight": (1, WIDTH),
    "indexer.attn_q_b.weight": (2 * HEAD, HEAD),
    **compressor("indexer", 4, 2 * HEAD),
}
LAYERS = {
    "llama": [ATTENTION | FEED_FORWARD] * 2,
    "gemma2": [ATTENTION | FEED_FORWARD | POST_NORMS] * 2,  # a sliding window
    "mamba": [STATE_SPACE] * 2,  # recurrent
    "lfm2": [CONVOLUTION | FEED_FORWARD, ATTENTION | HEAD_NORMS | FEED_FORWARD],  # hybrid
    "deepseek4": [  # compressed, with room of its own for each slot
        COMPRESSED | compressor("attn", 4, HEAD) | INDEXER,
        COMPRESSED | compressor("attn", 128, HEAD),
    ],
}

QWEN35_SETTINGS = {
    "block_count": 3,
    "nextn_predict_layers": 1,
    "full_attention_interval": 2,
    "rope.dimension_sections": [4, 4, 4, 4],
    "ssm.conv_kernel": 4,
    "ssm.inner_size": WIDTH,
    "ssm.state_size": HEAD,
    "ssm.time_step_rank": HEADS,
    "ssm.group_count": HEADS,
}
QWEN35_FEED_FORWARD = {
    name.replace("ffn_norm", "post_attention_norm"): shape for name, shape in FEED_FORWARD.items()
}
GATED_ATTENTION = ATTENTION | HEAD_NORMS | {"attn_q.weight": (2 * WIDTH, WIDTH)}
DELTA_NET = {
    **{f"{name}.weight": (WIDTH, WIDTH) for name in ("attn_gate", "ssm_out")},
    **{f"ssm_{name}.weight": (HEADS, WIDTH) for name in ("alpha", "beta")},
    "attn_qkv.weight": (3 * WIDTH, WIDTH),
    "ssm_conv1d.weight": (3 * WIDTH, 4),
    "ssm_dt.bias": (HEADS,),
    "ssm_a": (HEADS,),
    "ssm_norm.weight": (HEAD,),
}
NEXT_TOKEN = {
    "nextn.eh_proj.weight": (WIDTH, 2 * WIDTH),
    **{f"nextn.{name}.weight": (WIDTH,) for name in ("enorm", "hnorm")},
}
# Hybrid, with a multi-token head as its last layer.
QWEN35 = [
    layer | QWEN35_FEED_FORWARD
    for layer in (DELTA_NET, GATED_ATTENTION, GATED_ATTENTION | NEXT_TOKEN)
]

# Of an adapter.
RANK, ALPHA = 4, 8.0
TARGETS = [f"blk.{layer}.{name}.weight" for layer in (0, 1) for name in ("attn_v", "ffn_up")]


def write_model(path, architecture, trained=512, quantized=False):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(trained)
    writer.add_embedding_length(WIDTH)
    if architecture != "qwen35":
        writer.add_block_count(2)
    writer.add_feed_forward_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_head_count(0 if architecture == "mamba" else HEADS)
    if architecture == "gemma2":
        writer.add_sliding_window(WINDOW)
    if architecture == "lfm2":
        writer.add_head_count_kv([0, HEADS])
        writer.add_shortconv_l_cache(3)
    if architecture == "mamba":
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(2 * WIDTH)
        writer.add_ssm_state_size(16)
        writer.add_ssm_time_step_rank(4)
    settings = {"deepseek4": COMPRESSED_SETTINGS, "qwen35": QWEN35_SETTINGS}
    for key, value in settings.get(architecture, {}).items():
        add = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool}
        add.get(type(value), writer.add_array)(f"{architecture}.{key}", value)
    add_vocabulary(writer)

    last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    shapes = {"token_embd.weight": (len(PIECES), WIDTH), f"{last_norm}.weight": (WIDTH,)}
    if architecture == "deepseek4":
        shapes |= {"output.weight": (len(PIECES), WIDTH), **hyper_connection("output_hc", 4, 1)}
    for index, layer in enumerate(LAYERS.get(architecture, QWEN35)):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    return save_with_weights(writer, shapes, quantized)


def write_adapter(path, seed, architecture="llama", width=WIDTH):
    """Returns what it adds to each weight."""
    writer, random = gguf.GGUFWriter(path, architecture), np.random.default_rng(seed)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", ALPHA)
    changes = {}
    for name in TARGETS:
        a, b = (
            random.normal(0, 0.2, shape).astype("f4") for shape in [(RANK, width), (width, RANK)]
        )
        writer.add_tensor(f"{name}.lora_a", a)
        writer.add_tensor(f"{name}.lora_b", b)
        changes[name] = ALPHA / RANK * b @ a
    save(writer)
    return changes


def save_with_weights(writer, shapes, quantized=False):
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        is_norm = "norm" in name or ".ln" in name
        weights = np.ones(shape) if is_norm else random.normal(0, 0.15, shape)
        weights = (-abs(weights) if "ssm_a" in name else weights).astype(np.float32)
        if quantized and len(shape) == 2 and shape[1] % WIDTH == 0 and "hc" not in name:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)
        else:
            writer.add_tensor(name, weights)
    return save(writer)


def add_vocabulary(writer, padding=0):
    pieces = [*PIECES, *(f"word{index}" for index in range(padding))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(pieces)
    writer.add_token_types(KINDS + [1] * padding)
    writer.add_token_scores([float(len(piece)) for piece in pieces])


def with_pre_tokenizer(source, path, name):
    """A copy of a BPE vocabulary that splits text as another family does."""
    data = source.read_bytes()
    old, new = (len(text).to_bytes(8, "little") + text.encode() for text in ("llama-bpe", name))
    at = data.index(old, data.index(b"tokenizer.ggml.pre"))
    path.write_bytes(data[:at] + new + data[at + len(old) :] + bytes(64))
    return path


def save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path
