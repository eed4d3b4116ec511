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
LAYERS = {
    "llama": [ATTENTION | FEED_FORWARD] * 2,
    "gemma2": [ATTENTION | FEED_FORWARD | POST_NORMS] * 2,  # a sliding window
    "mamba": [STATE_SPACE] * 2,  # recurrent
    "lfm2": [CONVOLUTION | FEED_FORWARD, ATTENTION | HEAD_NORMS | FEED_FORWARD],  # hybrid
}


def write_model(path, architecture):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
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
    writer.add_tokenizer_model("llama")
    writer.add_token_list(PIECES)
    writer.add_token_types(KINDS)
    writer.add_token_scores([float(len(piece)) for piece in PIECES])

    last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    shapes = {"token_embd.weight": (len(PIECES), WIDTH), f"{last_norm}.weight": (WIDTH,)}
    for index, layer in enumerate(LAYERS[architecture]):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = np.ones(shape) if "norm" in name else random.normal(0, 0.15, shape)
        writer.add_tensor(name, (-abs(weights) if "ssm_a" in name else weights).astype(np.float32))
    return save(writer)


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
