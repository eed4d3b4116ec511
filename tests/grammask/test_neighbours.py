"""What a grammar is charged, and so what is refused, does not depend on other grammars."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

import grammask
from grammask import Gbnf, JsonSchema, Lazy, Limits, Pattern, Regex, Tagged, TooComplex, limits
from tests.grammask.support import TINY, compiled
from tests.walks import walk

FORMATS = {name: {"type": "string", "format": name} for name in ("hostname", "date", "email")}
CONSTRAINTS = [
    Regex(r"(?i)(?=.*\d)\p{Greek}{2,300}[a-zé]*\d\b"),
    Gbnf('root ::= "[" (root | [^\\]]+)* "]"'),
    Lazy(JsonSchema({"type": "array", "uniqueItems": True}), [Pattern(r"a*(\[)")]),
    JsonSchema({"type": "object", "properties": FORMATS, "required": [*FORMATS]}),
    JsonSchema({"type": "string", "format": "hostname", "not": {"format": "ipv4"}, "pattern": "b"}),
    JsonSchema({"additionalProperties": {"maxLength": 9, "multipleOf": 7}, "minProperties": 3}),
    JsonSchema({"properties": FORMATS, "minProperties": 2}, notation=Tagged("<", ">", "</t>")),
]


def bill(constraint):
    """The work and bytes of a compilation, and then of each step of a text."""
    charges, leave = [], limits.Meter.__exit__

    def record(meter, *exception):
        charges.append([meter.work - limits._running.work_left, meter.kept_bytes])
        leave(meter, *exception)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits.Meter, "__exit__", record)
        walk(compiled(constraint), TINY, random.Random(0))
    return charges


def test_every_charge_is_that_of_a_new_process():
    code = f"from {__name__} import *; print(json.dumps([*map(bill, CONSTRAINTS)]))"
    root = Path(__file__).parents[2]
    alone = json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=root))

    neighbours = [compiled(constraint) for constraint in CONSTRAINTS]
    for seed, neighbour in enumerate(neighbours * 3):
        walk(neighbour, TINY, random.Random(seed))
    assert [*map(bill, CONSTRAINTS)] == alone
    assert all(len(charges) > 5 for charges in alone)


def test_a_live_twin_does_not_pay_for_a_compilation():
    constraint = Regex("(?=[ab]*a[ab]{7}$)[ab]*b[ab]{7}|c{50}")
    twin = compiled(constraint)
    twin.matcher().closing_tokens()
    with pytest.raises(TooComplex, match="compiling takes"):
        grammask.compile(constraint, TINY, Limits(compile_work=500))


def test_a_live_twin_does_not_pay_for_a_step():
    constraint, text = Regex("[ab]*a[ab]{20}"), bytes(random.Random(0).choices(b"ab", k=64))
    twin = compiled(constraint)
    assert twin.matcher().advance_bytes(text)
    with pytest.raises(TooComplex, match="one step"):
        grammask.compile(constraint, TINY, Limits(mask_work=2000)).matcher().advance_bytes(text)


def test_other_texts_of_the_same_grammar_only_make_a_text_cheaper():
    def work(grammar, seed):
        spent = []
        charge = limits.Meter.charge

        def record(meter, work, kept_bytes):
            spent.append(0 if isinstance(meter, limits.Apart) else work)
            charge(meter, work, kept_bytes)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(limits.Meter, "charge", record)
            walk(grammar, TINY, random.Random(seed))
        return sum(spent)

    for constraint in CONSTRAINTS:
        used = compiled(constraint)
        work(used, 1)
        assert work(used, 0) <= work(compiled(constraint), 0)
