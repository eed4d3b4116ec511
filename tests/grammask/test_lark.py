"""Lark, with the `lark` package's default parser as the oracle for whole texts."""

import random
from itertools import product

import lark
import pytest

import grammask
from grammask import Gbnf, Lark
from grammask.syntax.lark.lexing import MOST_BLANKS
from grammask.syntax.lark.patterns import COMMON
from tests.grammask.support import TINY, accepts, after, compiled, exact_walk
from tests.lark_grammars import ARITHMETIC, PATCH, SQL, sent_by_agents
from tests.shared import shared_path


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    except RuntimeError as error:  # its own fault, on finding two parses that end in ignored text
        assert "multiple start symbol items" in str(error)
    return True


def oracle(grammar):
    return lark.Lark(grammar, ambiguity="forest")  # the same texts, with no tree to build


def texts_over(alphabet, longest):
    return ["".join(each) for n in range(longest + 1) for each in product(alphabet, repeat=n)]


def assert_agrees(grammar, texts, constraint=None):
    """The same whole texts as in `lark`, and every start that is allowed has an ending."""
    parser = oracle(grammar)
    try:
        ours = compiled(constraint or Lark(grammar))
    except grammask.Unsatisfiable:
        assert not any(parses(parser, text) for text in texts), grammar
        return
    for text in texts:
        matcher = ours.matcher()
        is_start = matcher.advance_bytes(text.encode())
        assert (is_start and matcher.can_end()) == parses(parser, text), (grammar, text)
        if is_start and not matcher.can_end():
            ending = b"".join(ours._vocabulary.pieces[t] for t in matcher.closing_tokens())
            assert parses(parser, text + ending.decode()), (grammar, text, ending)


@pytest.mark.parametrize("grammar", [ARITHMETIC, SQL, PATCH], ids=["arithmetic", "SQL", "patch"])
def test_walks_end_in_texts_that_lark_parses(grammar):
    ours, parser = compiled(Lark(grammar)), oracle(grammar)
    for seed in range(4):
        parser.parse(exact_walk(ours, random.Random(seed), steps=60).decode())


@pytest.mark.parametrize(
    ("grammar", "text"),
    [
        (ARITHMETIC, " -(1.5e3 + x_1) * 2/ .5-y "),
        (SQL, "SELECT a.b AS c,COUNT(*)FROM t JOIN u ON 1<=2 AND NOT x='y'\nORDER BY 1 DESC;"),
        (PATCH, "*** Begin Patch\n*** Update File: a\n@@ é\n-x\n+\n*** End Patch"),
    ],
    ids=["arithmetic", "SQL", "patch"],
)
def test_a_text_less_any_one_character_is_judged_as_in_lark(grammar, text):
    assert accepts(compiled(Lark(grammar)), text)
    assert_agrees(grammar, [text[:at] + text[at + 1 :] for at in range(len(text))])


TERMINALS = [
    *['"a"', '"b"', '"ab"', '" "', "/a+/", "/[ab]+/", "/ab|a/", "/a+?b/", "/a(ba)*/"],
    *["/b{1,2}/", "/a(b+ )?/", "/b(a+|b)*/", "/a.*?b/", "/ +a?/", "/[^b]+/", "T"],
]
IGNORED = ['" "', "/ +/", '" "\n%ignore /b[^ ]*/', "/ a?/"]


def random_rules(rng, leaves):
    """Three rules that name one another anywhere, so most have some kind of left recursion."""

    def item(depth):
        if depth and rng.random() < 0.25:
            return f"({options(depth - 1)}){rng.choice(['', '?', '*', '+'])}"
        return rng.choice(rng.choice([leaves, ["start", "x", "y"]]))

    def options(depth):
        rows = (" ".join(item(depth) for _ in range(rng.randint(1, 3))) for _ in range(2))
        return " | ".join(dict.fromkeys([*rows, rng.choice(leaves)][rng.randrange(2) :]))

    return "".join(
        f"{name}: {options(1)}{rng.choice(['', '', ' |'])}\n" for name in ["start", *"xy"]
    )


