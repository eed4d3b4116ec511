"""The tools benchmark's scoring."""

import pytest

from benchmarks.tools.questions import CATEGORIES, Call, question, read_questions
from benchmarks.tools.report import table
from tests.server.api.samples import hermes, tool
from tests.shared import shared_path

TYPES = {"city": "string", "nights": "integer", "rooms": "array", "budget": "object"}
PROPERTIES = {name: {"type": kind} for name, kind in TYPES.items()}
TOOLS = [tool(name, {"properties": PROPERTIES, "required": ["city"]}) for name in ("book", "ask")]


def asking(*answers, category="simple"):
    answers = [{"book": {"city": ["Oslo"]} | answer} for answer in answers]
    return question(
        {"id": "q", "category": category, "messages": [], "tools": TOOLS, "answers": answers}
    )


def book(**arguments):
    return Call("book", {"city": "Oslo"} | arguments)


@pytest.mark.parametrize(
    ("answer", "given", "right"),
    [
        ({"city": ["NYC", "New York, NY"]}, {"city": "new-york ny."}, True),
        ({"city": ["NYC", "New York, NY"]}, {"city": "New York"}, False),
        ({"nights": [1]}, {"nights": 1.0}, True),
        ({"nights": [1]}, {"nights": "1"}, False),
        ({"nights": [1]}, {}, False),
        ({"nights": [1, ""]}, {}, True),
        ({"nights": [1, ""]}, {"nights": 2}, False),
        ({"nights": [1, ""]}, {"nights": ""}, False),
        ({}, {"nights": 1}, False),
        ({"rooms": [["Twin", "Suite"]]}, {"rooms": ["twin", "suite"]}, True),
        ({"rooms": [["Twin", "Suite"]]}, {"rooms": ["suite", "twin"]}, False),
        ({"rooms": [["Twin", "Suite"]]}, {"rooms": ["twin"]}, False),
        ({"rooms": [["Twin"], ""]}, {"rooms": []}, True),
        ({"rooms": [[1]]}, {"rooms": [True]}, False),
        ({"rooms": [[{"beds": [1, 2]}]]}, {"rooms": [{"beds": 2}]}, True),
        ({"budget": [{"min": [0, ""], "max": [90]}]}, {"budget": {"max": 90}}, True),
        ({"budget": [{"min": [0, ""], "max": [90]}]}, {"budget": {"min": 0}}, False),
        ({"budget": [{"max": [90]}]}, {"budget": {"min": 0, "max": 90}}, False),
    ],
)
def test_arguments(answer, given, right):
    assert asking(answer).is_right([book(**given)]) == right


def test_a_call_needs_the_right_tool_and_what_that_requires():
    assert not asking({}).is_right([Call("ask", {"city": "Oslo"})])
    assert not asking({}).is_right([Call("unknown", {"city": "Oslo"})])
    assert not asking({"city": ["Oslo", ""]}).is_right([Call("book", {})])


def test_calls_pair_up_with_answers_in_any_order():
    stays = asking({"nights": [1, 2]}, {"nights": [1]})
    one, two = book(nights=1), book(nights=2)
    assert stays.is_right([one, two])
    assert stays.is_right([two, one])
    for calls in ([], [one], [two, two], [one, two, one]):
        assert not stays.is_right(calls)


def test_the_table_counts_errors_broken_calls_and_calls_left_in_content():
    stay, chat = asking({}), asking(category="irrelevance")
    as_text = {"message": {"content": hermes(("book", '{"city": "Oslo"}'))}}

    def as_call(arguments):
        return {"message": {"tool_calls": [{"function": {"name": "book", "arguments": arguments}}]}}

    rows = table(
        {
            "a": [
                (stay, as_call('{"city": "Oslo"}')),
                (chat, as_call('{"city": ')),
                (chat, {"message": {"content": "Hello."}}),
                (chat, {"error": "The reply could not be parsed."}),
            ],
            "b": [(stay, as_text), (stay, as_text), (chat, as_text)],
            "not run": [],
        }
    ).splitlines()
    assert rows[2:] == [
        "| a | 2/4 | 1/1 |  |  | 1/3 | 1 |",
        "| b | 1/3 | 0/2 |  |  | 1/1 | 0 |",
        "| b, calls in `content` too | 2/3 | 2/2 |  |  | 0/1 | 0 |",
    ]


def least(right, required=()):
    """The first right value, without what may be left out."""
    if isinstance(right, dict):
        return {
            key: least(next(value for value in values if value != ""))
            for key, values in right.items()
            if key in required or "" not in values
        }
    return list(map(least, right)) if isinstance(right, list) else right


def test_every_question_of_the_corpus_can_be_got_right():
    questions = read_questions(shared_path("corpus/bfcl.jsonl.xz"), thinking=False)
    assert {each.category for each in questions} == set(CATEGORIES)
    for each in questions:
        calls = [
            Call(name, least(arguments, each.parameters(name)["required"]))
            for name, arguments in each.answers
        ]
        assert each.is_right(calls), each.id
        assert each.is_right([]) == (each.category == "irrelevance"), each.id
