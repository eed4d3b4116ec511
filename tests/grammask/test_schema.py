import gc
import json
import random
from itertools import permutations

import pytest

import grammask
from grammask import BareKeys, JsonSchema, NestedTags, PythonKeywords, Tagged
from grammask.schema import formats
from tests.grammask.support import TINY, accepts, after, allowed_pieces, compiled, exact_walk
from tests.oracle import violation

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
PAIR = {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}}


def taken(constraint, texts):
    grammar = compiled(constraint)
    return [text for text in texts if accepts(grammar, text)]


@pytest.mark.parametrize(
    ("options", "allowed", "others"),
    [
        (
            {},
            ['{"a":1,"b":2}', ' {\n\t"b" : 2 , "c": [ ] }\r\n'],
            ['{"b":2,"a":1}', '{"c":1,"a":1}'],
        ),
        ({"whitespace": "single_line"}, ['{"a": 1, "c": [1, 2]}'], ['{"a":1}', '{ "a": 1}', "{} "]),
        ({"whitespace": "compact"}, ['{"a":1,"b":2}'], ['{"a": 1}']),
        ({"key_order": "any"}, ['{"c":0,"b":2,"a":1}'], ['{"a":1,"b":2,"a":1}']),
        ({"extra_keys": "omit"}, ['{"a":1}', "{}"], ['{"c":1}']),
    ],
)
def test_options(options, allowed, others):
    assert taken(JsonSchema(PAIR, **options), allowed + others) == allowed


@pytest.mark.parametrize("required", ["", "b", "ac", "bd", "abcd"])
def test_with_required_order_an_optional_key_may_come_anywhere(required):
    schema = {"properties": dict.fromkeys("abcd", INTEGER), "required": list(required)}
    grammar = compiled(JsonSchema(schema, key_order="required"))
    for keys in (keys for count in range(5) for keys in permutations("abcd", count)):
        matcher = grammar.matcher()
        text = json.dumps(dict.fromkeys(keys, 1)).encode()
        in_order = "".join(key for key in keys if key in required) == required
        assert (matcher.advance_bytes(text) and matcher.can_end()) == in_order, keys


@pytest.mark.parametrize(
    "asks",
    [
        {"additionalProperties": True},
        {"additionalProperties": INTEGER},
        {"patternProperties": {"^c": INTEGER}},
        {"required": ["c"]},
        {"minProperties": 3},
        {"dependentRequired": {"a": ["c"]}},
    ],
)
def test_omit_keeps_the_keys_that_a_schema_asks_for(asks):
    assert taken(JsonSchema(PAIR | asks, extra_keys="omit"), ['{"a":1,"b":2,"c":3}'])


def test_omit_gives_way_when_only_extra_keys_can_satisfy_the_schema():
    nothing = {"minimum": 1, "maximum": 0, **INTEGER}
    schema = {"type": "object", "properties": {"a": nothing}, "minProperties": 1}
    assert taken(JsonSchema(schema, extra_keys="omit"), ['{"b":1}'])


def test_omit_leaves_an_object_with_no_properties_a_free_map():
    schema = {"properties": {"map": {"properties": {}}}, "allOf": [{"properties": {}}]}
    texts = ['{"map":{"a":1,"b":{"c":2}}}', '{"map":{},"other":1}']
    assert taken(JsonSchema(schema, extra_keys="omit"), texts) == texts[:1]


def test_one_member_may_be_what_several_negations_ask_for():
    has = [{"not": {"patternProperties": {letter: False}}} for letter in "abc"]
    schema = {"type": "object", "allOf": has, "maxProperties": 2}
    texts = ['{"abc":1}', '{"b":1,"ca":1}', '{"ab":1}', '{"a":1,"b":1,"c":1}']
    assert taken(schema, texts) == texts[:2]
    for seed in range(3):
        assert not violation(schema, exact_walk(compiled(schema), random.Random(seed), steps=12))


def test_a_required_key_and_one_more_may_share_what_negations_ask_for():
    has = [{"not": {"patternProperties": {letter: False}}} for letter in "abc"]
    schema = {"allOf": has, "required": ["c"], "minProperties": 1, "maxProperties": 2}
    texts = ['{"c":1,"ab":1}', '{"c":1,"a":1}']
    assert taken(schema, texts) == texts[:1]


