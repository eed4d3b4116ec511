"""`gramserve check --regex`'s DFA, against `re` on every short text."""

import html
import json
import random
import re
import shlex
import shutil
import subprocess
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from gramserve.cli import app

TEXTS = ["".join(chars) for length in range(7) for chars in product("abé", repeat=length)]


def check(pattern, *arguments):
    command = ["check", "--samples", "0", "--regex", pattern, *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False)


def report(pattern, *arguments):
    lines = check(pattern, *arguments).output.splitlines()[1:]
    return [line for line in lines if not line.startswith("Note: ")]


def random_pattern(rng, depth=3):
    if depth == 0:
        return rng.choice(["a", "b", "é", "[ab]", "[bé]", ""])
    form = rng.choice(["{}{}", "{}{}", "({}|{})", "({})*", "({})?", "((?!ab){}|{})"])
    return form.format(random_pattern(rng, depth - 1), random_pattern(rng, depth - 1))


def random_patterns(seed, count):
    rng = random.Random(seed)
    patterns = (random_pattern(rng) for _ in range(count))
    return [pattern for pattern in patterns if allowed(pattern)]


def allowed(pattern):
    return set(filter(re.compile(pattern).fullmatch, TEXTS))


def read_graph(text):
    edges = re.findall(r'^  (\d+) -> (\d+) \[label="((?:[^"\\]|\\.)*)"\]$', text, re.M)
    unquoted = [(a, b, html.unescape(re.sub(r"\\(.)", r"\1", label))) for a, b, label in edges]
    return unquoted, set(re.findall(r"(\d+) \[shape=doublecircle\]", text))


def test_the_graph_is_the_minimal_dfa():
    for pattern in random_patterns(0, 25):
        edges, finals = read_graph(check(pattern, "--dot").stdout)
        step = {(a, c): b for a, b, label in edges for c in "abé" if re.fullmatch(label, c)}
        states = finals | {source for source, _, _ in edges}
        futures = {}
        for start in states:
            reached = {"": start}
            for text in TEXTS[1:]:
                reached[text] = step.get((reached[text[:-1]], text[-1]))
            futures[start] = frozenset(text for text in TEXTS if reached[text] in finals)
        assert futures["0"] == allowed(pattern), pattern
        assert len(set(futures.values())) == len(states), pattern
        assert re.findall(r"\d+", report(pattern)[0]) == [str(len(states)), str(len(edges))]


@pytest.mark.parametrize(
    ("pattern", "size", "language"),
    [
        (r"\d{4}-\d{2}", "8 states and 7 edges", "finite: 1,000,000 texts, of up to 7 characters"),
        ("中|🦉🦉", "3 states and 3 edges", "finite: 2 texts, of up to 2 characters"),
        (r"[\s\S]", "2 states and 1 edge", "finite: 1,112,064 texts, of up to 1 character"),
        ("(?=.{0,2}$)a*", "3 states and 2 edges", "finite: 3 texts, of up to 2 characters"),
        ("a|b*(?=c)d", "2 states and 1 edge", "finite: 1 text, of up to 1 character"),
        (r"\d{1100}", "1,101 states", "finite: about 1.0e+1100 texts, of up to 1,100 characters"),
        ("[ab]*a[ab]{3}", "16 states and 32 edges", "infinite"),
        ("a*a*|a+", "1 state and 1 edge", "infinite"),
        (".{20}a.*", "at most 22 states; minimising it is past the budget", "infinite"),
    ],
)
def test_size_and_finiteness(pattern, size, language):
    first, second = report(pattern)
    assert first.startswith(f"Its minimal DFA has {size}")
    assert second == f"Its language is {language}."


