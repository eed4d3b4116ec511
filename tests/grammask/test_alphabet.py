"""Texts that the vocabulary cannot spell are ruled out when compiling."""

import random
from itertools import product

import numpy as np
import pytest
import regex

import grammask
from grammask import (
    AnyOf,
    BareKeys,
    Choice,
    FreeText,
    Gbnf,
    JsonSchema,
    Lazy,
    NestedTags,
    Pattern,
    PythonKeywords,
    Regex,
    Repeat,
    Sequence,
    StructuralTag,
    Tagged,
    Unsatisfiable,
    Word,
)
from tests.grammask.support import AWKWARD, compiled, spelled
from tests.oracle import violation
from tests.walks import allowed_tokens

SMOLLM2_LACKS = bytes(
    [0x04, 0x06, 0x13, 0x14, 0x16, 0x1D, 0xC0, 0xC1, 0xF1, 0xF2, *range(0xF5, 256)]
)


def made_of(pieces):
    return grammask.Vocabulary([*pieces, b""], [len(pieces)])


def without(lacking):
    pieces = [*(bytes([byte]) for byte in range(256)), *AWKWARD]
    return made_of([piece for piece in pieces if set(piece).isdisjoint(lacking)])


SMOL = without(SMOLLM2_LACKS)


def offered(matcher, vocabulary):
    return np.flatnonzero(allowed_tokens(matcher, vocabulary)).tolist()


def closing(constraint, vocabulary, text=b""):
    matcher = compiled(constraint, vocabulary).matcher()
    assert matcher.advance_bytes(text)
    return spelled(matcher.closing_tokens(), vocabulary)


def tags(*ends):
    structures = [{"begin": f"<t{n}>", "schema": {}, "end": end} for n, end in enumerate(ends)]
    return StructuralTag({"type": "structural_tag", "structures": structures, "triggers": ["<t"]})


@pytest.mark.parametrize(
    "constraint",
    [
        Choice(["a\x04b"]),
        Regex("[a-z]+\x04"),
        Regex("(?=.*\x04).{3}"),
        Regex("(?![^\x04])."),
        Gbnf('root ::= "(" root ")" | "\\x04"'),
        JsonSchema({"type": "object", "required": ["a"]}, notation=Tagged("<", ">", "\x04")),
        JsonSchema({"const": "\x04"}, notation=BareKeys("'")),
        Sequence(["a", AnyOf(["\x04", Regex("b\x04")])]),
        Repeat("a", min=2, separator="\x04"),
        FreeText({"\x04": "a", "b": "\x04"}, can_end=False),
        Lazy(Choice(["a"]), [Word("\x04")]),
        Lazy(Choice(["\x04"]), [Word("a")]),
    ],
)
def test_a_constraint_with_nothing_to_spell_is_refused_by_the_byte(constraint):
    with pytest.raises(Unsatisfiable, match=r"no token for the byte 0x04, so cannot write '\\x04'"):
        compiled(constraint, SMOL)


@pytest.mark.parametrize(
    ("lacking", "constraint", "named"),
    [
        (b"\xa9", Regex("é"), "0xa9, so cannot write 'é'"),
        (b"\xa6", JsonSchema({"type": "object", "required": ["🦉"]}), "0xa6, so cannot write '🦉'"),
        (b",", JsonSchema({"type": "array", "minItems": 2}), "0x2c"),
        (b"7", JsonSchema({"type": "integer", "minimum": 70, "maximum": 79}), "0x37"),
        (b"7", Regex("(a{1000}){1000}7"), "the bytes 37"),
        (b"7", Regex("(?=7)8"), "no text matches the regex"),
    ],
)
def test_the_refusal_names_its_cause(lacking, constraint, named):
    with pytest.raises(Unsatisfiable, match=named):
        grammask.compile(constraint, without(lacking), grammask.Limits(compile_work=50_000))


@pytest.mark.parametrize(
    ("constraint", "ending"),
    [
        (Regex("[a-z ]{4,}(\x04|END)"), b"aaaaEND"),
        (Regex("[\x04-\x05]"), b"\x05"),
        (Choice(["\x04", "long"]), b"long"),
        (AnyOf(["\x04", "long", "\x06"]), b"long"),
        (Sequence([Repeat("\x04"), Repeat("a", min=1, separator="\x04")]), b"a"),
        (FreeText({"\x04": "", "a": "\x04", "long": ""}, can_end=False), b"long"),
        (JsonSchema({"const": "\x04"}), rb'"\u0004"'),
        (JsonSchema({"type": "string", "pattern": "^\U00040000$"}), rb'"\ud8c0\udc00"'),
    ],
)
def test_the_ending_is_one_that_can_be_spelled(constraint, ending):
    assert closing(constraint, SMOL) == ending


def test_a_choice_between_one_spellable_word_and_others_is_forced():
    vocabulary = grammask.Vocabulary([b"a", b"b", b""], [2], encode=lambda t: [b - 97 for b in t])
    assert compiled(Choice(["ac", "ab"]), vocabulary).matcher().forced_tokens() == [0, 1]


