"""The serving benchmark's claims about its own fairness."""

import json

from benchmarks.serving import workloads
from benchmarks.serving.measure import Comparison, Servers
from benchmarks.serving.workloads import CLASSIFICATION, EXTRACTION, ORDERS, PROSE


def test_no_prompt_is_sent_twice():
    every = [*EXTRACTION, CLASSIFICATION, *PROSE]
    assert {len(each.bodies) for each in every} == {workloads.ROUNDS * workloads.PER_ROUND}
    prompts = [body["messages"][-1]["content"] for each in every for body in each.bodies]
    assert len(set(prompts)) == len(prompts)


def test_each_server_goes_first_equally_often():
    order = [client for client, _, _ in Servers("a", "b").turns(Comparison(""))]
    assert "".join(order) == "abbaabba"


def test_labels_are_quoted_from_their_notes():
    for order in ORDERS:
        quoted = [value for value in order["labels"].values() if not isinstance(value, bool)]
        assert all(str(value) in order["note"] for value in quoted)


def test_scoring_forgives_only_case():
    labels = {"city": "Leeds", "product": "helmets", "urgent": False}
    reply = json.dumps({"city": "LEEDS", "product": "40 helmets", "urgent": False})
    assert workloads.correct_fields(reply, labels) == ["city", "urgent"]
    assert workloads.correct_fields(reply[:-1], labels) == []
