"""Time and memory a token over long texts, under constraints that count words, keys or items.

A token's time is the CPU time of its mask and its step, on Llama 3's vocabulary.
"""

import argparse
import json
import random
from collections.abc import Sequence
from time import process_time
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

import grammask
from grammask import JsonSchema, Regex
from gramserve.backend.load import load_tokenizer
from tests.shared import SHARED

WORDS = r"^(\S+\s+){0,999}\S+$"
BANNED = "((?!sorry|cannot|as an AI).)"
LEXICON = "so we can sort the kettles, and as an answer send some of them back to Zoë today."


def prose(words: int) -> str:
    return " ".join(random.Random(0).choices(LEXICON.split(), k=words))


def case(schema: dict[str, Any], value: Any) -> tuple[JsonSchema, str]:
    return JsonSchema(schema, key_order="any"), json.dumps(value, ensure_ascii=False)


def cases() -> dict[str, tuple[JsonSchema | Regex, str]]:
    names = [f"{word}_{n}" for n, word in enumerate(prose(5000).split())]
    optional = {"properties": {name: {"type": "integer"} for name in names[:500]}}
    shuffled = random.Random(0).sample(names[:500], 500)
    return {
        "1,000 words, maxLength": case({"pattern": WORDS, "maxLength": 10_000}, prose(1000)),
        "1,000 words, both lengths": case(
            {"pattern": WORDS, "minLength": 2000, "maxLength": 10_000}, prose(1000)
        ),
        "Banned words, 5,000 characters": (Regex(BANNED + "{1,5000}"), prose(1500)[:5000]),
        "The same, then a number": (Regex(BANNED + r"{1,5000}\n\d+"), prose(1500)[:5000] + "\n1"),
        "5,000 map keys": case({"type": "object"}, dict.fromkeys(names, 1)),
        "5,000 unique strings": case({"items": {"type": "string"}, "uniqueItems": True}, names),
        "5,000 unique integers": case(
            {"items": {"type": "integer"}, "uniqueItems": True}, list(range(5000))
        ),
        "500 optional keys": case(optional, dict.fromkeys(shuffled, 1)),
    }


def token_seconds(
    grammar: grammask.CompiledGrammar, tokens: Sequence[int], mask: Any, close: bool
) -> list[float]:
    matcher, seconds = grammar.matcher(), []
    for token in tokens:
        began = process_time()
        matcher.fill_bitmask(mask)
        assert mask[token >> 5] >> (token & 31) & 1 and matcher.advance(token)
        assert not close or matcher.can_close_within(len(tokens) + 10_000)
        seconds.append(process_time() - began)
    assert matcher.can_end()
    return seconds


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--close", action="store_true", help='as with on_limit: "close"')
    arguments.add_argument("--only", default="", help="the cases whose name has this in it")
    options = arguments.parse_args()
    path = SHARED / "vocab/llama-bpe.gguf"
    if not path.exists():
        print(f"Skipped: {path} is absent; set GRAMSERVE_SHARED.")
        return
    vocabulary = load_tokenizer(path).vocabulary()
    mask = np.zeros((len(vocabulary) + 31) // 32, np.int32)

    table = Table("", "Tokens", "First half (µs)", "Second half (µs)", "States (MiB)")
    for name, (constraint, text) in cases().items():
        if options.only not in name:
            continue
        grammar, tokens = grammask.compile(constraint, vocabulary), vocabulary.encode(text.encode())
        try:
            halves = np.array_split(token_seconds(grammar, tokens, mask, options.close), 2)
            times = [f"{half.mean() * 1e6:,.0f}" for half in halves]
        except grammask.TooComplex:
            times = ["too complex", ""]
        table.add_row(name, f"{len(tokens):,}", *times, f"{grammar.kept_bytes / 2**20:.1f}")
    Console().print(table)


if __name__ == "__main__":
    main()
