"""Each notation of arguments against jsonschema, Python's own literals, and its template's text."""

import ast
import json
import random
from dataclasses import replace

import jsonschema
import pytest

import grammask
from grammask import NestedTags, PythonKeywords, Tagged
from gramserve.chat import DIALECTS, ArgumentOptions, ArgumentsDelta, Chat, Tool, call_values
from gramserve.chat.notation import markers_of, write_arguments
from tests.server.chat.support import Played, parse
from tests.server.scripted import CHATML, ScriptedTokenizer

TYPES = ("string", "number", "boolean", "null", "array", "object")
M3 = "]<]minimax[>["
# Each with the text that follows the arguments.
NOTATIONS = {
    "separated": (Tagged("<k>", "</k><v>", "</v>", "\n"), "\n</call>"),
    "flagged": (
        Tagged(
            '<p name="',
            '" string="',
            "</p>",
            "\n",
            labels=tuple((kind, f'{str(kind == "string").lower()}">') for kind in TYPES),
        ),
        "\n</call>",
    ),
    "typed": (
        Tagged('<p name="', '" type="', "</p>", labels=tuple((t, f'{t}">') for t in TYPES)),
        "</call>",
    ),
    "python": (Tagged("<p=", ">", "</p>\n", python_literals=True), "</call>"),
    "cdata": (
        Tagged('<p name="', '">', "</p>", python_literals=True, verbatim=("<![CDATA[", "]]>")),
        "</call>",
    ),
    "keywords": (PythonKeywords(), ")]"),
    "nested": (NestedTags(f"{M3}<", ">", f"{M3}</", "item"), f"{M3}</invoke>"),
}
HEAD = "<tool_call>f["
OPEN = ArgumentOptions("flexible", "any", "allow")
STRING = {"type": "string"}


def record(**properties):
    return {"type": "object", "properties": properties}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


class Call:
    """One tool in one notation."""

    def __init__(self, monkeypatch, name, schema, options=OPEN):
        self.notation, self.tail = NOTATIONS[name]
        hermes = DIALECTS["hermes"]
        calls = replace(hermes.calls, heads=("{NAME}[",), tail=self.tail, arguments=self.notation)
        monkeypatch.setitem(DIALECTS, "hermes", replace(hermes, calls=calls))
        chat = Chat(ScriptedTokenizer(CHATML, (), (), ()), dialect="hermes")
        tools = (Tool("f", parameters=schema),)
        self.played = Played(chat, tools=tools, tool_choice="required", argument_options=options)

    def allows(self, text):
        return self.played.allows(HEAD + text + self.tail)

    def read(self, text):
        """Twice in one reply, so what follows the first must have been left to be read."""
        call = HEAD + text + self.tail
        [(_, first), (_, second)] = self.played.reply(f"{call}\n{call}").calls
        assert same(first, second)
        return first

    def values(self, text):
        reply = HEAD + text + self.tail
        [(_, arguments)] = self.played.reply(reply).raw_calls
        schema = self.played.turn.arguments_of("f")
        return reply.encode(), call_values(schema, arguments, reply.encode(), len(HEAD), 0)


@pytest.fixture
def call(monkeypatch):
    return lambda *arguments: Call(monkeypatch, *arguments)


def same(left, right):
    """To Python, `True == 1`."""
    return json.dumps(left) == json.dumps(right)


TEXTS = [
    *("", "007", "7", "true", "None", " a ", "it's", '"', "'\"'", "\\", "\\n\\", "a\n\tb\r\x01"),
    *("é🦦\xa0", "[1]", "a=1, b)", "</p", "]]>", "<![CDATA[", "a&b", "</call>", M3, "]<"),
]
PAGE = record(
    text=STRING,
    short={"type": "string", "maxLength": 20},
    listed={"enum": TEXTS},
    texts=array(STRING, uniqueItems=True),
    names={"type": "object", "additionalProperties": {"type": "integer"}},
    rows=array(record(item=array({"type": ["number", "null"]}), on={"type": "boolean"})),
    **{"from": {"type": ["integer", "null"]}, "x-id": {"type": "boolean"}},
)
PAGES = [
    {},
    *({"text": text, "short": text, "listed": text} for text in TEXTS),
    {"texts": TEXTS, "names": {"it's": 1, "item": 2, "é\\": 3}, "from": None, "x-id": True},
    {"texts": [], "names": {}, "rows": [{}, {"item": []}, {"item": [-1.5e-07, None], "on": False}]},
    {"names": {"item": 1}, "from": 7, "extra": [1, {"a": "b"}]},
]


