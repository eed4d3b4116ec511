"""How a model's publisher wants it sampled: the `general.sampling.*` settings of its file."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from gramserve.backend import Sampling
from gramserve.engine.request import SAMPLING_RANGES

_PREFIX = "general.sampling."
# GGUF's names, and ours.
_FIELDS = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}
# A setting that turns a sampler off at 0, and those that then mean nothing.
_SWITCHES = {
    "mirostat": ("mirostat_tau", "mirostat_eta"),
    "xtc_probability": ("xtc_threshold",),
    "penalty_last_n": ("penalty_repeat",),
}

logger = logging.getLogger(__name__)


def sampling_defaults(metadata: Mapping[str, str]) -> Sampling:
    """Logs what is followed and what is not. A bad value is left out, so it fails no request."""
    followed: dict[str, Any] = {}
    lacking = []
    for key, text in _in_force(metadata).items():
        if key not in _FIELDS:
            lacking.append(f"{key} {_shown(text)}")
        elif (value := _valid(_FIELDS[key], _number(text))) is None:
            logger.warning("Ignoring the model's %s%s: %s is invalid", _PREFIX, key, _shown(text))
        else:
            followed[_FIELDS[key]] = value
    if followed:
        listed = ", ".join(f"{name} {value:g}" for name, value in followed.items())
        logger.info("Sampling: %s (the model's own, where a request is silent)", listed)
    else:
        logger.info("Sampling: temperature 1 (the default, where a request is silent)")
    if lacking:
        logger.warning("gramserve has no sampler for the model's %s", ", ".join(lacking))
    return Sampling(**followed)


def _in_force(metadata: Mapping[str, str]) -> dict[str, str]:
    settings = {
        key.removeprefix(_PREFIX): text
        for key, text in sorted(metadata.items())
        if key.startswith(_PREFIX)
    }
    for switch, dependents in _SWITCHES.items():
        if _number(settings.get(switch, "")) == 0:
            for key in (switch, *dependents):
                settings.pop(key, None)
    return settings


def _valid(name: str, number: float) -> float | None:
    if name == "top_k":
        return max(int(number), 0) if number.is_integer() else None
    if name == "temperature" and number < 0:
        return 0.0  # greedy, to llama.cpp
    low, high = SAMPLING_RANGES[name]
    return number if low <= number <= high else None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _shown(text: str) -> str:
    return f"{text!r:.80}" if math.isnan(number := _number(text)) else f"{number:g}"
