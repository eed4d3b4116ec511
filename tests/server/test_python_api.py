import asyncio
import gc
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydantic
import pytest

import gramserve
from gramserve.runtime import Runtime
from tests.server.api.conftest import THINKING_TEMPLATE, SteadyModel
from tests.server.api.samples import AGE, HELLO, THOUGHT, WEATHER, hermes, schema_format
from tests.server.backend.tiny import write_model
from tests.server.live import wait_for
from tests.server.scripted import ScriptedModel


class Person(pydantic.BaseModel):
    age: int


@pytest.fixture
def open_model():
    models = []

    def open_model(scripted, **settings):
        models.append(gramserve.Model(Runtime("scripted", scripted.backend, **settings)))
        return models[-1]

    yield open_model
    for model in models:
        model.close()


@pytest.fixture
def tiny(tmp_path):
    return write_model(tmp_path / "tiny.gguf", "llama")


def endless():
    return ScriptedModel(lambda prompt, reply: {"a": 1}, step_seconds=0.01)


def echo(**settings):
    return ScriptedModel(lambda prompt, reply: prompt.split("\n")[1].split("<")[0], **settings)


def python(code):
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


def test_the_public_names():
    names = ["Choice", "Event", "LoadError", "Model", "Ranked", "Reply", "RequestError"]
    names += ["ToolCall", "load"]
    assert gramserve.__all__ == names
    assert [getattr(gramserve, name).__name__ for name in names] == names


def test_text_and_messages_are_the_same_request(open_model):
    model = open_model(SteadyModel("Hello there."))
    reply = model.chat("Hello")
    assert (reply.text, reply.finish_reason, reply.parsed) == ("Hello there.", "stop", None)
    assert model.chat(HELLO).usage["prompt_tokens"] == reply.usage["prompt_tokens"]
    assert [choice.text for choice in model.chat(HELLO, n=2).choices] == ["Hello there."] * 2


@pytest.mark.parametrize(
    ("fields", "parsed"),
    [
        ({"json_schema": Person}, Person(age=20)),
        ({"response_format": Person}, Person(age=20)),
        ({"response_format": schema_format(Person)}, Person(age=20)),
        ({"json_schema": AGE}, {"age": 20}),
        ({"json_schema": Person, "max_tokens": 2}, None),
        ({"regex": ".*"}, None),
    ],
)
def test_parsed(open_model, fields, parsed):
    assert open_model(SteadyModel('{"age": 20}')).chat("Hello", **fields).parsed == parsed


def test_a_tool_loop_streamed_and_whole(open_model):
    script = THOUGHT + hermes(("weather", '{"city": "one two"}'))
    scripted = SteadyModel(script, chat_template=THINKING_TEMPLATE)
    model = open_model(scripted)
    events = list(model.stream(HELLO, tools=[WEATHER]))
    reply, parts = events[-1].reply, [part for event in events for part in event.tool_calls]
    [call] = reply.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("weather", {"city": "one two"})
    assert (parts[0].id, "".join(part.arguments for part in parts)) == (call.id, call.arguments)
    assert "".join(event.reasoning for event in events) == reply.reasoning == "I think it is red."
    assert [event.finish_reason for event in events if event.finish_reason] == ["tool_calls"]

    result = {"role": "tool", "tool_call_id": call.id, "content": "rain"}
    model.chat([*HELLO, reply.message, result], tools=[WEATHER])
    assert any("one two" in prompt and "rain" in prompt for prompt in scripted.prompts)


def test_a_batch_larger_than_the_queue_is_batched_and_in_order(open_model):
    scripted = echo(step_seconds=0.002)
    texts = [f"{number} " * (number % 5 + 1) for number in range(40)]
    replies = open_model(scripted, max_queue=1).batch({"messages": text} for text in texts)
    assert [reply.text for reply in replies] == texts
    assert max(map(len, scripted.batches)) > 1


def test_a_bad_request_in_a_batch(open_model):
    model = open_model(echo())
    requests = [{"messages": "a"}, {"messages": "b", "regex": "("}, {"messages": "c"}]
    first, error, last = model.batch(requests, return_errors=True)
    assert (first.text, error.param, last.text) == ("a", "regex", "c")
    assert model.batch(["no dict"], return_errors=True)[0].code == "invalid_json"
    with pytest.raises(gramserve.RequestError) as raised:
        model.batch(requests)
    assert raised.value.__notes__ == ["In request 1 of the batch."]