@pytest.mark.parametrize("seed", range(4, 14))
def test_random_grammars_have_larks_texts(seed):
    rng = random.Random(seed)
    grammar = random_rules(rng, rng.sample(TERMINALS, 3)) + 'T: "a" | "ab" | "b"~2..3\n'
    grammar += f"%ignore {rng.choice(IGNORED)}" if seed % 2 else ""
    assert_agrees(grammar, texts_over("ab ", 3) + rng.sample(texts_over("ab ", 5), 20))


@pytest.mark.parametrize(
    ("grammar", "alphabet"),
    [
        ('start: /1|1[01]/ ("." /0|00/)*', "01."),
        ('start: /<|<=/ "a" | T\nT: /a|=/ "<"', "<=a"),
        ('%llguidance {}\nstart: /^a+$|^b$/ "," /^(b|)$/', "ab,"),
        (r'start: "\/\b" | "\ud83d\ude00"+', "/\b😀"),
    ],
)
def test_where_lark_differs_the_texts_are_llguidances(grammar, alphabet):
    llguidance = pytest.importorskip("llguidance")
    tokenizer = llguidance.LLTokenizer("byte")
    peer, ours = llguidance.LLMatcher(tokenizer, grammar, log_level=0), compiled(Lark(grammar))
    assert not peer.is_error()
    for text in map(str.encode, texts_over(alphabet, 4)):
        peer.reset()
        is_whole = peer.try_consume_tokens(list(text)) == len(text) and peer.is_accepting()
        matcher = ours.matcher()
        assert (matcher.advance_bytes(text) and matcher.can_end()) == is_whole, text


@pytest.mark.parametrize("seed", range(6))
def test_random_left_recursion_in_gbnf(seed):
    grammar = random_rules(random.Random(seed), ['"a"', '"b"', '"ab"'])
    gbnf = "root ::= start\n" + grammar.replace(":", " ::=").replace("|\n", '| ""\n')
    assert_agrees(grammar, texts_over("ab", 4), Gbnf(gbnf))


