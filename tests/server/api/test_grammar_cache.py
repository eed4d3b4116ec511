"""Each constraint is compiled once, whoever needs it and however many at a time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import grammask
from tests.server.api.conftest import THINKING_TEMPLATE, SteadyModel
from tests.server.api.samples import AGE, HELLO, THOUGHT, WEATHER, hermes
from tests.server.live import refusal, wait_for


class Compilations(list):
    """The constraints that were compiled. Those that hold `slow` wait for `released`."""

    slow = None

    def __init__(self):
        self.released = threading.Event()


@pytest.fixture
def compiled(monkeypatch):
    compilations, compile = Compilations(), grammask.compile

    def counted(constraint, vocabulary):
        compilations.append(repr(constraint))
        if compilations.slow and compilations.slow in repr(constraint):
            assert compilations.released.wait(20)
        return compile(constraint, vocabulary)

    monkeypatch.setattr(grammask, "compile", counted)
    yield compilations
    compilations.released.set()


def at_once(server, compiled, **fields):
    """Eight replies, whose compilation ends only once all have arrived."""
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(server.chat, **fields) for _ in range(8)]
        wait_for(lambda: server.runtime._preparing == 8)
        assert server.say(regex="quick") == "quick"  # those who wait hold no thread
        compiled.released.set()
    return [reply.result() for reply in replies]


def test_requests_at_once_share_one_compilation(own_server, compiled):
    compiled.slow = "age"
    replies = at_once(own_server(), compiled, json_schema=AGE)
    assert [reply.status_code for reply in replies] == [200] * 8
    assert sum("age" in each for each in compiled) == 1


def test_they_share_a_refusal_too(own_server, compiled):
    compiled.slow = "never closed"
    errors = map(refusal, at_once(own_server(), compiled, regex="a(never closed"))
    assert {(error["param"], error["code"]) for error in errors} == {
        ("regex", "invalid_constraint")
    }
    assert sum("never closed" in each for each in compiled) == 1


def test_the_first_to_ask_may_leave(own_server, compiled):
    server, compiled.slow = own_server(), "age"
    with ThreadPoolExecutor(1) as pool:
        with server.send("/v1/chat/completions", {"messages": HELLO, "json_schema": AGE}):
            wait_for(lambda: compiled)
            second = pool.submit(server.say, json_schema=AGE)
            wait_for(lambda: server.runtime._preparing == 2)
        compiled.released.set()
    assert second.result().startswith('{"age": ')
    assert len(compiled) == 1


@pytest.mark.parametrize(
    ("script", "fields"),
    [
        (THOUGHT + hermes(("weather", '{"city": "Paris"}')), {"tools": [WEATHER], "n": 2}),
        (THOUGHT + hermes(("weather", '{"city": "Paris"}')), {"tools": [WEATHER], "regex": ".+"}),
    ],
)
def test_the_grammars_that_read_a_reply_are_cached_too(own_server, compiled, script, fields):
    server = own_server(SteadyModel(script, chat_template=THINKING_TEMPLATE))
    for _ in range(2):
        assert server.chat(**fields).json()["choices"][0]["finish_reason"] == "tool_calls"
    assert len(compiled) == len(set(compiled)) > 1
