"""Coverage and speed of grammask's masks, beside llguidance's in the same process.

Each instance is tokenized, followed by end-of-text, and fed to both engines: a mask, then a step.
It is accepted if every token was in its mask. Each schema starts cold.
"""

import argparse
import gc
import json
import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import llguidance
import llguidance.llamacpp
import numpy as np
from rich.console import Console
from rich.table import Table

import grammask
from benchmarks.lark_cases import lark_cases
from grammask import arena
from grammask.automata import charset, encoding
from grammask.syntax import unicode
from gramserve.backend.load import load_tokenizer
from gramserve.backend.model import Model
from tests.corpus import maskbench, official_suite, written
from tests.shared import SHARED

CLEAR_CHARACTER_CLASSES = [
    charset._partitions.clear,
    encoding.FIRST_DECODERS.clear,
    encoding.NEXT_DECODERS.clear,
    encoding._examples.clear,
    unicode.IN_EITHER_CASE.clear,
    unicode.IN_PYTHON_CLASS.clear,
    unicode.WITH_PROPERTY.clear,
]

LARK_ROUNDS = 5

Steps = tuple[Callable[[], object], Callable[[int], bool]]
"""A new text's two calls: fill the mask, and take a token."""


class Grammask:
    def __init__(self, vocabulary: grammask.Vocabulary, key_order: Any = "declared") -> None:
        self.vocabulary, self.key_order = vocabulary, key_order
        self.mask = np.zeros((len(vocabulary) + 31) // 32, np.int32)

    def compile(self, schema: Any) -> Callable[[], Steps] | None:
        try:
            if not isinstance(schema, grammask.Lark):
                schema = grammask.JsonSchema(schema, key_order=self.key_order)
            compiled = grammask.compile(schema, self.vocabulary)
        except grammask.ConstraintError:
            return None

        def start() -> Steps:
            matcher = compiled.matcher()
            return lambda: matcher.fill_bitmask(self.mask), matcher.advance

        return start


class Llguidance:
    def __init__(self, model: Model, eos: int) -> None:
        self.model = model  # its tokenizer calls into llama.cpp
        self.tokenizer = llguidance.llamacpp.lltokenizer_from_vocab(model.vocab, eos_token=eos)
        self.mask = np.zeros((self.tokenizer.vocab_size + 31) // 32, np.int32)

    def compile(self, schema: Any) -> Callable[[], Steps] | None:
        is_lark = isinstance(schema, grammask.Lark)
        source = {"lark_grammar": schema.text} if is_lark else {"json_schema": schema}
        grammar = json.dumps({"grammars": [source]})
        first = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        if first.is_error():
            return None
        address, size = self.mask.ctypes.data, self.mask.nbytes

        def start() -> Steps:
            # A reset keeps what the lexer has learned, as our matchers share their grammar's
            # states. A refused token is never consumed, so the matcher is never in error.
            first.reset()
            return lambda: first.unsafe_compute_mask_ptr(address, size), first.consume_token

        return start


@dataclass
class Result:
    """One engine on one schema."""

    compile_ns: int
    right: int = 0
    invalid_accepted: int = 0
    token_ns: array = field(default_factory=lambda: array("q"))
    passed: bool = False


def run(engine: Any, case: dict[str, Any], instances: Sequence[Sequence[int]]) -> Result:
    began = perf_counter_ns()
    start = engine.compile(case["schema"])
    result = Result(perf_counter_ns() - began)
    if start is None:
        return result
    for test, tokens in zip(case["tests"], instances, strict=True):
        try:
            accepted = replay(*start(), engine.mask, tokens, result.token_ns)
        except grammask.TooComplex:
            print(f"Too complex in mid-text: {case['name']}")
            continue
        result.right += accepted == test["valid"]
        result.invalid_accepted += accepted and not test["valid"]
    result.passed = result.right == len(instances)
    return result


def replay(fill: Any, advance: Any, mask: Any, tokens: Sequence[int], times: array) -> bool:
    words = memoryview(mask)
    for token in tokens:
        began = perf_counter_ns()
        fill()
        allowed = words[token >> 5] >> (token & 31) & 1 and advance(token)
        times.append(perf_counter_ns() - began)
        if not allowed:
            return False
    return True


def run_all(
    engines: dict[str, Any], cases: Iterable[dict[str, Any]], tokenize: Callable[[Any], list[int]]
) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {name: [] for name in engines}
    for case in cases:
        instances = [tokenize(test["data"]) for test in case["tests"]]
        for name, engine in engines.items():
            results[name].append(run(engine, case, instances))
            for thread in threading.enumerate():  # it would slow the next engine down
                if thread.name == arena.RELEASING_THREAD:
                    thread.join()
        forget_the_schema()
    return results


def forget_the_schema() -> None:
    """Leaves warm only the vocabulary, and the lexemes that come from no schema."""
    for clear in CLEAR_CHARACTER_CLASSES:
        clear()
    gc.collect()
    gc.freeze()  # or each of these collections would go over the vocabulary again


def speeds(results: Sequence[Result]) -> dict[str, float]:
    tokens = np.concatenate([np.frombuffer(each.token_ns, np.int64) for each in results]) / 1e3
    compiles = np.array([each.compile_ns for each in results]) / 1e6
    return {
        "Token, median (µs)": np.median(tokens),
        "Token, mean (µs)": tokens.mean(),
        "Token, p99 (µs)": np.percentile(tokens, 99),
        "Compile, median (ms)": np.median(compiles),
        "Compile, p99 (ms)": np.percentile(compiles, 99),
    }


def report(corpus: dict[str, list[Result]], suite: dict[str, list[Result]], tests: int) -> None:
    coverage = Table("", *corpus, title=f"{len(corpus['grammask'])} schemas, {tests} suite tests")
    passed = [np.mean([each.passed for each in results]) for results in corpus.values()]
    right = [sum(each.right for each in results) / tests for results in suite.values()]
    unsound = [sum(each.invalid_accepted for each in corpus[n] + suite[n]) for n in corpus]
    coverage.add_row("Schemas passed", *(f"{share:.1%}" for share in passed))
    coverage.add_row("Suite tests right", *(f"{share:.1%}" for share in right))
    coverage.add_row("Invalid instances accepted", *map(str, unsound))

    pairs = zip(corpus["grammask"], corpus["llguidance"], strict=True)
    ours, theirs = zip(*(pair for pair in pairs if pair[0].passed and pair[1].passed), strict=True)
    title = f"{len(ours)} schemas that both pass, {sum(len(r.token_ns) for r in ours)} tokens"
    speed = Table("", "grammask", "llguidance", "Ratio", title=title)
    for (name, mine), peer in zip(speeds(ours).items(), speeds(theirs).values(), strict=True):
        speed.add_row(name, f"{mine:.2f}", f"{peer:.2f}", f"{mine / peer:.2f}")
    Console().print(coverage, speed)


def report_lark(vocabulary: grammask.Vocabulary, peer: Llguidance) -> None:
    """Each round has a new vocabulary, or our trie would remember the grammars of the last."""
    cases, eos = list(lark_cases()), min(vocabulary.eos_ids)
    ours: list[Result] = []
    theirs: list[Result] = []
    for _ in range(LARK_ROUNDS):
        cold = Grammask(grammask.Vocabulary(vocabulary.pieces, vocabulary.eos_ids))
        engines = {"grammask": cold, "llguidance": peer}
        results = run_all(engines, cases, lambda text: [*vocabulary.encode(text.encode()), eos])
        ours += results["grammask"]
        theirs += results["llguidance"]
    if not all(each.passed for each in ours + theirs):
        raise SystemExit("An engine refused a Lark grammar or one of its texts.")
    rows = {case["name"]: slice(at, None, len(cases)) for at, case in enumerate(cases)}
    for measure in ("Token, mean (µs)", "Compile, median (ms)"):
        table = Table("", *engines, "Ratio", title=f"Lark. {measure}")
        for name, rounds in (rows | {"All": slice(None)}).items():
            mine, other = speeds(ours[rounds])[measure], speeds(theirs[rounds])[measure]
            table.add_row(name, f"{mine:.2f}", f"{other:.2f}", f"{mine / other:.2f}")
        Console().print(table)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--schemas", type=int, help="only the first so many")
    arguments.add_argument("--corpus", type=Path, default=SHARED / "corpus/maskbench.jsonl.xz")
    options = arguments.parse_args()

    path = SHARED / "vocab/llama-bpe.gguf"
    if not (path.exists() and options.corpus.exists()):
        print(f"Skipped: {path} or {options.corpus} is absent; set GRAMSERVE_SHARED.")
        return
    vocabulary = load_tokenizer(path).vocabulary()
    eos = min(vocabulary.eos_ids)

    def tokenize(data: Any) -> list[int]:
        return [*vocabulary.encode(written(data).encode(errors="replace")), eos]

    timed = {
        "grammask": Grammask(vocabulary),
        "llguidance": Llguidance(Model(path, vocab_only=True), eos),
    }
    any_order = {'grammask, key_order="any"': Grammask(vocabulary, "any")}
    suite = list(official_suite(SHARED / "corpus/json-schema-test-suite"))
    corpus = run_all(timed, maskbench(options.corpus, options.schemas), tokenize)
    corpus |= run_all(any_order, maskbench(options.corpus, options.schemas), tokenize)
    report(corpus, run_all(timed | any_order, suite, tokenize), sum(len(g["tests"]) for g in suite))
    report_lark(vocabulary, timed["llguidance"])


if __name__ == "__main__":
    main()
