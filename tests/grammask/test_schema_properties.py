"""Random schemas, against `jsonschema`."""

import json
import random
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import grammask
from grammask import JsonSchema
from tests.grammask.support import compiled, exact_walk, seeded, vocabulary
from tests.oracle import violation
from tests.walks import walk

SCALARS = [None, True, False, 0, 1, 2, -3, 12, 0.5, "", "a", "b", "ab", "ba1"]
KEYS = ["a", "b", "ab"]


def random_value(rng, depth=2):
    kind = rng.randrange(4 if depth else 1)
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 3:
        keys = rng.sample([*KEYS, "c"], rng.randrange(4))
        return {key: random_value(rng, depth - 1) for key in keys}
    return rng.choice(SCALARS)


def random_schema(rng, depth=3, inside=False):
    def same():
        return random_schema(rng, depth - 1, inside)

    def part():
        return random_schema(rng, depth - 1, inside=True)

    def count():
        return rng.randrange(4)

    types = ["null", "boolean", "integer", "number", "string", "array", "array", "object", "object"]
    assertions = {
        "type": lambda: rng.choice(types),
        "enum": lambda: [random_value(rng, 1) for _ in range(3)],
        "minimum": lambda: rng.choice([-3, 0, 0.5, 2]),
        "exclusiveMaximum": lambda: rng.choice([0, 1, 2.25, 13]),
        "multipleOf": lambda: rng.choice([0.25, 2, 3]),
        "pattern": lambda: rng.choice(["^a", "b$", "^(ab)*$", r"\d", "^[ab]$"]),
        "required": lambda: rng.sample(KEYS, rng.randrange(1, 3)),
        "uniqueItems": lambda: True,
        "dependentRequired": lambda: {"a": ["b"]},
    }
    assertions |= {
        f"{m}{what}": count for m in ("min", "max") for what in ("Length", "Items", "Properties")
    }
    applicators = {
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], lambda: [same(), same()]),
        **dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], part),
        **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], part),
        "not": same,
        "if": same,
        "prefixItems": lambda: [part() for _ in range(rng.randrange(1, 3))],
        "properties": lambda: {key: part() for key in rng.sample(KEYS, 2)},
        "patternProperties": lambda: {rng.choice(["^a", "b", "^[cd]$"]): part()},
        "dependentSchemas": lambda: {"b": same()},
    }
    if rng.random() < 0.12:
        return rng.choice([True, False, {"$ref": "#"} if inside else {}])
    makers = assertions | applicators if depth else assertions
    schema = {name: makers[name]() for name in rng.sample(list(makers), rng.randrange(1, 4))}
    if rng.random() < 0.4:
        schema["type"] = rng.choice(["array", "object"])
    if "if" in schema:
        schema |= {"then": same(), "else": same()}
    if "contains" in schema and rng.random() < 0.5:
        schema |= {"minContains": count(), "maxContains": count()}
    return schema


def check_random_schema(seed):
    rng = random.Random(seed)
    schema = random_schema(rng)
    texts = [json.dumps(random_value(rng)) for _ in range(25)]
    valid = [text for text in texts if not violation(schema, text)]
    try:
        grammar = compiled(JsonSchema(schema, key_order="any"))
    except grammask.Unsatisfiable:
        assert not valid, schema
        return
    except grammask.ConstraintError as error:
        assert any(cause in str(error) for cause in ["uniqueItems", "only some", "back to itself"])
        return

    matchers = {text: grammar.matcher() for text in texts}
    taken = [
        t for t in texts if (m := matchers[t].copy()).advance_bytes(t.encode()) and m.can_end()
    ]
    assert set(taken) <= set(valid), schema
    assert grammar.notes or taken == valid, schema
    for narrower in [grammar, *_with_server_defaults(schema, rng.choice(["declared", "required"]))]:
        text = exact_walk(narrower, rng, steps=14)
        assert not violation(schema, text), (schema, text)


def _with_server_defaults(schema, key_order):
    try:
        return [compiled(JsonSchema(schema, "single_line", key_order, "omit"))]
    except grammask.ConstraintError:
        return []


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_schemas_are_sound_complete_and_free_of_dead_ends(first_seed):
    for seed in range(first_seed, first_seed + 50):
        check_random_schema(seed)


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm"])
@seeded(40)
@given(seed=st.integers(0, 10**6))
def test_walks_on_real_vocabularies_end_in_valid_text(name, seed):
    rng, tokens = random.Random(seed), vocabulary(name)
    schema = {"type": "array", "items": random_schema(rng, depth=2), "prefixItems": [True]}
    try:
        grammar = compiled(schema, tokens)
    except grammask.ConstraintError as error:
        assert "uniqueItems" in str(error) or "back to itself" in str(error)
        return
    assert not violation(schema, walk(grammar, tokens, rng, steps=30))


DECIMALS = st.decimals(-12, 12, places=2) | st.integers(-120, 120).map(Decimal)


@seeded(150)
@given(
    st.fixed_dictionaries(
        {"type": st.sampled_from(["number", "integer"])},
        optional={
            **dict.fromkeys(
                ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], DECIMALS
            ),
            "multipleOf": st.sampled_from([Decimal("0.01"), Decimal("0.25"), Decimal("1.5"), 7]),
        },
    ).map(lambda schema: json.loads(json.dumps(schema, default=float)))
)
def test_numbers_are_exact(schema):
    bounds = [Decimal(str(value)) for name, value in schema.items() if name != "type"]
    nudges = [Decimal(n) for n in ("0", "1", "-1", "0.01", "-0.01", "0.001", "-0.001", "0.25", "7")]
    numbers = {bound + nudge for bound in [Decimal(0), *bounds] for nudge in nudges}
    texts = sorted({format((number + 0).normalize(), "f") for number in numbers} - {"-0"})
    valid = [text for text in texts if not violation(schema, text)]
    try:
        grammar = compiled(schema)
    except grammask.Unsatisfiable:
        assert not valid
        return
    matchers = {text: grammar.matcher() for text in texts}
    assert valid == [t for t, m in matchers.items() if m.advance_bytes(t.encode()) and m.can_end()]
    assert not violation(schema, exact_walk(grammar, random.Random(str(schema)), steps=8))
