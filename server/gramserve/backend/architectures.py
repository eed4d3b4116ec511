"""What has to be known of an architecture by its name, since trying it would not be safe or sure.

`make test-architectures` runs every architecture, and so shows the faults of a new one.
"""

_SPEECH = "it is part of a speech model"
REFUSED = {
    "chameleon": "llama.cpp lets its image tokens into the text",
    "moshi": _SPEECH,
    "plm": "this version of llama.cpp crashes on the plm architecture",
    "pockettts": _SPEECH,
    "qwen3tts": _SPEECH,
    "zonos3": _SPEECH,
}
# llama.cpp saves the wrong state for a slot that shares a batch with another.
ONE_AT_A_TIME = {"arwkv7", "plamo2", "rwkv6qwen2"}
# Without flash attention, rounding depends on where cells lie, too rarely for a trial to be sure.
NO_FLASH_ATTENTION = {"grok"}
# These can take a draft back, from a copy of their recurrent state after each of its tokens.
SMALL_STATE = {"lfm2", "lfm2moe"}  # the last few tokens' worth
LARGE_STATE = {
    *("bailingmoe3", "clover_moe", "glm5-next", "kimi-k3", "kimi-k31"),
    *("nemotron_h", "nemotron_h_moe", "qwen35", "qwen35moe", "qwen4exp"),
}
# Their multi-token head gives the same drafts here as in llama-server.
WITH_HEAD = {
    *("bailingmoe3", "cohere2moe", "deepseek2", "deepseek32", "glm-dsa", "glm4moe", "glm5-next"),
    *("hy_v3", "nemotron_h_moe", "qwen35", "qwen35moe", "qwen4exp", "step35"),
}
NO_IMAGES = dict.fromkeys(
    ("deepseek4", "deepseek41"), "it pads an image by where it stands in the prompt"
)
# llama.cpp returns the logits of a batch's first rows, whichever were asked for.
NEEDS_ALL_LOGITS = {"cogvlm"}
