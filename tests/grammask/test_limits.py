import json
import random
import sys
import tracemalloc
from contextlib import suppress
from functools import reduce

import pytest

import grammask
from grammask import Gbnf, JsonSchema, Limits, Regex, TooComplex, memo
from grammask.automata import encoding
from grammask.schema.normal.algebra import Node, union
from grammask.schema.normal.objects import Objects
from tests.grammask.support import TINY, accepts, compiled
from tests.walks import allowed_tokens


def shared_reference(levels):
    """Each level's two branches share the level below, beside a key of their own."""

    def branch(level, key):
        properties = {"next": {"$ref": f"#/$defs/{level - 1}"}, key: {"type": "null"}}
        return {"type": "object", "properties": properties, "required": ["next", key]}

    definitions = {
        str(n): {"anyOf": [branch(n, "a"), branch(n, "b")]} for n in range(1, levels + 1)
    }
    return {"$defs": {"0": {"type": "null"}, **definitions}, "$ref": f"#/$defs/{levels}"}


def in_place(levels):
    below = [{"$ref": f"#/$defs/{n}"} for n in range(levels + 1)]
    definitions = {str(n + 1): {"anyOf": [below[n], dict(below[n])]} for n in range(levels)}
    return {"$defs": {"0": {"type": "null"}, **definitions}, **below[levels]}


OVERLAPPING_CLASSES = "|".join(f"[Ā-{chr(0x101 + n)}]" for n in range(3000))
LEVELS = [f'r{n} ::= r{n + 1} "a" | r{n + 1} "b"' for n in range(25)]


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (Regex("(a|b)*a(a|b){40}"), "ba" * 30 + "a" + "b" * 40),
        (Regex("(?:(?=.*x)a|a|(?!b)[a-c])*x"), "a" * 3000 + "x"),
        (
            grammask.Choice([f"/a/long/prefix/{n:06}" for n in range(20_000)]),
            "/a/long/prefix/012345",
        ),
        (Regex("(a{1000}){1000}|a{300}"), "a" * 300),
        (JsonSchema(shared_reference(25)), '{"next":' * 25 + "null" + ',"b":null}' * 25),
        (JsonSchema(in_place(25)), "null"),
        (Gbnf("\n".join(["root ::= r0", *LEVELS, 'r25 ::= "x"'])), "x" + "ab" * 12 + "a"),
        (
            JsonSchema({"maxLength": 524288, "pattern": "^a", "minLength": 300}),
            json.dumps("a" * 300),
        ),
    ],
    ids=[
        "subsets",
        "lookaheads",
        "choices",
        "counters",
        "nested anyOf",
        "anyOf in place",
        "GBNF",
        "long string",
    ],
)
def test_what_blows_up_elsewhere_takes_little_work(constraint, text):
    limits = Limits(compile_work=30_000, mask_work=100_000, cache_bytes=32 << 20)
    assert accepts(grammask.compile(constraint, TINY, limits), text)


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        (Regex("a" * 2_000_001), "too large"),
        (Regex("(" * 10_000), "too deep"),
        (Gbnf("root ::= " + "(" * 10_000), "too deep"),
        (Gbnf('root ::= "a"' + "?" * 10_000), "too deep"),
        (
            JsonSchema(reduce(lambda inner, _: {"allOf": [inner]}, range(10_000), {"minimum": 1})),
            "too deep",
        ),
        (JsonSchema({"const": reduce(lambda inner, _: [inner], range(10_000), [])}), "too deep"),
        (JsonSchema({"enum": ["a" * 1000] * 2001}), "too large"),
        (JsonSchema({"allOf": [{"multipleOf": 10**398 + n} for n in range(13)]}), "multiple"),
        (JsonSchema({"enum": [n * sys.hash_info.modulus for n in range(999)]}), "compiling takes"),
        (Regex(f"(?={OVERLAPPING_CLASSES})."), "compiling takes"),
        (Regex("(?=[ab]*a[ab]{30}$)[ab]*b[ab]{30}"), "compiling takes"),
    ],
)
def test_input_past_a_limit_is_refused(constraint, cause):
    with pytest.raises(TooComplex, match=cause):
        grammask.compile(constraint, TINY, Limits(compile_work=300_000))


