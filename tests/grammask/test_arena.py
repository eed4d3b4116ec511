"""A grammar's states go when it does, and take nothing of another grammar's with them."""

import gc
import random
import threading
import weakref
from collections import Counter
from contextlib import suppress

import pytest

import grammask
from grammask import FreeText, Gbnf, JsonSchema, Lazy, Pattern, Regex, Repeat, Tagged, arena, limits
from tests.corpus import maskbench, official_suite
from tests.grammask.support import EOS, TINY, accepts, compiled, exact_walk
from tests.shared import shared_path
from tests.walks import walk

TREE = {"properties": {"a": {"multipleOf": 7}, "b": {"items": {"$ref": "#"}}}, "minProperties": 2}
CONSTRAINTS = [
    Regex("(?!b)([ab]{1,300}c|é)*"),
    Gbnf('root ::= "a" root? root? | "[" item{2,} "]"\nitem ::= <think> | root'),
    Lazy(JsonSchema(TREE, key_order="any"), [Pattern('("|{)')]),
    Repeat(FreeText({"<t>": JsonSchema(TREE, notation=Tagged("<", ">", "</t>"))}, False), min=1),
    JsonSchema({"type": "array", "uniqueItems": True, "minItems": 3}),
    JsonSchema({"not": {"items": {"$ref": "#/nowhere"}, "maxItems": 1}}, strict=False),
    JsonSchema({"type": "array", "items": {"type": "object"}, "uniqueItems": True, "minItems": 2}),
    Regex(r"(?u)(\b\w+(?<!a) )+"),
    JsonSchema({"properties": {"a": {"pattern": "("}, "b": {"$ref": "#/nowhere"}}}),
    JsonSchema({"$ref": "#"}),
    JsonSchema({"type": "object", "required": ["a"], "additionalProperties": {"$ref": "#"}}),
    Regex("(?=[ab]*a[ab]{30}$)[ab]*b[ab]{30}"),
]


def left_to_the_collector(constraints):
    """Counts, by type, what is still there once each has been used and dropped."""

    def use_each():
        for constraint in constraints:
            with suppress(grammask.ConstraintError):
                small = grammask.Limits(compile_work=100_000)
                walk(grammask.compile(constraint, TINY, small), TINY, random.Random(0))

    use_each()  # the first use of a shared lexeme may evict another, which does become garbage
    gc.collect()
    gc.disable()
    try:
        use_each()
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        return Counter(type(each).__qualname__ for each in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


def test_no_kind_of_constraint_leaves_garbage(at_once):
    assert not left_to_the_collector(CONSTRAINTS)


def test_no_term_is_made_outside_an_arena_that_will_free_it():
    before = len(limits.current_arena().terms)
    for constraint in CONSTRAINTS[:8]:
        walk(compiled(constraint), TINY, random.Random(0))
    assert len(limits.current_arena().terms) == before


def test_no_real_schema_leaves_garbage(at_once):
    cases = [
        *maskbench(shared_path("corpus/maskbench.jsonl.xz"), 60),
        *list(official_suite(shared_path("corpus/json-schema-test-suite")))[::3],
    ]
    assert not left_to_the_collector([JsonSchema(case["schema"]) for case in cases])


def test_terms_go_when_their_grammar_does(at_once):
    grammar = compiled({"pattern": "^(?!x)[a-z]*12", "maxLength": 9})
    assert accepts(grammar, '"ab12"')
    made = weakref.WeakSet(grammar._grammar.arena.terms.values())
    assert len(made) > 10
    del grammar
    assert not made


@pytest.mark.parametrize("constraint", CONSTRAINTS[:8])
def test_a_grammar_outlives_its_twin(at_once, constraint):
    twin = compiled(constraint)
    texts = [exact_walk(twin, random.Random(seed), steps=10) for seed in range(2)]
    ended = twin.matcher()
    assert all(map(ended.advance, [*ended.closing_tokens(), EOS])) and ended.can_close_within(0)
    survivor = compiled(constraint)
    assert exact_walk(survivor, random.Random(0), steps=10) == texts[0]
    del twin, ended
    assert exact_walk(survivor, random.Random(1), steps=10) == texts[1]


def test_a_matcher_outlives_its_compiled_grammar(at_once):
    matcher = compiled(JsonSchema(TREE)).matcher().copy()
    assert matcher.advance_bytes(b'{"a": 14, "b": [1]}') and matcher.can_end()


def test_a_large_grammar_is_not_released_by_its_last_user():
    grammar, releasers, released = compiled(Regex("[ab]*a[ab]{20}")), [], threading.Event()
    assert grammar.matcher().advance_bytes(bytes(random.Random(0).choices(b"ab", k=3000)))

    class Witness(arena.Owned):
        def release(self):
            releasers.append(threading.current_thread())
            released.set()

    grammar._grammar.arena.members.append(Witness())
    del grammar
    assert released.wait(10) and threading.current_thread() not in releasers
