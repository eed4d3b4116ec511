"""What the serving benchmark counts and reports, given servers whose answers are known."""

import json
import threading

import pytest

from benchmarks.serving import limit, measure, own_costs, repeatability, report, workloads
from benchmarks.serving.client import Reply
from benchmarks.serving.lineup import OURS, SELF
from benchmarks.serving.measure import Comparison, Side
from benchmarks.serving.workloads import ORDERS
from tests.server.scripted import ScriptedModel


def reply(text):
    return Reply(text, 0, prompt_tokens=30, cached_tokens=20, completion_tokens=5)


class Echo:
    """A server that answers with the request's last message."""

    def __init__(self):
        self.bodies = []

    def chat(self, body):
        self.bodies.append(body)
        return reply(body["messages"][-1]["content"])

    def cut(self, text, tokens):
        return text[:tokens]


def test_the_peer_is_the_faster_one():
    seconds = {OURS: [1, 1, 2], "defaults": [3, 3, 3], "ngram": [2, 2, 9]}
    comparison = Comparison("Row", {name: Side(each) for name, each in seconds.items()})
    assert report.speed([comparison]).splitlines()[::2] == [
        "| Workload | gramserve | Peer | Speed-up | Rounds | Slower peer |",
        "| Row | 1.00 s | 2.00 s (ngram) | **2.00×** | 2.00 to 4.50 | 3.00 s |",
    ]


def test_with_no_peer_there_is_no_ratio():
    table = report.speed([Comparison("Row", {OURS: Side([1, 3])})])
    assert table == "| Workload | gramserve |\n| --- | --- |\n| Row | 2.00 s |\n"


def test_a_flags_cost_is_the_time_that_it_adds():
    comparison = Comparison("Row", {OURS: Side([5, 3, 2]), SELF: Side([4, 2, 2])})
    table = report.flag_cost("--slow", [comparison])
    assert table.endswith("| Row | 3.00 s | 2.00 s | **+25.0%** | +0% to +50% |\n")


def test_replies_are_scored_against_their_own_notes():
    orders = ORDERS[8:10]
    bodies = [workloads.extract(order["note"]) for order in orders]
    right, broken = reply(json.dumps(orders[0]["labels"])), reply("{")
    assert set(measure.accuracy(bodies, [right, broken]).values()) == {0.5}


def test_each_agent_hears_its_own_answers_and_waits_for_the_others():
    ours = Echo()
    whole, later = measure.agents({OURS: ours}, prompt_tokens=50)
    conversations = [body["messages"] for body in ours.bodies[1:]]
    briefs = [brief[:50] for brief in workloads.agent_briefs()]
    assert [messages[0]["content"] for messages in conversations] == briefs * 3
    for messages in conversations[-3:]:
        texts = [message["content"] for message in messages]
        assert texts[2::2] == texts[1:-1:2]
    assert (len(whole.ours.replies), len(later.ours.replies)) == (9, 6)


@pytest.mark.parametrize("memory", ["full", "recurrent"])
def test_the_limit_is_one_batch_of_the_tokens_that_were_not_cached(memory):
    model = ScriptedModel(memory=memory)
    for _ in range(2):
        limit.one_batch(model.backend, reply("Hello there."))
        (span,) = model.batches[-1]
        assert (span.position, len(span.tokens)) == (20, 15)


def test_a_stream_that_ends_before_the_prompt_gives_no_figure():
    ended = threading.Event()

    class Brief:
        def stream(self, body):
            yield {"choices": [{"delta": {"content": "Once"}}]}
            ended.set()

        def chat(self, body):
            ended.wait()

    with pytest.raises(RuntimeError, match="ended before"):
        own_costs.beside_a_stream(Brief(), {})


def test_the_mix_has_every_kind_both_greedy_and_seeded():
    requests = repeatability.mixed(200, "A brief.")
    assert len(requests) == 200
    assert len({request.kind for request in requests}) == 14
    assert all(("seed" in body) == kind.endswith("seeded") for kind, body in requests)
    assert repeatability.mixed(20, "A brief.") == requests[:20]


def test_a_crowd_is_shuffled_and_compared_with_the_same_requests(capsys):
    requests, ours = repeatability.mixed(30, "A brief."), Echo()
    alone = [Echo().chat(request.body) for request in requests]
    crowded = repeatability.in_a_crowd(ours, requests)
    assert ours.bodies != [request.body for request in requests]
    assert not repeatability.differences(requests, alone, crowded)
    crowded[1] = reply(alone[1].text[:9] + "!")
    assert repeatability.differences(requests, alone, crowded) == {"extraction, seeded": 1}
    assert "after 9 characters" in capsys.readouterr().out