def test_the_first_declaration_sets_the_order():
    schema = {
        "$defs": {"base": {"properties": {"c": True, "a": True}}},
        "allOf": [{"$ref": "#/$defs/base"}],
        **PAIR,
    }
    assert taken(schema, ['{"c":0,"a":1,"b":2}', '{"a":1,"c":0}']) == ['{"c":0,"a":1,"b":2}']


def test_no_key_is_written_twice_in_any_spelling():
    texts = ['{"x":1,"xx":2,"":3}', '{"x":1,"x":2}', '{"x":1,"\\u0078":2}', '{"\\u0061":"text"}']
    assert taken(PAIR, texts) == texts[:1]


def test_a_comma_is_offered_only_while_keys_or_items_are_left():
    keys = {
        "type": "object",
        "propertyNames": {"pattern": "^[ab]$"},
        "additionalProperties": {"const": 1},
    }
    assert allowed_pieces(after(JsonSchema(keys, "compact"), '{"b":1,"')) == {b"a", b'a"', b'a":'}
    assert b"," not in allowed_pieces(after(keys, '{"b":1,"a":1'))
    items = {"items": {"enum": [1, 12]}, "uniqueItems": True}
    assert allowed_pieces(after(JsonSchema(items, "compact"), "[1,1")) == {b"2"}
    assert b"," not in allowed_pieces(after(items, "[1,12"))


def test_unique_items_are_compared_by_value():
    schema = {"type": "array", "uniqueItems": True}
    texts = [
        '[1,"1",true,1.5,"a","ab"]',
        "[1,1.0]",
        "[10,1e1]",
        "[0,-0]",
        '["a","\\u0061"]',
        "[[],[]]",
    ]
    assert taken(schema, texts) == texts[:1]


def test_patterns_and_lengths_see_decoded_characters():
    schema = {"pattern": '^["\\\\/\\né🦉]+$', "minLength": 3, "maxLength": 3, **STRING}
    texts = [r'"\"\\\/"', r'"\n\u00E9\ud83e\udd89"', '"é🦉/"', r'"\n\n"', '"éééé"', r'"\t\n\n"']
    assert taken(schema, texts) == texts[:3]


def test_lengths_and_a_pattern_together_leave_no_dead_end():
    schema = {"pattern": "^(aaa)+$|^b{6}$|^c$", "minLength": 2, "maxLength": 5, **STRING}
    assert allowed_pieces(after(schema, '"')) == {b"a", b"aa"}
    assert b"a" not in allowed_pieces(after(schema, '"aaa'))


@pytest.mark.parametrize("name", sorted(formats.ENFORCED))
def test_walks_through_a_format_are_valid(name):
    schema = {"format": name, **STRING}
    grammar = compiled(JsonSchema(schema, "compact"))
    for seed in range(4):
        assert not violation(schema, exact_walk(grammar, random.Random(seed), steps=25))


def test_dates_are_real_calendar_days():
    days = ["2024-02-29", "2000-02-29", "2023-02-29", "1900-02-29", "2024-04-31", "0000-01-01"]
    assert taken({"format": "date"}, map(json.dumps, days)) == ['"2024-02-29"', '"2000-02-29"']


def test_a_negated_format_stays_clear_of_all_that_may_be_valid():
    texts = ['"plain"', '"a@b.c"', '"\\"a b\\"@[127.0.0.1]"']
    assert taken({"not": {"format": "email"}}, texts) == ['"plain"']


def test_an_unknown_format_is_a_note():
    grammar = compiled({"properties": {"a/b": {"format": "int32"}}})
    assert [note.location for note in grammar.notes] == ["/properties/a~1b/format"]
    assert not grammar.warnings


DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TEN_KEYS = dict.fromkeys("abcdefghij", True)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (DRAFT_4 | {"items": {"not": {"const": 1}}}, "[2]"),
        (
            DRAFT_7
            | {
                "definitions": {"s": STRING},
                "items": {"not": {"$ref": "#/definitions/s", "maxLength": 1}},
            },
            '["abc"]',
        ),
        (
            {
                "items": {
                    "properties": TEN_KEYS,
                    "not": {
                        "dependentSchemas": {key: {"properties": {key: {}}} for key in TEN_KEYS},
                        "unevaluatedProperties": False,
                    },
                }
            },
            json.dumps([TEN_KEYS]),
        ),
    ],
)
def test_a_negation_relies_on_nothing_that_is_in_doubt(schema, text):
    assert violation(schema, text) and not taken(schema, [text])


