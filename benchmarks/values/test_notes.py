"""The values benchmark's labels and its scoring."""

import json

import pytest

from benchmarks.values.notes import read_notes
from benchmarks.values.report import Value, auroc


def note(task):
    return next(each for each in read_notes() if each.task == task)


def test_a_value_that_is_wrong_missing_or_invented_counts_against_the_note():
    contact, right = note("contact"), {"name": "marta reis", "city": "Lisbon", "age": 34}
    assert contact.is_right(json.dumps(right))
    assert not contact.is_right(json.dumps(right)[:-1])
    assert contact.verdicts('{"name": "Marta", "age": 34, "phone": ""}') == {
        "/name": False,
        "/city": False,
        "/age": True,
        "/phone": False,
    }


@pytest.mark.parametrize(
    ("starts", "right"), [("2025-03-14T10:30:00+01:00", True), ("2025-03-14T09:30:00+01:00", False)]
)
def test_instants_are_compared_as_instants(starts, right):
    assert note("meeting").verdicts(json.dumps({"starts": starts}))["/starts"] == right


def test_auroc_counts_pairs_and_halves_ties():
    right = [Value(True, probability, False) for probability in (0.9, 0.5)]
    wrong = [Value(False, probability, False) for probability in (0.5, 0.1)]
    assert auroc(right + wrong) == 3.5 / 4
    assert auroc(right) is None
