import random
import re

import pytest

import grammask
from grammask import StructuralTag
from tests.grammask.support import accepts, compiled, exact_walk

COUNT = {"type": "integer", "minimum": 0, "maximum": 9}
OLD = {
    "type": "structural_tag",
    "structures": [
        {"begin": "<t>a", "schema": COUNT, "end": "</t>"},
        {"begin": "<t>b", "schema": {"type": "null"}, "end": "</t>"},
    ],
    "triggers": ["<t>"],
}
TAGS = [
    {
        "begin": tag["begin"],
        "content": {"type": "json_schema", "json_schema": tag["schema"]},
        "end": "</t>",
    }
    for tag in OLD["structures"]
]
TRIGGERED = {"type": "triggered_tags", "triggers": ["<t>"], "tags": TAGS}


def of(format):
    return StructuralTag({"type": "structural_tag", "format": format}, whitespace="compact")


@pytest.mark.parametrize("tag", [StructuralTag(OLD, whitespace="compact"), of(TRIGGERED)])
def test_free_text_resumes_after_a_tag(tag):
    grammar = compiled(tag)
    for text in ["", "é <t", "so <t>a1</t> and </t><t>bnull</t> done"]:
        assert accepts(grammar, text)
    for text in ["<t>", "<t>c", "<t>a12</t>", "<t>a1</t> <t>b1</t>", "<t>a1"]:
        assert not accepts(grammar, text)
    for seed in range(8):
        text = exact_walk(grammar, random.Random(seed), steps=20)
        assert re.fullmatch(rb"(?s)((?!<t>).|<t>(a\d|bnull)</t>)*", text)


ANY_TEXT = {"type": "any_text"}
THOUGHT = {"type": "tag", "begin": "<t>", "content": ANY_TEXT, "end": "</t>"}
CHOICES = [{"type": "const_string", "value": "x"}, {"type": "regex", "pattern": "y+"}]
GRAMMAR = {"type": "grammar", "grammar": 'root ::= "z"'}
PARAMETERS = {"properties": {"a": {"type": "string"}, "n": COUNT}, "required": ["a", "n"]}


@pytest.mark.parametrize(
    ("format", "allowed", "others"),
    [
        (TRIGGERED | {"at_least_one": True}, ["<t>a1</t> x"], ["", "x <t>a1</t>"]),
        (TRIGGERED | {"stop_after_first": True}, ["x", "x <t>a1</t>"], ["<t>a1</t> x"]),
        (TRIGGERED | {"excludes": ["no"]}, ["n<t>a1</t>o"], ["no", "no<t>a1</t>"]),
        (
            {"type": "tags_with_separator", "tags": TAGS, "separator": ","},
            ["", "<t>a1</t>,<t>bnull</t>"],
            ["x", "<t>a1</t>,", "<t>a1</t><t>a1</t>"],
        ),
        (
            {
                "type": "sequence",
                "elements": [THOUGHT, {"type": "or", "elements": [*CHOICES, GRAMMAR]}],
            },
            ["<t>a </ b</t>x", "<t></t>yy", "<t></t>z"],
            ["<t>a</t>b</t>x", "<t>x", "<t></t>xy"],
        ),
        (
            {"type": "qwen_xml_parameter", "json_schema": PARAMETERS},
            ['<parameter=a>\nsay "hi"\n</parameter>\n<parameter=n>\n3\n</parameter>'],
            ["<parameter=a>\nhi\n</parameter>"],
        ),
    ],
)
def test_formats(format, allowed, others):
    grammar = compiled(of(format))
    assert [text for text in allowed + others if accepts(grammar, text)] == allowed


@pytest.mark.parametrize(
    ("format", "location", "cause"),
    [
        ({"type": "star"}, "/format/type", "not supported"),
        (ANY_TEXT | {"max_length": 3}, "/format/max_length", "not supported"),
        (TRIGGERED | {"triggers": ["<t>", "<"]}, "/format/triggers", "exactly one trigger"),
        (TRIGGERED | {"tags": [7]}, "/format/tags/0", "expected an object"),
        (
            THOUGHT | {"content": {"type": "regex", "pattern": "a("}},
            "/format/content/pattern",
            "offset 1",
        ),
        (
            {"type": "json_schema", "json_schema": {"minimum": "1"}},
            "/format/json_schema/minimum",
            "number",
        ),
    ],
)
def test_refusals_point_into_the_tag(format, location, cause):
    with pytest.raises(grammask.ConstraintError, match=cause) as refusal:
        compiled(of(format))
    assert refusal.value.location == location