@pytest.mark.parametrize(
    "schema",
    [
        {"items": [INTEGER, {"$ref": "#/items/0"}]},
        {"items": [{"$anchor": "n", **INTEGER}, {"$ref": "#n"}]},
        DRAFT_4 | {"items": {"$id": "x", "allOf": [{"$ref": "#/n"}]}, "n": INTEGER},
        {"items": [{"$id": "#n", **INTEGER}, {"$ref": "#n"}]},
        DRAFT_4
        | {
            "items": {"$ref": "#/not/items/properties/id"},
            "not": {"items": {"properties": {"id": INTEGER}}, "type": "null"},
        },
        DRAFT_7
        | {
            "$id": "urn:s",
            "$ref": "urn:s#/definitions/a",
            "definitions": {"a": {"items": INTEGER}},
        },
    ],
)
def test_references_resolve_in_any_mix_of_drafts(schema):
    assert taken(schema, ["[1,2]", '[1,"2"]']) == ["[1,2]"]


def test_references_stay_in_their_scope_when_a_schema_is_read_again():
    scoped = {
        f"p{n}": {"$id": f"s{n}", "$defs": {"v": {"const": n}}, "allOf": [{"$ref": "#/$defs/v"}]}
        for n in range(10)
    }
    odd = {f"u{n}": {"uniqueItems": True, "contains": PAIR} for n in range(5)}
    thresholds = gc.get_threshold()
    gc.set_threshold(50, 1, 1)  # so that freed ids are reused
    try:
        grammar = compiled(
            JsonSchema({"$id": "http://x/", "properties": scoped | odd}, strict=False)
        )
    finally:
        gc.set_threshold(*thresholds)
    assert accepts(grammar, json.dumps({f"p{n}": n for n in range(10)}))


@pytest.mark.parametrize(
    ("draft", "anchor", "reference"),
    [
        ("2020-12", {"$dynamicAnchor": "node"}, {"$dynamicRef": "#node"}),
        ("2019-09", {"$recursiveAnchor": True}, {"$recursiveRef": "#"}),
    ],
)
@pytest.mark.parametrize("extends", [True, False])
def test_a_dynamic_reference_depends_on_the_way_to_it(draft, anchor, reference, extends):
    tree = {"$id": "tree", **anchor, "type": "array", "items": reference}
    thin = {"$id": "thin", **(anchor if extends else {}), "$ref": "tree", "maxItems": 1}
    schema = {
        "$schema": f"https://json-schema.org/draft/{draft}/schema",
        "$id": "https://example.com/root",
        "$defs": {"tree": tree, "thin": thin},
        "properties": {"tree": {"$ref": "tree"}, "thin": {"$ref": "thin"}},
    }
    values = [[[[]]], [[], []], [[[], []]], [[1]]]
    texts = [json.dumps({key: value}) for key in ("tree", "thin") for value in values]
    valid = [text for text in texts if not violation(schema, text)]
    assert taken(schema, texts) == valid and len(valid) == 5 - extends


def test_unique_items_in_a_branch_and_in_a_recursion():
    branches = [{"items": STRING, "uniqueItems": True}, {"items": PAIR}]
    texts = ['["a","b"]', "[{},{}]", '["a","a"]', "[]"]
    assert taken({"type": "array", "oneOf": branches}, texts) == texts[:2]
    assert taken({"items": {"$ref": "#"}, "uniqueItems": True}, ["[1,[1]]", "[[1,1]]"]) == [
        "[1,[1]]"
    ]


def test_an_exclusive_bound_holds_for_clients_that_parse_doubles():
    texts = ["0.9999999999999999", "0.99999999999999999999"]
    assert taken({"exclusiveMaximum": 1}, texts) == texts[:1]


@pytest.mark.parametrize(
    "schema",
    [
        {"patternProperties": {"(?<!x)a": INTEGER}, "additionalProperties": False},
        {"oneOf": [{"properties": {"a": {"pattern": "(a)\\1"}}}], "unevaluatedProperties": False},
    ],
)
def test_relaxing_a_keyword_never_tightens_its_siblings(schema):
    assert taken(JsonSchema(schema, strict=False), ['{"a":1}'])


