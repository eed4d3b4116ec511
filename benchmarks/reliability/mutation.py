"""Mutates JSON by its values, because few changes to its bytes get past `json.loads`."""

import json
import random
from collections.abc import Iterable, Iterator
from typing import Any

import atheris

_EDGES = [None, True, False, "", [], {}, 0, -1, 1, 2, 0.5, 1e-300, 1e308, 2**31, 2**64, "\0", "é"]


class JsonMutator:
    """Grafts the seeds' members into a value, or mutates one string in it, or else its text."""

    def __init__(self, seeds: Iterable[bytes]) -> None:
        self._donors = [
            (key, holder[key]) for seed in seeds for holder, key in _places([json.loads(seed)])
        ]

    def __call__(self, data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        try:
            root = [json.loads(data)]
        except (ValueError, RecursionError):
            root = [{}]
        if rng.random() < 0.05:
            return atheris.Mutate(data, max_size)
        holder, key = rng.choice(list(_places(root)))
        name, donor = rng.choice(self._donors)
        value, chance = holder[key], rng.random()
        if chance < 0.1 and holder is not root:
            del holder[key]
        elif chance < 0.25:
            holder[key] = rng.choice(_EDGES)
        elif chance < 0.35:
            holder[key] = donor
        elif isinstance(value, str):
            text = value.encode(errors="replace")
            holder[key] = atheris.Mutate(text, len(text) + 16).decode(errors="ignore")
        elif isinstance(value, dict):
            value[str(name)] = donor
        elif isinstance(value, list):
            value.append(donor)
        else:
            holder[key] = rng.randint(-3, 300)
        return json.dumps(root[0]).encode()[:max_size]


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)
