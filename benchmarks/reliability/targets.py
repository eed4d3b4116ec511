"""What the fuzzer feeds to each parser. An exception that leaves `run` is a fault."""

import json
import random
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

import jsonschema

import grammask
from gramserve import chat
from gramserve.protocols.body import parse_body
from gramserve.protocols.chat.request import ChatRequest
from gramserve.protocols.completions import CompletionRequest
from gramserve.protocols.errors import RequestError
from gramserve.protocols.responses.request import ResponseRequest
from tests.corpus import official_suite
from tests.oracle import violation
from tests.server.api.samples import AGE, HELLO, record
from tests.server.chat.support import BELL, THINKER, Played, chat_in, parse
from tests.shared import SHARED
from tests.walks import OPTIONS, walk

# Small budgets give more inputs a second, and reach the refusals as well.
LIMITS = grammask.Limits(compile_work=50_000, mask_work=50_000)
VOCABULARY = chat_in().vocabulary

REGEXES = [
    *(r"\d{4}-\d\d", r"(?i)(?:ab|c)*?[^\W\d]{2,}", r"^(?!foo)(?=.*\d)\w+$", r"(?<n>a|)\b.\B"),
    *(r"[\p{L}\u00e9-\u{1F600}\x20]+\P{Nd}", r"(?s:.)(?<=a)(?<!b)[[:alpha:]]\Z", r"(a)(b+)?\s"),
]
REGEX_WORDS = r"""( ) (?: (?= (?! (?<= (?<! (?P<n> (?i) (?m) (?x) (?-i: [ [^ ] - && | * + ? {0} {2,}
    {1,3} {,9} {99999} ^ $ \A \z \b \B \d \W \s \1 \p{Lu} \p{Script=Greek} \u{ \ud83d \x \0 \cA
    \N{ é 中 🦦""".split()  # noqa: SIM905
GRAMMARS = [
    'root ::= item ("," item)* # a list\nitem ::= [a-z]+ | "(" root? ")" |',
    'root ::= (\n "\\x41\\u00e9" | [^\\n\\]-]{2,5} . ){1,} <[5]> !<[6,8-20]> <|im_start|>',
    'root ::= a b\r\na ::= "x" a "y" | ""\r\nb ::= b "z" | a{2}',
]
GBNF_WORDS = r'::= root a b " "" ( ) | [ [^ ] * + ? {0} {2,} {1,3} <[ ]> ! # \U . é'.split()  # noqa: SIM905
LARK_GRAMMARS = [
    '?start: start "+" N -> sum\n | ["-"] N\n%import common.NUMBER -> N\n%ignore " "',
    'start: (A | "x"i~2..3)+ b?\nA: /a+?b/ "c".."e"\nb: b /[^a]*/s | "(" start ")" // end',
]
LARK_WORDS = r'start: A b " "" / /.*/ ( ) [ ] | * + ? ~2 .. -> %ignore \ é'.split()  # noqa: SIM905
_TEXT = {"type": "any_text", "excludes": ["<b"]}
_TAG = {"type": "tag", "begin": "<a>", "content": _TEXT, "end": ["</a>", "</b>"]}
FORMATS = [
    {"type": "sequence", "elements": [{"type": "const_string", "value": "a"}, _TAG, _TEXT]},
    {"type": "or", "elements": [{"type": "regex", "pattern": "a+"}, _TAG]},
    _TAG | {"content": {"type": "json_schema", "json_schema": AGE, "style": "json"}},
    _TAG | {"content": {"type": "qwen_xml_parameter", "json_schema": record(a={})}},
    _TAG | {"content": {"type": "grammar", "grammar": GRAMMARS[0]}},
    {"type": "triggered_tags", "triggers": ["<a"], "tags": [_TAG], "at_least_one": True},
    {"type": "tags_with_separator", "separator": ",", "tags": [_TAG], "stop_after_first": False},
]
STRUCTURES = {"structures": [{"begin": "<f>", "schema": AGE, "end": "</f>"}], "triggers": ["<f"]}
SAVE = chat.Tool(
    "save",
    parameters={
        "properties": {
            "text": {"type": "string"},
            "note": {"type": ["string", "null", "integer"], "maxLength": 9},
            "mode": {"enum": ["true", True, "1", 2, None, " a"]},
            "any": {},
        },
        "required": ["text"],
    },
)


class Target(NamedTuple):
    run: Callable[[bytes], object]
    seeds: Sequence[bytes]
    words: Sequence[str] = ()
    is_json: bool = False


def _written(constraint: grammask.Constraint, data: bytes, steps: int = 8) -> bytes | None:
    """A few masks and a closing, which must meet no dead end. None if grammask refuses."""
    with suppress(grammask.ConstraintError):
        compiled = grammask.compile(constraint, VOCABULARY, LIMITS)
        compiled.matcher().forced_tokens()
        return walk(compiled, VOCABULARY, random.Random(zlib.crc32(data)), steps)
    return None


def _text_target(
    constraint: Callable[[str], grammask.Constraint], seeds: list[str], words: list[str]
) -> Target:
    def run(data: bytes) -> None:
        _written(constraint(data.decode(errors="surrogateescape")), data)

    return Target(run, [seed.encode() for seed in seeds], words)


def _json_target(check: Callable[[Any, bytes], object], seeds: list[Any]) -> Target:
    def run(data: bytes) -> None:
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            return
        check(value, data)

    return Target(run, [json.dumps(seed).encode() for seed in seeds], REGEX_WORDS, is_json=True)