KINDS = [f"k{number}" for number in range(20)]


def tagged(kind):
    return {"properties": {"kind": {"const": kind}}}


def needing(key):
    return {"type": "object", "required": [key]}


@pytest.mark.parametrize("required", [[], ["kind"]])
@pytest.mark.parametrize(
    "rules",
    [
        {"allOf": [{"if": tagged(kind), "then": needing(kind)} for kind in KINDS]},
        {"allOf": [{"oneOf": [tagged(k) | needing(k), {"not": tagged(k)}]} for k in KINDS]},
        {"dependentSchemas": {kind: tagged(kind) for kind in KINDS}},
    ],
)
def test_many_rules_on_one_tag_do_not_multiply(rules, required):
    schema = {"type": "object", "required": required, **rules}
    tags = [{}, *({"kind": kind} for kind in ["k0", "k19", "other"])]
    members = [{}, {"k0": 1}, {"k19": 1}, {"k0": 1, "k19": 1}, dict.fromkeys(KINDS, 1)]
    texts = [json.dumps(tag | each) for tag in tags for each in members]
    grammar = compiled(JsonSchema(schema, key_order="any"))
    ends = [t for t in texts if (m := grammar.matcher()).advance_bytes(t.encode()) and m.can_end()]
    assert ends == [text for text in texts if not violation(schema, text)]
    assert not grammar.notes


def test_many_independent_conditions_are_narrowed_and_not_refused():
    conditions = [{"if": needing(kind), "then": needing(kind.upper())} for kind in KINDS]
    limits = grammask.Limits(compile_work=200_000)
    grammar = grammask.compile(JsonSchema({"type": "object", "allOf": conditions}), TINY, limits)
    assert grammar.notes and accepts(grammar, "{}")
    assert not any(accepts(grammar, json.dumps({kind: 1})) for kind in KINDS[::6])


@pytest.mark.parametrize(
    "uri",
    [
        *(f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 6, 7)),
        *(f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")),
    ],
)
def test_a_value_may_be_asked_to_be_a_schema(uri):
    schema = {"properties": {"form": {"$ref": uri}}}
    forms = [PAIR, {"items": {"maxLength": 1}}, {"items": {"maxLength": -1}}, {"type": "int"}, 3]
    texts = [json.dumps({"form": form}) for form in forms]
    assert taken(JsonSchema(schema, key_order="any"), texts) == texts[:2]
    assert all(n.location.startswith("/properties/form/$ref/") for n in compiled(schema).notes)


def test_a_metaschema_can_be_extended():
    schema = {
        "$id": "https://example.com/titled",
        "$dynamicAnchor": "meta",
        "$ref": "https://json-schema.org/draft/2020-12/schema",
        "required": ["title"],
    }
    texts = ['{"title":"a","not":{"title":"b"}}', '{"title":"a","not":{}}', '{"title":1}']
    assert taken(JsonSchema(schema, key_order="any"), texts) == texts[:1]


def test_a_condition_that_the_draft_lacks_is_read_wholly_as_a_later_draft_reads_it():
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "required": ["kind"]}
    schema |= {"if": tagged("a"), "then": needing("a")}
    texts = ['{"kind":"a","a":1}', '{"kind":"b"}', '{"kind":"a"}']
    assert taken(schema, texts) == texts[:2]


def test_older_drafts():
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "definitions": {"n": {"id": "#n", "minimum": 1, "exclusiveMinimum": True}},
        "items": [{"$ref": "#n"}, {"dependencies": {"a": ["b"], "c": {"maxProperties": 1}}}],
        "additionalItems": False,
    }
    texts = ['[2,{"c":1}]', "[1]", '[2,{"a":1}]', '[2,{"c":1,"d":1}]', "[2,{},3]"]
    assert taken(schema, texts) == texts[:1]


