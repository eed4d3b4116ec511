"""Embedding models and rerankers with a few random weights, and BERT in NumPy as their oracle."""

import string

import gguf
import numpy as np

from tests.server.backend import tiny
from tests.server.backend.tiny import HEAD, HEADS, WIDTH

CONTEXT = 64
CONTROL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
PIECES = [*CONTROL, *CHARACTERS, *(f"▁{character}" for character in CHARACTERS)]
CLS, SEP = 2, 3
TEMPLATE = "<s>a {query}</s>b {document}</s><think>"

_LINEAR = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")
_NORMS = ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm")
_SHAPES = {
    "token_embd.weight": (len(PIECES), WIDTH),
    "position_embd.weight": (CONTEXT, WIDTH),
    **{f"blk.0.{name}.weight": (WIDTH, WIDTH) for name in _LINEAR},
    **{f"{name}.{part}": (WIDTH,) for name in _NORMS for part in ("weight", "bias")},
}


def _weights(shapes):
    random = np.random.default_rng(0)
    return {
        name: (random.normal(0, 0.15, shape) + name.endswith("norm.weight")).astype(np.float32)
        for name, shape in shapes.items()
    }


BERT = _weights(_SHAPES | {"cls.output.weight": (1, WIDTH)})


def _writer(path, architecture, pooling):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(1)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling])
    return writer


def write_bert(path, pooling=None, labels=0):
    """With one label and no pooling it is a reranker, as llama.cpp's converter writes them."""
    writer = _writer(path, "bert", pooling)
    writer.add_layer_norm_eps(1e-5)
    writer.add_causal_attention(False)
    writer.add_tokenizer_model("bert")
    writer.add_token_list(PIECES)
    writer.add_token_types([3] * len(CONTROL) + [1] * 2 * len(CHARACTERS))
    writer.add_token_type_count(2)
    for name, token in {"pad": 0, "unk": 1, "bos": CLS, "eos": SEP, "sep": SEP, "mask": 0}.items():
        getattr(writer, f"add_{name}_token_id")(token)
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)
    for name in _SHAPES:
        writer.add_tensor(name, BERT[name])
    if labels:
        writer.add_classifier_output_labels(list(string.ascii_letters[:labels]))
        writer.add_tensor("cls.output.weight", BERT["cls.output.weight"].repeat(labels, axis=0))
    return tiny.save(writer)


def write_decoder(path, pooling, template=TEMPLATE):
    """Like Qwen3's embedding models and rerankers, which have a KV cache."""
    writer = _writer(path, "qwen3", pooling)
    writer.add_layer_norm_rms_eps(1e-5)
    tiny.add_vocabulary(writer)
    layer = tiny.ATTENTION | tiny.HEAD_NORMS | tiny.FEED_FORWARD
    shapes = {"token_embd.weight": (len(tiny.PIECES), WIDTH), "output_norm.weight": (WIDTH,)}
    shapes |= {f"blk.0.{name}": shape for name, shape in layer.items()}
    if pooling == "RANK":
        writer.add_classifier_output_labels(["yes", "no"])
        writer.add_chat_template([{"name": "rerank", "template": template}])
        shapes["cls.output.weight"] = (2, WIDTH)
    for name, weights in _weights(shapes).items():
        writer.add_tensor(name, weights)
    return tiny.save(writer)


def spell(text):
    """WordPiece, for a text of lower-case words."""
    words = ([f"▁{word[0]}", *word[1:]] for word in text.split())
    return [PIECES.index(piece) for word in words for piece in word]


def hidden_states(tokens):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * BERT[f"{name}.weight"] + BERT[f"{name}.bias"]

    def linear(x, name):
        return x @ BERT[f"blk.0.{name}.weight"].T

    x = BERT["token_embd.weight"][tokens] + BERT["position_embd.weight"][: len(tokens)]
    x = norm(x, "token_embd_norm")
    q, k, v = (linear(x, f"attn_{name}").reshape(-1, HEADS, HEAD) for name in "qkv")
    attention = np.exp(np.einsum("ihd,jhd->hij", q, k) / np.sqrt(HEAD))
    mixed = np.einsum("hij,jhd->ihd", attention / attention.sum(-1, keepdims=True), v)
    x = norm(x + linear(mixed.reshape(-1, WIDTH), "attn_output"), "blk.0.attn_output_norm")
    up = linear(x, "ffn_up")
    gelu = up / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (up + 0.044715 * up**3)))
    return norm(x + linear(gelu, "ffn_down"), "blk.0.layer_output_norm")


def vector(text, pooling="MEAN", dimensions=None):
    states = hidden_states([CLS, *spell(text), SEP])
    pooled = {"MEAN": states.mean(0), "CLS": states[0], "LAST": states[-1]}[pooling][:dimensions]
    return pooled / np.linalg.norm(pooled)


def score(query, document):
    states = hidden_states([CLS, *spell(query), SEP, *spell(document), SEP])
    return float(states[0] @ BERT["cls.output.weight"][0])
