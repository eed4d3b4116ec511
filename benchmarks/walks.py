"""Random walks through the masks of real schemas: no dead end, and every text is valid.

Replayed instances only visit texts that somebody wrote. A walk also visits those that only the
mask thinks are fine.
"""

import argparse
import decimal
import json
import random
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import jsonschema
import numpy as np
import referencing
import regex

import grammask
from benchmarks.corpus import maskbench
from gramserve.backend.load import load_tokenizer
from tests.shared import SHARED


def allowed_tokens(matcher: grammask.Matcher, vocabulary: grammask.Vocabulary) -> Any:
    mask = np.empty((len(vocabulary) + 31) // 32, np.int32)
    matcher.fill_bitmask(mask)
    return np.unpackbits(mask.view(np.uint8), bitorder="little")[: len(vocabulary)].astype(bool)


@cache
def _token_groups(vocabulary: grammask.Vocabulary) -> Sequence[Any]:
    """Most tokens are words. Drawing often from these instead moves a walk on through a schema."""
    kinds = [rb'[",:\[\]{}]', rb"\A.\Z", rb'\A[",:\[{]\Z', rb"\S", rb""]
    patterns = [regex.compile(kind, regex.DOTALL) for kind in kinds]
    return [np.array([bool(each.search(p)) for p in vocabulary.pieces]) for each in patterns]


def walk(
    compiled: grammask.CompiledGrammar,
    vocabulary: grammask.Vocabulary,
    rng: random.Random,
    steps: int = 60,
) -> bytes:
    """Takes random allowed tokens, then the shortest ending."""
    matcher, groups = compiled.matcher(), _token_groups(vocabulary)
    tokens: list[int] = []

    def text() -> bytes:
        return b"".join(vocabulary.pieces[token] for token in tokens)

    for _ in range(rng.randrange(steps)):
        allowed = allowed_tokens(matcher, vocabulary)
        assert allowed.any(), f"dead end after {text()!r}"
        probe = int(rng.choice(np.flatnonzero(groups[0])))
        assert matcher.copy().advance(probe) == allowed[probe], f"token {probe} after {text()!r}"
        preferred = allowed & rng.choice(groups)
        token = int(rng.choice(np.flatnonzero(preferred if preferred.any() else allowed)))
        if token in vocabulary.eos_ids:
            break
        assert matcher.advance(token), f"token {token} is refused after {text()!r}"
        tokens.append(token)
    for token in matcher.closing_tokens():
        assert matcher.advance(token), f"the closing of {text()!r} is refused"
        tokens.append(token)
    assert matcher.can_end(), f"{text()!r} is not whole"
    return text()


class _EcmaPatterns:
    """JSON Schema's regexes are JavaScript's, and `jsonschema` would read them as Python's."""

    @staticmethod
    def search(pattern: str, text: str) -> Any:
        return _ecma(pattern).search(text)


@cache
def _ecma(pattern: str) -> Any:
    spaces = r"\t-\r\p{Zs}\u2028\u2029\ufeff"
    classes = {r"\d": "0-9", r"\w": "0-9A-Za-z_", r"\s": spaces}
    in_class = classes | {r"\D": r"\x00-/:-\U0010ffff", r"\W": r"\x00-/:-@\[-^`{-\U0010ffff"}
    outside = {escape: f"[{members}]" for escape, members in classes.items()}
    outside |= {escape.upper(): f"[^{members}]" for escape, members in classes.items()}
    outside |= {".": r"[^\n\r\u2028\u2029]", "$": r"\Z", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)"}

    def translate(part: Any) -> str:
        if not part[0].startswith("["):
            return outside.get(part[0], part[0])
        return regex.sub(r"\\.", lambda escape: in_class.get(escape[0], escape[0]), part[0])

    return regex.compile(regex.sub(r"\\.|\[(?:\\.|[^\]])*\]|[.$]", translate, pattern))


jsonschema._keywords.re = jsonschema._utils.re = _EcmaPatterns


def _no_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    assert len(dict(members)) == len(members), f"a key is written twice in {members}"
    return dict(members)


def _exact(digits: str) -> int | decimal.Decimal:
    number = decimal.Decimal(digits)
    return int(number) if number == number.to_integral_value() else number


def violation(schema: Any, text: bytes | str) -> str | None:
    """What `jsonschema` finds wrong with the text, with formats checked and numbers exact."""
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    oracle = validator(
        json.loads(json.dumps(schema), parse_float=_exact),
        format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER,
        registry=referencing.Registry(),  # which fetches nothing
    )
    with decimal.localcontext(prec=1000):
        value = json.loads(text, parse_float=_exact, object_pairs_hook=_no_repeats)
        error = next(oracle.iter_errors(value), None)
    return error and f"{error.json_path}: {error.message:.200}"


OPTIONS = [
    {},
    {"whitespace": "single_line", "extra_keys": "omit"},
    {"whitespace": "compact", "key_order": "any"},
]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--schemas", type=int, help="only the first so many")
    arguments.add_argument("--skip", type=int, default=0, help="leave out the first so many")
    options = arguments.parse_args()
    vocabularies = [
        load_tokenizer(SHARED / f"vocab/{name}.gguf").vocabulary()
        for name in ("llama-bpe", "llama-spm")
    ]

    counts: Counter[str] = Counter()
    for index, case in enumerate(maskbench(SHARED / "corpus/maskbench.jsonl.xz", options.schemas)):
        rng, vocabulary = random.Random(index), vocabularies[index % 2]
        for option in OPTIONS if index >= options.skip else ():
            try:
                compiled = grammask.compile(
                    grammask.JsonSchema(case["schema"], **option), vocabulary
                )
            except grammask.ConstraintError as error:
                counts[f"refused ({type(error).__name__})"] += 1
                continue
            try:
                problem = violation(case["schema"], walk(compiled, vocabulary, rng))
            except (AssertionError, grammask.ConstraintError) as error:
                problem = str(error)
            counts["failed" if problem else "valid"] += 1
            if problem:
                print(index, case["name"], option, f"{problem:.400}", flush=True)
    print(dict(counts))
    sys.exit(counts["failed"] > 0)


if __name__ == "__main__":
    main()
