"""The serving benchmark's claims about its own fairness."""

import json
from pathlib import Path

import pytest

from benchmarks.serving import measure, workloads
from benchmarks.serving.lineup import NGRAM, NONE, OURS, SELF, Lineup
from benchmarks.serving.workloads import ORDERS, ROUNDS, Size

EVERY = [
    workloads.extraction(ORDERS, clients=4),
    workloads.CLASSIFICATION,
    workloads.PROSE,
    workloads.PROSE_TOGETHER,
    workloads.COPYING,
]


def test_no_prompt_is_sent_twice():
    sent = [
        body for each in EVERY for part in (*each.rounds(Size()), [each.warm_up]) for body in part
    ]
    prompts = [body["messages"][-1]["content"] for body in sent if body != workloads.PROSE_WARM_UP]
    assert len(set(prompts)) == len(prompts) > sum(len(each.bodies) for each in EVERY)


@pytest.mark.parametrize("workload", EVERY)
def test_a_smaller_run_is_a_part_of_the_whole_that_keeps_every_client_busy(workload):
    whole, small = workload.rounds(Size()), workload.rounds(Size(rounds=2, share=0.01))
    assert small == [bodies[: workload.clients] for bodies in whole[:2]]


def test_no_server_goes_earlier_on_average():
    order = [name for _, name, _ in measure.turns(dict.fromkeys("abc"), ROUNDS)]
    assert "".join(order) == "abccbaabccba"


def test_all_servers_get_the_same_model_threads_context_and_draft():
    lineup = Lineup(Path("m"), 3, "llama-server", ["--ours"], ["--theirs"], 512, Path("d"))
    commands = {name: " ".join(command) for name, command in lineup.commands().items()}
    assert commands[OURS].endswith("--model m --threads 3 --context 512 --draft-model d --ours")
    peer = "llama-server --model m --threads 3 --ctx-size 512 --model-draft d"
    assert commands["defaults"] == f"{peer} --spec-type draft-simple --theirs"
    assert commands["ngram"] == f"{peer} --spec-type draft-simple {' '.join(NGRAM)} --theirs"


def test_against_itself_only_the_flags_differ():
    commands = Lineup(Path("m"), 2, SELF, ["--this"], ["--that"]).commands()
    assert commands[SELF] == [*commands[OURS][:-1], "--that"]
    assert list(Lineup(Path("m"), 2, NONE).commands()) == [OURS]


def test_a_flags_cost_is_measured_with_the_other_flags_on_both_sides():
    lineup = Lineup(Path("m"), 2, "llama-server", ["--ours"], ["--theirs"])
    ours, plain = lineup.with_and_without("--slow").commands().values()
    assert ours == [*plain, "--slow"]
    assert plain == lineup.commands()[OURS]


def test_agents_share_no_prefix_and_each_turn_extends_the_last():
    briefs = workloads.agent_briefs()
    assert len({brief[0] for brief in briefs}) == 3
    earlier, later = (workloads.agent_turn(1, briefs[1], said) for said in (["a"], ["a", "b"]))
    assert later["messages"][:-1] == [*earlier["messages"], workloads.message("assistant", "b")]
    assert later["messages"][-1] not in earlier["messages"]


@pytest.mark.parametrize("asked", [1, 2048, 4096, 8192])
def test_two_agents_fit_in_the_context_and_three_do_not(asked):
    context, brief = workloads.agent_sizes(asked)
    conversation = brief + workloads.AGENT_ROOM
    assert 2 * conversation <= context < 3 * conversation
    assert (brief == 3200) == (asked == 8192)


def test_labels_are_quoted_from_their_notes():
    for order in ORDERS:
        quoted = [value for value in order["labels"].values() if not isinstance(value, bool)]
        assert all(str(value) in order["note"] for value in quoted)


def test_scoring_forgives_only_case():
    labels = {"city": "Leeds", "product": "helmets", "urgent": False}
    reply = json.dumps({"city": "LEEDS", "product": "40 helmets", "urgent": False})
    assert workloads.correct_fields(reply, labels) == ["city", "urgent"]
    assert workloads.correct_fields(reply[:-1], labels) == []
