"""What has to be known of an architecture by its name, since trying it would not be safe or sure.

`make test-architectures` runs them all, and fails for one that belongs here.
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
# llama.cpp stores a slot's state in another's place when two of them share a batch.
ONE_AT_A_TIME = {"plamo2"}
# llama.cpp returns the logits of a batch's first rows, whichever were asked for.
NEEDS_ALL_LOGITS = {"cogvlm"}