@pytest.mark.parametrize("name", NOTATIONS)
def test_what_we_write_is_allowed_and_read_back(call, name):
    page = call(name, PAGE)
    for arguments in PAGES:
        assert same(page.read(write_arguments(page.notation, arguments)), arguments)


AWKWARD = record(
    either={"type": ["string", "integer", "null"]},
    anything={},
    level={"enum": ["1", 2, "true", None, '"a"', "it's", [], ""]},
    short={"anyOf": [{"type": "string", "maxLength": 2}, {"minimum": 100}]},
    marks={"type": "string", "pattern": "^[0-9<'\\\\\\n🦦]{1,4}$"},
    few=array({"enum": ["a", "'", "1", 1, True]}, uniqueItems=True, minItems=3),
    map={"type": "object", "propertyNames": {"pattern": "^['ab]$"}, "minProperties": 2},
    rows=array({"enum": [["a"], ["'"], [1], {"a": True}]}, uniqueItems=True, minItems=3),
) | {"required": ["few", "map", "rows"], "minProperties": 5}
TIED = {
    "type": "object",
    "anyOf": [
        record(id={"const": ["7"]}, n={"const": "7"}, by={"const": "a"}) | {"minProperties": 3},
        record(id={"const": [7]}, n={"const": 7}, by={"const": "b"}) | {"minProperties": 3},
    ],
    "required": ["id", "by"],
}
FRAGMENTS = [*"'\"\\\n,=()[]{}<>/ 17ab", "\\u", "\\x", "\\U", "d83e", "True", "null", "item", "🦦"]


def walk(played, fragments, rng):
    """A finished reply, made of the texts that are most likely to confuse a reader."""
    matcher, pieces, text = played.grammar.matcher(), played.vocabulary.pieces, HEAD.encode()
    assert matcher.advance_bytes(text)
    for _ in range(60):
        if rng.random() < 0.25:
            steps = [b"".join(pieces[t] for t in matcher.closing_tokens()[: rng.randint(1, 12)])]
        elif rng.random() < 0.3:
            steps = [bytes([rng.choice(sorted(matcher.next_bytes() or b" "))])]
        else:
            steps = [each.encode() for each in rng.sample(fragments, 8)]
        text += next(filter(matcher.advance_bytes, steps), b"")
    return (text + b"".join(pieces[token] for token in matcher.closing_tokens())).decode()


@pytest.mark.parametrize("schema", [AWKWARD, TIED], ids=["awkward", "tied"])
@pytest.mark.parametrize("name", NOTATIONS)
def test_whatever_the_mask_allows_is_read_as_valid_arguments(call, name, schema):
    tool, rng = call(name, schema), random.Random(name)
    fragments = [*FRAGMENTS, *markers_of(tool.notation) * 3, tool.tail]
    for _ in range(3):
        text = walk(tool.played, fragments, rng)
        reply = tool.played.reply(text)
        assert reply.calls, text
        for _, arguments in reply.calls:
            jsonschema.validate(arguments, schema)


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_reply_that_is_cut_short_gives_a_start_of_its_arguments(call, name):
    page = call(name, PAGE)
    text = write_arguments(page.notation, {"text": "a\n'é", "rows": [{"on": True}], "from": 12})
    [(_, whole)] = page.played.reply(HEAD + text + page.tail).raw_calls
    for end in range(1, len(text) + 1):
        [(_, start)] = parse(page.played.turn, [HEAD + text[:end]]).raw_calls
        assert whole.startswith(start) and start != whole