def test_what_only_longer_tokens_hold_is_kept():
    vocabulary = made_of([b'{"', b"ok", b'":', b"true", b"}", "é".encode(), "ñ".encode()])
    assert closing({"type": "object", "required": ["ok"]}, vocabulary, b'{"ok":true') == b"}"
    assert closing({"const": {"ok": True}}, vocabulary) == b'{"ok":true}'
    assert closing(Regex("[à-ï]"), vocabulary) == "é".encode()
    with pytest.raises(Unsatisfiable, match="cannot write 'ê'"):
        compiled(Regex("ê"), vocabulary)


@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_matches_that_can_be_spelled_are_left(seed):
    rng, letters = random.Random(seed), "abéè"
    atoms = ["a", "b", "é", "[aé]", "[^a]", "(?:b|aè)", "(?:ab)*", "é?", "(?!b)", "(?=.*è)", ".{2}"]
    for _ in range(40):
        pattern = "(?=[abéè]{0,4}$)" * rng.randrange(2) + "".join(rng.choices(atoms, k=3))
        usable = rng.sample(letters, 2)
        vocabulary = made_of([bytes([byte]) for byte in set("".join(usable).encode())])
        texts = ("".join(each) for length in range(5) for each in product(usable, repeat=length))
        expected = {text.encode() for text in texts if regex.fullmatch(pattern, text)}
        try:
            pending = [(b"", compiled(Regex(pattern), vocabulary).matcher())]
        except Unsatisfiable:
            pending = []
        found = set()
        for text, matcher in pending:
            tokens = offered(matcher, vocabulary)
            assert tokens, (pattern, text)
            for token in tokens:
                longer, twin = text + vocabulary.pieces[token], matcher.copy()
                if token in vocabulary.eos_ids:
                    found.add(text)
                elif len(longer.decode(errors="replace")) <= 4 and twin.advance(token):
                    pending.append((longer, twin))
        assert found == expected, (pattern, usable)


RECORD = {
    "type": "object",
    "properties": {
        "é": {"enum": ["a", "🦉", 7, None]},
        "a": {"type": "string", "pattern": "^(é|ab)+[1è]$", "minLength": 3, "maxLength": 6},
        "b": {"type": "number", "minimum": 7, "maximum": 79, "multipleOf": 0.5},
        "1": {"type": "array", "items": {"maxLength": 1}, "uniqueItems": True, "minItems": 2},
    },
    "minProperties": 2,
}
SCHEMAS = [
    {},
    RECORD,
    {"type": "string", "format": "date"},
    {"type": "string", "not": {"pattern": "^[^é]*$"}, "maxLength": 2},
    {"type": "object", "propertyNames": {"pattern": "^[aé7]$"}, "minProperties": 2},
]
LABELS = tuple(
    zip(["string", "number", "boolean", "null", "array", "object"], "a7bb:{", strict=True)
)
CONSTRAINTS = [
    *(JsonSchema(schema) for schema in SCHEMAS),
    JsonSchema(RECORD, "single_line", "any"),
    JsonSchema(RECORD, notation=Tagged("<", ">", "</t>", ",")),
    JsonSchema(RECORD, notation=Tagged("<", ">", "</t>", labels=LABELS, verbatim=("[", "]"))),
    JsonSchema(RECORD, notation=NestedTags("<", ">", "</", "b")),
    JsonSchema(RECORD, "single_line", notation=PythonKeywords()),
    JsonSchema(RECORD, "single_line", notation=BareKeys("é")),
    Regex(r"(a.é|b[è🦉]|1(?=.*7)\w{3})+\b,?"),
    Gbnf('root ::= "[" root ("," root)* "]" | "aé" | "b" [^a]{2} "7" | "1"'),
    Repeat(AnyOf([Sequence(["a", Choice(["é", "7"])]), "1b", Regex("[🦉è]")]), 1, 4, ","),
    FreeText({"a": Choice(["é"]), "<t>": Regex("1+7"), "è": ""}, can_end=False),
    Lazy(JsonSchema(RECORD), [Word("a"), Pattern("({)")]),
    tags("é", "</t>"),
]


@pytest.mark.parametrize("seed", range(6))
def test_no_walk_reaches_a_dead_end_and_each_can_close(seed):
    rng, walked = random.Random(seed), 0
    for constraint in CONSTRAINTS * 3:
        lacking = rng.sample(
            b'ab17,:[]{}"\\u0.-<> _\xc3\xa9\xa8\xf0\x9f\xa6\x80\xbf', rng.randint(1, 6)
        )
        vocabulary = without(lacking)
        try:
            matcher = compiled(constraint, vocabulary).matcher()
        except Unsatisfiable as error:
            assert any(f"{byte:#04x}" in str(error) for byte in lacking)
            continue
        text = b""
        for _ in range(25):
            twin, ending = matcher.copy(), matcher.closing_tokens()
            assert all(map(twin.advance, ending)) and twin.can_end(), (lacking, text)
            if getattr(constraint, "notation", True) is None:
                assert not violation(constraint.schema, text + spelled(ending, vocabulary))
            tokens = offered(matcher, vocabulary)
            assert tokens, (lacking, text)
            telling = [t for t in tokens if vocabulary.pieces[t][:1] in b'ab1<t>",:[]{}\\\xc3\xf0']
            token = rng.choice(telling if telling and rng.random() < 0.8 else tokens)
            assert matcher.advance(token)
            text += vocabulary.pieces[token]
        walked += 1
    assert walked > len(CONSTRAINTS)
