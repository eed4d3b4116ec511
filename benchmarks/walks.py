"""Random walks through the masks of real schemas: no dead end, and every text is valid.

Replayed instances only visit texts that somebody wrote. A walk also visits those that only the
mask thinks are fine.
"""

import argparse
import random
import sys
from collections import Counter
from itertools import islice

import grammask
from gramserve.backend.load import load_tokenizer
from tests.corpus import maskbench
from tests.oracle import violation
from tests.shared import SHARED
from tests.walks import OPTIONS, walk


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
    cases = enumerate(maskbench(SHARED / "corpus/maskbench.jsonl.xz", options.schemas))
    for index, case in islice(cases, options.skip, None):
        rng, vocabulary = random.Random(index), vocabularies[index % 2]
        for option in OPTIONS:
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