@pytest.mark.parametrize("name", NOTATIONS)
def test_a_string_is_streamed_as_it_is_written(call, name):
    page = call(name, PAGE)
    text = write_arguments(page.notation, {"texts": ["first and last"]})
    deltas = page.played.turn.parser().feed(HEAD + text.partition(" and")[0])
    assert [d.text for d in deltas if isinstance(d, ArgumentsDelta)] == ['{"texts": ["first']


def test_the_separator_stands_only_between_members(call):
    tool = call("separated", record(a={}, b={}))
    a, b = "<k>a</k><v>1</v>", "<k>b</k><v>x</v>"
    assert tool.read(f"{a}\n{b}") == {"a": 1, "b": "x"}
    assert not any(map(tool.allows, [a + b, f"\n{a}", f"{a}\n"]))


def test_a_label_decides_the_type_and_must_fit_the_value(call):
    flagged = call("flagged", record(a={}))
    assert flagged.read('<p name="a" string="true">7</p>') == {"a": "7"}
    assert flagged.read('<p name="a" string="false">7</p>') == {"a": 7}
    assert not flagged.allows('<p name="a" string="false">x</p>')
    typed = call("typed", record(a={"type": ["array", "boolean"]}))
    assert typed.read('<p name="a" type="array">["</p>"]</p>') == {"a": ["</p>"]}
    wrong = ['array">true', 'boolean">[]', 'string">true']
    assert not any(typed.allows(f'<p name="a" type="{text}</p>') for text in wrong)


LITERALS = [
    *(repr([text]) for text in [*TEXTS, "\x00\x7f\u2028\U000e0001"]),
    r"""['\a\b\f\v\'\"', "\a\'\x7f\xe9\u00E9\U0001F9A6"]""",
    repr({"it's": [True, None, {'"': -1e22}], "\x01": {}}),
]


@pytest.mark.parametrize("items", [{}, {"maxLength": 30}], ids=["free", "counted"])
def test_python_literals_are_read_as_python_reads_them(call, items):
    schema = record(a={"type": ["array", "object"], "items": items})
    tagged, keywords = call("python", schema), call("keywords", schema)
    for literal in LITERALS:
        expected = {"a": ast.literal_eval(literal)}
        assert same(tagged.read(f"<p=a>{literal}</p>\n"), expected)
        assert same(keywords.read(f"a={literal}"), expected)
    assert keywords.read(r"""a=[true, "\/\ud83e\udda6"]""") == {"a": [True, "/🦦"]}
    broken = [r"\x4", r"\ud83e", r"\U00110000", r"\1", r"\N{DASH}", "'", "\x01"]
    assert not any(keywords.allows(f"a=['{text}']") for text in broken)


def test_keywords_take_strings_that_were_printed_without_escapes(call):
    tool = call("keywords", record(a=STRING, b={"type": "string", "maxLength": 3}))
    assert tool.read("a='\\d\\/\\\n\tx', b=\"\n\\\\\"") == {"a": "\\d\\/\\\n\tx", "b": "\n\\"}
    assert not tool.allows(r"b='\d\d'")


def test_the_other_quote_makes_no_new_key_or_item(call):
    tool = call("keywords", record(a=array(STRING, uniqueItems=True), b=record(x={})))
    assert tool.read("""a=['x', "y"], b={"x": 1, 'y': 2}""")["b"] == {"x": 1, "y": 2}
    twice = ["""a=['x', "x"]""", """a=["'", '\\'']""", """b={'x': 1, "x": 1}"""]
    assert not any(map(tool.allows, [*twice, """b={"y": 1, 'y': 1}""", "c=1, c=1"]))
    with pytest.raises(grammask.Unsatisfiable):
        few = array({"enum": ["x", "y"]}, uniqueItems=True, minItems=3)
        call("keywords", record(a=few) | {"required": ["a"]})


def test_pythons_spelling_makes_no_new_row(call):
    tool = call("keywords", record(a=array(array({}), uniqueItems=True)))
    assert same(tool.read("a=[[True], [False], [1]]"), {"a": [[True], [False], [1]]})
    assert not tool.allows("""a=[[True, 'x', null], [true, "x", None]]""")