@pytest.mark.parametrize(
    ("fields", "param", "code"),
    [
        ({"regexp": "a"}, "regexp", "unknown_parameter"),
        ({"json_schema": {"$ref": "#/nowhere"}}, "json_schema", "invalid_constraint"),
        ({"json_schema": int}, None, "invalid_json"),
        ({"stream": True}, "stream", "invalid_value"),
    ],
)
def test_errors_are_those_of_http(open_model, fields, param, code):
    model = open_model(SteadyModel())
    for call in (model.chat, lambda *text, **more: list(model.stream(*text, **more))):
        with pytest.raises(gramserve.RequestError) as raised:
            call("Hello", **fields)
        assert (raised.value.param, raised.value.code) == (param, code)


def test_it_works_inside_a_running_event_loop(open_model):
    async def notebook_cell():
        model = open_model(echo())
        streamed = "".join(event.text for event in model.stream("b"))
        return model.chat("a").text, streamed, model.batch([{"messages": "c"}])[0].text

    assert asyncio.run(notebook_cell()) == ("a", "b", "c")


def test_leaving_a_stream_stops_its_reply(open_model):
    scripted = endless()
    for _ in open_model(scripted).stream("Hello"):
        break
    wait_for(lambda: not scripted.open_samplers, seconds=5)


def test_ctrl_c_stops_the_reply_and_leaves_the_model_usable(open_model):
    scripted = endless()
    model = open_model(scripted)

    def interrupt(spans):
        scripted.before_decode = None
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    scripted.before_decode = interrupt
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    with pytest.raises(KeyboardInterrupt):
        model.chat("Hello")
    signal.signal(signal.SIGINT, handler)
    wait_for(lambda: not scripted.open_samplers, seconds=5)
    assert model.chat("Hello", max_tokens=2).text == "aa"


def test_closing_ends_open_calls_and_refuses_later_ones(open_model):
    scripted = endless()
    with ThreadPoolExecutor(1) as pool, open_model(scripted) as model:
        running = pool.submit(model.chat, "Hello")
        wait_for(lambda: scripted.open_samplers)
    assert running.exception().code == "unavailable"
    with pytest.raises(gramserve.RequestError, match="closed"):
        model.chat("Hello")


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"model": "/no/such.gguf"}, "/no/such.gguf"), ({"threads": 0}, "threads")],
)
def test_a_model_that_cannot_load(settings, words):
    with pytest.raises(gramserve.LoadError, match=words):
        gramserve.load(**settings)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_weights_and_threads_go_with_the_block_or_the_last_reference(tiny):
    def is_freed():
        mapped = str(tiny) in Path("/proc/self/maps").read_text()
        return not mapped and set(threading.enumerate()) <= threads

    threads = set(threading.enumerate())
    gc.disable()
    try:
        with gramserve.load(tiny, threads=1) as model:
            reply = model.chat("ab", choice=["ab", "cd"])
            assert not is_freed()
        assert str(tiny) not in Path("/proc/self/maps").read_text()
        wait_for(is_freed)
        assert reply.text in ("ab", "cd")
        gramserve.load(tiny, threads=1).chat("ab", max_tokens=1)
        wait_for(is_freed)
    finally:
        gc.enable()


def test_the_import_loads_nothing_else():
    new = python(
        "import sys; old = set(sys.modules); import gramserve; print(*set(sys.modules) - old)"
    )
    assert [name for name in new.split() if name.split(".")[0] not in sys.stdlib_module_names] == [
        "gramserve"
    ]


def test_the_host_is_left_alone_and_may_exit_without_closing(tiny):
    code = f"""
import gc, logging, os, signal, sys

def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), [*gc.callbacks]
    logs = [(log.level, [*log.handlers]) for log in map(logging.getLogger, ["", "gramserve"])]
    return handlers, collector, logs, sys.getswitchinterval(), os.nice(0)

before = state()
import gramserve
model = gramserve.load({str(tiny)!r}, threads=1, chat_template={str(tiny.with_name("template"))!r})
model.chat("ab", choice=["ab", "cd"])
print(state() == before, "fastapi" in sys.modules)
"""
    tiny.with_name("template").write_text("{{ messages[0].content }}")
    assert python(code) == "True False\n"


def test_a_thread_may_outlive_the_main_one(tiny):
    code = f"""
import threading, gramserve

def work(model):
    threading.main_thread().join()
    print(model.chat("ab", regex="[a-h]", temperature=0).finish_reason)

model = gramserve.load({str(tiny)!r}, threads=1, chat_template={str(tiny.with_name("template"))!r})
threading.Thread(target=work, args=[model]).start()
"""
    tiny.with_name("template").write_text("{{ messages[0].content }}")
    assert python(code) == "stop\n"