@pytest.mark.parametrize(
    ("grammar", "alphabet"),
    [
        ('start: N ".." N | N N\nN: /1+(\\.1+)?/', "1."),
        ('start: (/a+/ | "b")~2..3 "a"', "ab"),
        ('start: T "="\nT: "<" | "<="', "<="),
        ('start: (T | /<.*?>>/)+\nT: "<" /.*?/ ">"', "<>"),
        ('start: "a" "\\n" "a"?\n%ignore /\\s+/', "a\n "),
        ('start: "a"+\n%ignore /#.*/\n%ignore "\\n"', "a#\n"),
        ('start: (/a+/? x)* "a"?\nx: "b" start "c" |', "abc"),
        ('start: x? start "a" | "b"\nx: "a" |', "ab"),
        ('start: "A"i ["x".."z"] /b/i', "aAyB"),
    ],
)
def test_terminals_end_where_they_do_in_lark(grammar, alphabet):
    assert_agrees(grammar, texts_over(alphabet, 8 - len(alphabet) * 5 // 4))


@pytest.mark.parametrize("name", COMMON)
def test_common_terminals(name):
    grammar = f'start: {name} "1"?\n%import common.{name}'
    samples = ["1", "-12", "+1.", ".5", "1.5e-3", "2E5", "1e", "aF", "g", "G", "f", "_a1", "\t "]
    samples += ["\r", "\n", "\r\n\n", '"a\\""', '"\\\\"', '"a"b"', '"\n"', "#a", "//a", "--a"]
    assert_agrees(grammar, [*samples, "/*\n*/", "/**/*/", "/***/1", "1.51"])


@pytest.mark.parametrize(
    ("grammar", "derived", "others"),
    [
        ('\ufeff// a\n!start.2: "a" \\\n "b" # c\r\n\n  // d\n  | _x\n_x: "c"', ["ab", "c"], ["a"]),
        (r'start: "\x41\u00e9\t\"\\\d" /\//', ['Aé\t"\\\\d/'], []),
        ('start: "a"{2} "b"{,1} "c"{1,} ""', ["aac", "aabcc"], ["ac", "aabbc"]),
        ('start: "+" /(.*)/ "\\n"', ["+\n", "+a\n"], ["+"]),
        ("start: /a # one\n b/x /./s", ["ab\n"], ["a b\n"]),
        ("start: /a{1,18}/ /[ab]/", ["ab", "a" * 19], ["aa", "a" * 20]),
        ('start: (/.+/ "\\n")+ "." | /[^.]*/ "!"?', ["a\nb\n.", "a!"], ["a\n\n.", "a."]),
    ],
)
def test_syntax(grammar, derived, others):
    grammar = compiled(Lark(grammar))
    assert [text for text in derived + others if accepts(grammar, text)] == derived


def test_the_grammars_that_agents_send():
    sent = sent_by_agents(shared_path("cases/agent-requests.json"))
    grammars = [compiled(Lark(each)) for each in sent]
    patch = "*** Begin Patch\n*** Add File: a b\n+x\n+\n*** End Patch\n"
    counts = [sum(accepts(each, text) for each in grammars) for text in (patch, "1 + 2", "", "x")]
    assert counts == [2, 2, 0, 1]  # one of the three takes any source code


@pytest.mark.parametrize("ignored", ['" "', r"/\s+/", '" "\n%ignore /\\n+/\n%ignore /#.*/'])
@pytest.mark.parametrize("start", ["", "a", "ab"])
def test_ignored_white_space_comes_to_an_end(ignored, start):
    matcher = after(Lark(f'start: "a" "b"\n%ignore {ignored}'), start + " " * MOST_BLANKS)
    assert not matcher.next_bytes() & set(b" \t\r\n")


@pytest.mark.parametrize(
    ("constraint", "first", "item"),
    [
        (Lark(ARITHMETIC), "1", " + x * (2 - -y)"),
        (Lark(SQL), "SELECT a FROM t WHERE a=1", " AND b<c OR (d='e')"),
        (
            Lark(
                'start: start ("+" | "or") start | "-" start | "(" start ")" | /\\w+/\n%ignore " "'
            ),
            "a",
            " or -b+(c)",
        ),
        (
            Lark('start: add | neg | "(" start ")" | "1"\nadd: start "+" start\nneg: "-" start'),
            "1",
            "+-1",
        ),
        (Lark('start: x ("+" start)*\nx: "1" | "(" start ")" | "-" start'), "1", "+-1"),
        (Gbnf('root ::= "(" root ")" root | "a" more\nmore ::= "," root | ""'), "a", ",(a)a"),
        (Gbnf('root ::= | root ","? item\nitem ::= "[" root "]"'), "[]", ",[[]]"),
    ],
)
def test_a_long_list_adds_no_states(constraint, first, item):
    grammar = compiled(constraint)
    matcher = grammar.matcher()
    assert matcher.advance_bytes((first + item * 10).encode())
    states = grammar._grammar.arena.members
    count = len(states)
    assert matcher.advance_bytes(item.encode() * 50)
    assert len(states) == count


def test_a_large_count_takes_no_more_work_than_a_small_one():
    grammar = 'start: "a:" /.{1,100000}/ "\\n"\n%ignore /[ \\t]+/'
    matcher = grammask.compile(Lark(grammar), TINY, grammask.Limits(compile_work=5000)).matcher()
    assert matcher.advance_bytes(b"a: " + b"x y" * 100 + b"\n") and matcher.can_end()


def test_work_grows_in_step_with_a_rules_options():
    names = [f"r{number}" for number in range(100)]
    rules = "".join(f'{name}: "{name}" /[a-z]+/ ";"\n' for name in names)
    grammar = Lark(f'start: {" | ".join(names)}\n{rules}%ignore " "')
    limits = grammask.Limits(compile_work=60_000)
    assert accepts(grammask.compile(grammar, TINY, limits), "r42 ab;")


def test_a_bracket_does_not_push_each_level_of_precedence():
    levels = "".join(f'e{n}: e{n} "{n}" e{n + 1} | e{n + 1}\n' for n in range(20))
    grammar = compiled(Lark(f'start: e0\n{levels}e20: "x" | "(" e0 ")"'))
    assert grammar.matcher().advance_bytes(b"(" * 100)
    assert len(grammar._grammar.arena.members) < 100 * 10
    assert accepts(grammar, "(x19x)0x7(x)") and not accepts(grammar, "(x20x)")


def test_rules_that_all_start_with_one_another():
    names = [f"r{number}" for number in range(5)]
    options = " | ".join(f'{name} "{name[1]}"' for name in names)
    grammar = compiled(Lark("start: r0\n" + "".join(f'{n}: {options} | "x"\n' for n in names)))
    assert accepts(grammar, "x40312") and not accepts(grammar, "x5")


@pytest.mark.parametrize(
    ("grammar", "notes"),
    [
        ('start: /[a-z]+/ ("end" | "!")', ['line 1, column 18: "end" cannot follow /[a-z]+/']),
        ('start: "<a>" /.*/ "</a>"', ['line 1, column 19: "</a>" cannot follow /.*/']),
        (SQL, []),
    ],
)
def test_a_terminal_that_greed_leaves_unused_gets_a_note(grammar, notes):
    assert [note.message.rpartition(", ")[0] for note in compiled(Lark(grammar)).notes] == notes


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('start: "é" x', "line 1, column 12: x is not defined"),
        ("\ufeffstart: 'a'", "line 1, column 8: a string in single quotes"),
        ('root: "a"', "line 1, column 1: there is no rule named start"),
        ('root ::= "a"', "line 1, column 6: .*GBNF"),
        ('start: "a"\nstart: "b"', "line 2, column 1: start is defined twice"),
        ("start: Name", "line 1, column 8: Name must be in lower case"),
        ('start: ("a"\nx: "b"', r"line 1, column 8: this \( is not closed"),
        ('start: "a\nx: "b"', 'line 1, column 8: this " is not closed'),
        ("start: /a\nx: /b/", "line 1, column 8: this / is not closed"),
        ('start: "a")', "line 1, column 11: expected the end of the line"),
        ('start: "a"**', "line 1, column 12: nothing to repeat"),
        ('start: "a"~3..1', "line 1, column 11: .*below its minimum"),
        ('start: "z".."a"', "line 1, column 8: a range goes up"),
        (r'start: "a\ud800"', "line 1, column 10: .* is not a character"),
        ("start: /é(/", r"line 1, column 10: this \( is never closed"),
        ("start: /a(?=b)/", "line 1, column 10: a lookaround is not supported"),
        (r"start: /a\b/", "line 1, column 10: a terminal takes no anchor"),
        ("start: /(^a)+/", "line 1, column 10: a terminal takes no anchor"),
        ("start: /.*?/", "line 1, column 8: a lazy repeat needs the text that ends it"),
        ("start: /é[a-z&&[^b]]/", "line 1, column 14: && between classes is not supported"),
        ('%llguidance {"no_forcing": true}', "line 1, column 1: an option of %llguidance is not"),
        ('start: A\nA: "a" A', "line 2, column 8: the terminal A holds itself"),
        ("start: A\nA: start", "line 2, column 4: a terminal cannot hold the rule start"),
        ("%import python.NAME", "line 1, column 9: only %import common"),
        ("%import common.NAME", "line 1, column 16: common has no terminal NAME"),
        ("%declare A", "line 1, column 1: %declare is not supported"),
        ("start: %json {}", "line 1, column 8: %json is not supported"),
        ("list{x}: x+", "line 1, column 5: a template is not supported"),
        ("start: list{x}", "line 1, column 12: a template is not supported"),
        ("start: <think>", "line 1, column 8: a special token is not supported"),
        ("start[lazy]: /a/", r"line 1, column 6: attributes such as \[lazy\]"),
        ("start: /a/ & /b/", "line 1, column 12: intersection with & is not supported"),
        ('start: start "a"', "no text derives from the rule start"),
        ('start: "<a>" /.+/ "</a>"', r'line 1, column 19: "</a>" cannot follow /.\+/'),
        ("start: A A\nA: /a+/", "line 1, column 8: A cannot follow A"),
        (r'start: "a" /[^\s\S]/', "no text derives"),
        ("start: " + "(" * 1000, "too deep"),
    ],
)
def test_errors_give_line_and_column(grammar, message):
    with pytest.raises(grammask.ConstraintError, match=message):
        compiled(Lark(grammar))