def _lazy(text: str) -> grammask.Constraint:
    """The first line is the constraint. Each other is a trigger, whose first byte is its kind."""
    pattern, *lines = text.split("\n")

    def trigger(line: str) -> grammask.Trigger:
        kind, rest = ord(line[0]), line[1:]
        include, full = bool(kind & 1), bool(kind & 2)
        if kind & 4:
            return grammask.Token(len(rest), include) if full else grammask.Word(rest, include)
        return grammask.Pattern(rest, include, full)

    return grammask.Lazy(grammask.Regex(pattern), [trigger(line) for line in lines if line])


def _check_schema(schema: Any, data: bytes) -> None:
    options = OPTIONS[len(data) % len(OPTIONS)]
    if (text := _written(grammask.JsonSchema(schema, **options), data, steps=16)) is None:
        return
    try:
        jsonschema.Draft202012Validator.check_schema(schema)
        problem = violation(schema, text)
    except Exception:  # the oracle cannot read this schema
        return
    assert not problem, f"{text!r} is invalid: {problem}"


def _schemas() -> Target:
    suite = SHARED / "corpus/json-schema-test-suite"
    cases = [case for folder in (suite, suite / "format") for case in official_suite(folder)]
    return _json_target(_check_schema, [AGE, *(case["schema"] for case in cases)])


def _replies() -> Target:
    """The parser only ever reads what the mask allows, so the input is sieved through that."""
    turns = [
        Played(chat_in(dialect, THINKER), tools=(SAVE, BELL), **fields)
        for dialect, fields in product(
            chat.DIALECTS,
            ({}, {"tool_choice": "required"}, {"constraint": grammask.JsonSchema({})}),
        )
    ]

    def run(data: bytes) -> None:
        played = turns[data[0] % len(turns) if data else 0]
        matcher = played.grammar.matcher()
        text = "".join(
            c for c in data[1:].decode(errors="ignore") if matcher.advance_bytes(c.encode())
        )
        parse(played.turn, [text])  # as if the token limit fell here
        text += b"".join(played.vocabulary.pieces[t] for t in matcher.closing_tokens()).decode()
        reply = parse(played.turn, [text])
        assert reply == parse(played.turn, list(text)), f"the cuts matter in {text!r}"
        for name, arguments in reply.raw_calls:
            schema = SAVE.parameters if name == SAVE.name else {"const": {}}
            assert not violation(schema, arguments), f"{text!r} gives {arguments}"

    seeds = [
        bytes([index]) + walk(played.grammar, played.vocabulary, random.Random(seed))
        for (index, played), seed in product(enumerate(turns), range(2))
    ]
    markers = sorted({marker for dialect in chat.DIALECTS.values() for marker in dialect.markers})
    words = ["save", "ring_bell", "text", "note", "mode", "any", "null", "None", "True", "\\u", '"']
    return Target(run, seeds, [*words, *(marker for marker in markers if len(marker) < 60)])


def _bodies() -> Target:
    def run(data: bytes) -> None:
        for model in (ChatRequest, ResponseRequest, CompletionRequest):
            try:
                job = parse_body(data, model).job()
                constraint = job.source.constraint
                if isinstance(job.source, chat.Conversation):
                    constraint = chat_in("hermes", THINKER).prepare(job.source).constraint
                if constraint:
                    _written(constraint, data, steps=1)
            except RequestError as error:
                json.dumps(error.body(), ensure_ascii=False).encode()
            except chat.ChatError as error:
                error.message.encode()

    recorded, reported = (
        json.loads((SHARED / f"cases/{name}.json").read_bytes())
        for name in ("client-requests", "reported")
    )
    bodies = [case["body"] for case in recorded]
    bodies += [{"messages": HELLO} | case["request"] for case in reported if "request" in case]
    bodies += [
        {"prompt": [[1, 2]], "logit_bias": {"5": 1}, "stop": "a", "n": 2, "logprobs": 1},
        {"prompt": "a", "structured_outputs": {"structural_tag": json.dumps(STRUCTURES)}},
        {"input": "a", "ebnf": GRAMMARS[0], "triggers": [{"word": "a"}, {"token": 5}]},
        {"prompt": "a", "regex": "a", "grammar_lazy": True, "grammar_triggers": [{"type": 1}]},
    ]
    seeds = [seed for body in bodies if len(seed := json.dumps(body).encode()) < 2048]
    return Target(run, seeds, [r"\ud800", "NaN", "1e999", "\ufeff"], is_json=True)


TARGETS: dict[str, Callable[[], Target]] = {
    "regex": lambda: _text_target(grammask.Regex, REGEXES, REGEX_WORDS),
    "triggers": lambda: _text_target(
        _lazy,
        [f".*1\n{kind}{regex}\n5ab" for kind, regex in product("01236", REGEXES)],
        [*REGEX_WORDS, "\n1"],
    ),
    "gbnf": lambda: _text_target(grammask.Gbnf, GRAMMARS, [*GBNF_WORDS, "\na ::= "]),
    "lark": lambda: _text_target(grammask.Lark, LARK_GRAMMARS, [*LARK_WORDS, "\nA: "]),
    "json_schema": _schemas,
    "structural_tag": lambda: _json_target(
        lambda spec, data: _written(grammask.StructuralTag(spec), data),
        [STRUCTURES, *({"format": each} for each in FORMATS)],
    ),
    "reply": _replies,
    "body": _bodies,
}
