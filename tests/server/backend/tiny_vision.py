"""Tiny random models that see, one for each way in which llama.cpp evaluates an image."""

import gguf

from tests.server.backend import tiny
from tests.server.backend.tiny import ATTENTION, FEED_FORWARD, HEAD_NORMS, POST_NORMS, WIDTH

PATCH, SIDE = 4, 64
LAYERS = {
    "qwen2vl": ATTENTION | FEED_FORWARD,  # M-RoPE
    "gemma3": ATTENTION | FEED_FORWARD | HEAD_NORMS | POST_NORMS,  # not causal, and a window
}
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}assistant:"
ENCODER = {
    **{f"{name}.weight": (WIDTH, WIDTH) for name in ("attn_q", "attn_k", "attn_v", "attn_out")},
    **{f"ffn_{name}.weight": (WIDTH, WIDTH) for name in ("up", "down")},
    **{f"ln{number}.weight": (WIDTH,) for number in (1, 2)},
    **{f"attn_{name}.bias": (WIDTH,) for name in "qkv"},
}


def write_pair(folder, architecture, quantized=False):
    """A model, and its projector beside it."""
    return (
        write_model(folder / f"{architecture}-F32.gguf", architecture, quantized),
        write_projector(folder / f"mmproj-{architecture}-F32.gguf", architecture),
    )


def write_model(path, architecture, quantized=False):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(1024)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(2)
    writer.add_feed_forward_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_head_count(tiny.HEADS)
    if architecture == "qwen2vl":
        writer.add_rope_dimension_sections([4, 6, 6, 0])
    else:
        writer.add_sliding_window(32)
    tiny.add_vocabulary(writer)
    writer.add_chat_template(TEMPLATE)
    shapes = {"token_embd.weight": (len(tiny.PIECES), WIDTH), "output_norm.weight": (WIDTH,)}
    shapes["output.weight"] = shapes["token_embd.weight"]
    return tiny.save_with_weights(writer, shapes | _layers("blk", LAYERS[architecture]), quantized)


def write_projector(path, architecture, width=WIDTH):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string(
        "clip.projector_type", {"qwen2vl": "qwen2vl_merger"}.get(architecture, "gemma3")
    )
    for key, value in {
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "block_count": 2,
        "projection_dim": width,
        "attention.head_count": tiny.HEADS,
        "image_size": SIDE,
        "patch_size": PATCH,
    }.items():
        writer.add_uint32(f"clip.vision.{key}", value)
    writer.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-5)
    for key in "mean", "std":
        writer.add_array(f"clip.vision.image_{key}", [0.5] * 3)
    shapes = {"v.patch_embd.weight": (WIDTH, 3, PATCH, PATCH), **_layers("v.blk", ENCODER)}
    if architecture == "qwen2vl":
        writer.add_uint32("clip.vision.image_max_pixels", 300 * (2 * PATCH) ** 2)
        shapes["v.patch_embd.weight.1"] = shapes["v.patch_embd.weight"]
        shapes |= {"mm.0.weight": (WIDTH, 4 * WIDTH), "mm.0.bias": (WIDTH,)}
        shapes |= {"mm.2.weight": (width, WIDTH), "mm.2.bias": (width,)}
    else:
        shapes["v.position_embd.weight"] = ((SIDE // PATCH) ** 2, WIDTH)
        shapes["mm.input_projection.weight"] = (WIDTH, width)
        shapes["mm.soft_emb_norm.weight"] = (WIDTH,)
    return tiny.save_with_weights(writer, shapes)


def _layers(prefix, layer):
    return {f"{prefix}.{index}.{name}": shape for index in (0, 1) for name, shape in layer.items()}