def test_a_wrapped_string_may_hold_the_closing_tag(call):
    tool = call("cdata", record(a={}, b={"type": "string", "maxLength": 2}))
    assert tool.read(write_arguments(tool.notation, {"a": "</p>]]>"})) == {"a": "</p>]]>"}
    assert tool.read('<p name="a"><![CDATA[7]]></p>') == {"a": "7"}
    assert tool.read('<p name="a"><![CDATA</p>') == {"a": "<![CDATA"}
    assert tool.read('<p name="b"><![CDATA[ab]]></p>') == {"b": "ab"}
    assert not tool.allows('<p name="a"><![CDATA[x</p>')
    assert not tool.allows('<p name="b"><![CDATA[abc]]></p>')


def test_nested_tags_close_with_their_own_key_and_leave_types_to_the_schema(call):
    tool = call("nested", record(a={}, b=array({}, uniqueItems=True), c=record(x=STRING)))

    def read(text):
        return tool.read(text.replace("<", f"{M3}<"))

    assert read("<a><item>7</item><item>x</item></a>") == {"a": [7, "x"]}
    assert read("<a><item>7</item><y>null</z></a>") == {"a": {"item": 7, "y": None}}
    assert read("<b><item>7</item><item>7</item></b>") == {"b": [7, "7"]}
    assert read("<c><x>7</x></c>") == {"c": {"x": "7"}}
    assert read(f"<a>{'<item>7</item>' * 40}</a>") == {"a": [7] * 40}
    wrong = ["<a>7</b>", "<c><x>7</y></c>", "<b><x>7</x></b>", "<a>x<y>1</y></a>"]
    assert not any(tool.allows(text.replace("<", f"{M3}<")) for text in wrong)


LOOKALIKES = record(
    a1=array({"type": ["boolean", "integer"]}),
    true={"enum": ["true", "e", 1]},
    map=record(n1=array({"type": "integer"}), t=array(STRING)),
)


@pytest.mark.parametrize("name", NOTATIONS)
def test_each_value_is_found_where_it_is_written(call, name):
    tool = call(name, LOOKALIKES)
    arguments = {"a1": [False, 1], "true": "true", "map": {"n1": [1], "t": ["it's", "e"]}}
    reply, values = tool.values(write_arguments(tool.notation, arguments))
    assert [(value.path, value.spelling.text.lower()) for value in values] == [
        *[("/a1/0", b"false"), ("/a1/1", b"1"), ("/true", b"true")],
        *[("/map/n1/0", b"1"), ("/map/t/0", b"it's"), ("/map/t/1", b"e")],
    ]
    # Another value in the same place must change just that value.
    for value, other in zip(values, ["true", "2", "e", "2", "x", "x"], strict=True):
        text = reply[: value.start] + bytes(value.spelling._replace(text=other.encode()))
        [(_, changed)] = tool.played.reply((text + reply[value.end :]).decode()).calls
        for step in value.path.split("/")[1:]:
            changed = changed[int(step) if step.isdigit() else step]
        assert str(changed).lower() == other

    matcher = tool.played.grammar.matcher()
    assert matcher.advance_bytes(reply[: values[2].start])
    assert {option.key for option in values[2].listed.options_at(matcher)} == {"true", "e", "1"}
    assert values[2].listed.key_of(values[2].spelling) == "true"


def test_a_python_string_is_found_however_it_is_escaped(call):
    _, values = call("keywords", record()).values(r"""a='\x41\d', b={'\'': "\u00e9"}""")
    assert [bytes(value.spelling) for value in values] == [rb"'\x41\d'", rb'"\u00e9"']


def test_markers_are_all_the_fixed_text():
    flagged, cdata = NOTATIONS["flagged"][0], NOTATIONS["cdata"][0]
    assert markers_of(flagged) == ['<p name="', '" string="', "</p>", "\n", 'true">', 'false">']
    assert {"<![CDATA[", "]]>"} < set(markers_of(cdata))
    assert markers_of(None) == []
