"""How a reply is shown: its free text and trigger, its direction, and its plain form."""

import json

import pytest
from playwright.sync_api import expect

from tests.playground.driver import AWKWARD

ANYTHING = r"[\s\S]*"
NEVER_FIRED = ["The trigger never fired"]
LEFT_EDGES = """box => {
    const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
    const edges = [];
    while (walker.nextNode())
        for (let at = 0; at < walker.currentNode.length; at++) {
            const range = new Range();
            range.setStart(walker.currentNode, at);
            range.setEnd(walker.currentNode, at + 1);
            edges.push(range.getBoundingClientRect().left);
        }
    return edges;
}"""


def test_free_text_is_free_even_where_it_was_guessed(visit, drafter):
    playground = visit(drafter.url)
    copied = " one two three red green blue" * 3
    drafter.model.script = f"Hello{copied}:{copied}"
    trace = playground.trace("triggers", prompt=copied, trigger=":", source="[a-z ]+")
    assert "drafted" in [token["kind"] for token in trace[:20]]
    assert "".join(playground.texts("#tokens .free")) == f"Hello{copied}:"
    assert playground.text("#free-count") == "20"
    assert playground.texts("#tokens .drafted")


@pytest.mark.parametrize(
    ("kind", "trigger", "marked"),
    [
        ("word", "is Pa", ["is", " Pa"]),
        ("word", "ll", ["ll"]),
        ("word", "😀", ["😀"]),
        ("pattern", "P[a-z]", [" Paris"]),
    ],
)
def test_the_mark_is_on_the_trigger(playground, server, kind, trigger, marked):
    server.model.script = reply = "Hello 😀 it is Paris, it is Paris"
    assert playground.run("triggers", triggerKind=kind, trigger=trigger, source=ANYTHING) == reply
    assert playground.texts(".trigger") == marked
    assert not playground.texts(".note")


def test_it_says_when_nothing_was_constrained(playground):
    assert playground.run("triggers", trigger="absent") == "Hello there."
    assert playground.texts("#reply .warning b") == NEVER_FIRED
    playground.run("tools", toolChoice="auto")
    assert playground.texts("#reply .warning b") == ["No call"]


def test_the_end_of_thinking_is_no_trigger(visit, thinker):
    playground = visit(thinker.url)
    for answer, marked in [("no", []), ("", []), ("it is one", [" is"])]:
        thinker.model.script = f"it is red</think>{answer}"  # as its template has it
        playground.run("triggers", source=" one")
        assert (playground.text("#thinking"), playground.text("#content")) == ("it is red", answer)
        assert playground.texts(".trigger") == marked
        assert playground.texts(".warning b") == ([] if marked else NEVER_FIRED)


@pytest.mark.parametrize("text", ["שלום, עולם!", "مرحبا بك؟"])
def test_right_to_left_text_runs_from_the_right(playground, server, text):
    server.model.script = text
    playground.run("regex", source=ANYTHING)
    for box in ("#content", "#tokens"):
        edges = playground.page.locator(box).evaluate(LEFT_EDGES)
        assert len(set(edges)) == len(text) and edges == sorted(edges, reverse=True)


def test_the_plain_view_holds_the_reply_and_no_more(playground, server):
    page = playground.page
    server.model.script = f"{AWKWARD}\r\n"
    playground.run("regex", source=ANYTHING)
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"{AWKWARD}\r\n"

    page.get_by_label("Plain text", exact=True).check()
    assert page.input_value("#plain") == f"{AWKWARD}\n"
    call = {"name": "get_weather", "arguments": {"city": "Paris", "unit": "celsius"}}
    server.model.script = f"<tool_call>[{json.dumps(call)}]</tool_call>"
    playground.run("tools")
    assert json.loads(page.input_value("#plain")) == call


def test_without_a_clipboard_the_reply_is_selected(playground):
    playground.page.evaluate("delete Navigator.prototype.clipboard")
    playground.run("regex", source="yes")
    playground.page.click("#copy")
    expect(playground.page.locator("#copy")).to_have_text("Press Ctrl+C")
    assert playground.selection() == ("plain", "", "yes")