def test_the_nesting_of_the_text_has_no_limit():
    matcher = grammask.compile(JsonSchema({}), TINY, Limits(mask_work=20_000)).matcher()
    assert matcher.advance_bytes(b'[{"a":' * 3000 + b"1")
    assert allowed_tokens(matcher, TINY)[ord("}")]
    assert matcher.advance_bytes(b"}]" * 3000) and matcher.can_end()


def test_running_out_of_work_in_mid_text_is_an_error_that_harms_no_other_matcher():
    ambiguous = Gbnf('root ::= "a" root? root?')
    grammar = grammask.compile(ambiguous, TINY, Limits(mask_work=2000))
    matcher = grammar.matcher()
    with pytest.raises(TooComplex, match="one step"):
        for _ in range(2000):
            matcher.advance(ord("a"))
    assert accepts(grammar, "aaa")


def test_work_that_was_cut_off_leaves_no_wrong_state_behind():
    constraint = JsonSchema({"type": "integer", "minimum": 100, "multipleOf": 7})
    for work in range(5, 200, 3):
        grammar = grammask.compile(constraint, TINY, Limits(mask_work=work))
        matcher = grammar.matcher()
        for byte in b"105":
            for _ in range(50):  # each try keeps what it finished
                with suppress(TooComplex):
                    assert matcher.advance(byte)
                    break
            else:
                break


def test_a_full_cache_ends_only_the_text_that_filled_it():
    grammar = grammask.compile(Regex("[ab]*a[ab]{20}"), TINY, Limits(cache_bytes=1 << 20))
    neighbour = grammar.matcher()
    with pytest.raises(TooComplex, match="states take over"):
        grammar.matcher().advance_bytes(bytes(random.Random(0).choices(b"ab", k=5000)))
    assert neighbour.advance_bytes(b"aab" * 7) and neighbour.can_end()
    assert grammar.kept_bytes > 1 << 20
    assert accepts(grammar, "a" * 21) and grammar.kept_bytes < 1 << 19


@pytest.mark.parametrize(
    "constraint",
    [
        Regex(".*[aeiou].{12}"),
        grammask.Lazy("!", [grammask.Pattern(f"[a-z]{{3}}.{{{n % 9}}}x{n}") for n in range(30)]),
    ],
    ids=["regex", "triggers"],
)
def test_the_estimate_of_memory_is_not_far_too_low(at_once, constraint):
    """By what dropping it frees: what it allocates may be a cache of the process's, growing."""
    tracemalloc.start()
    try:
        grammar = grammask.compile(constraint, TINY)
        text = b"Hello there, how can I help you with something today?"
        assert grammar.matcher().advance_bytes(text)
        estimate, held = grammar.kept_bytes, tracemalloc.get_traced_memory()[0]
        del grammar
        held -= tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert estimate / 10 < held < 2 * estimate


def test_what_outlives_grammars_is_bounded_by_its_size(monkeypatch):
    monkeypatch.setattr(memo, "MOST_BYTES", 250_000)
    encoding.FIRST_DECODERS.clear()
    for first in range(0x4E00, 0x4E0A):
        members = "".join(map(chr, range(first, first + 600, 2)))
        assert accepts(compiled(Regex(f"[{members}]")), members[-1])
    assert len(encoding.FIRST_DECODERS) < 5


LABEL = "[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
HOSTNAME = rf"^(?=.{{1,253}}$){LABEL}(?:\.{LABEL})*$"


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"format": "hostname", "pattern": HOSTNAME}, "a-b.example", "a.B"),
        ({"pattern": r"^(\S+\s*){1,200}$", "maxLength": 2000}, "ab " * 200, "ab " * 201),
        ({"pattern": "^a[a-z]{0,10000}$", "minLength": 3}, "abc", "ab"),
    ],
    ids=["hostname", "words", "long"],
)
def test_lengths_beside_counted_repeats(schema, valid, invalid):
    grammar = compiled(schema)
    assert accepts(grammar, json.dumps(valid)) and not accepts(grammar, json.dumps(invalid))


def test_a_union_of_objects_that_differ_in_one_key_is_not_quadratic(monkeypatch):
    comparisons, equal = [], Objects.__eq__
    monkeypatch.setattr(Objects, "__eq__", lambda *pair: comparisons.append(1) or equal(*pair))
    shapes = [Objects({"key": Node(None)}) for _ in range(300)]
    assert len(union([shapes, shapes])) == 300
    assert len(comparisons) < 300