def test_a_dfa_past_the_budget_is_said_to_be():
    huge = ".*a.{20}"
    checked = check(huge, "--text", "a" * 21)
    assert checked.exit_code == 0 and "past the budget" in checked.output
    drawn = check(huge, "--dot")
    assert (drawn.exit_code, drawn.stdout) == (1, "") and "2,000 states" in drawn.stderr
    for pair in [("a", huge), ("(abcdefghijklmnopqrstuvwxyz){70}", "a")]:
        compared = check(pair[0], "--against", pair[1])
        assert compared.exit_code == 1 and "Comparing them is past the budget" in compared.output


def test_transitions_count_against_the_budget():
    pattern = "".join(f"[^{chr(0x4E00 + n)}]" for n in range(1500))
    assert "units of work" in report(pattern)[0]


def test_a_graph_that_may_not_be_minimal_is_still_drawn():
    drawn = check(".{20}a.*", "--dot")
    assert len(read_graph(drawn.stdout)[0]) == 22 and "may not be minimal" in drawn.stderr


def test_each_difference_is_a_shortest_one():
    for one, other in zip(random_patterns(1, 25), random_patterns(2, 25), strict=False):
        lines = report(one, "--against", other)[2:]
        if lines == ["The two allow the same texts."]:
            assert allowed(one) == allowed(other)
            continue
        for line, (ours, theirs) in zip(lines, [(one, other), (other, one)], strict=True):
            shown = line.partition(": ")[2]
            shortest = min(map(len, allowed(ours) - allowed(theirs)), default=None)
            if shown == "nothing":
                assert shortest is None
            else:
                text = json.loads(shown)
                assert re.fullmatch(ours, text) and not re.fullmatch(theirs, text)
                assert len(text) == shortest


@pytest.mark.parametrize(
    ("one", "other", "lines"),
    [
        (r"\d+", "[0-9][0-9]*", ["The two allow the same texts."]),
        (".", r"[\s\S]", ["Only --regex allows: nothing", r'Only --against allows: "\n"']),
        ("é", r"\xa0", ['Only --regex allows: "é"', r'Only --against allows: "\u00a0"']),
        (r"\w{40}", "", [f'Only --regex allows: "{"a" * 40}"', 'Only --against allows: ""']),
    ],
)
def test_how_differences_are_shown(one, other, lines):
    assert report(one, "--against", other)[2:] == lines


def test_a_fault_in_the_other_pattern_is_pointed_at():
    result = check("a", "--against", "b(c")
    assert result.exit_code == 1
    assert result.output.splitlines()[-2:] == ["  b(c", "   ^"]
    assert "--against cannot be enforced" in result.output


def test_the_manual_shows_what_is_printed():
    page = (Path(__file__).parents[2] / "docs/constraints.md").read_text(encoding="utf-8")
    examples = re.findall(r"^\$ gramserve (check --regex .*?)\n(.*?)```", page, re.M | re.S)
    assert len(examples) >= 2
    for command, printed in examples:
        assert CliRunner().invoke(app, shlex.split(command)).output == printed


AWKWARD = [r'"', r"\\", r"[\\N]", "[&;]", r"[\-\]\^]", "<", r"\n", r"\x1b", r"\u202e", r"\.", "é"]


def test_labels_stay_text():
    edges, _ = read_graph(check("".join(AWKWARD), "--dot").stdout)
    characters = [chr(code) for code in [*range(256), 0x202E]]
    for (_, _, label), part in zip(edges, AWKWARD, strict=True):
        assert label.isprintable()
        assert all(bool(re.match(label, c)) == bool(re.match(part, c)) for c in characters)


@pytest.mark.skipif(not shutil.which("dot"), reason="it needs Graphviz")
def test_graphviz_draws_each_label_as_it_is():
    graph = check("".join(AWKWARD) + r"\p{L}", "--dot").stdout
    svg = subprocess.run(["dot", "-Tsvg"], input=graph.encode(), capture_output=True, check=True)
    drawn = ElementTree.fromstring(svg.stdout).iterfind(".//{*}g[@class='edge']/{*}text")
    assert [text.text for text in drawn] == [label for _, _, label in read_graph(graph)[0]]
