"""`uniqueItems` over arrays and objects, against `jsonschema`."""

import json
import random

import numpy as np
import pytest

import grammask
from grammask import JsonSchema, Limits
from tests.grammask.support import after, allowed_pieces, compiled, spelled, vocabulary
from tests.oracle import violation
from tests.walks import allowed_tokens

STRING, NUMBER, BOOLEAN = ({"type": kind} for kind in ("string", "number", "boolean"))


def unique(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def record(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def takes(grammar, text):
    matcher = grammar.matcher()
    return matcher.advance_bytes(text.encode()) and matcher.can_end()


SCALARS = [
    (BOOLEAN, [True, False]),
    ({"const": "a"}, ["a"]),
    ({"enum": [1, 12, 1.5, None]}, [1, 12, 1.5, None]),
    ({"type": "integer", "minimum": 9, "maximum": 11}, [9, 10, 11]),
    ({"type": "number", "minimum": 1, "maximum": 2, "multipleOf": 0.5}, [1, 1.0, 1.5, 2.0]),
    (NUMBER, [0, 1, 1.0, 10, 1.05]),
    (STRING, ["", "a", "ab", "1.0"]),
    ({"type": "string", "pattern": "^a?$"}, ["", "a"]),
]


def random_item(rng, depth, scalar_too=True):
    """A schema, and a function that draws one of a few of its values."""
    kind = rng.randrange(-2 if scalar_too else 0, 6) if depth else -1
    if kind < 0:
        schema, values = rng.choice(SCALARS)
        return schema, lambda: rng.choice(values)
    (one, draw), (other, draw_other) = (random_item(rng, depth - 1) for _ in range(2))

    def members(least):
        both = [("a", draw()), ("ab", draw_other())]
        return dict(rng.sample(both, rng.randint(least, 2)))

    def items():
        return [draw() for _ in range(rng.randrange(3))]

    def entries():
        return {key: draw() for key in rng.sample("ab", rng.randrange(3))}

    keys = rng.choice([{}, {"propertyNames": {"enum": ["a", "b"]}}])
    return [
        (record(a=one, ab=other), lambda: members(2)),
        (record(a=one, ab=other) | {"required": []}, lambda: members(0)),
        ({"type": "array", "items": one, "maxItems": 2}, items),
        (unique(one), items),
        ({"type": "object", "additionalProperties": one, **keys}, entries),
        ({"anyOf": [one, record(a=other)]}, lambda: rng.choice([draw(), {"a": draw_other()}])),
    ][kind]


def cut_from(texts, rng):
    """Most of its tokens straddle lexemes, and many end one item and begin the next."""
    text = "".join(texts).encode()
    starts = (rng.randrange(len(text)) for _ in range(60))
    pieces = {text[start : start + rng.choice([2, 3, 4, 6, 12])] for start in starts}
    pieces = sorted(pieces | {bytes([byte]) for byte in b'{}[]:,"-.\\0123456789abtruefalsn '})
    return grammask.Vocabulary([*pieces, b""], [len(pieces)])


def checked_walk(grammar, tokens, rng, wish):
    """Follows `wish` where it may. Each mask must be just the tokens that `advance` takes."""
    matcher, taken = grammar.matcher(), []
    for _ in range(rng.randrange(20)):
        options = np.flatnonzero(allowed_tokens(matcher, tokens)).tolist()
        text = spelled(taken, tokens)
        assert options == [t for t in range(len(tokens)) if matcher.copy().advance(t)], text
        assert options, f"dead end after {text!r}"
        wished = [t for t in options if wish.startswith(text + tokens.pieces[t])]
        token = rng.choice(wished or options)
        if token in tokens.eos_ids:
            break
        assert matcher.advance(token)
        taken.append(token)
    closing = matcher.closing_tokens()
    assert all(map(matcher.advance, closing)) and matcher.can_end()
    return spelled(taken + closing, tokens)


def check_random_array(seed):
    rng = random.Random(seed)
    item, draw = random_item(rng, depth=rng.choice([1, 1, 2]), scalar_too=False)
    schema = unique(item, **rng.choice([{}, {}, {"minItems": 3}, {"maxItems": 3}]))
    if rng.random() < 0.2:
        schema["prefixItems"] = [item]
    arrays = [[draw() for _ in range(rng.randint(1, 4))] for _ in range(12)]
    texts = [json.dumps(array, separators=(",", ":")) for array in arrays]
    valid = [text for text in texts if not violation(schema, text)]
    tokens = cut_from(texts, rng)
    whitespace = rng.choice(["compact", "flexible"])
    try:
        grammar = compiled(JsonSchema(schema, whitespace, key_order="any"), tokens)
    except grammask.ConstraintError as error:
        assert "so few choices" in str(error) or not valid, schema
        return
    taken = [text for text in texts if takes(grammar, text)]
    assert set(taken) <= set(valid), schema
    # A listed number, and one that is itself a unique item, is never written as 1.0.
    assert all(".0," in text or ".0]" in text for text in set(valid) - set(taken)), schema
    for wish in texts[:2]:
        text = checked_walk(grammar, tokens, rng, wish.encode())
        assert not violation(schema, text), (schema, text)


def test_random_arrays_are_sound_complete_and_free_of_dead_ends():
    for seed in range(24):
        check_random_array(seed)


@pytest.mark.parametrize(
    ("text", "is_unique"),
    [
        ('[{"a":1,"b":2},{"b":2,"a":1}]', False),
        ('[{"a":1,"b":2},{"b":1,"a":2}]', True),
        ('[{"a":[1]}, { "a" : [ 1 ] }]', False),
        ("[[1,2],[2,1],[1],[[1],2],[[1,2]],[],{}]", True),
        ("[[1],[true],[0],[false]]", True),
        ("[[2.5],[2.500]]", False),
        ("[[10.0],[10]]", False),
        ("[[10.0],[1],[100],[10.01],[10.10]]", True),
        ('[["1.0"],["1"],[1.0]]', True),
        ("[[0],[-0]]", False),
        ("[[10],[1e1]]", False),
        ('[["a"],["\\u0061"]]', False),
    ],
)
def test_items_are_compared_by_value(text, is_unique):
    assert (violation(unique({}), text) is None) == is_unique
    assert takes(compiled(unique({})), text) == is_unique


def test_a_repeat_is_masked_where_the_last_way_out_is():
    schema = JsonSchema(unique(record(a=BOOLEAN, b=BOOLEAN)), "compact")
    text = '[{"a":true,"b":true},{"a":'
    assert allowed_pieces(after(schema, text)) == {b"t", b"true", b"f"}
    assert allowed_pieces(after(schema, text + 'true,"b":')) == {b"f"}
    text += 'true,"b":false},{"a":'
    assert allowed_pieces(after(schema, text)) == {b"f"}
    text += 'false,"b":true},{"a":false,"b":false'
    assert allowed_pieces(after(schema, text)) == {b"}"}
    assert allowed_pieces(after(schema, text + "}")) == {b"]"}


def test_min_items_may_take_every_value_but_no_more():
    pairs = record(a=BOOLEAN, b=BOOLEAN)
    closing = spelled(compiled(unique(pairs, minItems=4)).matcher().closing_tokens())
    assert not violation(unique(pairs, minItems=4), closing)
    with pytest.raises(grammask.ConstraintError, match="there are not 5"):
        compiled(unique(pairs, minItems=5))


def test_listed_objects_are_each_written_once():
    rows = [{f"key{column}": row // (column + 1) for column in range(12)} for row in range(3)]
    grammar = compiled(JsonSchema(unique({"enum": rows}), key_order="any"))
    assert takes(grammar, json.dumps(rows)) and not takes(grammar, json.dumps([*rows, rows[0]]))


def test_a_long_list_of_constant_fields_is_no_nesting():
    fields = {f"key{number}": 0 for number in range(150)}
    item = record(**{key: {"const": 0} for key in fields}, last=BOOLEAN)
    items = [fields | {"last": last} for last in (True, False)]
    assert takes(compiled(unique(item)), json.dumps(items))


@pytest.mark.parametrize(
    ("schema", "start"),
    [
        (record(name=STRING, kids=unique({"$ref": "#"})), '{"name":"","kids":[' * 12),
        (unique({"$ref": "#"}), "[[],[[]],[[],[[]]],[[],["),
        (unique({"anyOf": [STRING, {"$ref": "#"}]}, minItems=3), "[" * 12),
    ],
)
def test_a_text_can_be_closed_where_unique_items_recurse(schema, start):
    closing = spelled(after(schema, start).closing_tokens()).decode()
    assert not violation(schema, start + closing)


def test_min_items_is_refused_where_it_would_have_to_count_the_array_itself():
    item = {"anyOf": [{"type": "null"}, record(name=STRING, kids={"$ref": "#"})]}
    with pytest.raises(grammask.ConstraintError, match="recurse") as refusal:
        compiled(unique(item, minItems=2))
    assert refusal.value.location == "/uniqueItems"


@pytest.mark.parametrize(
    ("item", "start", "more"),
    [
        (record(id=NUMBER, text=STRING), '[{"id":1,"text":"', " and so on"),
        (record(id=NUMBER, text=STRING), "[", '{"id":%d,"text":"same"},'),
        (record(name=STRING), "[", '{"name":"guest %d"},'),
        ({"type": "array", "items": STRING}, '[["a"],[', '"word %d",'),
    ],
)
def test_a_token_costs_no_more_as_the_text_grows(item, start, more):
    """In memory, which is counted as it is kept. Work has a small budget throughout."""
    tokens = vocabulary("llama-bpe")
    schema = JsonSchema(unique(item), "compact")
    grammar = grammask.compile(schema, tokens, Limits(mask_work=100_000))
    matcher, kept = grammar.matcher(), []
    mask = np.empty((len(tokens) + 31) // 32, np.int32)
    assert matcher.advance_bytes(start.encode())
    for number in range(100, 190):
        for token in tokens.encode(more.replace("%d", str(number)).encode()):
            matcher.fill_bitmask(mask)
            assert mask[token >> 5] >> (token & 31) & 1 and matcher.advance(token)
        kept.append(grammar.kept_bytes)
    assert kept[-1] - kept[-21] <= 1.2 * (kept[30] - kept[10])
