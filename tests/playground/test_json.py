"""The page's JSON reader and writers, against Python's own."""

import ast
import json
import random

from tests.playground.driver import AWKWARD

REWRITE = """async texts => {
    const { BadJson, readJson } = await import("./playground/json.js");
    const { toJson, toPython } = await import("./playground/literals.js");
    return texts.map(text => {
        try {
            const { value } = readJson(text);
            return [toJson(value), toPython(value)];
        } catch (error) {
            if (error instanceof BadJson) return null;
            throw error;
        }
    });
}"""
KEYS = ["", "2", "1", "__proto__", "a/b~", AWKWARD]
SCALARS = [*KEYS, None, True, False, 0, -1.5e-7, 2**70]


def some_value(rng, depth):
    if not depth or rng.random() < 0.3:
        return rng.choice(SCALARS)
    members = {key: some_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return rng.choice([members, list(members.values())])


def some_text(rng):
    """JSON, half of the time with a slip of the hand in it."""
    text = json.dumps(some_value(rng, 3), ensure_ascii=False, indent=rng.choice([None, "\t"]))
    if rng.random() < 0.5:
        return text
    at = rng.randrange(len(text))
    return text[:at] + rng.choice(["", *'",:[]{}\\\n0.-']) + text[at + rng.randrange(2) :]


def test_it_reads_what_python_reads_and_writes_it_back(playground):
    rng = random.Random(0)
    texts = [some_text(rng) for _ in range(500)]
    results = playground.page.evaluate(REWRITE, texts)
    assert 50 < results.count(None) < 250
    for text, written in zip(texts, results, strict=True):
        try:
            expected = repr(json.loads(text))  # a repr keeps the order of keys
        except ValueError:
            assert written is None, text
        else:
            assert repr(json.loads(written[0])) == repr(ast.literal_eval(written[1])) == expected
