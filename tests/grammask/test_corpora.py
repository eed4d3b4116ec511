"""Reported faults, the official suite, and a seeded part of MaskBench."""

import json
import random

import pytest

import grammask
from tests.corpus import maskbench, official_suite, written
from tests.grammask.support import accepts, compiled, vocabulary
from tests.oracle import violation
from tests.shared import shared_path
from tests.walks import OPTIONS, walk

# Raise these when the engine gets better. A refusal counts as wrong.
SUITE_RIGHT = 1071
FORMATS_RIGHT = 534
CORPUS_SAMPLE, CORPUS_PASSED = 200, 188

REPORTED = [
    pytest.param(case, id=case["id"])
    for case in json.loads(shared_path("cases/reported.json").read_bytes())
    if "request" not in case
]


@pytest.mark.parametrize("case", REPORTED)
def test_reported_faults(case):
    grammar = compiled(case["schema"] if "schema" in case else grammask.Regex(case["regex"]))
    texts = case["accept"] + case["reject"] + case.get("reject_by_policy", [])
    assert [text for text in texts if accepts(grammar, text)] == case["accept"]


@pytest.mark.parametrize(
    "name",
    [
        "empty-properties-is-a-free-map-a",
        "openapi-nullable-a",
        "local-time-pattern-a",
        "relaxing-keeps-siblings-a",
        "relaxing-keeps-siblings-b",
        "lookbehind-a",
        "unique-compound-items-a",
        "dynamic-ref-a",
        "foreign-type-names-b",
        "nested-defs-a",
    ],
)
def test_schemas_that_people_send(name):
    cases = json.loads(shared_path("cases/reported-2.json").read_bytes())
    [case] = [case for case in cases if case["id"] == name]
    grammar = compiled(grammask.JsonSchema(case["schema"], **case.get("options", {})))
    texts = case["accept"] + case["reject"]
    assert [text for text in texts if accepts(grammar, text)] == case["accept"]
    assert bool(grammar.warnings) == (not case.get("options", {}).get("strict", True))


def verdicts(case):
    """Whether each test is answered right. No invalid instance may be accepted."""
    try:
        grammar = compiled(case["schema"])
    except grammask.ConstraintError as error:
        assert not isinstance(error, grammask.TooComplex), case["name"]
        return [False] * max(len(case["tests"]), 1)
    right = []
    for test in case["tests"]:
        matcher, text = grammar.matcher(), written(test["data"]).encode(errors="surrogatepass")
        accepted = matcher.advance_bytes(text) and matcher.can_end()
        assert test["valid"] or not accepted, (case["name"], text)
        right.append(accepted == test["valid"])
    return right


@pytest.mark.parametrize(("folder", "floor"), [("", SUITE_RIGHT), ("format", FORMATS_RIGHT)])
def test_the_official_suite_gets_no_worse(folder, floor):
    cases = official_suite(shared_path("corpus/json-schema-test-suite") / folder)
    assert sum(sum(verdicts(case)) for case in cases) >= floor


def test_a_sample_of_the_corpus_gets_no_worse():
    cases = maskbench(shared_path("corpus/maskbench.jsonl.xz"), CORPUS_SAMPLE)
    assert sum(all(verdicts(case)) for case in cases) >= CORPUS_PASSED


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm"])
def test_walks_through_the_corpus_end_in_valid_text(name):
    tokens, rng, walked = vocabulary(name), random.Random(name), 0
    for case in maskbench(shared_path("corpus/maskbench.jsonl.xz"), 100):
        try:
            grammar = compiled(grammask.JsonSchema(case["schema"], **rng.choice(OPTIONS)), tokens)
        except grammask.ConstraintError:
            continue
        assert not violation(case["schema"], walk(grammar, tokens, rng)), case["name"]
        walked += 1
    assert walked >= 95