@pytest.mark.parametrize(
    ("schema", "location", "cause"),
    [
        ({"properties": {"a": {"pattern": "(a)\\1"}}}, "/properties/a/pattern", "backreference"),
        ({"items": {"$ref": "https://example.com/s"}}, "/items/$ref", "never fetched"),
        ({"$ref": "#/$defs/none"}, "/$ref", "not in this schema"),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": {"$dynamicRef": "#x"}}},
            "/$defs/a/$dynamicRef",
            "not",
        ),
        ({"$ref": "#"}, "/$ref", "back to itself"),
        ({"contains": PAIR, "uniqueItems": True}, "/uniqueItems", "contains"),
        ({"anyOf": [{"type": "str"}]}, "/anyOf/0/type", "none of"),
        ({"properties": {"a": {"required": True}}}, "/properties/a/required", "array"),
        (DRAFT_7 | {"prefixItems": [STRING], "items": INTEGER}, "/prefixItems", "draft-07"),
        (DRAFT_7 | {"contains": STRING, "minContains": 0}, "/minContains", "draft-07"),
        (DRAFT_7 | {"items": {"$recursiveRef": "#"}}, "/items/$recursiveRef", "draft-07"),
        ({"maxLength": -1}, "/maxLength", "whole number"),
        ({"minimum": float("nan")}, "/minimum", "finite"),
        ({"multipleOf": 0}, "/multipleOf", "above 0"),
    ],
)
def test_refusals_name_the_keyword_and_its_pointer(schema, location, cause):
    with pytest.raises(grammask.ConstraintError, match=cause) as refusal:
        compiled(schema)
    assert refusal.value.location == location
    assert refusal.value.message.startswith(location.rsplit("/")[-1])


@pytest.mark.parametrize(
    ("schema", "location", "cause"),
    [
        ({"properties": {"a": {}, "b/c": "string"}}, "/properties/b~1c", 'mean {"type": "string"}'),
        ({"anyOf": [{}, "null"]}, "/anyOf/1", 'mean {"type": "null"}'),
        ({"items": [{}, []]}, "/items/1", "object or a boolean"),
        ({"patternProperties": {"a": {}, "(": {}}}, "/patternProperties/(", "never closed"),
        ({"dependentRequired": {"a": [], "b": ["c", 1]}}, "/dependentRequired/b", "string"),
        ({"required": ["a", {}]}, "/required/1", "string"),
        ({"type": ["null", "str"]}, "/type/1", "none of"),
        ({"enum": [1, [float("inf")]]}, "/enum/1", "finite"),
    ],
)
def test_a_malformed_member_is_refused_at_its_own_pointer(schema, location, cause):
    with pytest.raises(grammask.ConstraintError, match=cause) as refusal:
        compiled(schema)
    assert refusal.value.location == location


def holding(schema):
    return {"type": "object", "properties": {"a": schema}, "required": ["a"]}


CLOSED = {"type": "object", "properties": {"name": {}, "city": {}}, "additionalProperties": False}
MISSPELT = CLOSED | {"required": ["name", "cty"]}


@pytest.mark.parametrize(
    ("schema", "location"),
    [
        (MISSPELT, "/required/1"),
        (holding(holding(holding(holding(MISSPELT)))), "/properties/a" * 4 + "/required/1"),
        (holding({"$ref": "#/$defs/b"}) | {"$defs": {"b": MISSPELT}}, "/$defs/b/required/1"),
        ({"type": "array", "items": MISSPELT, "minItems": 1}, "/items/required/1"),
        ({"allOf": [CLOSED, {"required": ["cty"]}]}, "/allOf/1/required/0"),
        (CLOSED | {"patternProperties": {"^x": {}}, "required": ["xy", "cty"]}, "/required/1"),
    ],
)
def test_a_misspelt_required_name_is_refused_where_it_stands(schema, location):
    with pytest.raises(grammask.Unsatisfiable, match=r"'cty' is not in .* mean 'city'") as refusal:
        compiled(schema)
    assert refusal.value.location == location


def test_only_what_every_value_needs_is_blamed():
    schema = holding({"$ref": "#/$defs/b"}) | {"$defs": {"b": {"enum": ["x"], **INTEGER}}}
    schema["properties"]["optional"] = MISSPELT
    with pytest.raises(grammask.Unsatisfiable, match="no value is valid") as refusal:
        compiled(schema)
    assert refusal.value.location == "/$defs/b"


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"minimum": 1.2, "maximum": 1.8, **INTEGER},
        {"pattern": "^(aa)+$", "minLength": 3, "maxLength": 3, **STRING},
        {"type": "object", "required": ["next"], "properties": {"next": {"$ref": "#"}}},
        {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3},
        PAIR | {"additionalProperties": False, "minProperties": 3},
    ],
)
def test_what_nothing_satisfies_is_refused(schema):
    with pytest.raises(grammask.Unsatisfiable):
        compiled(schema)


def test_without_strict_a_keyword_is_relaxed_and_listed():
    odd = {"pattern": "(a)\\1"}
    schema = {
        "$defs": {"odd": odd},
        "properties": {
            "a": {"maxLength": 1, **odd},
            "b": {"not": {"items": {"$ref": "#/$defs/odd"}}, "minimum": 5},
            "c": {"contains": INTEGER, "uniqueItems": True},
        },
    }
    grammar = compiled(JsonSchema(schema, strict=False))
    assert sorted(warning.location for warning in grammar.warnings) == [
        "/$defs/odd/pattern",
        "/properties/a/pattern",
        "/properties/b/not",
        "/properties/c/uniqueItems",
    ]
    assert accepts(grammar, '{"a":"x","b":["x"],"c":[1,1]}')
    assert not accepts(grammar, '{"a":"xx"}') and not accepts(grammar, '{"b":4}')


CALL = {
    "type": "object",
    "properties": {
        "s": {"maxLength": 9, **STRING},
        "n": {"type": ["array", "null"], "items": STRING},
    },
    "required": ["s"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("notation", "allowed", "others"),
    [
        (
            Tagged("<", ">", "</t>", separator=","),
            ['<s>"raw" </t</t>', '<n>["</t>"]</t>,<s></t>'],
            ["<s>a</t>b</t>", "<s>ten letters</t>", "<n>null</t>", "<s></t>,<n>None</t>"],
        ),
        (
            Tagged("<", ">", "</t>", python_scalars=True),
            ["<s></t><n>None</t>"],
            ["<s></t><n>none</t>"],
        ),
        (
            Tagged("<", ">", "</t>", python_literals=True, verbatim=("[[", "]]")),
            ["<s>[[</t>]]</t><n>['a',\"b\"]</t>", "<s>[</t><n>None</t>"],
            ["<s>[[a</t>", "<s>[[ten letters]]</t>", "<s></t><n>[a]</t>"],
        ),
        (
            NestedTags("<", ">", "</", "t"),
            ["<s>a</s><n><t></t><t>1</t></n>", "<n></n><s></s>", "<n>null</n><s></s>"],
            ["<s>a</n>", "<s><t></t></s>", "<s></s><n><s></s></n>"],
        ),
        (
            PythonKeywords(),
            ["s='\\x01\"\n',n=None", 'n=[\'a\',"b"],s="\'"'],
            ["s='ten letters'", "s=a", "s='',", "n=[]"],
        ),
        (BareKeys("<q>"), ['{n:[<q>"\n<q>],s:<q><<q>}'], ['{"s":"a"}', "{s:<q>a<q>b<q>}"]),
    ],
)
def test_notations_keep_the_whole_schema(notation, allowed, others):
    constraint = JsonSchema(CALL, "compact", "any", notation=notation)
    assert taken(constraint, allowed + others) == allowed
    for seed in range(5):
        assert taken(constraint, [exact_walk(compiled(constraint), random.Random(seed), steps=15)])


@pytest.mark.parametrize("notation", [PythonKeywords(), NestedTags("<", ">", "</", "t")])
def test_masks_are_exact_where_no_key_or_item_may_come_twice(notation):
    unique = {"type": "array", "items": {"enum": ["a", "ab", 1]}, "uniqueItems": True}
    keys = {"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "minProperties": 2}
    schema = {"properties": {"a": unique | {"minItems": 3}, "b": keys}, "required": ["a", "b"]}
    constraint = JsonSchema(schema, "compact", notation=notation)
    for seed in range(4):
        assert taken(constraint, [exact_walk(compiled(constraint), random.Random(seed))])


@pytest.mark.parametrize(
    "notation",
    [
        Tagged("<", ">", "</t>", labels=(("string", "s"),)),
        Tagged("<", ">", "</t>", verbatim=("", "]")),
        NestedTags("<", ">", "<", "t"),
        NestedTags("<<", ">", "<</", "t"),
    ],
)
def test_a_notation_that_could_not_be_read_is_refused(notation):
    with pytest.raises(grammask.ConstraintError, match=r"must|needs"):
        compiled(JsonSchema(CALL, notation=notation))
